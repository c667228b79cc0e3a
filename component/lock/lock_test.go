package lock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	uuid "github.com/satori/go.uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

const (
	// shortLease is as short as a loaded machine can renew.
	shortLease = 1500 * time.Millisecond
	// keptLease outlasts a stall of well over a second, for a test that fails if it lapses.
	keptLease = 2 * time.Second
)

func take(t *testing.T, store *testkit.Store, key string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease, err := lock.TryAcquire(t.Context(), store.Locks(), key, opts...)
	require.NoError(t, err)
	return lease
}

func try(t *testing.T, store *testkit.Store, key string) error {
	_, err := lock.TryAcquire(t.Context(), store.Locks(), key)
	return err
}

// awaitRenewals waits until key's time to live has gone up n times.
func awaitRenewals(t *testing.T, ttlOf func(key string) time.Duration, key string, n int) (highest time.Duration) {
	t.Helper()
	last := ttlOf(key)
	redistest.Await(t, "the lease is renewed", func() bool {
		ttl := ttlOf(key)
		require.Positive(t, ttl, "the key is gone")
		if ttl > last {
			n, highest = n-1, max(highest, ttl)
		}
		last = ttl
		return n == 0
	})
	return highest
}

func TestALockIsAUUIDWithATTLAtItsKey(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		lease := take(t, r.Store, "k")
		id, err := uuid.FromString(r.Get("k"))
		require.NoError(t, err)
		assert.Equal(t, uuid.V4, id.Version())
		assert.InDelta(t, 10, r.TTL("k").Seconds(), 2.6)
		assert.False(t, r.Client.SetNX(t.Context(), "k", "theirs", time.Minute).Val())

		require.NoError(t, lease.Release())
		require.NoError(t, lease.Release())
		assert.Equal(t, context.Canceled, context.Cause(lease.Context()))
		assert.Empty(t, r.Keys())
		assert.Empty(t, r.Log())
		assert.Equal(t, []string{"acquired", "released"}, r.Outcomes(event.KindLock))
	})
}

func TestAForeignKeyExcludes(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		r.Client.Set(t.Context(), "plain", "theirs", time.Minute)
		var held *lock.HeldError
		require.ErrorAs(t, try(t, r.Store, "plain"), &held)
		assert.False(t, held.CoolingDown)
		assert.InDelta(t, 60, held.Left.Seconds(), 10)

		r.Client.HSet(t.Context(), "hash", "field", "value")
		assert.ErrorIs(t, try(t, r.Store, "hash"), lock.ErrHeld)
	})
}

func TestOneOfACrowdWins(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		stores := []*testkit.Store{r.Store, r.Another(t)}
		winners := 0
		for _, err := range testkit.Crowd(200, func(i int) error { return try(t, stores[i%2], "k") }) {
			if err == nil {
				winners++
			} else {
				require.ErrorIs(t, err, lock.ErrHeld)
			}
		}
		assert.Equal(t, 1, winners)
	})
}

func TestKeysStayText(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		prefixed := testkit.Open(t, r.URL, redis.WithPrefix("app:"))
		for _, key := range []string{"a b\r\nDEL x", "{tag}'\"]]", "ключ\x00\xff", "*"} {
			lease := take(t, prefixed, key)
			assert.NotEmpty(t, r.Get("app:"+key))
			require.NoError(t, take(t, r.Store, key).Release(), "another prefix, another lock")
			require.NoError(t, lease.Release())
		}
	})
}

func TestKeysThatDifferAreOtherLocks(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		long := strings.Repeat("x", 5000)
		keys := []string{"abc", "ABC", "abc ", "fence", `'"\{,}?`, "ключ\x00\xff", long + "1", long + "2"}
		for _, key := range keys {
			take(t, r.Store, key)
		}
		for _, key := range keys {
			var held *lock.HeldError
			require.ErrorAs(t, try(t, r.Store, key), &held)
			assert.Equal(t, key, held.Key)
			assert.InDelta(t, 10, held.Left.Seconds(), 5)
			assert.Len(t, r.Get(key), 36)
		}
	})
}

