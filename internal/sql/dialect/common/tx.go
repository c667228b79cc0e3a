package common

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// The most that one statement takes of the changes in the work's transaction, unless a single row is larger.
const (
	maxTxRows  = 1000
	MaxTxBytes = 1 << 20
)

// TxWriter makes the store's own write in the work's transaction. Unlike a set of dialect.Records, it waits for locked rows.
type TxWriter struct {
	UpdateOne  func(dialect.DB, dialect.Change) ([]bool, error)
	UpdateAll  func(dialect.DB, []dialect.Change) (changed int, err error)
	AppendOne  func(dialect.DB, dialect.Step) ([]bool, error)
	InsertStep func(dialect.DB, dialect.Step) (bool, error)
	MaxBytes   int // for one UpdateAll
}

// TxWriter takes the statement that updates the rows of Updates.
func (t *Tables) TxWriter(updateAll string) TxWriter {
	return TxWriter{
		UpdateOne: t.UpdateOne, AppendOne: t.AppendOne, InsertStep: t.InsertStep, MaxBytes: MaxTxBytes,
		UpdateAll: func(db dialect.DB, changes []dialect.Change) (int, error) {
			return Exec(db, updateAll, t.Sets.Encode(Updates.Rows(changes))...)
		},
	}
}

// Write fails with lease.ErrTaken unless it has changed all its records.
func (w TxWriter) Write(ctx context.Context, conn dialect.Conn, write dialect.TxWrite) error {
	switch owned, err := w.write(dialect.On(ctx, conn), write); {
	case err != nil:
		return err
	case !owned:
		return lease.ErrTaken
	}
	return nil
}

func (w TxWriter) write(db dialect.DB, write dialect.TxWrite) (owned bool, err error) {
	var written []bool
	switch {
	case write.Step != nil && write.Step.Number > 0:
		return w.InsertStep(db, *write.Step)
	case write.Step != nil:
		written, err = w.AppendOne(db, *write.Step)
	case len(write.Changes) == 1:
		written, err = w.UpdateOne(db, write.Changes[0])
	case len(write.Changes) > 1:
		return w.updateAll(db, write.Changes)
	default: // this fails if the transaction has, which not every driver's commit would
		_, err = Query(db, dialect.Reads, "SELECT 1", nil, OneColumn[int])
		return true, err
	}
	return written[0], err
}

func (w TxWriter) updateAll(db dialect.DB, changes []dialect.Change) (owned bool, err error) {
	for len(changes) > 0 {
		n := min(len(changes), maxTxRows)
		for i, size := 0, 0; i < n; i++ {
			if size += len(changes[i].Value); size > w.MaxBytes {
				n = max(i, 1)
			}
		}
		if changed, err := w.UpdateAll(db, changes[:n]); changed != n {
			return false, err
		}
		changes = changes[n:]
	}
	return true, nil
}

// CheckRows is dialect.Session.CheckRows for a connection that takes one statement at a time. Open rows must not meet a
// second: a driver would drop the connection, and database/sql then waits for those rows for ever.
func CheckRows(rows *sql.Rows) (inTheWay bool, err error) {
	_, closed := rows.Columns()
	return closed == nil, rows.Err()
}
