package sqlstore

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/sql/worktx"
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
// Savepoints, procedures and prepared statements are part of the transaction. The work may run SET LOCAL search_path,
// SET LOCAL ROLE or USE, and the pool gets its connection back unchanged. If a function changes the role, a process's
// first such commit may fail, and its retry succeeds.
//
// Work that tries to end the transaction does not commit, and a retry runs. That covers COMMIT and ROLLBACK, and on
// MySQL a change of the schema.
//
// MySQL cannot refuse those to a CALL or an EXECUTE. If one ends the transaction, the record is in doubt; after a crash,
// only if it has committed. So it is if the database goes away after such a statement, and cannot be asked. From its
// first such statement or savepoint on, the work cannot be taken over while its connection lasts.
//
// A write to a MyISAM table leaves doubt if the work then fails. After a crash a retry repeats that write. It also
// repeats what a procedure has committed in a transaction that it has chained or declared READ WRITE, if the rollback
// before that was a deadlock's or said NO RELEASE.
func Tx(ctx context.Context) Querier { return worktx.SQLQuerierOf(ctx) }
