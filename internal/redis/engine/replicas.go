package engine

import "time"

const (
	// replicaGrace is how long a replica counts after it has stopped confirming. One that
	// vanished gets the same time as one that froze: to the primary, a partition looks
	// like a death, and the replica behind it can still be promoted.
	replicaGrace = 5 * time.Second
	// silentLag is the lag that a healthy replica, which reports every second, never reaches.
	silentLag = 2 * time.Second
	// slowReplicaBackoff is how long a replica that was dropped for confirming too late is counted again
	// only if it answers a trial WAIT. Counting it on INFO alone could cost another replicaGrace of refusals.
	slowReplicaBackoff = time.Minute
)

// replicaCount decides how many replicas must confirm one primary's writes. It goes by
// numbers alone, as WAIT does, since replicas have no names that can be relied on.
type replicaCount struct {
	confirming int // those that have confirmed a write, and not stopped for replicaGrace
	untried    int // those that are online and not counted; the next write finds out if they confirm
	syncing    int // those that are copying the primary's data, and have confirmed nothing
	promotable int // how many that can be promoted the primary has ever been known to have
	// standby is how many are alive and can never be promoted. It is known only with WithReplicas.
	standby int

	shortSince time.Time // since when fewer than confirming have answered; zero if all do
	lostAt     time.Time // a moment by which the last of those that were given up had gone
	failedAt   time.Time // when a WAIT last fell short
	acks       int       // how many answered that WAIT
	slowUntil  time.Time // until then a poll adds no replica

	triedAt time.Time // when untried was last raised

	online int // at the last poll
	// The primary's offset is noted about once a second. A replica is in step if it has reached the older one.
	offset, olderOffset int64
	offsetAt            time.Time
}

// required returns how many must confirm, given the least that the user asked for.
func (c *replicaCount) required(least int) int {
	if least > 0 {
		return max(c.confirming, least+c.standby)
	}
	return c.confirming
}

// missing reports whether a replica that does not confirm could have been promoted.
func (c *replicaCount) missing(least int) bool {
	return c.required(least)-c.standby+c.syncing < c.promotable
}

// expect notes that the primary has, or once had, n replicas that can be promoted.
func (c *replicaCount) expect(n int) { c.promotable = max(c.promotable, n) }

// lostBy returns a moment by which every replica that is lost, or about to be, had gone.
func (c *replicaCount) lostBy() time.Time {
	if c.shortSince.IsZero() {
		return c.lostAt
	}
	return c.shortSince.Add(silentLag)
}

// noteWait takes in the answer to a WAIT for wanted replicas, which followed a write.
func (c *replicaCount) noteWait(acks, wanted int, sent, now time.Time) {
	switch {
	case acks >= c.confirming:
		c.confirming, c.shortSince, c.failedAt = acks, time.Time{}, time.Time{}
	case acks < wanted:
		c.failedAt, c.acks = now, acks
		c.fallShort(sent)
	}
}

// notePoll takes in the primary's list of replicas, and returns how many stop counting.
func (c *replicaCount) notePoll(server info, now time.Time) (lost int) {
	list := c.tally(server)
	answering := list.alive
	if now.Sub(c.failedAt) < silentLag {
		answering = min(answering, c.acks)
	}
	switch {
	case answering >= c.confirming:
		if now.After(c.slowUntil) {
			c.confirming = max(c.confirming, min(answering, list.inStep))
		}
		if now.Sub(c.failedAt) >= replicaGrace {
			c.shortSince = time.Time{}
		}
	case c.shortSince.IsZero():
		c.fallShort(now.Add(-list.latestSilence))
	case now.Sub(c.shortSince) >= replicaGrace:
		lost, c.confirming = c.confirming-answering, answering
		c.lostAt, c.shortSince = c.lostBy(), time.Time{}
		if list.alive > answering {
			c.slowUntil = now.Add(slowReplicaBackoff)
		}
	}

	uncounted := max(list.online-c.confirming, 0)
	if list.online > c.online || list.alive > c.confirming && now.Sub(c.triedAt) >= replicaGrace {
		c.untried, c.triedAt = uncounted, now
	}
	c.untried = min(c.untried, uncounted)
	c.syncing = min(list.syncing, max(list.all-c.confirming, 0))
	c.online = list.online
	if now.Sub(c.offsetAt) >= time.Second {
		c.olderOffset, c.offset, c.offsetAt = c.offset, server.number("master_repl_offset"), now
	}
	// A primary keeps a backlog from its first replica until an hour after its last.
	c.expect(max(list.all-c.standby, c.confirming-c.standby, int(server.number("repl_backlog_active"))))
	return lost
}

// settled reports whether the count is unlikely to change soon.
func (c *replicaCount) settled() bool { return c.shortSince.IsZero() && c.online <= c.confirming }

func (c *replicaCount) fallShort(since time.Time) {
	if c.shortSince.IsZero() {
		c.shortSince = since
	}
}

// tally is the numbers of a primary's replicas in each state.
type tally struct {
	all     int
	online  int // and not silent
	alive   int // online, and has confirmed something, if there was anything
	inStep  int // alive, and at most a second or two behind
	syncing int
	// latestSilence is the lag of a replica that has just fallen silent, if one has.
	latestSilence time.Duration
}

func (c *replicaCount) tally(server info) (t tally) {
	unwritten := server.number("master_repl_offset") == 0
	for _, r := range server.replicas() {
		t.all++
		// One that is loading its snapshot shows as online, with a small lag.
		if r.offset == 0 && (!r.online || r.lag < replicaGrace) {
			t.syncing++
		}
		if !r.online || r.lag >= replicaGrace {
			continue
		}
		if r.lag >= silentLag {
			t.latestSilence = r.lag
			continue
		}
		t.online++
		if r.offset > 0 || unwritten {
			t.alive++
		}
		if r.offset > 0 && r.offset >= c.olderOffset {
			t.inStep++
		}
	}
	return t
}
