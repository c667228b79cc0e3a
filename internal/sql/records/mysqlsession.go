package records

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// mySQLSession is a plain transaction, which the server would let the work end. Three things stand in the way:
//
//   - A statement that is seen to end the transaction is not sent.
//   - A statement that might, such as a CALL, comes after the mark of txmark.go. A savepoint shows later
//     whether the transaction is still the same.
//   - After a rollback, as by a deadlock, each write would commit by itself. So once a statement has failed,
//     or might roll back, the session's later transactions are made read-only.
//
// Work that only reads and writes rows, without a failure, pays for none of this.
type mySQLSession struct {
	*mySQL
	conn *sql.Conn
	q    *statements
	tx   marker

	hasFailed   bool // a statement has
	hadConflict bool // the server has said that it rolled back
	fenced      bool // later transactions are read-only
	marked      bool
	mayHaveLeft bool // the transaction may have ended, and the savepoint has not shown otherwise

	wroteApart           bool // to a table without transactions
	mayHaveUse, setsRole bool
}

func (d *mySQL) begin(ctx context.Context, conn connection, q *statements, level sql.IsolationLevel, tx marker) (session, error) {
	var statements []string
	if level != sql.LevelDefault {
		statements = append(statements, "SET TRANSACTION ISOLATION LEVEL "+level.String())
	}
	return &mySQLSession{mySQL: d, conn: conn.Conn, q: q, tx: tx}, execAll(ctx, conn, append(statements, "START TRANSACTION")...)
}

func (s *mySQLSession) allow(ctx context.Context, text string) error {
	risk := riskInMySQL(text)
	if risk == ends {
		return errWouldEnd
	}
	if s.hasFailed || risk == mightEnd {
		if err := s.fence(ctx); err != nil {
			return err
		}
	}
	if risk >= setsSavepoint && !s.marked { // a rollback to an earlier savepoint would take the mark back
		if err := s.tx.mark(ctx); err != nil {
			return err
		}
		if err := execAll(ctx, s.conn, "SAVEPOINT ginonce"); err != nil {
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
func (s *mySQLSession) fence(ctx context.Context) error {
	if s.fenced {
		return nil
	}
	s.fenced = true
	return execAll(ctx, s.conn, "SET SESSION TRANSACTION READ ONLY")
}

func (s *mySQLSession) refused(err error) error {
	s.hasFailed = s.hasFailed || err != nil
	s.hadConflict = s.hadConflict || s.isConflict(err)
	switch numberIn(err, "Number") {
	case deadlock:
		return errRolledBack
	case readOnlyTransaction:
		return errEnded
	}
	return nil
}

var errEnded = errors.New("the transaction of InTx was ended by a statement of the work's, or by the database")

// reclaim also sees to it that the server does not keep the record locked for good if the commit gets lost.
func (s *mySQLSession) reclaim(ctx context.Context) (*ownersWrites, error) {
	switch err := s.ask(ctx); {
	case numberIn(err, "Number") == noSuchSavepoint, numberIn(err, "Number") == readOnlyTransaction:
		return nil, errEnded
	case err != nil:
		return nil, err
	}
	s.mayHaveLeft = false
	if s.marked {
		if err := s.tx.unmark(ctx); err != nil {
			return nil, err
		}
	}
	return &s.q.inTx, execAll(ctx, s.conn, s.untilTimeout)
}

// ask fails unless the transaction is still the one that began.
func (s *mySQLSession) ask(ctx context.Context) error {
	if s.marked {
		return execAll(ctx, s.conn, "RELEASE SAVEPOINT ginonce")
	}
	if !s.hasFailed {
		return nil
	}
	if err := s.fence(ctx); err != nil {
		return err
	}
	return execAll(ctx, s.conn, s.q.render("UPDATE {table} SET version = version WHERE false"))
}

func (s *mySQLSession) commit(ctx context.Context) error { return execAll(ctx, s.conn, "COMMIT") }

func (s *mySQLSession) rollback(ctx context.Context) error {
	var endedByWork bool // then it may have taken the mark back, lifted the fence and committed
	if s.mayHaveLeft {
		err := execAll(ctx, s.conn, "ROLLBACK TO ginonce")
		s.mayHaveLeft, endedByWork = err != nil, numberIn(err, "Number") == noSuchSavepoint && !s.hadConflict
	}
	err := execAll(ctx, s.conn, "ROLLBACK")
	s.wroteApart = err == nil && s.wroteWithoutTransaction(ctx)
	if s.mayHaveLeft && !endedByWork {
		s.mayHaveLeft = s.tx.markMayHaveCommitted(ctx)
	}
	return err
}

// wroteWithoutTransaction reports whether the rollback has met a table that cannot roll back.
// The server also warns of temporary tables, which do no harm.
func (s *mySQLSession) wroteWithoutTransaction(ctx context.Context) (wrote bool) {
	var code int
	_ = each(ctx, s.conn, "SHOW WARNINGS", nil, func() { wrote = wrote || code == incompleteRollback }, new(string), &code, new(string))
	if wrote {
		_ = each(ctx, s.conn, "SELECT count(*) > 0 FROM information_schema.tables JOIN information_schema.engines USING (engine) "+
			"WHERE transactions = 'NO' AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
			nil, func() {}, &wrote) // after an error, it may have
	}
	return wrote
}

func (s *mySQLSession) committedApart() bool { return s.mayHaveLeft || s.wroteApart }

func (s *mySQLSession) reset(ctx context.Context) error {
	if s.setsRole || s.mayHaveUse && s.database == "" {
		return errors.New("there is no way back to how the session was")
	}
	statements := []string{s.asBefore}
	if s.fenced {
		statements = append(statements, "SET SESSION TRANSACTION READ WRITE")
	}
	if s.mayHaveUse {
		statements = append(statements, "USE "+s.database)
	}
	return execAll(ctx, s.conn, statements...)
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

// riskInMySQL takes all that it does not know for a risk.
func riskInMySQL(text string) (highest risk) {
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
