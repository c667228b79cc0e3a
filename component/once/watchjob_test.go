package once_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// watchedInFakeTime runs a test on a store in memory, which Watch looks at every five seconds.
func watchedInFakeTime(t *testing.T, reconcile func(context.Context, once.Record) error, test func(*testing.T, *testkit.Store)) {
	synctest.Test(t, func(t *testing.T) {
		store, reporter := &testkit.Store{}, report.New()
		reporter.Logger, reporter.Observers = store.Logger(), []func(event.Event){store.Observe}
		store.Records = runner.NewHandle(recordtest.NewMemory(), reporter, "")
		go func() { _ = once.Watch(t.Context(), store.Records, 5*time.Second, reconcile) }()
		test(t, store)
	})
}

// lastAfter lets fake time pass, and returns the latest event of a kind.
func lastAfter(d time.Duration, store *testkit.Store, kind event.Kind) event.Event {
	time.Sleep(d)
	synctest.Wait()
	events := store.Events(kind)
	return events[len(events)-1]
}

func TestWatchReportsAJobFromItsFifthFailureOrItsDoubt(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, p *sqltest.Fixture) {
		failing := once.Define("failing", func(context.Context, int) (int, error) { return 0, errSoldOut })
		require.NoError(t, failing.Start(t.Context(), p.Records, "waiting", 1))
		for range 4 {
			_, err := failing.Do(t.Context(), p.Records, "k", 1)
			require.ErrorIs(t, err, errSoldOut)
		}
		watch(t, p.Store, nil)
		assert.Zero(t, awaitRounds(t, p.Store, 2).Count)
		assert.Positive(t, p.Events(event.KindBacklog)[0].Count)

		_, _ = failing.Do(t.Context(), p.Records, "k", 1)
		assert.Equal(t, 1, awaitRounds(t, p.Store, 2).Count)
		_, err := newShop(map[string][]error{"reserve": {errors.New("no reply")}}).Do(t.Context(), p.Records, "k", book)
		require.ErrorIs(t, err, once.ErrInProgress)
		assert.Equal(t, 2, awaitRounds(t, p.Store, 2).Count)
		_, _ = failing.Do(t.Context(), p.Records, "k", 1)
		awaitRounds(t, p.Store, 2)
		assert.Equal(t, 2, p.Logged("work was left unfinished"))
	})
}

func TestWatchReportsAJobThatRunsForAnHour(t *testing.T) {
	watchedInFakeTime(t, func(context.Context, once.Record) error { return assert.AnError }, func(t *testing.T, store *testkit.Store) {
		hang := testkit.NewGate(t)
		job := once.Define("export", func(context.Context, int) (int, error) { hang.Pass(); return 0, nil }, once.WithTimeout(2*time.Hour))
		runWorkers(t, store.Records, job)
		require.NoError(t, job.Start(t.Context(), store.Records, "k", 1))
		assert.Zero(t, lastAfter(59*time.Minute, store, event.KindWatch).Count)
		assert.Empty(t, store.Log())
		assert.Equal(t, 1, lastAfter(2*time.Minute, store, event.KindWatch).Count)
		assert.Equal(t, 1, store.Logged("a job is still running"))
		assert.Zero(t, store.Logged("reconcile failed"), "a running job is its owner's")
		hang.Open()
		assert.Zero(t, lastAfter(time.Minute, store, event.KindWatch).Count)
	})
}

func TestWatchReportsJobsThatNoWorkerTakes(t *testing.T) {
	watchedInFakeTime(t, nil, func(t *testing.T, store *testkit.Store) {
		job := once.Define("email", func(context.Context, int) (int, error) { return 0, nil })
		for i := range 3 {
			require.NoError(t, job.Start(t.Context(), store.Records, fmt.Sprint(i), i))
		}
		want := event.Event{Kind: event.KindBacklog, Outcome: "due", Label: "email", Count: 3, Duration: 55 * time.Second}
		assert.Equal(t, want, lastAfter(55*time.Second, store, event.KindBacklog))
		assert.Empty(t, store.Log())
		want.Outcome, want.Duration = "stalled", time.Minute
		assert.Equal(t, want, lastAfter(5*time.Second, store, event.KindBacklog))
		assert.Zero(t, lastAfter(58*time.Minute, store, event.KindWatch).Count)
		assert.Equal(t, 1, lastAfter(2*time.Minute, store, event.KindWatch).Count, "the first in line has not ended after an hour")
		assert.Equal(t, []int{1, 1}, []int{store.Logged("no worker takes the due jobs"), store.Logged("work was left unfinished")})

		runWorkers(t, store.Records, job)
		assert.Equal(t, event.Event{Kind: event.KindBacklog, Outcome: "due", Label: "email"}, lastAfter(time.Minute, store, event.KindBacklog))
	})
}

func TestWatchIsQuietAboutALongLineThatMoves(t *testing.T) {
	watchedInFakeTime(t, nil, func(t *testing.T, store *testkit.Store) {
		job := once.Define("email", func(context.Context, int) (int, error) { time.Sleep(time.Second); return 0, nil }, once.WithWorkers(1))
		for i := range 200 {
			require.NoError(t, job.Start(t.Context(), store.Records, fmt.Sprint(i), i))
		}
		runWorkers(t, store.Records, job)
		assert.Equal(t, 3*time.Minute, lastAfter(3*time.Minute, store, event.KindBacklog).Duration)
		assert.NotContains(t, store.Outcomes(event.KindBacklog), "stalled")
		assert.Empty(t, store.Log())
	})
}

func TestWatchLogsAFewOfManyJobsThatFail(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		for name, n := range map[string]int{"email": 20, "invoice": 2} {
			job := once.Define(name, func(ctx context.Context, _ int) (string, error) { return once.Step(ctx, "send", fails(errDeclined)) })
			for i := range n {
				_, err := job.Do(t.Context(), p.Records, fmt.Sprint(i), 1)
				require.ErrorIs(t, err, errDeclined)
			}
		}
		watch(t, p.Store, nil)
		assert.Equal(t, 22, awaitRounds(t, p.Store, 2).Count)
		assert.Equal(t, []int{3, 2, 1}, []int{p.Logged(`left unfinished" id=job:email:`), p.Logged(`left unfinished" id=job:invoice:`), p.Logged("more jobs")})
		assert.Contains(t, p.Log(), `more jobs were left unfinished" job=email count=17`)
	})
}
