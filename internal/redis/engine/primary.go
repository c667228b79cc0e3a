package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// restartPause is the default lease: by then a holder that Redis forgot has learnt of it.
	restartPause = 10 * time.Second
	// namingLasts is how long the word that a server is still the primary is relied on.
	namingLasts = 3 * time.Second
	// rejoinTime is how long after a failover the replicas are expected back at any moment.
	rejoinTime = 10 * time.Second
)

var (
	errReplica   = errors.New("the server is a replica")
	errUnnamed   = errors.New("a replica is missing, and the server may have been replaced as the primary")
	errRestarted = fmt.Errorf("%w: it restarted without an append-only file, and grants no lock for %v", ErrUnsafe, restartPause)
)

// primary is what a node knows of its server. Looks and batches tell it what they
// saw, and it gives each batch its rules.
type primary struct {
	config *Config

	mu       sync.Mutex
	server   info      // at the last look
	history  string    // server's
	lookedAt time.Time // zero before the first look
	lookErr  error     // of the last look
	since    time.Time // when this process was first seen as the primary
	replaced bool      // it has taken another's place

	replicas replicaCount
	naming   naming

	appendOnly   bool
	evicts       error
	forgets      error
	noLocksUntil time.Time
}

// naming is the last word on whether the server is still the primary.
type naming struct {
	until   time.Time
	refusal error
}

// rules are what one batch must meet.
type rules struct {
	history  string // it must run on this server
	replicas int    // so many must confirm its writes
	hoped    int    // so many may, if that is more
	// appendOnly means that a write is safe from a crash once it is in the file.
	appendOnly bool

	writeRefusal  error // why no write can be relied on
	lockRefusal   error
	recordRefusal error
}

// rules also reports whether they rest on knowledge that a new look should replace first.
func (p *primary) rules(now time.Time) (r rules, stale bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r = rules{history: p.history, appendOnly: p.appendOnly, writeRefusal: p.unnamed(now), lockRefusal: p.evicts, recordRefusal: cmp.Or(p.evicts, p.forgets)}
	if least := p.config.Replicas; least != 0 {
		r.replicas, r.hoped = p.replicas.required(least), p.replicas.confirming+p.replicas.untried
	}
	if now.Before(p.noLocksUntil) {
		r.lockRefusal = errRestarted
	}
	namingLapsed := r.writeRefusal != nil && p.naming.refusal == nil
	return r, p.lookedAt.IsZero() || p.lookErr != nil || namingLapsed
}

// needsNaming reports whether another server could have been promoted unnoticed. If all
// replicas confirm a write, none has been.
func (p *primary) needsNaming() bool {
	return p.config.Replicas != 0 && p.history != replicaHistory && p.replicas.missing(p.config.Replicas)
}

func (p *primary) unnamed(now time.Time) error {
	switch {
	case !p.needsNaming(), now.Before(p.naming.until):
		return nil
	case p.naming.refusal == nil:
		return errUnnamed
	}
	return p.naming.refusal
}

// confirm returns why writes that were sent under some rules, and that acks replicas have, do not count.
func (p *primary) confirm(r rules, acks int, sent time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := Now()
	switch {
	case r.history == replicaHistory:
		return errReplica
	case r.history != p.history:
		return errOtherServer
	case r.waits():
		p.replicas.noteWait(acks, r.replicas, sent, now)
		if r.hoped > r.replicas {
			p.replicas.untried = 0
		}
	}
	if required := min(r.replicas, p.replicas.required(p.config.Replicas)); acks < required {
		return fmt.Errorf("%d of %d replicas confirmed the write", acks, required)
	}
	return p.unnamed(now)
}

func (r rules) waits() bool { return r.replicas > 0 || r.hoped > 0 }

// change is what a look found that a person should hear of.
type change struct {
	forgot       bool // the server restarted without an append-only file, or an empty one took its place
	diedAlone    bool // another took the place of a primary that no replica confirmed
	lostReplicas int
	replicas     int // that confirm now
}

