// Package gormtx lets GORM write in the transaction of InTx.
package gormtx

import (
	"context"

	"gorm.io/gorm"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/sqlstore"
)

// DB returns a session of db whose statements run in [sqlstore.Tx], and fail where that does.
// It cannot begin, commit or roll back. Its Transaction method works, with savepoints.
func DB(ctx context.Context, db *gorm.DB) *gorm.DB {
	pool := &transaction{sqlstore.Tx(ctx)}
	if run := record.RunOf(ctx); run != nil {
		ctx = run.Within(ctx)
	}
	session := db.WithContext(ctx) // a copy, or what follows would change db for everybody
	session.Statement.ConnPool, session.ConnPool = pool, pool
	return session
}

// transaction tells GORM, by having these methods, that a transaction is open. Both are refused.
type transaction struct{ sqlstore.Querier }

func (t *transaction) Commit() error   { return t.try("COMMIT") }
func (t *transaction) Rollback() error { return t.try("ROLLBACK") }

func (t *transaction) try(statement string) error {
	_, err := t.ExecContext(context.Background(), statement)
	return err
}
