package worktx

import (
	"context"
	"errors"
)

// A store on a pgxpool runs its own statements through pgx's adapter for database/sql, as any other store does.
// This file has what package pgxstore needs besides: the connection for the work.

var (
	errNotSQL = errors.New("sqlstore: the store was opened with pgxstore.Open, so its transaction is pgxstore.Tx")
	errNotPgx = errors.New("pgxstore: the store was opened with sqlstore.Open, so its transaction is sqlstore.Tx")
)

// SQLQuerierOf is QuerierOf for work that speaks database/sql.
func SQLQuerierOf(ctx context.Context) Querier {
	q := QuerierOf(ctx)
	if q.tx != nil && q.tx.slot.Pool().IsLent() {
		return Querier{absence: errNotSQL}
	}
	return q
}

// PgxQuerierOf is QuerierOf for work that speaks pgx.
func PgxQuerierOf(ctx context.Context) Querier {
	q := QuerierOf(ctx)
	if q.tx != nil && !q.tx.slot.Pool().IsLent() {
		return Querier{absence: errNotPgx}
	}
	return q
}

// Reader is a call of the work's that still has the connection, such as rows that are not yet read.
type Reader interface {
	IsOpen() bool
	// End takes the connection from it, at the end of the transaction.
	End()
}

// Lend gives send the driver's connection, on which to send statements in one round trip. Each of them is SQL or
// the name of a prepared one. If it needs the connection after it has returned, send returns a Reader.
func (q Querier) Lend(ctx context.Context, statements []string, send func(ctx context.Context, driverConn any) (Reader, error)) error {
	_, err := useFor(ctx, q, statements, func(ctx context.Context) (_ bool, err error) {
		err = q.tx.conn.Raw(func(driverConn any) (err error) {
			q.tx.reader, err = send(ctx, driverConn)
			return err
		})
		return true, err
	})
	return err
}
