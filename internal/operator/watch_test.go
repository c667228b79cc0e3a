package operator_test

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
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestWatchLogsAFewOfManyJobsThatItCannotOpen(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	sealed, store := testkit.Open(t, url, redis.WithSecret([]byte("a secret that the watcher lacks!"))), testkit.Open(t, url)
	job := once.Define("email", func(ctx context.Context, _ int) (int, error) {
		return once.Step(ctx, "send", func(context.Context) (int, error) { return 0, errors.New("no reply") })
	})
	for i := range 20 {
		_, err := job.Do(t.Context(), sealed.Records, fmt.Sprint("to:", i), 1)
		require.ErrorIs(t, err, once.ErrInProgress)
	}
	stopped := testkit.Go(func() error { return once.Watch(t.Context(), store.Records, 10*time.Millisecond, nil) })
	t.Cleanup(func() { <-stopped })
	redistest.Await(t, "two rounds have ended", func() bool { return len(store.Events(event.KindWatch)) >= 2 })
	assert.Equal(t, []int{3, 1}, []int{store.Logged("a record is unreadable"), store.Logged("more jobs")})
	assert.Contains(t, store.Log(), `more jobs were left unfinished" job=email count=17`)
}

func TestWatchTakesAPlannedWaitForNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		ctx, store := t.Context(), testkit.On(recordtest.NewMemory())
		done := func(context.Context, int) (int, error) { return 0, nil }
		pending := once.Define("pending", func(context.Context, int) (int, error) { return 0, once.RetryAfter(day, nil) })
		delayed, debounced := once.Define("delayed", done), once.Define("debounced", done, once.Debounce(2*day, 3*day))
		require.NoError(t, errors.Join(pending.Start(ctx, store.Records, "k", 1, once.WithNote("order", "A-1")),
			delayed.Start(ctx, store.Records, "k", 1, once.WithDelay(2*day)), debounced.Start(ctx, store.Records, "k", 1)))
		go func() { _ = once.Watch(ctx, store.Records, time.Hour, nil) }()
		passDays := func(n int) { // workers poll too often to run through them all
			for range n {
				time.Sleep(day)
				workCtx, stop := context.WithTimeout(ctx, 10*time.Second)
				assert.NoError(t, once.Work(workCtx, store.Records, pending, delayed, debounced))
				stop()
			}
		}
		_, _ = pending.Do(ctx, store.Records, "k", 1)

		passDays(6)
		assert.NotRegexp(t, "unfinished|failed", store.Log())
		for _, round := range store.Events(event.KindWatch) {
			require.Zero(t, round.Count)
		}
		passDays(2)
		assert.Equal(t, 1, store.Logged("work was left unfinished"))
		assert.Regexp(t, "id=job:pending:k .*RetryAfter for a week.* notes.order=A-1", store.Log())
	})
}