func TestNonsenseIsAnError(t *testing.T) {
	r := testkit.Embedded(t)
	for complaint, option := range map[string]lock.Option{
		"WithLease":      lock.WithLease(49 * time.Millisecond),
		"WithMaxHold":    lock.WithMaxHold(-1),
		"WithMaxWaiters": lock.WithMaxWaiters(0),
		"WithWait":       lock.WithWait(-1),
	} {
		_, err := lock.Acquire(t.Context(), r.Store.Store, "k", option)
		require.ErrorContains(t, err, complaint)
	}
	require.ErrorContains(t, try(t, r.Store, ""), "empty")
	for _, store := range []lock.Store{nil, (*redis.Store)(nil), &redis.Store{}, (*sqlstore.Store)(nil)} {
		_, err := lock.TryAcquire(t.Context(), store, "k")
		require.ErrorContains(t, err, "the store is nil")
	}
	require.ErrorContains(t, lock.ForceRelease(t.Context(), r.Store.Store, "ginonce:record:x"), "reserved")
	for _, keys := range [][]string{nil, numbered(1001)} {
		_, err := lock.TryAcquireAll(t.Context(), r.Store.Store, keys)
		require.ErrorContains(t, err, "want 1 to 1000")
	}
	assert.Empty(t, r.Keys())
}

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("key", i)
	}
	return keys
}

func TestEachRenewalGrantsAFullLease(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		ctx, cancel := context.WithCancel(t.Context())
		lease, err := lock.Acquire(ctx, r.Locks(), "k", lock.WithLease(keptLease))
		require.NoError(t, err)
		cancel() // bounds the acquiring only

		awaitRenewals(t, r.TTL, "k", 5)
		assert.Greater(t, awaitRenewals(t, r.TTL, "k", 4), keptLease*3/4)
		require.NoError(t, lease.Context().Err())
		require.NoError(t, lease.Release())
	})
}

func TestMillisecondsAreNotRounded(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		began := time.Now()
		take(t, r.Store, "k", lock.WithLease(60_500*time.Millisecond))
		ttl := r.TTL("k")
		assert.LessOrEqual(t, ttl, 60_500*time.Millisecond)
		assert.Greater(t, ttl+time.Since(began), 60_400*time.Millisecond)
	})
}

func TestMaxHoldEndsTheHolding(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k", lock.WithLease(keptLease), lock.WithMaxHold(keptLease*3/2))
		testkit.Receive(t, lease.Context().Done())
		require.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
		require.ErrorContains(t, context.Cause(lease.Context()), "maximum hold")
		redistest.Await(t, "the key expires", func() bool { return r.Get("k") == "" })
		assert.ErrorIs(t, lease.Release(), lock.ErrLost)
	})
}

func TestALostLockLeavesItsSuccessorAlone(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		first := take(t, r.Store, "k", lock.WithLease(shortLease), lock.WithLabel("job"))
		require.NoError(t, lock.ForceRelease(t.Context(), r.Locks(), "k"))
		take(t, r.Store, "k")
		successor := r.Get("k")

		testkit.Receive(t, first.Context().Done())
		require.ErrorIs(t, context.Cause(first.Context()), lock.ErrLost)
		require.ErrorIs(t, first.ReleaseAfter(time.Minute), lock.ErrLost)
		assert.Equal(t, successor, r.Get("k"))
		assert.Greater(t, r.TTL("k"), shortLease)
		redistest.Await(t, "the loss is logged once", func() bool { return r.Logged("a lock was lost") == 1 })
	})
}

func TestReleaseNoticesALossThatRenewalHasNot(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k")
		r.Delete("k")
		require.ErrorIs(t, lease.Release(), lock.ErrLost)
		assert.Equal(t, []string{"acquired", "lost"}, r.Outcomes(event.KindLock))
	})
}

func TestCooldown(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		require.NoError(t, take(t, r.Store, "k").ReleaseAfter(time.Hour))
		_, err := lock.Acquire(t.Context(), r.Locks(), "k", lock.WithWait(50*time.Minute))
		var held *lock.HeldError
		require.ErrorAs(t, err, &held, "a wait that cannot outlast the cooldown is not begun")
		assert.True(t, held.CoolingDown)
		assert.InDelta(t, 60, held.Left.Minutes(), 1)

		require.NoError(t, lock.ForceRelease(t.Context(), r.Locks(), "k"))
		require.NoError(t, lock.ForceRelease(t.Context(), r.Locks(), "k"))
		assert.NoError(t, try(t, r.Store, "k"))
	})
}

