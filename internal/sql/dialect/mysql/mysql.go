// Package mysql is the SQL store's dialect for MySQL and MariaDB, on InnoDB.
//
// An INSERT waits for a row that a transaction is changing, so a claim reads first. A set travels as JSON. No write can
// skip a locked row or say which rows it has changed, so a query before it picks the rows, and one after it is
// needed only if the count is short (records.go). Arguments are written into the text, which saves a round trip (inline.go).
//
// The server would let the work end its transaction. So the session refuses what it sees would do that,
// and marks the record as in doubt before anything that might (session.go).
package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// MySQL's codes.
const (
	changedSinceRead    = 1020
	incompleteRollback  = 1196
	lockTimeout         = 1205
	deadlock            = 1213
	noSuchSavepoint     = 1305
	interrupted         = 1317
	readOnlyTransaction = 1792
	connectionKilled    = 1927 // MariaDB's
)

// statementOverhead is more than a statement takes besides its record's value.
const statementOverhead = 8 << 10

// database is what a store knows of its server.
type database struct {
	name string // the pool's, quoted; empty if it names none
	// The session's settings while its transaction is about to commit, and afterwards.
	untilTimeout, asBefore string
	lockSeconds            int // how long a session waits for a row
	timeout                time.Duration
	maxValue               int
	takesSets              bool // see oldServer
}

// New returns a database for one store.
func New() dialect.Database { return &database{} }

// IsConflict implements dialect.Conflicts.
func (*database) IsConflict(err error) bool {
	return slices.Contains([]int64{changedSinceRead, lockTimeout, deadlock}, common.NumberIn(err, "Number"))
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Inspect implements dialect.Database.
func (d *database) Inspect(ctx context.Context, _ *sql.DB, conn *sql.Conn, config dialect.Config) (on dialect.Server, err error) {
	var readOnly, autocommit, flush string
	var name sql.NullString
	var idleSeconds int
	err = conn.QueryRowContext(ctx, "SELECT @@read_only, @@autocommit, @@innodb_flush_log_at_trx_commit, @@max_allowed_packet, "+
		"LEAST(@@max_connections, IF(@@max_user_connections > 0, @@max_user_connections, @@max_connections)), @@wait_timeout, "+
		"@@innodb_lock_wait_timeout, DATABASE()").
		Scan(&readOnly, &autocommit, &flush, &on.MaxValue, &on.Connections, &idleSeconds, &d.lockSeconds, &name)
	on.MaxValue = on.MaxValue/2 - statementOverhead // a client that interpolates may escape every byte
	switch {
	case err != nil:
		return on, err
	case !sqltext.IsOneOf(readOnly, "0", "OFF"):
		return on, dialect.ErrReadOnly
	case sqltext.IsOneOf(autocommit, "0", "OFF"):
		return on, errors.New("autocommit is off, so claims would never commit; turn it on for this pool")
	case flush == "0":
		config.Log(report.Once, slog.LevelWarn, "innodb_flush_log_at_trx_commit is 0, so a crash can lose records, and work outside InTx can then run twice")
	}
	if name.Valid {
		d.name = backquote(name.String)
	}
	d.timeout, d.maxValue, d.takesSets = config.Timeout, on.MaxValue, takesSets(ctx, conn)
	on.SmallestSet = 8 // a set takes several round trips
	d.untilTimeout = fmt.Sprint("SET wait_timeout = ", (dialect.Millis(config.Timeout)+999)/1000)
	d.asBefore = fmt.Sprint("SET autocommit = 1, wait_timeout = ", idleSeconds)
	return on, nil
}

// Run implements dialect.Connections.
func (*database) Run(ctx context.Context, conn *sql.Conn, access dialect.Access, op dialect.Op) (any, error) {
	return common.Run(ctx, conn, access, func(ctx context.Context, conn dialect.Conn) (any, error) { return op(ctx, inlining{conn}) })
}

// Schema implements dialect.Database.
func (d *database) Schema(table string) dialect.Schema {
	const id = "VARBINARY(32)"
	withIndex := func(start, index string) []string {
		return []string{start + ",\n  INDEX " + index + "\n) ENGINE=InnoDB"}
	}
	return dialect.Schema{
		Records: withIndex(common.CreateRecords(d.Quote(table), id, "BLOB", "LONGBLOB"), "expiry (kind, expires)"),
		Due:     withIndex(common.CreateDue(d.Quote(table+dialect.DueSuffix), id, "VARBINARY(100)", "BLOB"), "ordered (job, due)"),
		Locks:   withIndex(common.CreateLocks(d.Quote(table+dialect.LocksSuffix), id, "VARBINARY(64)", "VARBINARY(255)"), "expiry (expires)"),
		Inbox:   withIndex(common.CreateInbox(d.Quote(table+dialect.InboxSuffix), "VARBINARY(64)", "VARBINARY(100)", "LONGBLOB"), "ordered (job, due)"),
	}
}

// Migrate implements dialect.Database.
func (*database) Migrate(ctx context.Context, conn *sql.Conn, statements []string) error {
	return common.Migrate(ctx, conn, sql.LevelDefault, statements)
}

// Quote implements dialect.Database.
func (*database) Quote(table string) string { return common.Quote(table, "`") }

// Locate implements dialect.Database.
func (d *database) Locate(ctx context.Context, _ *sql.DB, conn *sql.Conn, table string) (string, error) {
	var definition, database, engine string
	if err := conn.QueryRowContext(ctx, "SHOW CREATE TABLE "+d.Quote(table)).Scan(new(string), &definition); err != nil {
		return "", err
	}
	if !strings.Contains(strings.NewReplacer("`", "", `"`, "").Replace(definition), "PRIMARY KEY (id,part)") {
		return "", fmt.Errorf("the table %s has another shape, without the primary key (id, part)", table)
	}
	bare := common.Unqualified(table)
	err := conn.QueryRowContext(ctx, "SELECT table_schema, engine FROM information_schema.tables "+
		"WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?", table[:max(len(table)-len(bare)-1, 0)], bare).Scan(&database, &engine)
	if err == nil && engine != "InnoDB" {
		err = fmt.Errorf("the table %s is %s, which has no transactions that last; make it InnoDB", table, engine)
	}
	return backquote(database) + "." + backquote(bare), err
}
