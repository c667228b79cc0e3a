package postgresql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// A dialect.Pipeline sends several statements in one round trip, and PostgreSQL skips the rest once one has failed. So a
// claim also begins its transaction, and the ending also commits it: as many round trips as a bare transaction takes.

func (t *tables) sendTogether(ctx context.Context, conn *sql.Conn, statements ...dialect.Statement) (rows []int64, err error) {
	err = conn.Raw(func(driverConn any) (err error) {
		rows, err = t.pipeline.SendTogether(ctx, driverConn, statements)
		return err
	})
	return rows, err
}

// insertAndBegin leaves a transaction open if it has written the row.
func (t *tables) insertAndBegin(db dialect.DB, row dialect.Row) ([]bool, error) {
	begun, err := dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (dialect.Begun, error) {
		rows, err := t.sendTogether(ctx, conn.(*sql.Conn),
			dialect.Statement{Text: "BEGIN"}, dialect.Statement{Text: t.insertLazily, Args: common.InsertArgs(row)}, dialect.Statement{Text: "COMMIT AND CHAIN"})
		if err == nil && rows[1] > 0 {
			return true, nil
		}
		_ = common.ExecAll(ctx, conn, "ROLLBACK") // if that fails, pgx or its adapter closes the connection
		if unsent := interface{ SafeToRetry() bool }(nil); errors.As(err, &unsent) && unsent.SafeToRetry() {
			err = driver.ErrBadConn
		}
		return false, err
	})
	return []bool{bool(begun)}, err
}

// endAndCommit may land long after it has failed, but only while the record is still the claim's, which Claim.End
// puts a stop to. A step cannot commit this way: its claim goes on, and must know by then what has happened.
func (s *session) endAndCommit(ctx context.Context, ending dialect.Change) error {
	rows, err := s.sendTogether(ctx, s.conn, dialect.Statement{Text: s.statements.updateOrFail, Args: common.UpdateArgs(ending)}, dialect.Statement{Text: "COMMIT"})
	if len(rows) == 0 && sqlState(err) == undefinedObject {
		return lease.ErrTaken
	}
	return cmp.Or(s.Refused(err), err)
}
