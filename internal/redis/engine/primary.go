package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A primary whose replicas all confirm a write cannot have been replaced, since its successor would be
// one of them. One that is missing a replica may have been: the replica could be alive and promoted,
// on the other side of a partition. Such a primary's writes count only while it is verified: the
// Sentinels, the Cluster or a new connection have just said that it is still the primary (discovery.go).

const (
	// restartPause is how long no lock is granted after Redis lost its data. Within a default lease, every holder finds its lock gone.
	restartPause = 10 * time.Second
	// verificationTTL is how long a verification is relied on.
	verificationTTL = 3 * time.Second
	// rejoinTime is how long after a failover the replicas are expected back at any moment.
	rejoinTime = 10 * time.Second
)

var (
	errReplica    = errors.New("the server is a replica")
	errUnverified = errors.New("a replica is missing, and the server may have been replaced as the primary")
	errRestarted  = fmt.Errorf("%w: it restarted without an append-only file, and grants no lock for %v", ErrUnsafe, restartPause)
)

// primary is what a node knows of its server. Polls and batches tell it what they
// saw, and it gives each batch its rules.
type primary struct {
	config *Config

	mu       sync.Mutex
	server   info      // at the last poll
	replID   string    // of server, which is too slow to parse for each batch
	polledAt time.Time // zero before the first poll
	pollErr  error     // of the last poll
	since    time.Time // when this process was first seen as the primary
	replaced bool      // it has taken another's place

	replicas     replicaCount
	verification verification

	appendOnly     bool
	evictionErr    error
	persistenceErr error
	noLocksUntil   time.Time
}

// verification is the last answer to whether the server is still the primary.
type verification struct {
	until   time.Time // a yes holds until then
	refusal error     // why the answer was no
}

// rules are what one batch must meet.
type rules struct {
	replID   string // it must run on this server
	replicas int    // so many must confirm its writes
	trial    int    // if more than replicas, a short WAIT for so many tries out new ones
	// appendOnly means that a write is safe from a crash once it is in the file.
	appendOnly bool

	writeRefusal  error // why no write can be relied on
	lockRefusal   error
	recordRefusal error
}

// rules returns the rules as of now. They are stale if there is no successful poll to go by, or if the verification has expired.
func (p *primary) rules(now time.Time) (r rules, stale bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r = rules{replID: p.replID, appendOnly: p.appendOnly, writeRefusal: p.unverified(now), lockRefusal: p.evictionErr, recordRefusal: cmp.Or(p.evictionErr, p.persistenceErr)}
	if least := p.config.Replicas; least != 0 {
		r.replicas, r.trial = p.replicas.required(least), p.replicas.confirming+p.replicas.untried
	}
	if now.Before(p.noLocksUntil) {
		r.lockRefusal = errRestarted
	}
	expired := r.writeRefusal != nil && p.verification.refusal == nil
	return r, p.polledAt.IsZero() || p.pollErr != nil || expired
}

// needsVerification reports whether a missing replica could have been promoted.
func (p *primary) needsVerification() bool {
	return p.config.Replicas != 0 && p.replID != notPrimary && p.replicas.missing(p.config.Replicas)
}

func (p *primary) unverified(now time.Time) error {
	switch {
	case !p.needsVerification(), now.Before(p.verification.until):
		return nil
	case p.verification.refusal == nil:
		return errUnverified
	}
	return p.verification.refusal
}

// confirm returns nil if a batch's writes count. The batch went out at sent under r, and acks replicas answered its WAIT.
func (p *primary) confirm(r rules, acks int, sent time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := Now()
	switch {
	case r.replID == notPrimary:
		return errReplica
	case r.replID != p.replID:
		return errOtherServer
	case r.waits():
		p.replicas.noteWait(acks, r.replicas, sent, now)
		if r.trial > r.replicas {
			p.replicas.untried = 0
		}
	}
	if required := min(r.replicas, p.replicas.required(p.config.Replicas)); acks < required {
		return fmt.Errorf("%d of %d replicas confirmed the write", acks, required)
	}
	return p.unverified(now)
}

