package sqlstore

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/sql/records"
)

// Querier runs statements in a transaction that it cannot end. It is also sqlc's DBTX.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// Tx returns the transaction of the request, job or step that has the option InTx. Here and in
// its calls, ctx may be the Gin context. The work's deadline and cancellation reach every query.
//
// Outside such work its calls fail, as they do on a store of package pgxstore; they never fall back to the pool. Work that tries to end the
// transaction, with COMMIT, ROLLBACK or on MySQL a change of the schema, does not commit. Savepoints are fine.
func Tx(ctx context.Context) Querier { return records.SQLQuerierOf(ctx) }
