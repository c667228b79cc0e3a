package sqlite

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// session reads the work's text, because SQLite cannot be told to refuse a commit. It has no procedures,
// so the text shows all. It may also roll back by itself, so each statement first checks that a transaction is open.
type session struct {
	*tables
	conn *sql.Conn
}

// Begin takes the lock at once: a transaction that reads first could not go on to write after another has.
func (t *tables) Begin(ctx context.Context, conn *sql.Conn, _ dialect.TxOptions) (dialect.Session, error) {
	return session{t, conn}, common.ExecAll(ctx, conn, "BEGIN IMMEDIATE")
}

func (session) TextOf(statement string) string { return statement }

func (s session) Allow(ctx context.Context, text string) error {
	if sqltext.MayStartWith(text, "commit", "end", "rollback") && endsTransaction(text) {
		return dialect.ErrWouldEnd
	}
	return s.Reclaim(ctx)
}

func (session) Refused(error) error { return nil }

func (s session) Own() dialect.Conn { return s.conn }

func (s session) Reclaim(ctx context.Context) error {
	if common.ExecAll(ctx, s.conn, "BEGIN") == nil {
		return dialect.ErrRolledBack
	}
	return ctx.Err()
}

// CheckRows leaves the rows alone: a connection takes a statement while those of another are open, so they may be in use.
func (session) CheckRows(*sql.Rows) (bool, error) { return false, nil }

func (s session) Commit(ctx context.Context, write dialect.TxWrite, sending func()) error {
	if err := s.TxWriter(s.updateSet).Write(ctx, s.conn, write); err != nil {
		return err
	}
	sending()
	// Readers may hold the commit up, and a driver would give up at once.
	return dialect.Retry(ctx, s, func() error { return common.ExecAll(ctx, s.conn, "COMMIT") })
}

func (s session) Rollback(ctx context.Context) error { return common.ExecAll(ctx, s.conn, "ROLLBACK") }

func (session) CommittedApart() bool { return false }

func (session) Reset(context.Context) error { return nil }

func endsTransaction(text string) bool {
	inTrigger := false // its statements end with semicolons too, and END closes it
	for w := range sqltext.Statements(text, sqltext.SkipInSQLite) {
		switch {
		case inTrigger:
			inTrigger = !w.Has(0, "end")
		case w.Has(0, "create"):
			inTrigger = w.Has(1, "trigger") || w.Has(1, "temp", "temporary") && w.Has(2, "trigger")
		case w.Has(0, "commit", "end"), w.RollsAllBack():
			return true
		}
	}
	return false
}