func (r rules) waits() bool { return r.replicas > 0 || r.trial > 0 }

// incidents are what a poll found that must be logged.
type incidents struct {
	forgot        bool // the server restarted without an append-only file, or an empty one took its place
	replacedAlone bool // another took the place of a primary that no replica confirmed
	lostReplicas  int
	replicas      int // that confirm now
}

// observation is all that one poll learnt.
type observation struct {
	server   info
	began    time.Time
	replicas int // how many the Sentinels or the Cluster know of
	standby  int
}

// notePoll takes in a successful poll. If it shows another process, the server has restarted or been replaced.
func (p *primary) notePoll(s observation) (c incidents) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, sameProcess := Now(), s.server.process() == p.server.process()
	forgetful := s.server.lacksAOF()
	switch {
	case p.polledAt.IsZero():
		p.since = now
	case !sameProcess && p.restartedAs(s.server, now):
		p.verification, p.since, c.forgot = verification{}, now, forgetful
		if c.forgot {
			p.noLocksUntil = now.Add(restartPause - max(s.server.uptime()-time.Second, 0))
		}
	case !sameProcess, p.replID == notPrimary:
		c.replacedAlone = p.replID != notPrimary && p.replicas.required(p.config.Replicas) == 0
		c.forgot = c.replacedAlone && forgetful && p.isUnrelatedTo(s.server)
		p.replicas, p.verification, p.since, p.replaced = replicaCount{}, verification{}, now, true
		if c.forgot {
			p.noLocksUntil = now.Add(restartPause)
		}
	}
	p.noteSettings(s.server, sameProcess)
	p.server, p.replID, p.polledAt, p.pollErr = s.server, s.server.replID(), s.began, nil

	if p.replID != notPrimary {
		p.replicas.standby = s.standby
		p.replicas.expect(s.replicas - s.standby)
		c.lostReplicas, c.replicas = p.replicas.notePoll(s.server, now), p.replicas.confirming
	}
	return c
}

// restartedAs tells a new process in the old one's place from a replica that was promoted.
func (p *primary) restartedAs(server info, now time.Time) bool {
	if p.server.process() == "" || server.process() == "" {
		return false
	}
	young := server.uptime() <= now.Sub(p.polledAt)+time.Second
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
	p.evictionErr, p.persistenceErr = checkEviction(server, p.config), nil
	if !p.config.AllowDataLoss && (server.lacksAOF() || starting) {
		p.persistenceErr = noAOF(server)
	}
}

func (p *primary) noteFailedPoll(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pollErr = err
}

// noteVerification takes in the answer to a verification that began at asked. A nil refusal is a yes.
func (p *primary) noteVerification(asked time.Time, refusal error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if refusal == nil {
		p.verification = verification{until: asked.Add(verificationTTL)}
	} else {
		p.verification = verification{refusal: fmt.Errorf("%w: %w", errUnverified, refusal)}
	}
}

// status is what the watcher has to know of a primary.
type status struct {
	server  info
	pollErr error
	// verificationDue is set from when a replica stops confirming, so that the primary is
	// verified by the time that it goes on without that replica.
	verificationDue bool
	// lostBy is a moment by which the missing replicas had gone. Only those who have heard from the
	// server since can vouch for it: the partition that took the replicas may have cut them off too.
	lostBy  time.Time
	settled bool // nothing is about to change, so polls may be rare
}

func (p *primary) status(now time.Time) status {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.config.Replicas != 0
	return status{
		server: p.server, pollErr: p.pollErr,
		verificationDue: p.needsVerification() || counts && !p.replicas.shortSince.IsZero(),
		lostBy:          slices.MaxFunc([]time.Time{p.replicas.lostBy(), p.since}, time.Time.Compare), // a loss before the first poll cannot be dated
		settled: p.pollErr == nil && p.replID != notPrimary && p.unverified(now) == nil &&
			(!counts || p.replicas.settled() && (!p.replaced || now.Sub(p.since) >= rejoinTime)),
	}
}
