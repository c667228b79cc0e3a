package lock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// The patterns of sqltest.Each.
const (
	all     = ""
	four    = "^(SQLite|PostgreSQL|MySQL|MariaDB)$"
	servers = "^[^S]"
)

func TestAThousandLocksAreRenewedOnAPoolOfFour(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		r, keys := sqltest.LocksOn(t, d, sqltest.Patient), numbered(1000)
		leases := testkit.Crowd(len(keys), func(i int) *lock.Lease {
			lease, err := lock.TryAcquire(t.Context(), r.Locks(), keys[i])
			assert.NoError(t, err)
			return lease
		})
		require.NotContains(t, leases, (*lock.Lease)(nil))
		firstLeases := time.Now().Add(10*time.Second + 10*time.Millisecond).UnixMilli()
		redistest.Await(t, "all are renewed", func() bool {
			return d.Column(t, r.DB, "SELECT count(*) FROM ginonce_records_locks WHERE length(name) > 0 AND expires > ?", firstLeases)[0] == "1000"
		})
		require.NoError(t, errors.Join(testkit.Crowd(len(keys), func(i int) error { return leases[i].Release() })...))
		assert.Empty(t, r.Keys())
		assert.Empty(t, r.Log())
	})
}

func TestWaitersCostNoMoreThanOne(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		r := sqltest.ProxiedLocksOn(t, d, sqltest.Patient)
		holder, statements, began := take(t, r.Another(t), "k", lock.WithLease(2*keptLease)), r.Proxy.Count("_locks"), time.Now()
		done := testkit.Go(func() []error {
			return testkit.Crowd(100, func(int) error { return acquireAndRelease(t.Context(), r.Store, "k") })
		})
		r.AwaitLockWaiters(t, 100)
		_, err := once.Do(t.Context(), r.Records, "k", func(context.Context) (bool, error) { return true, nil }, once.InTx())
		require.NoError(t, err, "the pool is free")
		awaitRenewals(t, r.TTL, "k", 2)
		assert.Less(t, float64(statements()), 10+35*time.Since(began).Seconds())
		require.NoError(t, holder.Release())
		require.NoError(t, errors.Join(testkit.Receive(t, done)...))
	})
}

func TestAClaimWhoseReplyIsLostIsTakenBack(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		r, landed := sqltest.ProxiedLocksOn(t, d), make(chan struct{})
		r.Proxy.LoseReply(r.Claim, func() {
			redistest.Await(t, "the claim has landed", func() bool { return r.Get("the-key") != "" })
			close(landed)
		})
		lease, err := lock.TryAcquire(t.Context(), r.Locks(), "the-key", lock.WithLease(time.Hour))
		testkit.Receive(t, landed)
		if err == nil { // its driver says that it is safe to send again
			require.NoError(t, lease.Release())
		} else {
			require.ErrorIs(t, err, once.ErrUnavailable)
		}
		redistest.Await(t, "the key is free", func() bool { return r.Get("the-key") == "" })
	})
}

func TestAReleaseWhoseReplyIsLostIsNoLoss(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		r := sqltest.ProxiedLocksOn(t, d)
		lease := take(t, r.Store, "k")
		r.Proxy.LoseReply("DELETE", func() { r.Set("k", "successor", time.Minute) })
		require.NotErrorIs(t, lease.Release(), lock.ErrLost)
		require.NoError(t, r.Records.(*sqlstore.Store).Close())
		assert.Equal(t, "successor", r.Get("k"))
	})
}

func TestALockInsideATransactionDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		r := sqltest.LocksOn(t, d, sqltest.Patient)
		for _, err := range testkit.Crowd(12, func(i int) error {
			_, err := once.Do(t.Context(), r.Records, fmt.Sprint(i), func(ctx context.Context) (int64, error) {
				lease, err := lock.Acquire(ctx, r.Locks(), "k")
				if err != nil {
					return 0, err
				}
				fence, err := lease.Fence(ctx)
				return fence, errors.Join(err, lease.Release())
			}, once.InTx())
			return err
		}) {
			if d.Dialect == sqlstore.SQLite {
				assert.ErrorContains(t, err, "take it before the transaction")
			} else {
				assert.NoError(t, err)
			}
		}
	})
}

func TestAReleaseInsideATransactionLands(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, four, func(t *testing.T, d sqltest.Database) {
		r := sqltest.LocksOn(t, d)
		lease := take(t, r.Store, "k", lock.WithLease(time.Hour))
		_, err := once.Do(t.Context(), r.Records, "work", func(context.Context) (bool, error) {
			assert.Equal(t, d.Dialect == sqlstore.SQLite, errors.Is(lease.Release(), once.ErrUnavailable))
			return true, nil
		}, once.InTx())
		require.NoError(t, err)
		assert.NoError(t, try(t, r.Store, "k"))
	})
}

