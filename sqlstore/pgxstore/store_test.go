package pgxstore_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

// The tests of package sqlstore run on this one too. These are of what only it has.
func TestMain(m *testing.M) { sqltest.Main(m) }

const direct, alsoPooled = "^pgx$", "^pgx"

func open(t *testing.T, pool *pgxpool.Pool, opts ...sqlstore.Option) *sqlstore.Store {
	store, err := pgxstore.Open(t.Context(), pool, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func inTx(ctx context.Context, store once.Store, key string, work func(context.Context) error) error {
	_, err := once.Do(ctx, store, key, func(ctx context.Context) (bool, error) { return true, work(ctx) }, once.InTx())
	return err
}

func TestOpenNamesTheCure(t *testing.T) {
	t.Parallel()
	_, err := pgxstore.Open(t.Context(), nil)
	require.ErrorContains(t, err, "the pool is nil")
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		_, err := pgxstore.Open(t.Context(), d.Pool(t, 2))
		require.ErrorContains(t, err, "pool_max_conns")
		_, err = pgxstore.Open(t.Context(), d.Pool(t, 3), sqlstore.WithTimeout(0))
		require.ErrorContains(t, err, "WithTimeout")
	})
}

func TestTheOtherDriversTxNamesTheRightOne(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		onSQL := d
		onSQL.Driver = "pgx"
		onPgxpool, onDB := open(t, d.Pool(t, 3)), sqltest.Open(t, onSQL.Connect(t, 3)).Records
		require.ErrorContains(t, inTx(t.Context(), onPgxpool, "k", func(ctx context.Context) error { return onSQL.InTx(ctx, "SELECT 1") }), "is pgxstore.Tx")
		require.ErrorContains(t, inTx(t.Context(), onDB, "k", func(ctx context.Context) error { return d.InTx(ctx, "SELECT 1") }), "is sqlstore.Tx")

		require.NoError(t, inTx(t.Context(), onPgxpool, "k", func(context.Context) error { return nil }))
		require.NoError(t, inTx(t.Context(), onDB, "k", func(context.Context) error { return assert.AnError }), "they share their records")
	})
}

func TestALeaseOutlastsAFullPool(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	for name, create := range map[string]func(dsn string, hook func(context.Context, *pgx.Conn) error) (*pgxpool.Pool, error){
		"NewWithConfig": func(dsn string, hook func(context.Context, *pgx.Conn) error) (*pgxpool.Pool, error) {
			config, err := pgxpool.ParseConfig(dsn)
			require.NoError(t, err)
			config.AfterConnect = hook
			return pgxpool.NewWithConfig(t.Context(), config)
		},
		"New2": func(dsn string, hook func(context.Context, *pgx.Conn) error) (*pgxpool.Pool, error) {
			return pgxpool.New2(t.Context(), dsn, pgxpool.Options{AfterConnect: hook})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
				pool, err := create(d.DSN+"&pool_max_conns=3&pool_min_conns=3", func(ctx context.Context, conn *pgx.Conn) error {
					_, err := conn.Exec(ctx, "SET application_name = hooked")
					return err
				})
				require.NoError(t, err)
				t.Cleanup(pool.Close)
				store, db := open(t, pool), d.Connect(t, 3)
				rival := sqltest.Open(t, db).Records
				connections := func() int {
					return len(d.Column(t, db, "SELECT pid FROM pg_stat_activity WHERE usename = current_user AND application_name = 'hooked'"))
				}
				_, err = once.Do(t.Context(), store, "k", func(ctx context.Context) (bool, error) {
					for range 3 {
						conn, err := pool.Acquire(ctx)
						require.NoError(t, err)
						defer conn.Release()
					}
					_, err := once.Do(t.Context(), rival, "k", func(context.Context) (bool, error) { return false, nil }, once.RerunOnFailure(), once.WithWait(lease*3/2))
					assert.ErrorIs(t, err, once.ErrInProgress)
					assert.Equal(t, 4, connections())
					return true, ctx.Err()
				}, once.RerunOnFailure(), once.WithLease(lease))
				require.NoError(t, err)
				redistest.Await(t, "the spare connection is closed", func() bool { return connections() == 3 })
			})
		})
	}
}

func TestStoresOnOnePoolLeaveRoomForItsQueries(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		pool := d.Pool(t, 3)
		stores := make([]*sqlstore.Store, 4)
		for i := range stores {
			stores[i] = open(t, pool, sqlstore.WithTimeout(4*redistest.Timeout))
		}
		require.NoError(t, stores[0].Close())
		require.NoError(t, errors.Join(testkit.Crowd(30, func(i int) error {
			return inTx(t.Context(), stores[1+i%3], fmt.Sprint(i), func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, redistest.Timeout)
				defer cancel()
				return pool.QueryRow(ctx, "SELECT 1").Scan(new(int))
			})
		})...))
	})
}

func TestWorkTakesTheRoundTripsOfABareTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^pgx", func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		store, fewest := sqltest.Open(t, d.Via(proxy.Addr).Connect(t, 3)).Records, math.MaxInt
		for i := range 10 { // the first prepare statements, and the clean-up may come between
			trips := proxy.Count("")
			require.NoError(t, inTx(t.Context(), store, fmt.Sprint(i), func(ctx context.Context) error {
				return d.InTx(ctx, "SELECT 1 / (current_setting('synchronous_commit') = 'on')::int") // though the claim's was off
			}))
			fewest = min(fewest, trips())
		}
		assert.Equal(t, 3, fewest)
	})
}

func TestWorkThatNeverStartsGivesItsConnectionBack(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		ctx, cancel := context.WithCancel(t.Context())
		config := d.Pool(t, 3).Config()
		config.ConnConfig.Tracer = afterBatch(cancel)
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		store := open(t, pool)
		require.ErrorIs(t, inTx(ctx, store, "k", func(context.Context) error { return assert.AnError }), context.Canceled)
		require.NoError(t, inTx(t.Context(), store, "k", func(context.Context) error { return nil }))
		redistest.Await(t, "no connection is in use", func() bool { return pool.Stat().AcquiredConns() == 0 })
	})
}

// afterBatch is a tracer that calls itself at the end of each batch, such as a claim's.
type afterBatch func()

func (afterBatch) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (afterBatch) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}

func (afterBatch) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (afterBatch) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (f afterBatch) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)   { f() }
