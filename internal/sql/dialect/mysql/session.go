package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// session is a plain transaction, which the server would let the work end. Three things stand in the way:
//
//   - A statement that is seen to end the transaction is not sent.
//   - A statement that might, such as a CALL, comes after the dialect.Mark. A savepoint shows later
//     whether the transaction is still the same.
//   - A rollback takes the mark back, so nothing may be written after one. Once a statement has failed, or might roll
//     back, the session is fenced: the server hangs up after a COMMIT or ROLLBACK, and for a rollback of its own, as
//     after a deadlock, later transactions are read-only.
//
// Work that only reads and writes rows, without a failure, pays for none of this.
type session struct {
	*tables
	conn *sql.Conn
	mark dialect.Mark

	hasFailed   bool // a statement has
	hadConflict bool // the server has said that it rolled back
	wasHungUpOn bool // the server has ended a statement, as the fence has it do
	fenced      bool
	marked      bool
	mayHaveLeft bool // the transaction may have ended, and the savepoint has not shown otherwise

	wroteApart           bool // to a table without transactions
	mayHaveUse, setsRole bool
}

// Begin implements dialect.Transactions.
func (t *tables) Begin(ctx context.Context, conn *sql.Conn, options dialect.TxOptions) (dialect.Session, error) {
	var statements []string
	if options.Level != sql.LevelDefault {
		statements = append(statements, "SET TRANSACTION ISOLATION LEVEL "+options.Level.String())
	}
	return &session{tables: t, conn: conn, mark: options.Mark}, common.ExecAll(ctx, conn, append(statements, "START TRANSACTION")...)
}

func (*session) TextOf(statement string) string { return statement }

func (s *session) Allow(ctx context.Context, text string) error {
	risk := riskOf(text)
	if risk == ends {
		return dialect.ErrWouldEnd
	}
	if s.hasFailed || risk == mightEnd {
		if err := s.fence(ctx); err != nil {
			return err
		}
	}
	if risk >= setsSavepoint && !s.marked { // a rollback to an earlier savepoint would take the mark back
		if err := s.write(ctx, s.mark.Write()); err != nil {
			return err
		}
		if err := common.ExecAll(ctx, s.conn, "SAVEPOINT ginonce"); err != nil {
			return err
		}
		s.marked = true
	}
	s.mayHaveLeft = s.mayHaveLeft || risk == mightEnd
	s.mayHaveUse = s.mayHaveUse || sqltext.MayStartWith(text, "use")
	s.setsRole = s.setsRole || sqltext.MayStartWith(text, "set") && strings.Contains(strings.ToLower(text), "role")
	return nil
}

// fence does not affect a transaction that is open.
func (s *session) fence(ctx context.Context) error {
	if s.fenced {
		return nil
	}
	s.fenced = true
	return common.ExecAll(ctx, s.conn, "SET SESSION TRANSACTION READ ONLY", "SET completion_type = 'RELEASE'")
}

// end sends the store's own COMMIT or ROLLBACK, which keeps the connection.
func (s *session) end(ctx context.Context, verb string) error {
	if s.fenced {
		verb += " NO RELEASE"
	}
	return common.ExecAll(ctx, s.conn, verb)
}

func (s *session) Refused(err error) error {
	s.hasFailed = s.hasFailed || err != nil
	s.hadConflict = s.hadConflict || s.IsConflict(err)
	switch common.NumberIn(err, "Number") {
	case deadlock:
		return dialect.ErrRolledBack
	case readOnlyTransaction:
		return errEnded
	case interrupted, connectionKilled:
		s.wasHungUpOn = true
	}
	return nil
}

var errEnded = errors.New("the transaction of InTx was ended by a statement of the work's, or by the database")

func (s *session) Own() dialect.Conn { return inlining{s.conn} }

// Reclaim also sees to it that the server does not keep the record locked for good if the commit gets lost.
func (s *session) Reclaim(ctx context.Context) error {
	switch err := s.ask(ctx); {
	case common.NumberIn(err, "Number") == noSuchSavepoint, common.NumberIn(err, "Number") == readOnlyTransaction:
		return errEnded
	case err != nil:
		return err
	}
	s.mayHaveLeft = false
	if s.marked {
		if err := s.unmark(ctx); err != nil {
			return err
		}
	}
	return common.ExecAll(ctx, s.conn, s.untilTimeout)
}

// ask fails unless the transaction is still the one that began.
func (s *session) ask(ctx context.Context) error {
	if s.marked {
		return common.ExecAll(ctx, s.conn, "RELEASE SAVEPOINT ginonce")
	}
	if !s.hasFailed {
		return nil
	}
	if err := s.fence(ctx); err != nil {
		return err
	}
	return common.ExecAll(ctx, s.conn, s.Render("UPDATE {table} SET version = version WHERE false"))
}

