package postgresql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// session stops the work's COMMIT with a cursor. One that is declared WITH HOLD is read to its
// end at a commit, and this one fails then. It is gone after a rollback, which tells of that too.
// Most statements can do neither, so it is declared only before one that might.
type session struct {
	*tables
	conn       *sql.Conn
	statements *txStatements
	prepared   prepared

	hasCursor   bool
	mustAsk     bool // the transaction may have ended since the cursor was last seen
	mayHaveLeft bool // and statements that were sent with the one to end it may have committed
	mayHaveRole bool
}

// Begin implements dialect.Transactions.
func (t *tables) Begin(ctx context.Context, conn *sql.Conn, options dialect.TxOptions) (dialect.Session, error) {
	s, statement, level := &session{tables: t, conn: conn, statements: &t.inTx, prepared: preparedOn(conn)}, "BEGIN", options.Level
	if level == sql.LevelSerializable || level == sql.LevelDefault && t.serializable {
		s.statements = &t.inSerializableTx
	}
	switch {
	case options.Begun && level == sql.LevelDefault:
		return s, nil
	case options.Begun:
		statement = "SET TRANSACTION"
	}
	if level != sql.LevelDefault {
		statement += " ISOLATION LEVEL " + level.String()
	}
	return s, common.ExecAll(ctx, conn, statement)
}

func (s *session) TextOf(statement string) string { return s.prepared.textOf(statement) }

func (s *session) Allow(ctx context.Context, text string) error {
	s.mayHaveRole = s.mayHaveRole || sqltext.MayStartWith(text, "set", "reset") || strings.Contains(text, "set_config")
	// A cursor that was declared after a savepoint would not outlast a rollback to that. A driver can prepare a COMMIT to EXECUTE.
	mayEnd := sqltext.MayStartWith(text, "commit", "end", "rollback", "abort", "prepare", "close", "savepoint", "execute")
	var aborted bool
	switch {
	case mayEnd && !s.hasCursor:
		const declare = "DECLARE ginonce CURSOR WITH HOLD FOR SELECT current_setting('the work would end the transaction of InTx')"
		if err := common.ExecAll(ctx, s.conn, declare+"; SAVEPOINT ginonce"); err != nil {
			return err
		}
		s.hasCursor = true
	case s.mustAsk, mayEnd && sqltext.MaySplit(text):
		err := s.ask(ctx)
		if aborted = sqlState(err) == abortedTransaction; err != nil && !aborted { // a rollback to a savepoint mends that
			return err
		}
	}
	if !mayEnd {
		return nil
	}
	mayLeave := sqltext.MaySplit(text) && (aborted || sqltext.MayStartWith(text, "rollback", "abort", "close"))
	if mayLeave && dropsTheCursor(text, aborted) { // the rest of the text would commit, and after a crash nobody would know
		return dialect.ErrWouldEnd
	}
	s.mustAsk, s.mayHaveLeft = true, s.mayHaveLeft || mayLeave
	return nil
}

// dropsTheCursor reads text with either value of standard_conforming_strings. In a transaction that has failed, COMMIT is a rollback too.
func dropsTheCursor(text string, aborted bool) bool {
	for _, escapes := range []bool{false, true} {
		for w := range sqltext.Statements(text, sqltext.SkipInPostgreSQL(escapes)) {
			closes := w.Has(0, "close") && (len(w) == 1 || w.Has(1, "all", "ginonce")) // a name in quotes is no word
			if closes || w.RollsAllBack() || w.Has(0, "abort") || aborted && w.Has(0, "commit", "end", "prepare") {
				return true
			}
		}
	}
	return false
}

// ask fails unless the transaction is still the one that has the cursor.
func (s *session) ask(ctx context.Context) error {
	err := common.ExecAll(ctx, s.conn, "MOVE 0 IN ginonce")
	if err == nil {
		s.mustAsk, s.mayHaveLeft = false, false
	}
	if sqlState(err) == noSuchCursor {
		return fmt.Errorf("%w, because a statement of the work's has ended it", dialect.ErrRolledBack)
	}
	return err
}

func (s *session) Refused(err error) error {
	if sqlState(err) == noPrivilege {
		s.rolesChange.Store(true)
	}
	return nil
}

func (s *session) Own() dialect.Conn { return s.conn }

func (s *session) Reclaim(ctx context.Context) error {
	var statements []string
	if s.mustAsk {
		if err := s.ask(ctx); err != nil {
			return err
		}
	}
	if s.hasCursor {
		statements = append(statements, "CLOSE ginonce")
	}
	if s.mayHaveRole || s.rolesChange.Load() { // deferred triggers belong under the work's role
		statements = append(statements, "SET CONSTRAINTS ALL IMMEDIATE", s.restoreRole)
	}
	if statements == nil {
		return nil
	}
	return common.ExecAll(ctx, s.conn, strings.Join(statements, "; "))
}

func (*session) CheckRows(rows *sql.Rows) (bool, error) { return common.CheckRows(rows) }

func (s *session) Commit(ctx context.Context, write dialect.TxWrite, sending func()) error {
	if s.pipeline != nil && len(write.Changes) == 1 {
		sending()
		return s.endAndCommit(ctx, write.Changes[0])
	}
	if err := s.txWriter(s.statements).Write(ctx, s.conn, write); err != nil {
		return cmp.Or(s.Refused(err), err)
	}
	sending()
	return common.ExecAll(ctx, s.conn, "COMMIT")
}

func (s *session) Rollback(ctx context.Context) error {
	// After a failure the cursor cannot be asked, but the savepoint shows as well that it is the same transaction.
	s.mayHaveLeft = s.mayHaveLeft && common.ExecAll(ctx, s.conn, "ROLLBACK TO ginonce") != nil
	return common.ExecAll(ctx, s.conn, "ROLLBACK")
}

func (s *session) CommittedApart() bool { return s.mayHaveLeft }

func (*session) Reset(context.Context) error { return nil }
