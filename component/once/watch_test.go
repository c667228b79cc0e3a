package once_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func watch(t *testing.T, store *testkit.Store, reconcile func(context.Context, once.Record) error) {
	done := testkit.Go(func() error { return once.Watch(t.Context(), store.Records, 30*time.Millisecond, reconcile) })
	t.Cleanup(func() { assert.ErrorIs(t, testkit.Receive(t, done), context.Canceled) })
}

// awaitRounds returns the last of n further rounds.
func awaitRounds(t *testing.T, store *testkit.Store, n int) event.Event {
	want := len(store.Events(event.KindWatch)) + n
	redistest.Await(t, "rounds pass", func() bool { return len(store.Events(event.KindWatch)) >= want })
	return store.Events(event.KindWatch)[want-1]
}

func TestWatchFindsALapseAndReportsItOnce(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		other := r.Another(t)
		var calls, inside atomic.Int32
		reconcile := func(ctx context.Context, found once.Record) error {
			assert.EqualValues(t, 1, inside.Add(1), "one server at a time")
			defer inside.Add(-1)
			assert.Equal(t, []any{"k", once.InDoubt, ""}, []any{found.Key, found.State, once.ProviderKey(ctx)})
			if calls.Add(1) < 6 {
				_, err := once.Inspect(ctx, r.Records, found.Key)
				return err
			}
			return once.Settle(ctx, r.Records, found.Key, "reconciled")
		}
		watch(t, r.Store, reconcile)
		watch(t, other, reconcile)
		_, _ = once.Do(t.Context(), r.Records, "finished", returns("x"))
		assert.Zero(t, awaitRounds(t, r.Store, 2).Count)

		stall(t, r)
		redistest.Await(t, "it is settled", func() bool { return states(t, r.Store) == "done" })
		assert.Equal(t, "reconciled", outcome(do(t, r.Store, never(t))))
		awaitRounds(t, r.Store, 1) // the server that has marked the record reports it afterwards
		awaitRounds(t, other, 1)
		assert.Equal(t, 1, r.Logged("work was left unfinished")+other.Logged("work was left unfinished"))
		assert.ElementsMatch(t, []string{"in_doubt", "unfinished"}, slices.Concat(r.Outcomes(event.KindRecord), other.Outcomes(event.KindRecord)))
		assert.Zero(t, awaitRounds(t, r.Store, 2).Count)
	})
}

func TestOneBadReconcileStarvesNoOther(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	hang, settled := testkit.NewGate(t), make(chan error, 1)
	for i := range 12 {
		_, _ = once.Do(t.Context(), r.Records, fmt.Sprint(i), fails(errDeclined))
	}
	watch(t, r.Store, func(ctx context.Context, found once.Record) error {
		switch found.Key {
		case "0":
			panic("in reconcile")
		case "1":
			return assert.AnError
		case "k":
			if found.Steps[0].State != once.Done { // the record stays unfinished, so later rounds bring it again
				settled <- errors.Join(once.ForgetStep(ctx, r.Records, "k", "a"), once.SettleStep(ctx, r.Records, "k", "a", "reconciled"))
			}
			return nil
		}
		hang.Pass()
		return nil
	})
	assert.Equal(t, 12, awaitRounds(t, r.Store, 1).Count)
	proxy.Down()
	r.AwaitEvent(t, event.KindStore, "error")
	proxy.Up()
	_, _ = inSteps(t, testkit.Open(t, r.URL), steps(fails(errDeclined)))
	require.NoError(t, testkit.Receive(t, settled))
	assert.Equal(t, "interrupted a:done", states(t, r.Store))
	redistest.Await(t, "the failures are logged", func() bool {
		return r.Logged("panic: in reconcile") > 0 && r.Logged(assert.AnError.Error()) > 0
	})
}

