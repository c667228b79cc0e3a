package worktx

import (
	"context"
	"database/sql"
)

// These are for a library that takes a Querier for an sql.Tx.

// Statement returns one that runs query in the transaction without being prepared, or that fails where that does.
func (q Querier) Statement(ctx context.Context, query string) *sql.Stmt {
	r := relay{querier: q, query: query}
	statement, err := use(ctx, q, "", func(context.Context) (*sql.Stmt, error) { return q.relayed(r) })
	if err != nil { // one of a closed database fails
		closed := sql.OpenDB(r)
		defer func() { _ = closed.Close() }()
		statement, _ = closed.PrepareContext(context.Background(), query) // a relay prepares anything
	}
	return statement
}

// Spent returns a statement of the store's pool that is closed. An sql.Tx prepares such a one anew.
func (q Querier) Spent(ctx context.Context, query string) (*sql.Stmt, error) {
	return use(ctx, q, query, func(ctx context.Context) (*sql.Stmt, error) {
		prepared, err := q.tx.conn.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		return prepared, prepared.Close()
	})
}

// Pool returns the pool that the transaction's connection is from, or nil if there is no transaction.
func (q Querier) Pool() *sql.DB {
	if q.tx == nil {
		return nil
	}
	return q.tx.slot.Pool().DB()
}