func TestAFenceSurvivesASlowerDatabaseClock(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, four, func(t *testing.T, d sqltest.Database) {
		r, ahead := sqltest.LocksOn(t, d), time.Now().Add(time.Hour).UnixMicro()
		d.Exec(t, r.DB, "UPDATE ginonce_records_locks SET expires = ?", ahead)
		for i := range int64(3) {
			lease := take(t, r.Store, "k")
			fence, err := lease.Fence(t.Context())
			require.NoError(t, errors.Join(err, lease.Release()))
			assert.Equal(t, ahead+i+1, fence)
		}
	})
}

func TestExpiredLocksAreDeleted(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, four, func(t *testing.T, d sqltest.Database) {
		r := sqltest.LocksOn(t, d, sqltest.Patient)
		r.Set("of a dead server", "owner", time.Millisecond)
		lease, err := lock.TryAcquireAll(t.Context(), r.Locks(), numbered(300))
		require.NoError(t, err)
		require.NoError(t, lease.ReleaseAfter(time.Millisecond))
		take(t, r.Store, "held")
		redistest.Await(t, "only the fence and the held lock are left", func() bool {
			return len(d.Column(t, r.DB, "SELECT name FROM ginonce_records_locks")) == 2
		})
		assert.Equal(t, []string{"held"}, r.Keys())
	})
}

// A batch mixes the calls of holders, of rivals and of former holders, on the same keys.
func TestRivalStoresExcludeEachOther(t *testing.T) {
	t.Parallel()
	rivals := func(t *testing.T, d sqltest.Database) {
		stores := []*testkit.Store{sqltest.LocksOn(t, d, sqltest.Patient).Store, sqltest.LocksOn(t, d, sqltest.Patient).Store}
		var inside [5]atomic.Int32
		var fences [5]atomic.Int64
		var won [2]atomic.Bool
		require.NoError(t, errors.Join(testkit.Crowd(20, func(i int) error {
			for n := 0; n < 25 || !won[i%2].Load(); n++ { // one store may have all the keys for 25 of the other's tries
				k := (i/2 + n) % len(inside)
				lease, err := lock.TryAcquire(t.Context(), stores[i%2].Locks(), strconv.Itoa(k))
				if errors.Is(err, lock.ErrHeld) {
					continue
				} else if err != nil {
					return err
				}
				won[i%2].Store(true)
				assert.EqualValues(t, 1, inside[k].Add(1))
				fence, err := lease.Fence(t.Context())
				assert.Greater(t, fence, fences[k].Swap(fence))
				inside[k].Add(-1)
				if err := errors.Join(err, lease.ReleaseAfter(time.Duration(n%2)*time.Millisecond)); err != nil {
					return err
				}
			}
			return nil
		})...))
		assert.Contains(t, stores[0].Outcomes(event.KindLock), "released")
		assert.Empty(t, stores[0].Log()+stores[1].Log())
	}
	sqltest.Each(t, all, rivals)
	for _, level := range []string{"serializable", "repeatable%20read"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
				d.DSN += "&default_transaction_isolation=" + level
				rivals(t, d)
			})
		})
	}
}

func TestALockOutlastsAPoolThatTheApplicationHasFilled(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, four, func(t *testing.T, d sqltest.Database) {
		r, db := sqltest.LocksOn(t, d), d.Connect(t, 4)
		store := sqltest.Open(t, db)
		lease := take(t, store, "k", lock.WithLease(2*shortLease))
		for range 4 {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
		}
		require.ErrorIs(t, try(t, store, "other"), once.ErrUnavailable)
		awaitRenewals(t, r.TTL, "k", 1)
		assert.NoError(t, lease.Context().Err())
	})
}

func TestAWaiterOutlastsAPoolThatTheApplicationHasFilled(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		r, db := sqltest.LocksOn(t, d), d.Connect(t, 4)
		holder, store := take(t, r.Store, "k"), sqltest.Open(t, db)
		waiter := testkit.Go(func() error { return acquireAndRelease(t.Context(), store, "k") })
		redistest.Await(t, "it waits", func() bool {
			return d.Column(t, r.DB, "SELECT max(wanted) FROM ginonce_records_locks")[0] == "1"
		})
		var taken []*sql.Conn
		for range 4 {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			taken = append(taken, conn)
		}
		redistest.Await(t, "its tries are refused", func() bool { return len(store.Events(event.KindStore)) >= 4 })
		for _, conn := range taken {
			require.NoError(t, conn.Close())
		}
		require.NoError(t, errors.Join(holder.Release(), testkit.Receive(t, waiter)))
	})
}
