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
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func acquireAndRelease(ctx context.Context, store *testkit.Store, key string, opts ...lock.Option) error {
	lease, err := lock.Acquire(ctx, store.Store, key, opts...)
	if err != nil {
		return err
	}
	return lease.Release()
}

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		holder := take(t, testkit.Open(t, r.URL), "k")
		served := make(chan int, 30)
		for i := range cap(served) {
			go func() {
				if lease, err := lock.Acquire(t.Context(), r.Store.Store, "k"); assert.NoError(t, err) {
					served <- i
					_ = lease.Release()
				}
			}()
			r.AwaitWaiters(t, i+1)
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
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		r.Client.Set(t.Context(), "expires", "theirs", 200*time.Millisecond)
		require.NoError(t, acquireAndRelease(t.Context(), r.Store, "expires"))

		r.Client.Set(t.Context(), "deleted", "theirs", 0)
		done := testkit.Go(func() error { return acquireAndRelease(t.Context(), r.Store, "deleted") })
		redistest.Await(t, "the waiter listens", func() bool { return len(r.Client.PubSubChannels(t.Context(), "*deleted").Val()) == 1 })
		r.Client.Del(t.Context(), "deleted")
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
	awaitRenewals(t, r, "k", 5)
	assert.Less(t, claims(), 100)
	assert.Less(t, len(r.Client.ClientList(t.Context()).Val()), 10_000, "a few lines")

	require.NoError(t, holder.Release())
	for _, err := range testkit.Receive(t, done) {
		require.NoError(t, err)
	}
	assert.Empty(t, r.Keys())
}

func TestBusyCancelledAndOutageDiffer(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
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
	redistest.Await(t, "the waiter listens", func() bool { return len(r.Client.PubSubChannels(t.Context(), "*:k").Val()) == 1 })
	only(lock.ErrHeld, acquireAndRelease(t.Context(), r.Store, "k", lock.WithMaxWaiters(1)))
	brief, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	only(context.DeadlineExceeded, acquireAndRelease(brief, r.Store, "k"))
	cancel()
	only(context.Canceled, testkit.Receive(t, waiting))

	crowd := testkit.Go(func() []error {
		return testkit.Crowd(100, func(int) error { return acquireAndRelease(t.Context(), r.Store, "k") })
	})
	r.AwaitWaiters(t, 100)
	proxy.Down()
	for _, err := range testkit.Receive(t, crowd) {
		only(redis.ErrUnavailable, err)
	}
}

func TestAWaiterForSeveralKeysHoldsNone(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		holder := take(t, r.Store, "b")
		done := testkit.Go(func() error {
			_, err := lock.AcquireAll(t.Context(), r.Store.Store, []string{"a", "b"})
			return err
		})
		redistest.Await(t, "the waiter listens", func() bool { return len(r.Client.PubSubChannels(t.Context(), "*:b").Val()) == 1 })
		require.NoError(t, acquireAndRelease(t.Context(), r.Store, "a"))
		require.NoError(t, holder.Release())
		require.NoError(t, testkit.Receive(t, done))
		assert.Len(t, r.Keys(), 2)
	})
}

func TestOverlappingSetsTakeTurns(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		overlappingSets(t, r.Store, testkit.Open(t, r.URL))
		assert.Empty(t, r.Keys())
	})
}

func overlappingSets(t *testing.T, stores ...*testkit.Store) {
	names := numbered(6)
	var inside [6]atomic.Int32
	for _, err := range testkit.Crowd(60, func(i int) error {
		picks := rand.New(rand.NewPCG(1, uint64(i))).Perm(len(names))[:3]
		keys := []string{names[picks[0]], names[picks[1]], names[picks[2]]}
		lease, err := lock.AcquireAll(t.Context(), stores[i%len(stores)].Store, keys, lock.WithWait(redistest.Patience))
		if err != nil {
			return err
		}
		for _, pick := range picks {
			assert.EqualValues(t, 1, inside[pick].Add(1))
		}
		err = stores[0].Ping(t.Context()) // lets others run
		for _, pick := range picks {
			inside[pick].Add(-1)
		}
		return errors.Join(err, lease.Release())
	}) {
		assert.NoError(t, err)
	}
}
