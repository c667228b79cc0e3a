package runner_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/middleware"
)

func inMemory(t *testing.T, name string, test func(*testing.T, *recordtest.Memory)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, recordtest.NewMemory()) }) })
}

func put(t *testing.T, m *recordtest.Memory, r record.Record, leaseLeft time.Duration) {
	r.Owner, r.Fingerprint, r.TTL = "first", "a", time.Hour+leaseLeft
	if r.State == record.Running {
		r.DoubtRetention = time.Hour
	}
	_, _, err := m.Claim(t.Context(), id, nil, &r)
	require.NoError(t, err)
}

func TestEveryStateAndEvent(t *testing.T) {
	job := func(state record.State, payload string) *record.Record {
		return &record.Record{Kind: record.KindFunc, State: state, Result: payload}
	}
	calling := func(adjust ...func(*caller)) func(*testing.T, *recordtest.Memory) string {
		return func(t *testing.T, m *recordtest.Memory) string {
			c := call(t, m, adjust...)
			if c.atWork() {
				c.end(record.VerdictDone, "new")
			}
			return strings.Fields(c.outcome)[0]
		}
	}
	events := []struct {
		name   string
		happen func(*testing.T, *recordtest.Memory) string
	}{
		{"a call", calling()},
		{"another payload", calling(otherPayload, reruns)},
		{"a rerun", calling(reruns)},
		{"a look-up that finds", calling(recovers(true, nil))},
		{"a look-up that does not", calling(recovers(false, nil))},
		{"a look-up that fails", calling(recovers(true, assert.AnError))},
		{"settling", func(t *testing.T, m *recordtest.Memory) string {
			return strings.Fields(describeError(operator.On(newStore(m)).Settle(t.Context(), id, record.KindFunc, "set")))[0]
		}},
		{"forgetting", func(t *testing.T, m *recordtest.Memory) string {
			return strings.Fields(describeError(operator.On(newStore(m)).Forget(t.Context(), id)))[0]
		}},
	}
	// A cell is the first word of the outcome, and then the record if that has changed.
	const ran, ranB, found, set, gone = "ran done(a,new)", "ran done(b,new)", "recovered done(a,found)", "ok done(a,set)", "ok none"
	for _, state := range []struct {
		name      string
		record    *record.Record
		leaseLeft time.Duration
		want      [8]string
	}{
		{"none", nil, 0, [8]string{ran, ranB, ran, ran, ran, ran, "not", "ok"}},
		{"running", job(record.Running, ""), time.Second, [8]string{"in", "mismatch", "in", "in", "in", "in", "in", "in"}},
		{"lapsed", job(record.Running, ""), 0, [8]string{"finds", "mismatch", ran, found, ran, "unknown", set, gone}},
		{"in doubt", job(record.InDoubt, "old"), 0, [8]string{"finds", "mismatch", ran, found, ran, "unknown", set, gone}},
		{"done", job(record.Done, "old"), 0, [8]string{"finds", "mismatch", "finds", "finds", "finds", "finds", "settled", gone}},
		{"settled so", job(record.Done, "set"), 0, [8]string{"finds", "mismatch", "finds", "finds", "finds", "finds", "ok", gone}},
		{"done, not kept", job(record.Done, ""), 0, [8]string{"finds", "mismatch", "finds", "finds", "finds", "finds", set, gone}},
		{"rejected", job(record.Rejected, "old"), 0, [8]string{"finds", ranB, "finds", "finds", "finds", "finds", "settled", gone}},
		{"of another kind", &record.Record{Kind: record.KindHTTP, State: record.InDoubt}, 0,
			[8]string{"corrupt", "corrupt", "corrupt", "corrupt", "corrupt", "corrupt", "corrupt", gone}},
	} {
		for i, event := range events {
			inMemory(t, state.name+"/"+event.name, func(t *testing.T, m *recordtest.Memory) {
				if state.record != nil {
					put(t, m, *state.record, state.leaseLeft)
				}
				before := describe(stored(t, m))
				got := event.happen(t, m)
				if after := describe(stored(t, m)); after != before {
					got += " " + after
				}
				assert.Equal(t, state.want[i], got)
			})
		}
	}
}