// observation is all that one look learnt.
type observation struct {
	server   info
	began    time.Time
	replicas int // how many the Sentinels or the Cluster know of
	standby  int
}

func (p *primary) noteLook(s observation) (c change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, sameProcess := Now(), s.server.process() == p.server.process()
	forgetful := s.server.lacksFile()
	switch {
	case p.lookedAt.IsZero():
		p.since = now
	case !sameProcess && p.restartedAs(s.server, now):
		p.naming, p.since, c.forgot = naming{}, now, forgetful
		if c.forgot {
			p.noLocksUntil = now.Add(restartPause - max(s.server.uptime()-time.Second, 0))
		}
	case !sameProcess, p.history == replicaHistory:
		c.diedAlone = p.history != replicaHistory && p.replicas.required(p.config.Replicas) == 0
		c.forgot = c.diedAlone && forgetful && p.isUnrelatedTo(s.server)
		p.replicas, p.naming, p.since, p.replaced = replicaCount{}, naming{}, now, true
		if c.forgot {
			p.noLocksUntil = now.Add(restartPause)
		}
	}
	p.noteSettings(s.server, sameProcess)
	p.server, p.history, p.lookedAt, p.lookErr = s.server, s.server.history(), s.began, nil

	if p.history != replicaHistory {
		p.replicas.standby = s.standby
		p.replicas.expect(s.replicas - s.standby)
		c.lostReplicas, c.replicas = p.replicas.noteLook(s.server, now), p.replicas.confirming
	}
	return c
}

// restartedAs tells a new process in the old one's place from a replica that was promoted.
func (p *primary) restartedAs(server info, now time.Time) bool {
	if p.server.process() == "" || server.process() == "" {
		return false
	}
	young := server.uptime() <= now.Sub(p.lookedAt)+time.Second
	promoted := server.get("master_replid2") == p.server.get("master_replid") && server.get("tcp_port") != p.server.get("tcp_port")
	return young && !promoted
}

// isUnrelatedTo reports whether server is known not to have copied the old one.
func (p *primary) isUnrelatedTo(server info) bool {
	old := p.server.get("master_replid")
	return old != "" && server.get("master_replid") != old && server.get("master_replid2") != old
}

func (p *primary) noteSettings(server info, sameProcess bool) {
	// A file that was switched on just now holds nothing until it has been written once.
	starting := sameProcess && p.server.get("aof_enabled") != "" && !p.appendOnly &&
		server.number("aof_rewrite_in_progress")+server.number("aof_rewrite_scheduled") > 0
	p.appendOnly = server.get("aof_enabled") == "1" && !starting
	p.evicts, p.forgets = checkEviction(server, p.config), nil
	if !p.config.AllowDataLoss && (server.lacksFile() || starting) {
		p.forgets = noFile(server)
	}
}

func (p *primary) noteFailedLook(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lookErr = err
}

// noteNaming takes in the word on the server, which was asked for at asked.
func (p *primary) noteNaming(asked time.Time, refusal error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if refusal == nil {
		p.naming = naming{until: asked.Add(namingLasts)}
	} else {
		p.naming = naming{refusal: fmt.Errorf("%w: %w", errUnnamed, refusal)}
	}
}

// condition is what the watcher has to know of a primary.
type condition struct {
	server      info
	lookErr     error
	wantsNaming bool      // it needs the word on its name, or soon will
	cutBy       time.Time // that word must rest on contact with the server after this
	settled     bool      // nothing is about to change
}

func (p *primary) condition(now time.Time) condition {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.config.Replicas != 0
	return condition{
		server: p.server, lookErr: p.lookErr,
		wantsNaming: p.needsNaming() || counts && !p.replicas.shortSince.IsZero(),
		cutBy:       slices.MaxFunc([]time.Time{p.replicas.cutBy(), p.since}, time.Time.Compare), // what was cut before the first look cannot be dated
		settled: p.lookErr == nil && p.history != replicaHistory && p.unnamed(now) == nil &&
			(!counts || p.replicas.settled() && (!p.replaced || now.Sub(p.since) >= rejoinTime)),
	}
}
