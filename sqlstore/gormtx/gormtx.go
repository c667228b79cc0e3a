// Package gormtx lets GORM write in the transaction of InTx.
package gormtx

import (
	"context"
	"database/sql"
	"errors"
	"reflect"

	"gorm.io/gorm"

	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/worktx"
)

var errOtherPool = errors.New("gormtx: db is not on the store's pool; open the store on what db.DB() returns")

// DB returns a session of db whose statements run in the transaction of sqlstore.Tx, and fail where that
// does. They also fail unless the store was opened on db's pool. The session cannot begin, commit
// or roll back. Its Transaction method works, with savepoints.
//
// GORM's Connection method takes a connection of its own, whose writes are outside the transaction.
func DB(ctx context.Context, db *gorm.DB) *gorm.DB {
	tx := &transaction{worktx.SQLQuerierOf(ctx)}
	if run := runner.RunOf(ctx); run != nil {
		ctx = run.Within(ctx)
	}
	session := db.WithContext(ctx) // a copy, or what follows would change db for everybody
	if tx.Pool() != nil && tx.Pool() != poolOf(db) {
		_ = session.AddError(errOtherPool)
		tx = &transaction{}
	}
	session.Statement.ConnPool, session.ConnPool = tx, tx
	return session
}

func poolOf(db *gorm.DB) *sql.DB {
	if own, ok := db.Statement.ConnPool.(*transaction); ok {
		return own.Pool()
	}
	pool, _ := db.DB() // it is nil after an error
	return pool
}

// transaction is a gorm.Tx. If it were less, GORM would take it for a pool, and run on the pool what it has prepared there.
type transaction struct{ worktx.Querier }

var _ gorm.Tx = (*transaction)(nil)

func (t *transaction) Commit() error   { return t.RefuseEnd() }
func (t *transaction) Rollback() error { return t.RefuseEnd() }

// PrepareContext returns what GORM keeps for all later transactions, the application's own too.
func (t *transaction) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return t.Spent(ctx, query)
}

// StmtContext gets only the statement, which has no method that tells its text.
func (t *transaction) StmtContext(ctx context.Context, prepared *sql.Stmt) *sql.Stmt {
	query := reflect.ValueOf(prepared).Elem().FieldByName("query")
	if query.Kind() != reflect.String {
		return worktx.Querier{}.Statement(ctx, "") // it fails
	}
	return t.Statement(ctx, query.String())
}