func TestReconcileCannotChangeARecordThatHasChanged(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		_, _ = do(t, r.Store, fails(errDeclined))
		errs := make(chan error, 2)
		watch(t, r.Store, func(ctx context.Context, found once.Record) error {
			if found.Attempts == 1 {
				_, _ = do(t, r.Store, fails(errDeclined), once.RerunOnFailure())
				errs <- once.Settle(ctx, r.Records, "k", "stale")
				errs <- once.Forget(ctx, r.Records, "k")
			}
			return nil
		})
		require.ErrorIs(t, testkit.Receive(t, errs), once.ErrChanged)
		require.ErrorIs(t, testkit.Receive(t, errs), once.ErrChanged)
		assert.Equal(t, "in_doubt", states(t, r.Store))
	})
}

func TestWorkThatRolledBackIsNotUnfinished(t *testing.T) {
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		r := sqltest.OnSQL(t, d)
		begin(t, r.Store, once.InTx(), once.WithLease(time.Hour))
		r.SetTTL(recordKey, time.Hour)
		watch(t, r.Store, nil)
		assert.Zero(t, awaitRounds(t, r.Store, 2).Count)
	})
}

func indexed(t *testing.T, store *testkit.Store) []string {
	return recordtest.Listed(t, runner.Of(store.Records).Backend)
}

func TestTheIndexHasTheUnfinishedAndNothingElse(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"embedded": func(t *testing.T) string { return testkit.Embedded(t).URL },
		"single":   func(t *testing.T) string { return redistest.Start(t).URL() },
		"Cluster":  func(t *testing.T) string { return redistest.StartCluster(t, false).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			store := testkit.Open(t, url(t), redis.WithPrefix("shop:"))
			want := testkit.Crowd(60, func(i int) string {
				_, _ = once.Do(t.Context(), store.Records, fmt.Sprint("done ", i), returns("x"))
				_, _ = once.Do(t.Context(), store.Records, fmt.Sprint("free ", i), fails(once.Retryable(errDeclined)))
				_, _ = once.Do(t.Context(), store.Records, fmt.Sprint("1:\x00", i), fails(errDeclined))
				return fmt.Sprint("1:\x00", i)
			})
			require.NoError(t, once.Settle(t.Context(), store.Records, want[0], "x"))
			require.NoError(t, once.Forget(t.Context(), store.Records, want[1]))
			assert.ElementsMatch(t, want[2:], indexed(t, store))

			_, _ = do(t, store, fails(errDeclined), once.WithDoubtRetention(time.Millisecond))
			watch(t, store, nil)
			redistest.Await(t, "what has expired leaves the index", func() bool { return len(indexed(t, store)) == 58 })
		})
	}
}

func TestWatchFindsWhatTheIndexLacks(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	r.Server.Do("acl", "setuser", "older", "on", ">secret", "~*", "&*", "+@all", "-sadd", "-srem", "-smembers")
	older := testkit.Open(t, "redis://older:secret@"+r.Server.Addr)
	_, _ = do(t, older, fails(errDeclined))
	r.Client.Set(t.Context(), "ginonce:record:damaged", "garbage", time.Hour)
	assert.Empty(t, indexed(t, r.Store))

	for _, store := range []*testkit.Store{r.Store, older} {
		watch(t, store, nil)
		redistest.Await(t, "both are found", func() bool { return awaitRounds(t, store, 3).Count == 2 })
		assert.Equal(t, 1, store.Logged("a record is unreadable"))
	}
	assert.Equal(t, 1, older.Logged("give the ACL user +sadd +srem +smembers"))
}

func leaveInDoubt(t *testing.T, store *testkit.Store, n int) {
	for i := range n {
		_, err := once.Do(t.Context(), store.Records, fmt.Sprint(i), fails(errDeclined))
		require.ErrorIs(t, err, errDeclined)
	}
}

