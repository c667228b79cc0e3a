// Package postgresql is the SQL store's dialect for PostgreSQL.
//
// A set travels as an array for each column, so each statement is planned once (arrays.go). It skips the rows that
// others have locked, and returns the keys of those that it has written (records.go). Settings such as a lazy commit
// are conditions in the statement itself, and cost no round trip.
//
// The work's transaction has a cursor that keeps the work from committing (session.go). With pgxstore it shares
// round trips with its claim and its ending (pipeline.go).
package postgresql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// PostgreSQL's codes.
const (
	abortedTransaction = "25P02"
	noSuchCursor       = "34000"
	noPrivilege        = "42501"
	undefinedObject    = "42704"
	lockNotAvailable   = "55P03"
)

// migrationLock is the key of an advisory lock.
const migrationLock int64 = 0x67696e6f6e6365

// discardTimeout is how long a connection that is to be closed may take to answer.
const discardTimeout = 100 * time.Millisecond

// database is what a store knows of its server.
type database struct {
	timeout      time.Duration
	encodeArrays func(rows [][]any) []any
	pipeline     dialect.Pipeline // nil unless the driver is one
	onPgx        bool
	serializable bool   // the server's default is
	lazy         bool   // commits do not wait for the disk
	restoreRole  string // statements that give a session the rights that the store has
	// rolesChange is set once work has changed its role in a way that its text did not show.
	rolesChange atomic.Bool
}

// New returns a database for one store.
func New() dialect.Database { return &database{} }

// sqlState returns the code of an error of PostgreSQL's, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) {
		return ""
	}
	return coded.SQLState()
}

// IsConflict implements dialect.Conflicts.
func (*database) IsConflict(err error) bool {
	return sqltext.IsOneOf(sqlState(err), "40001", "40P01", lockNotAvailable)
}

const poolerCure = "prepared statements get lost, as behind PgBouncer in transaction mode; " +
	"give pgx default_query_exec_mode=exec, or lib/pq binary_parameters=yes"

// WithPoolerCure explains the errors of a statement that was prepared on another connection to the server.
func WithPoolerCure(err error) error {
	if !sqltext.IsOneOf(sqlState(err), "26000", "42P05", "08P01") {
		return err
	}
	return fmt.Errorf("%s: %w", poolerCure, err)
}

// Inspect implements dialect.Database.
func (d *database) Inspect(ctx context.Context, db *sql.DB, conn *sql.Conn, config dialect.Config) (dialect.Server, error) {
	var on dialect.Server
	d.timeout, d.encodeArrays, d.onPgx = config.Timeout, asArrayTexts, isFrom(db.Driver(), "jackc/pgx")
	d.pipeline, _ = db.Driver().(dialect.Pipeline)
	_ = conn.Raw(func(driverConn any) error { // if the connection has gone, so does the query below
		if isPgx(driverConn) {
			d.encodeArrays, d.onPgx = asSlices, true
		}
		return nil
	})
	var readOnly bool
	err := conn.QueryRowContext(ctx, `SELECT current_setting('transaction_read_only') = 'on', current_setting('synchronous_commit') = 'off',
		current_setting('transaction_isolation') = 'serializable',
		least(current_setting('max_connections')::int, (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
			(SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database()))`).
		Scan(&readOnly, &d.lazy, &d.serializable, &on.Connections)
	if readOnly {
		return on, dialect.ErrReadOnly
	}
	if err == nil {
		d.restoreRole, err = howToRestoreRole(ctx, conn)
	}
	return on, err
}

// howToRestoreRole names a user or role only if the pool has set one after logging in. Other connections may have another login.
func howToRestoreRole(ctx context.Context, conn *sql.Conn) (string, error) {
	var statements []string
	for _, setting := range []string{"session_authorization", "role"} {
		var statement string // set_config with NULL gives the login's own value, for this query alone
		err := conn.QueryRowContext(ctx, strings.ReplaceAll("SELECT CASE WHEN current_setting('$') = set_config('$', NULL, true) THEN 'RESET $' ELSE named END "+
			"FROM (SELECT format('SET $ = %L', current_setting('$')) AS named OFFSET 0) s", "$", setting)).Scan(&statement)
		if err != nil {
			return "", err
		}
		statements = append(statements, statement)
	}
	return strings.Join(statements, "; "), nil
}

// ownLevel is that of the store's own transactions.
func (d *database) ownLevel() sql.IsolationLevel {
	if d.serializable { // the store's reads would make unrelated work conflict
		return sql.LevelReadCommitted
	}
	return sql.LevelDefault
}

// Run implements dialect.Connections.
func (d *database) Run(ctx context.Context, conn *sql.Conn, access dialect.Access, op dialect.Op) (any, error) {
	if d.serializable {
		return common.InTx(ctx, conn, d.ownLevel(), op)
	}
	return common.Run(ctx, conn, access, op)
}

// Bounded implements dialect.Connections. pgx gives up when its context ends, so a second goroutine would only cost time.
func (t *tables) Bounded(ctx context.Context, fn func() (any, error), late func()) (any, error) {
	if !t.onPgx {
		return t.Tables.Bounded(ctx, fn, late)
	}
	result, err := fn()
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
	}
	return result, err
}

// Discard implements dialect.Connections. A pgxpool closes a connection that comes back inside a transaction.
func (*tables) Discard(ctx context.Context, driverConn any) {
	if conn, ok := driverConn.(driver.ExecerContext); ok && isPgx(conn) {
		ctx, cancel := context.WithTimeout(ctx, discardTimeout)
		defer cancel()
		_, _ = conn.ExecContext(ctx, "BEGIN", nil) // it fails only on a connection that no pool would keep
	}
}

// Schema implements dialect.Database.
func (*database) Schema(table string) dialect.Schema {
	return common.StandardSchema(table, "BYTEA", func(table string) (string, string) { return common.Unqualified(table), table })
}

// Migrate implements dialect.Database. Without the lock, one of two servers that create a table would fail.
func (d *database) Migrate(ctx context.Context, conn *sql.Conn, statements []string) error {
	lock := fmt.Sprint("SELECT pg_advisory_xact_lock(", migrationLock, ")")
	return common.Migrate(ctx, conn, d.ownLevel(), append([]string{lock}, statements...))
}

// Quote implements dialect.Database.
func (*database) Quote(table string) string { return common.Quote(table, `"`) }

// Locate implements dialect.Database.
func (d *database) Locate(ctx context.Context, db *sql.DB, conn *sql.Conn, table string) (name string, err error) {
	var logged bool
	var process int
	find := func() error {
		return conn.QueryRowContext(ctx, "SELECT format('%s.%I', relnamespace::regnamespace, relname), relpersistence = 'p', pg_backend_pid() "+
			"FROM pg_class WHERE oid = to_regclass($1)", d.Quote(table)).Scan(&name, &logged, &process)
	}
	if err := find(); err != nil {
		return "", err
	}
	if !logged {
		return "", fmt.Errorf("the table %s is unlogged, which has no transactions that last; make it logged", table)
	}
	// A pooler gives this transaction the connection to the server that conn has just had, and conn another.
	other, err := db.BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = other.Rollback() }()
	before := process
	if err := find(); err != nil || process == before || !isFrom(db.Driver(), "lib/pq") {
		return name, err
	}
	// lib/pq prepares and executes in two round trips, between which others may get the connection.
	// With binary_parameters it takes one, and this byte is then no integer.
	if _, err := conn.ExecContext(ctx, "SELECT $1::int", []byte("1")); err == nil {
		return "", errors.New(poolerCure)
	}
	return name, nil
}
