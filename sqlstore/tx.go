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

// Tx returns the transaction of the request, work or step that has the option InTx. Here and in its calls, ctx may be
// the Gin context. The work's deadline and cancellation reach every query. Outside such work its calls fail, as they
// do on a store of package pgxstore; they never fall back to the pool.
//
// Savepoints, procedures and prepared statements are part of the transaction. On MySQL, temporary tables need
// xa_detach_on_prepare=OFF. The work may run SET LOCAL search_path, SET LOCAL ROLE or USE, and the pool gets its
// connection back unchanged. If a function changes the role, a process's first such commit may fail, and its retry
// succeeds.
//
// Work that tries to end the transaction does not commit, and a retry runs. That covers COMMIT and ROLLBACK, also
// from a procedure, and on MySQL a change of the schema.
//
// Some writes cannot be taken back, and leave the record in doubt: on PostgreSQL, those that follow a ROLLBACK in the
// same text or batch; on MySQL, those to a MyISAM table in work that then fails. After a crash or a lost connection,
// a retry repeats a write to a MyISAM table.
func Tx(ctx context.Context) Querier { return records.SQLQuerierOf(ctx) }