func TestWatchLogsEachOfManyRecords(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		const unfinished, unreadable = 200, 70
		leaveInDoubt(t, r.Store, unfinished+unreadable)
		for i := range unreadable {
			r.Set(fmt.Sprint("ginonce:record:", unfinished+i), "garbage")
		}
		watch(t, r.Store, nil)
		assert.Equal(t, unfinished+unreadable, awaitRounds(t, r.Store, 2).Count)
		assert.Equal(t, unfinished, r.Logged("work was left unfinished"))
		assert.Equal(t, unreadable, r.Logged("a record is unreadable"))
	})
}

// unsteady is a back end whose first swap lands without a reply, and whose listings can fail.
type unsteady struct {
	record.Backend
	swaps, failingLists atomic.Int32
}

func (b *unsteady) Swap(ctx context.Context, id string, previous, next *record.Record) (bool, error) {
	swapped, err := b.Backend.Swap(ctx, id, previous, next)
	if b.swaps.Add(1) == 1 {
		return false, once.ErrUnavailable
	}
	return swapped, err
}

func (b *unsteady) ListSome(ctx context.Context, from string, n int) (ids []string, next string, err error) {
	if b.failingLists.Add(-1) >= 0 {
		return nil, "", once.ErrUnavailable
	}
	return b.Backend.ListSome(ctx, from, n)
}

func TestAnOutageNeitherLosesNorRepeatsALineOfWatch(t *testing.T) {
	t.Parallel()
	r := testkit.Embedded(t)
	leaveInDoubt(t, r.Store, 2)
	r.Client.Set(t.Context(), "ginonce:record:1", "garbage", time.Hour)
	records := runner.Of(r.Records)
	backend := &unsteady{Backend: records.Backend}
	r.Records = runner.NewHandle(backend, records.Reporter, "")

	watch(t, r.Store, nil)
	awaitRounds(t, r.Store, 1)
	backend.failingLists.Store(1)
	awaitRounds(t, r.Store, 2)
	assert.Equal(t, 1, r.Logged("work was left unfinished"))
	assert.Equal(t, 1, r.Logged("a record is unreadable"))
}

func TestCallsThatHangAreBoundedAndAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &testkit.Store{}
		reporter := report.New()
		reporter.Logger = store.Logger()
		store.Records = runner.NewHandle(recordtest.NewMemory(), reporter, "")
		leaveInDoubt(t, store, 200)
		ctx, cancel := context.WithCancel(t.Context())
		hang := testkit.NewGate(t)
		var calls atomic.Int32
		done := testkit.Go(func() error {
			return once.Watch(ctx, store.Records, time.Minute, func(context.Context, once.Record) error {
				calls.Add(1)
				hang.Pass()
				return nil
			})
		})
		time.Sleep(5 * time.Minute)
		cancel()
		time.Sleep(5 * time.Minute)
		assert.Empty(t, done, "Watch waits for its calls")
		hang.Open()
		require.ErrorIs(t, testkit.Receive(t, done), context.Canceled)
		assert.EqualValues(t, 16, calls.Load())
	})
}

func TestWatchRefusesAnIntervalOfZero(t *testing.T) {
	require.ErrorContains(t, once.Watch(t.Context(), testkit.Embedded(t).Records, 0, nil), "not positive")
}

func TestWatchEndsWithItsStore(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		leaveInDoubt(t, r.Store, 1)
		began, returned := make(chan bool, 1), false
		done := testkit.Go(func() error {
			return once.Watch(t.Context(), r.Records, time.Hour, func(ctx context.Context, _ once.Record) error {
				began <- true
				<-ctx.Done()
				returned = true
				return ctx.Err()
			})
		})
		testkit.Receive(t, began)
		_ = r.Records.(io.Closer).Close() // it may give up the release of the call's own record
		require.ErrorIs(t, testkit.Receive(t, done), once.ErrUnavailable)
		assert.True(t, returned)
		assert.Zero(t, r.Logged("reconcile failed"))
		require.ErrorIs(t, once.Watch(t.Context(), r.Records, time.Hour, nil), once.ErrUnavailable)
	})
}