func TestFencesRise(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		var last int64
		for i := range 30 {
			before := time.Now().UnixMicro()
			lease := take(t, r.Store, "k")
			fence, err := lease.Fence(t.Context())
			require.NoError(t, err)
			require.Greater(t, fence, max(last, before-1000))
			require.Less(t, fence, time.Now().UnixMicro()+2000)
			last, err = lease.Fence(t.Context())
			require.NoError(t, err)
			require.Equal(t, fence, last)
			require.NoError(t, lease.Release())

			_, err = lease.Fence(t.Context())
			require.ErrorIs(t, err, lock.ErrLost)
			if i%10 == 0 { // all that the store has kept is lost, though not within a millisecond
				redistest.Await(t, "the clock moves", func() bool { return time.Now().UnixMicro() > fence+1000 })
				if r.Delete("ginonce:fence"); r.DB != nil {
					r.Database.Exec(t, r.DB, "DELETE FROM ginonce_records_locks")
				}
			}
		}
	})
}

func TestAFenceSurvivesASlowerClockAndLeavesNothingForGood(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		ahead := time.Now().Add(time.Hour).UnixMicro()
		r.Client.Set(t.Context(), "ginonce:fence", ahead, time.Minute)
		for i, key := range numbered(20) {
			lease := take(t, r.Store, key)
			fence, err := lease.Fence(t.Context())
			require.NoError(t, err)
			require.Equal(t, ahead+int64(i)+1, fence, "no digit is rounded away")
			require.NoError(t, lease.Release())
		}
		assert.Equal(t, []string{"ginonce:fence"}, r.Keys())
		assert.Positive(t, r.TTL("ginonce:fence"))
	})
}

func TestAFormerHolderGetsNoFence(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k")
		r.Set("k", "theirs", time.Minute)
		_, err := lease.Fence(t.Context())
		require.ErrorIs(t, err, lock.ErrLost)
		assert.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
	})
}

func TestAllOrNone(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		middle := take(t, r.Store, "b")
		keys := []string{"c", "b", "a", "c"}
		_, err := lock.TryAcquireAll(t.Context(), r.Locks(), keys)
		var held *lock.HeldError
		require.ErrorAs(t, err, &held)
		assert.Equal(t, "b", held.Key)
		assert.Equal(t, []string{"b"}, r.Keys())
		assert.Equal(t, "cbac", strings.Join(keys, ""), "the caller's slice is untouched")

		require.NoError(t, middle.Release())
		all, err := lock.TryAcquireAll(t.Context(), r.Locks(), keys, lock.WithLease(shortLease))
		require.NoError(t, err)
		assert.Len(t, r.Keys(), 3)

		r.Delete("c")
		testkit.Receive(t, all.Context().Done())
		require.ErrorIs(t, all.Release(), lock.ErrLost)
		assert.Empty(t, r.Keys())
	})
}

func TestOneOfManyEqualSetsWins(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		r := sqltest.LocksOn(t, d, sqltest.Patient)
		oneSetWins(t, numbered(1000), r.Store, sqltest.LocksOn(t, d, sqltest.Patient).Store)
	})
	r := testkit.Real(t, testkit.Patient)
	stores := []*testkit.Store{r.Store, testkit.Open(t, r.URL, testkit.Patient)}
	for range 10 {
		oneSetWins(t, numbered(1000), stores...)
	}
}

func oneSetWins(t *testing.T, keys []string, stores ...*testkit.Store) {
	leases := slices.DeleteFunc(testkit.Crowd(10, func(i int) *lock.Lease {
		lease, _ := lock.TryAcquireAll(t.Context(), stores[i%len(stores)].Locks(), keys)
		return lease
	}), func(lease *lock.Lease) bool { return lease == nil })
	require.Len(t, leases, 1)
	require.NoError(t, leases[0].Release())
}

func TestOneOptionServesManyCalls(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		opts := []lock.Option{lock.WithLease(time.Minute), lock.WithWait(redistest.Timeout), lock.WithMaxHold(time.Hour)}
		for _, err := range testkit.Crowd(50, func(i int) error {
			lease, err := lock.Acquire(t.Context(), r.Locks(), fmt.Sprint(i%5), opts...)
			if err != nil {
				return err
			}
			return lease.Release()
		}) {
			assert.NoError(t, err)
		}
	})
}

func TestTheContextKeepsTheAcquirersValues(t *testing.T) {
	type key struct{}
	lease, err := lock.TryAcquire(context.WithValue(t.Context(), key{}, "trace"), testkit.Embedded(t).Store.Store, "k")
	require.NoError(t, err)
	assert.Equal(t, "trace", lease.Context().Value(key{}))
}