// unmark cuts a step's mark off again. The ending of any other work overwrites its mark.
func (s *session) unmark(ctx context.Context) error {
	step := s.mark.Write().Step
	if step == nil {
		return nil
	}
	statement := s.Render("UPDATE {table} SET version = version - 1, value = substr(value, 1, length(value) - ?)" + common.ByOwner)
	_, err := s.Own().ExecContext(ctx, statement, len(step.Value), step.ID, step.Owner)
	return err
}

func (s *session) write(ctx context.Context, write dialect.TxWrite) error {
	w := s.TxWriter(s.updates.write)
	w.MaxBytes = min(w.MaxBytes, s.maxValue/2)
	return w.Write(ctx, s.Own(), write)
}

func (*session) CheckRows(rows *sql.Rows) (bool, error) { return common.CheckRows(rows) }

func (s *session) Commit(ctx context.Context, write dialect.TxWrite, sending func()) error {
	if err := s.write(ctx, write); err != nil {
		return cmp.Or(s.Refused(err), err)
	}
	sending()
	return s.end(ctx, "COMMIT")
}

func (s *session) Rollback(ctx context.Context) error {
	var endedByWork bool // then it may have taken the mark back, lifted the fence and committed
	if s.mayHaveLeft {
		err := common.ExecAll(ctx, s.conn, "ROLLBACK TO ginonce")
		s.mayHaveLeft, endedByWork = err != nil, common.NumberIn(err, "Number") == noSuchSavepoint && !s.hadConflict || s.wasHungUpOn
	}
	err := s.end(ctx, "ROLLBACK")
	s.wroteApart = err == nil && s.wroteWithoutTransaction(ctx)
	if s.mayHaveLeft && !endedByWork {
		s.mayHaveLeft = s.mark.MayHaveCommitted(ctx)
	}
	return err
}

// wroteWithoutTransaction reports whether the rollback has met a table that cannot roll back.
// The server also warns of temporary tables, which do no harm.
func (s *session) wroteWithoutTransaction(ctx context.Context) (wrote bool) {
	var code int
	_ = common.Each(ctx, s.conn, "SHOW WARNINGS", nil, func() { wrote = wrote || code == incompleteRollback }, new(string), &code, new(string))
	if wrote {
		_ = common.Each(ctx, s.conn, "SELECT count(*) > 0 FROM information_schema.tables JOIN information_schema.engines USING (engine) "+
			"WHERE transactions = 'NO' AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
			nil, func() {}, &wrote) // after an error, it may have
	}
	return wrote
}

func (s *session) CommittedApart() bool { return s.mayHaveLeft || s.wroteApart }

func (s *session) Reset(ctx context.Context) error {
	if s.setsRole || s.mayHaveUse && s.name == "" {
		return errors.New("there is no way back to how the session was")
	}
	statements := []string{s.asBefore}
	if s.fenced {
		statements = append(statements, "SET SESSION TRANSACTION READ WRITE", "SET completion_type = 'NO_CHAIN'")
	}
	if s.mayHaveUse {
		statements = append(statements, "USE "+s.name)
	}
	return common.ExecAll(ctx, s.conn, statements...)
}

// risk is what a text of the work's could do to its transaction.
type risk int

const (
	harmless risk = iota // triggers and functions cannot end a transaction
	setsSavepoint
	mightEnd
	ends
)

// touchesTransactions finds each SET that commits, or that changes what a later statement does to the transaction.
var touchesTransactions = regexp.MustCompile(`(?i)autocommit|password|role|statement|transaction|read_only|completion_type`)

// riskOf takes all that it does not know for a risk.
func riskOf(text string) (highest risk) {
	// The server runs what such comments hold, and sql_mode decides where a string with a backslash ends.
	if strings.Contains(text, "/*!") || strings.Contains(text, "/*M!") || strings.Contains(text, `\`) && sqltext.MaySplit(text) {
		highest = mightEnd
	}
	for w := range sqltext.Statements(text, sqltext.SkipInMySQL) {
		switch {
		case w.Has(0, "select", "insert", "update", "delete", "replace", "with", "do", "show", "use", "release"),
			w.Has(0, "rollback") && !w.RollsAllBack(),
			w.Has(0, "create", "drop") && (w.Has(1, "temporary") || w.Has(1, "or") && w.Has(3, "temporary")) && (w.Has(2, "table") || w.Has(4, "table")),
			w.Has(0, "set") && !touchesTransactions.MatchString(text):
		case w.Has(0, "savepoint"):
			highest = max(highest, setsSavepoint)
		case w.Has(0, "commit", "rollback", "start", "alter", "rename", "truncate", "lock", "grant", "revoke"),
			w.Has(0, "create", "drop") && !w.Has(1, "prepare", "temporary"),
			w.Has(0, "begin") && (len(w) == 1 || w.Has(1, "work")): // on MariaDB it may open a block instead
			return ends
		default:
			highest = mightEnd
		}
	}
	return highest
}
