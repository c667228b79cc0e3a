package pool

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/outage"
)

// crowd has callers wait at a gate of one place, which is taken. Its clock is a synctest bubble's.
type crowd struct {
	gate
	heard chan string
}

func newCrowd(t *testing.T) *crowd {
	q := &crowd{gate: gate{limit: func() int { return 1 }}, heard: make(chan string, 10)}
	require.NoError(t, q.enter(t.Context(), 1, admitted))
	return q
}

func (q *crowd) join(name string, enter func() error) {
	go func() {
		if err := enter(); err != nil {
			name += ": " + err.Error()
		}
		q.heard <- name
	}()
	synctest.Wait()
}

func (q *crowd) since() (names []string) {
	for synctest.Wait(); len(q.heard) > 0; {
		names = append(names, <-q.heard)
	}
	return names
}

func TestAdmittedWorkGoesFirstAndNewWorkIsRefusedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, soon := newCrowd(t), time.Now().Add(time.Second)
		q.join("new", func() error { return q.enter(t.Context(), 1, soon) })
		q.join("first", func() error { return q.enter(t.Context(), 1, admitted) })
		q.join("second", func() error { return q.enter(t.Context(), 1, admitted) })
		q.leave()
		assert.Equal(t, []string{"first"}, q.since())
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"new: " + outage.ErrOverloaded.Error()}, q.since())
		q.leave()
		assert.Equal(t, []string{"second"}, q.since())
	})
}

func TestBehindALongWaitNewWorkIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newCrowd(t)
		arrive := func() error { return q.enter(t.Context(), 1, time.Now().Add(10*time.Second)) }
		q.join("first", arrive)
		time.Sleep(4 * time.Second)
		q.join("early", arrive)
		time.Sleep(2 * time.Second)
		q.join("late", arrive)
		assert.Equal(t, []string{"late: " + outage.ErrOverloaded.Error()}, q.since())
		require.ErrorIs(t, q.enterUnlessStalled(t.Context(), 1, time.Now().Add(10*time.Second), time.Second), ErrStalled, "it may be a duplicate")
		q.leave()
		q.leave()
		assert.ElementsMatch(t, []string{"first", "early"}, q.since())
	})
}

func TestWhoNeedsNoPlaceWaitsOnlyBehindOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, soon := newCrowd(t), time.Now().Add(time.Second)
		require.NoError(t, q.enter(t.Context(), 0, soon))
		ctx, hangUp := context.WithCancel(t.Context())
		q.join("ahead", func() error { return q.enter(ctx, 1, admitted) })
		q.join("behind", func() error { return q.enter(t.Context(), 0, soon) })
		assert.Empty(t, q.since())
		hangUp()
		assert.ElementsMatch(t, []string{"ahead: context canceled", "behind"}, q.since())
		assert.Equal(t, 1, q.taken)
	})
}

func TestAQueueIsStalledOnlyIfNobodyLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newCrowd(t)
		impatient := func() error { return q.enterUnlessStalled(t.Context(), 1, time.Now().Add(time.Hour), time.Second) }
		q.join("alone", impatient)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"alone: " + ErrStalled.Error()}, q.since())

		q.join("first", impatient)
		q.join("second", impatient)
		q.leave()
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"first"}, q.since())
		q.leave()
		assert.Equal(t, []string{"second"}, q.since())
	})
}
