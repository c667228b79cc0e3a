package dialect

import (
	"context"
	"database/sql"
	"errors"
)

// Transactions opens the work's transaction.
type Transactions interface {
	Conflicts
	Begin(ctx context.Context, conn *sql.Conn, options TxOptions) (Session, error)
}

// TxOptions describe the work's transaction.
type TxOptions struct {
	Level sql.IsolationLevel
	Begun bool // an Insert has left it open on the connection
	Mark  Mark
}

// Session is the work's transaction in one dialect. It sees to it that the work cannot commit by itself unseen,
// and that nothing is written once the transaction has gone. It is used by one goroutine at a time.
//
// An error from Allow, Refused or Reclaim means that the transaction must not commit.
type Session interface {
	// TextOf returns the SQL that the driver runs for a statement, which may be the name of a prepared one.
	TextOf(statement string) string
	// Allow takes that text before each of the work's statements.
	Allow(ctx context.Context, text string) error
	// Refused hears of a statement of the work's that has failed.
	Refused(err error) error
	// CheckRows takes the rows of the work's last query. It reports whether they keep
	// the connection from taking a statement, and returns the error that has ended them.
	CheckRows(rows *sql.Rows) (inTheWay bool, err error)
	// Own returns the connection as the store's own statements use it.
	Own() Conn
	// Reclaim comes after the work, and before the store's last writes.
	Reclaim(ctx context.Context) error
	// Commit writes the records, and commits. It calls sending once the commit may be on its way.
	// It fails with lease.ErrTaken, and commits nothing, unless all the write's records still have their owners.
	Commit(ctx context.Context, write TxWrite, sending func()) error
	Rollback(ctx context.Context) error
	// CommittedApart reports whether some of the work's writes may last whatever becomes of the transaction.
	CommittedApart() bool
	// Reset undoes what would outlast the transaction. After an error the connection is dropped.
	Reset(ctx context.Context) error
}

// TxWrite is what the store writes in the work's transaction: the records, or one step, or nothing if the work has no record.
type TxWrite struct {
	Changes []Change // by owner, and sorted by id
	Step    *Step
}

// Mark is for a database that cannot be told to refuse a commit. Before a statement that might commit, its session marks
// the transaction's own records as in doubt, and before the real commit it removes the mark. Any earlier commit then also
// commits the doubt. The mark locks the records' rows, so that nobody takes them over until the transaction has ended.
type Mark interface {
	// Write returns the mark. A step in it is to be appended.
	Write() TxWrite
	// MayHaveCommitted waits for the transaction to end, and asks on another connection.
	MayHaveCommitted(ctx context.Context) bool
}

// The reasons for which a session keeps its transaction from committing.
var (
	ErrWouldEnd   = errors.New("the statement would end the transaction of InTx, which must commit with its record")
	ErrRolledBack = errors.New("the database has rolled the transaction back")
)
