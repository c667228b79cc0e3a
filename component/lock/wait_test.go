package lock_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func acquireAndRelease(ctx context.Context, store *testkit.Store, key string, opts ...lock.Option) error {
	lease, err := lock.Acquire(ctx, store.Locks(), key, opts...)
	if err != nil {
		return err
	}
	return lease.Release()
}

// awaitRefusal waits until a waiter has found key busy.
func awaitRefusal(t *testing.T, r *sqltest.Locks, key string) {
	t.Helper()
	redistest.Await(t, "the waiter is refused", func() bool { return locking.Of(r.Locks()).Waiters().IsWatched(key) })
}

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		holder := take(t, r.Another(t), "k")
		served := make(chan int, 30)
		for i := range cap(served) {
			go func() {
				if lease, err := lock.Acquire(t.Context(), r.Locks(), "k"); assert.NoError(t, err) {
					served <- i
					_ = lease.Release()
				}
			}()
			r.AwaitLockWaiters(t, i+1)
		}
		require.NoError(t, holder.Release())
		for i := range cap(served) {
			assert.Equal(t, i, testkit.Receive(t, served))
		}
	})
}

func TestAReleaseIsPublishedOnlyToThoseWhoWait(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	require.NoError(t, take(t, r.Store, "k").Release())
	assert.Empty(t, r.Server.Info("commandstats", "cmdstat_publish"))

	holder, other := take(t, r.Store, "k"), testkit.Open(t, r.URL)
	done := testkit.Go(func() error { return acquireAndRelease(t.Context(), other, "k") })
	listeners := func() int64 { return r.Client.PubSubNumSub(t.Context(), "ginonce:wake:k").Val()["ginonce:wake:k"] }
	redistest.Await(t, "the waiter listens", func() bool { return listeners() == 1 })
	require.NoError(t, holder.Release())
	require.NoError(t, testkit.Receive(t, done))
	assert.NotEmpty(t, r.Server.Info("commandstats", "cmdstat_publish"))
	redistest.Await(t, "nobody listens", func() bool { return len(r.Client.PubSubChannels(t.Context(), "*").Val()) == 0 })
}

func TestWaitersNeedNoMessage(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		r.Set("expires", "theirs", 200*time.Millisecond)
		require.NoError(t, acquireAndRelease(t.Context(), r.Store, "expires"))

		r.Set("deleted", "theirs", 0)
		done := testkit.Go(func() error { return acquireAndRelease(t.Context(), r.Store, "deleted") })
		awaitRefusal(t, r, "deleted")
		r.Delete("deleted")
		assert.NoError(t, testkit.Receive(t, done))
	})
}

func TestACrowdWaitsOnFewConnectionsAndStarvesNoRenewal(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	holder := take(t, r.Store, "k", lock.WithLease(2*shortLease))
	claims := proxy.Count("\r\n10000\r\n")
	done := testkit.Go(func() []error {
		return testkit.Crowd(1000, func(int) error { return acquireAndRelease(t.Context(), r.Store, "k") })
	})
	r.AwaitWaiters(t, 1000)
	awaitRenewals(t, r.TTL, "k", 5)
	assert.Less(t, claims(), 100)
	assert.Less(t, len(r.Client.ClientList(t.Context()).Val()), 10_000, "a few lines")

	require.NoError(t, holder.Release())
	for _, err := range testkit.Receive(t, done) {
		require.NoError(t, err)
	}
	assert.Empty(t, r.Keys())
}

func TestBusyCancelledAndOutageDiffer(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		take(t, r.Store, "k", lock.WithLease(time.Hour))
		only := func(want, err error) {
			t.Helper()
			for _, kind := range []error{lock.ErrHeld, context.Canceled, context.DeadlineExceeded, redis.ErrUnavailable} {
				assert.Equal(t, kind == want, errors.Is(err, kind), "%v is %v", err, kind) //nolint:errorlint // two sentinels
			}
		}
		take(t, r.Store, "other", lock.WithLease(time.Hour)) // its waiter's subscription outlasts the wait
		only(lock.ErrHeld, acquireAndRelease(t.Context(), r.Store, "other", lock.WithWait(20*time.Millisecond)))

		ctx, cancel := context.WithCancel(t.Context())
		waiting := testkit.Go(func() error { return acquireAndRelease(ctx, r.Store, "k") })
		awaitRefusal(t, r, "k")
		only(lock.ErrHeld, acquireAndRelease(t.Context(), r.Store, "k", lock.WithMaxWaiters(1)))
		brief, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer stop()
		only(context.DeadlineExceeded, acquireAndRelease(brief, r.Store, "k"))
		cancel()
		only(context.Canceled, testkit.Receive(t, waiting))

		crowd := testkit.Go(func() []error {
			return testkit.Crowd(100, func(int) error { return acquireAndRelease(t.Context(), r.Store, "k") })
		})
		r.AwaitLockWaiters(t, 100)
		r.Proxy.Down()
		for _, err := range testkit.Receive(t, crowd) {
			only(redis.ErrUnavailable, err)
		}
	})
}

func TestAWaiterForSeveralKeysHoldsNone(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		holder := take(t, r.Store, "b")
		done := testkit.Go(func() error {
			_, err := lock.AcquireAll(t.Context(), r.Locks(), []string{"a", "b"})
			return err
		})
		awaitRefusal(t, r, "b")
		require.NoError(t, acquireAndRelease(t.Context(), r.Store, "a"))
		require.NoError(t, holder.Release())
		require.NoError(t, testkit.Receive(t, done))
		assert.Len(t, r.Keys(), 2)
	})
}

func TestOverlappingSetsTakeTurns(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		overlappingSets(t, r.Store, r.Another(t))
		assert.Empty(t, r.Keys())
	})
}

func overlappingSets(t *testing.T, stores ...*testkit.Store) {
	names := numbered(6)
	var inside [6]atomic.Int32
	for _, err := range testkit.Crowd(60, func(i int) error {
		picks := rand.New(rand.NewPCG(1, uint64(i))).Perm(len(names))[:3]
		keys := []string{names[picks[0]], names[picks[1]], names[picks[2]]}
		lease, err := lock.AcquireAll(t.Context(), stores[i%len(stores)].Locks(), keys, lock.WithWait(redistest.Timeout))
		if err != nil {
			return err
		}
		for _, pick := range picks {
			assert.EqualValues(t, 1, inside[pick].Add(1))
		}
		time.Sleep(100 * time.Microsecond) // lets others run
		for _, pick := range picks {
			inside[pick].Add(-1)
		}
		return lease.Release()
	}) {
		assert.NoError(t, err)
	}
}
