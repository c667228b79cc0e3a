package engine

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/report"
)

var testScript = NewScript("local function op(key, value) return 1 end", 1, Confirmed)

// withNode runs a test on a fake clock, with a node that has no server and a timeout of 3 s.
// Every sender counts as busy, so batches stay queued until the test takes them.
func withNode(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		config := DefaultConfig()
		config.Reporter.Logger = slog.New(slog.DiscardHandler)
		s := &Store{Reporter: config.Reporter, config: config, life: t.Context()}
		s.pending = pending.New(s.Reporter, report.LabelRedis, config.Timeout, maxPendingWrites)
		n := &node{store: s, life: s.life, pool: &connectionPool{}}
		n.lanes, s.single = newLanes(n), n
		for _, l := range []*lane{n.ordinary, n.endings, n.renewals, n.bulky} {
			l.senders = l.maxSenders
		}
		test(t, n)
	})
}

func callFor(purpose Purpose) Call { return Call{Script: testScript, Purpose: purpose, Key: "k"} }

// enqueue submits a call. Its state has a batch, or else the refusal.
func enqueue(n *node, call Call) *callState {
	c := n.store.newCallState(context.Background(), call)
	n.store.submit(&c, nil, nil)
	return &c
}

// fill queues so many full batches in one lane, whatever it would refuse.
func fill(t *testing.T, l *lane, batches int) {
	for range batches * l.maxCalls {
		c := l.node.store.newCallState(t.Context(), callFor(Ending))
		require.NoError(t, l.add(&c, nil))
	}
}

func noteRoundTrips(l *lane, n int, took time.Duration) {
	for range n {
		l.noteSent(&batch{took: took})
	}
}

func TestALaneRefusesNewWorkThatWouldWaitTooLong(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		purpose   Purpose
		roundTrip time.Duration
		endings   int // batches that wait in their own lane
		admitted  int // batches
	}{
		"a claim has 2 s, less two round trips":     {LockClaim, 100 * ms, 0, 90},
		"a query has the same":                      {Query, 100 * ms, 0, 90},
		"a repeated undo has half":                  {Repeat, 100 * ms, 0, 45},
		"a record's claim has half a second":        {RecordClaim, 100 * ms, 0, 25},
		"a record's claim yields to endings":        {RecordClaim, 100 * ms, 10, 15},
		"a lock's claim does not":                   {LockClaim, 100 * ms, 10, 90},
		"a very slow server still gets one batch":   {LockClaim, 1500 * ms, 0, 1},
		"a fast server's queue is bounded":          {LockClaim, ms, 0, maxQueuedBatches},
		"so is the queue before the first is timed": {LockClaim, 0, 0, maxQueuedBatches},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(t *testing.T, n *node) {
				noteRoundTrips(n.ordinary, len(n.ordinary.roundTrips), c.roundTrip)
				fill(t, n.endings, c.endings)
				for i := range c.admitted * maxBatchCalls {
					if err := enqueue(n, callFor(c.purpose)).err; err != nil {
						require.NoError(t, err, "in batch %d", i/maxBatchCalls)
					}
				}
				require.ErrorIs(t, enqueue(n, callFor(c.purpose)).err, outage.ErrOverloaded)
				assert.NoError(t, enqueue(n, callFor(Ending)).err)
				assert.NoError(t, enqueue(n, callFor(Renewal)).err)
			})
		})
	}
}

func TestOneStallIsNotTakenForSlowness(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		l := n.ordinary
		fill(t, l, 10)
		noteRoundTrips(l, len(l.roundTrips), time.Millisecond)
		noteRoundTrips(l, l.maxSenders, time.Second)
		require.NoError(t, enqueue(n, callFor(LockClaim)).err)
		noteRoundTrips(l, 1, time.Second)
		assert.ErrorIs(t, enqueue(n, callFor(LockClaim)).err, outage.ErrOverloaded)
	})
}

func TestWorkUnderWayDoesNotQueueBehindNewWork(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		laneOf := func(call Call) *lane { return enqueue(n, call).batch.lane }
		large := callFor(Ending)
		large.Args[0] = string(make([]byte, bulkyBytes))
		assert.Same(t, n.bulky, laneOf(large))
		assert.Same(t, n.renewals, laneOf(callFor(Renewal)))
		assert.Same(t, n.ordinary, laneOf(callFor(Ending)), "without a backlog, it shares a pipeline")

		fill(t, n.ordinary, n.ordinary.maxSenders)
		assert.Same(t, n.endings, laneOf(callFor(Ending)))
		assert.Same(t, n.ordinary, laneOf(callFor(LockClaim)))

		for len(n.ordinary.queue) > 0 {
			n.ordinary.next(nil)
		}
		assert.Same(t, n.ordinary, laneOf(callFor(Ending)))
	})
}

func TestABatchThatCannotBeAnsweredInTimeIsNotSent(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		noteRoundTrips(n.ordinary, len(n.ordinary.roundTrips), 400*time.Millisecond)
		late := enqueue(n, callFor(LockClaim))
		time.Sleep(2500 * time.Millisecond)
		fresh := enqueue(n, callFor(LockClaim))

		assert.Same(t, fresh.batch, n.ordinary.next(nil))
		_, err := n.store.await(t.Context(), late)
		require.ErrorIs(t, err, outage.ErrOverloaded)
		assert.False(t, late.unaccounted, "there is nothing to undo")
	})
}

func TestTheEndOfALongQueueIsDroppedAtOnce(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		l := n.ordinary
		fill(t, l, 50)
		batches := append([]*batch(nil), l.queue...)
		noteRoundTrips(l, len(l.roundTrips), 400*time.Millisecond)
		l.dropLate()
		// Five senders start seven batches each within 2.4 s, which leaves the last one and a half round trips.
		require.Len(t, l.queue, 35)
		for i, b := range batches {
			assert.Equal(t, i >= 35, b.answered.Load(), i)
		}
	})
}

func TestExpiredBatchesMakeRoom(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		noteRoundTrips(n.ordinary, len(n.ordinary.roundTrips), time.Second)
		fill(t, n.ordinary, 2)
		require.ErrorIs(t, enqueue(n, callFor(LockClaim)).err, outage.ErrOverloaded)
		time.Sleep(n.store.config.Timeout)
		synctest.Wait()
		require.NoError(t, enqueue(n, callFor(LockClaim)).err)
		assert.Len(t, n.ordinary.queue, 1)
	})
}

func TestACallIsWithdrawnOnlyWhileItIsQueued(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		l := n.ordinary
		first, second := enqueue(n, callFor(Query)), enqueue(n, callFor(Query))
		require.True(t, l.withdraw(first.batch, first.index))
		assert.Len(t, l.queue, 1)
		require.True(t, l.withdraw(second.batch, second.index))
		assert.Empty(t, l.queue)

		sent := enqueue(n, callFor(Query))
		l.next(nil)
		assert.False(t, l.withdraw(sent.batch, sent.index))
	})
}
