package lock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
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
)

type acquirer func(context.Context, lock.Store, string, ...lock.Option) (*lock.Lease, error)

// keepBusy has one caller for each key take it again the moment that it has let go, until the test ends.
func keepBusy(t *testing.T, store *testkit.Store, keys []string, acquire acquirer, work time.Duration) (inside []atomic.Int32) {
	inside = make([]atomic.Int32, len(keys))
	var callers, started sync.WaitGroup
	t.Cleanup(callers.Wait)
	started.Add(len(keys))
	for i, key := range keys {
		start := sync.OnceFunc(started.Done)
		callers.Go(func() {
			for t.Context().Err() == nil {
				lease, err := acquire(t.Context(), store.Locks(), key)
				if err != nil {
					time.Sleep(work / 10)
					continue
				}
				start()
				assert.EqualValues(t, 1, inside[i].Add(1))
				time.Sleep(work + rand.N(work))
				inside[i].Add(-1)
				_ = lease.Release()
			}
		})
	}
	started.Wait()
	return inside
}

func TestAWaiterForSeveralKeysIsServedBesideCallersOfOne(t *testing.T) {
	t.Parallel()
	for name, acquire := range map[string]acquirer{"that wait": lock.Acquire, "that try": lock.TryAcquire} {
		for _, where := range []string{"in its process", "elsewhere"} {
			t.Run(name+" "+where, func(t *testing.T) {
				sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
					keys, rounds := numbered(10), 3
					if r.Redis == nil { // the others hand a key over more slowly
						keys, rounds = keys[:4], 1
					}
					others := r.Store
					if where == "elsewhere" {
						others = r.Another(t)
					}
					inside := keepBusy(t, others, keys, acquire, 10*time.Millisecond)
					for range rounds {
						lease, err := lock.AcquireAll(t.Context(), r.Locks(), keys, lock.WithWait(redistest.Timeout))
						require.NoError(t, err)
						for i := range inside {
							assert.Zero(t, inside[i].Load())
						}
						require.NoError(t, lease.Release())
					}
				})
			})
		}
	}
}

func TestAWaiterOutlastsLongHoldings(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		keys := numbered(3)
		keepBusy(t, r.Store, keys, lock.Acquire, 600*time.Millisecond)
		_, err := lock.AcquireAll(t.Context(), r.Locks(), keys, lock.WithWait(redistest.Timeout))
		assert.NoError(t, err)
	})
}

func TestAWaiterIsServedBesideAnotherProcessesQueue(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		keepBusy(t, r.Another(t), []string{"k"}, lock.Acquire, 300*time.Millisecond)
		assert.NoError(t, acquireAndRelease(t.Context(), r.Store, "k", lock.WithWait(redistest.Timeout)))
	})
}

func TestAWaitersPollsRefuseNobody(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	take(t, testkit.Open(t, r.URL), "busy-key")
	claims, polls := proxy.Count("a-free-key"), proxy.Count("busy-key")
	go func() { _, _ = lock.AcquireAll(t.Context(), r.Store.Store, []string{"a-free-key", "busy-key"}) }()
	redistest.Await(t, "the waiter has polled", func() bool { return polls() >= 6 })
	assert.Equal(t, 2, claims(), "the first claim and its release")
}

func TestAReservationEndsThoughTheWaitGoesOn(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		overtakeUntilReserved := func() {
			redistest.Await(t, "the waiter reserves", func() bool {
				r.Set("b", fmt.Sprint("holder ", rand.Int()), 0)
				locking.Of(r.Locks()).Waiters().Wake("b")
				ttl := r.TTL("a")
				return ttl > 0 && ttl <= 2*time.Second
			})
		}
		r.Set("b", "holder", 0)
		ctx, cancel := context.WithCancel(t.Context())
		done := testkit.Go(func() error {
			_, err := lock.AcquireAll(ctx, r.Locks(), []string{"a", "b"})
			return err
		})
		overtakeUntilReserved()
		require.NoError(t, acquireAndRelease(t.Context(), r.Store, "a", lock.WithWait(redistest.Timeout)), "b's holder may need a")

		overtakeUntilReserved()
		cancel()
		require.ErrorIs(t, testkit.Receive(t, done), context.Canceled)
		require.NoError(t, r.Locks().(io.Closer).Close())
		assert.Equal(t, []string{"b"}, r.Keys())
	})
}

func TestLargeOverlappingSetsWasteLittle(t *testing.T) {
	t.Parallel()
	const callers, rounds, size = 8, 5, 1000
	r, names := testkit.Real(t, testkit.Patient), numbered(3*size)
	stores := []*testkit.Store{r.Store, testkit.Open(t, r.URL, testkit.Patient)}
	require.NoError(t, errors.Join(testkit.Crowd(callers, func(i int) error {
		keys := slices.Clone(names)
		rand.New(rand.NewPCG(2, uint64(i))).Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
		for range rounds {
			lease, err := lock.AcquireAll(t.Context(), stores[i%2].Store, keys[:size], lock.WithWait(redistest.Timeout))
			if err != nil {
				return err
			}
			if err := lease.Release(); err != nil {
				return err
			}
		}
		return nil
	})...))
	assert.Less(t, r.Server.Calls("set"), 3*callers*rounds*size, "a reservation, a claim, and little else")
	assert.Empty(t, r.Keys())
}