func TestEveryEnding(t *testing.T) {
	const day, month = 24 * time.Hour, 30 * 24 * time.Hour
	for name, c := range map[string]struct {
		effect           record.Verdict
		forgets          bool
		first, takenOver string
		ttl              time.Duration
	}{
		"happened":            {record.VerdictDone, false, "done(a,p)", "done(a,p)", day},
		"declined":            {record.VerdictRejected, false, "rejected(a,p)", "doubt(a,old)", time.Hour},
		"declined, forgotten": {record.VerdictRejected, true, "none", "doubt(a,old)", time.Hour},
		"unknown":             {record.VerdictInDoubt, false, "doubt(a,p)", "doubt(a,p)", month},
		"not started":         {record.VerdictNotStarted, false, "none", "doubt(a,old)", time.Hour},
		"untried":             {record.NoVerdict, false, "none", "doubt(a,old)", time.Hour},
	} {
		inMemory(t, name, func(t *testing.T, m *recordtest.Memory) {
			forgets := func(caller *caller) { caller.work.ForgetsRejections = c.forgets }
			call(t, m, forgets).end(c.effect, "p")
			assert.Equal(t, c.first, describe(stored(t, m)))

			m = recordtest.NewMemory()
			put(t, m, record.Record{Kind: record.KindFunc, State: record.InDoubt, Result: "old", Failure: "first", Attempts: 1}, 0)
			call(t, m, forgets, reruns).end(c.effect, "p")
			left := stored(t, m)
			assert.Equal(t, c.takenOver, describe(left))
			if left != nil && !left.Vacant() {
				assert.Equal(t, c.ttl, left.TTL)
				assert.Equal(t, left.IsInDoubt(), left.Failure == "first", "doubt keeps its first reason")
			}
		})
	}
}

func TestEffectsAreVerdicts(t *testing.T) {
	assert.Equal(t, []record.Verdict{record.VerdictInDoubt, record.VerdictDone, record.VerdictRejected, record.VerdictNotStarted}, []record.Verdict{
		record.Verdict(middleware.InDoubt), record.Verdict(middleware.Done), record.Verdict(middleware.Rejected), record.Verdict(middleware.NotStarted),
	})
}

func TestALostLeaseEndsOnlyWorkThatCouldBeTakenOver(t *testing.T) {
	for want, adjust := range map[error][]func(*caller){nil: nil, lease.ErrLost: {reruns}} {
		inMemory(t, "", func(t *testing.T, m *recordtest.Memory) {
			c := call(t, m, adjust...)
			c.paused.Store(true)
			advance(lease.Default)
			assert.ErrorIs(t, context.Cause(c.ctx), want)
			c.end(record.VerdictDone, "late")
			assert.Equal(t, "done(a,late)", describe(stored(t, m)))
		})
	}
}

func TestAWaiterGetsTheEndingOrTheLapse(t *testing.T) {
	waits := func(c *caller) { c.work.Wait = time.Minute }
	inMemory(t, "ending", func(t *testing.T, m *recordtest.Memory) {
		first, waiter, impatient := call(t, m), call(t, m, waits), call(t, m, func(c *caller) { c.work.Wait = time.Second })
		advance(time.Second)
		assert.Equal(t, "in progress", impatient.outcome)
		first.end(record.VerdictDone, "p")
		assert.Equal(t, "finds done(a,p)", waiter.outcome)
	})
	inMemory(t, "lapse", func(t *testing.T, m *recordtest.Memory) {
		put(t, m, record.Record{Kind: record.KindFunc, State: record.Running}, 3*time.Second)
		waiter := call(t, m, waits)
		advance(3*time.Second + time.Millisecond)
		assert.Equal(t, "finds lapsed(a,)", waiter.outcome)
	})
}
