package records

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

type sqlite struct{}

func (sqlite) isConflict(err error) bool {
	const busy, locked = 5, 6
	return slices.Contains([]int64{busy, locked}, numberIn(err, "Code", "code")&0xff)
}

func (sqlite) inspect(ctx context.Context, conn *sql.Conn, _ Config) (server, error) {
	var version string
	var recent bool
	err := conn.QueryRowContext(ctx, "SELECT sqlite_version(), strftime('%s', 'subsec') IS NOT NULL").Scan(&version, &recent)
	if err == nil && !recent {
		err = errors.New("SQLite " + version + " has no clock in milliseconds; use 3.42 or later")
	}
	return server{mayBeStale: lacksTable, quoteMark: `"`, connections: 32, singleWriter: true, nestsQueries: true}, err
}

func (sqlite) schema(table string) []string {
	return []string{createTable(quote(table, `"`), "BLOB", "BLOB", "BLOB") + "\n)", createIndex(table+"_expiry", unqualified(table), "kind, expires")}
}

func (sqlite) dueSchema(table string) []string {
	return []string{createDueTable(quote(table, `"`), "BLOB", "BLOB", "BLOB") + "\n)", createIndex(table+"_order", unqualified(table), "job, due")}
}

func (sqlite) locate(ctx context.Context, db *sql.DB, _ *sql.Conn, table string) (string, error) {
	var tables int
	err := db.QueryRowContext(ctx, "SELECT count(*) FROM pragma_table_list WHERE name = ?", unqualified(table)).Scan(&tables)
	if err == nil && tables == 0 {
		err = errors.New("each connection has an SQLite database of its own, as with :memory:; use a file")
	}
	return quote(table, `"`), err
}

func (sqlite) statements(table string) *statements {
	q := newStatements(grammar{
		now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)", appended: "unhex(hex(value) || hex(?))", // SQLite joins only text
		orNothing: " ON CONFLICT (id, part) DO NOTHING", orExtend: " ON CONFLICT (id, part) DO UPDATE SET expires = excluded.expires",
		orReschedule: orReschedule,
	}, table)
	q.bulk = sqliteBulk(q)
	return q
}

// sqliteSession reads the work's text, because SQLite cannot be told to refuse a commit. It has no procedures,
// so the text shows all. It may also roll back by itself, so each statement first checks that a transaction is open.
type sqliteSession struct {
	conn   *sql.Conn
	writes *ownersWrites
}

// begin takes the lock at once: a transaction that reads first could not go on to write after another has.
func (sqlite) begin(ctx context.Context, conn connection, q *statements, _ sql.IsolationLevel, _ marker) (session, error) {
	return sqliteSession{conn.Conn, &q.inTx}, execAll(ctx, conn, "BEGIN IMMEDIATE")
}

func (s sqliteSession) allow(ctx context.Context, text string) error {
	if sqltext.MayStartWith(text, "commit", "end", "rollback") && endsSQLiteTransaction(text) {
		return errWouldEnd
	}
	_, err := s.reclaim(ctx)
	return err
}

func (sqliteSession) refused(error) error { return nil }

func (s sqliteSession) reclaim(ctx context.Context) (*ownersWrites, error) {
	if execAll(ctx, s.conn, "BEGIN") == nil {
		return nil, errRolledBack
	}
	return s.writes, ctx.Err()
}

func (s sqliteSession) commit(ctx context.Context) error { return execAll(ctx, s.conn, "COMMIT") }

func (s sqliteSession) rollback(ctx context.Context) error { return execAll(ctx, s.conn, "ROLLBACK") }

func (sqliteSession) committedApart() bool { return false }

func (sqliteSession) reset(context.Context) error { return nil }

func endsSQLiteTransaction(text string) bool {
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

// lacksTable is for a connection that read the schema before Open created the tables. It reads that
// again only if it gets a lock, so while another writes it reports a missing table instead of being busy.
func lacksTable(err error) bool { return strings.Contains(err.Error(), "no such table") }
