package sqltest

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

// Pgxpool is the Driver of a database whose stores pgxstore opens.
const Pgxpool = "pgxpool"

// lenders has the pgxpool behind each *sql.DB that borrow has returned.
var lenders sync.Map

// OnPgxpool returns a PostgreSQL database as pgxstore reaches it.
func (d Database) OnPgxpool() Database {
	d.Driver = Pgxpool
	return d
}

// Pool returns a pgxpool of the given size, which is closed at the end.
func (d Database) Pool(t redistest.T, size int) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), fmt.Sprint(d.DSN, "&pool_max_conns=", size))
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(pool.Close)
	return pool
}

// borrow lets a test's own queries share the store's pgxpool, as they would share its *sql.DB.
func (d Database) borrow(t redistest.T, size int) *sql.DB {
	pool := d.Pool(t, cmp.Or(size, 4))
	db := stdlib.OpenDBFromPool(pool)
	lenders.Store(db, pool)
	t.Cleanup(func() {
		lenders.Delete(db)
		_ = db.Close()
	})
	return db
}

// OpenStore opens a store on what Connect has returned, with the package for its driver.
func OpenStore(ctx context.Context, db *sql.DB, opts ...sqlstore.Option) (*sqlstore.Store, error) {
	if pool, borrows := lenders.Load(db); borrows {
		return pgxstore.Open(ctx, pool.(*pgxpool.Pool), opts...)
	}
	return sqlstore.Open(ctx, db, opts...)
}

// Joined is a transaction of the application's own.
type Joined struct {
	// Join is that of the package for the driver.
	Join             func(context.Context) context.Context
	Exec             func(statement string, args ...any) error
	Commit, Rollback func() error
}

// Begin opens a transaction on what Connect has returned. It is rolled back at the end.
func (d Database) Begin(t testing.TB, db *sql.DB, level sql.IsolationLevel) (j Joined) {
	ctx := context.Background()
	if pool, borrows := lenders.Load(db); borrows {
		var options pgx.TxOptions
		if level != sql.LevelDefault {
			options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(level.String()))
		}
		tx, err := pool.(*pgxpool.Pool).BeginTx(ctx, options)
		require.NoError(t, err)
		j.Join = func(ctx context.Context) context.Context { return pgxstore.Join(ctx, tx) }
		j.Commit, j.Rollback = func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }
		j.Exec = func(statement string, args ...any) error {
			_, err := tx.Exec(ctx, d.SQL(statement), args...)
			return err
		}
	} else {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
		require.NoError(t, err)
		j.Join = func(ctx context.Context) context.Context { return sqlstore.Join(ctx, tx) }
		j.Commit, j.Rollback = tx.Commit, tx.Rollback
		j.Exec = func(statement string, args ...any) error {
			_, err := tx.ExecContext(ctx, d.SQL(statement), args...)
			return err
		}
	}
	t.Cleanup(func() { _ = j.Rollback() }) // it may have ended
	return j
}

// InTx runs a statement in the work's transaction, with the package for the driver.
func (d Database) InTx(ctx context.Context, statement string, args ...any) (err error) {
	if d.Driver == Pgxpool {
		_, err = pgxstore.Tx(ctx).Exec(ctx, d.SQL(statement), args...)
	} else {
		_, err = sqlstore.Tx(ctx).ExecContext(ctx, d.SQL(statement), args...)
	}
	return err
}
