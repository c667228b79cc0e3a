package sqlstore

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/runner"
)

// Join returns a context in which a job's Start, and once.Wake, are part of tx: they take effect if it commits, and
// not otherwise. The transaction is the application's own, on the store's database, and may have any isolation level.
// Except on SQLite, it holds up neither the job nor another transaction that starts the same one. What cannot join it
// fails with that context: once.Do, a job's Do, and decisions such as once.Cancel.
//
// The calls fail if tx is nil, or if their store is not from [Open]. After they have failed for any reason, roll back.
// On MySQL, and at PostgreSQL's level SERIALIZABLE, they read on a second connection, beyond the pool's limit if it is full.
func Join(ctx context.Context, tx *sql.Tx) context.Context { return runner.Join(ctx, tx) }
