// Package pgxstore opens a [sqlstore.Store] on a pgxpool, and gives the work its transaction as a [pgx.Tx].
// Its tables and its promises are those of package sqlstore, so servers on either can share a database.
package pgxstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	sqlpool "github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/sqlstore"
)

// Open is [sqlstore.Open] for a pgxpool, which needs at least 3 connections. Close the store before the pool.
//
// The store's transactions leave two connections free, for other queries and for renewing leases.
// If the pool is full all the same, renewals open one more for a few seconds, with the pool's settings and hooks.
func Open(ctx context.Context, pool *pgxpool.Pool, opts ...sqlstore.Option) (*sqlstore.Store, error) {
	if pool == nil {
		return nil, errors.New("pgxstore: the pool is nil")
	}
	spare, err := spareOf(ctx, pool.Config())
	if err != nil {
		return nil, fmt.Errorf("pgxstore: %w", err)
	}
	db := sql.OpenDB(&lender{
		Connector: stdlib.GetPoolConnector(pool), pool: pool, size: int(pool.Stat().MaxConns()),
		spare: spare, spareDB: stdlib.OpenDBFromPool(spare),
	})
	db.SetMaxIdleConns(0) // they belong to the pool
	store, err := sqlstore.Open(ctx, db, opts...)
	if err != nil {
		_ = db.Close() // it has no connection of its own to fail on
	}
	return store, err
}

// spareIdleTime lets renewals that follow each other share a connection.
const spareIdleTime = 2 * time.Second

// spareOf returns a pool of one connection, which it opens only on demand.
func spareOf(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	if opts := config.New2Options; opts != nil {
		opts.MaxConns, opts.MinConns, opts.MinIdleConns = 1, new(int32), new(int32)
		opts.MaxConnIdleTime, opts.HealthCheckPeriod = new(spareIdleTime), spareIdleTime
		return pgxpool.New2(ctx, config.ConnString(), *opts)
	}
	config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
	config.MaxConnIdleTime, config.HealthCheckPeriod = spareIdleTime, spareIdleTime
	return pgxpool.NewWithConfig(ctx, config)
}

// lender is a connector, and its own driver, by which the back end knows it.
type lender struct {
	driver.Connector
	pool, spare *pgxpool.Pool
	size        int
	spareDB     *sql.DB
}

var (
	_ sqlpool.Lender   = (*lender)(nil)
	_ dialect.Pipeline = (*lender)(nil)
)

func (l *lender) Driver() driver.Driver          { return l }
func (*lender) Open(string) (driver.Conn, error) { return nil, errors.ErrUnsupported }
func (l *lender) Pool() any                      { return l.pool }
func (l *lender) Size() int                      { return l.size }
func (l *lender) Spare() *sql.DB                 { return l.spareDB }

func (l *lender) IsFull() bool {
	stat := l.pool.Stat()
	return int(stat.AcquiredConns()+stat.ConstructingConns()) >= l.size
}

func (*lender) SendTogether(ctx context.Context, driverConn any, statements []dialect.Statement) (rows []int64, err error) {
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(s.Text, s.Args...)
	}
	results := driverConn.(*stdlib.Conn).Conn().SendBatch(ctx, &batch)
	for range statements {
		tag, err := results.Exec()
		if err != nil {
			_ = results.Close() // it has the same error
			return rows, err
		}
		rows = append(rows, tag.RowsAffected())
	}
	return rows, results.Close()
}

// Close is called by the database's.
func (l *lender) Close() error {
	defer l.spare.Close()
	return l.spareDB.Close()
}
