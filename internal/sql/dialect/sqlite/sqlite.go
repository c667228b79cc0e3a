// Package sqlite is the SQL store's dialect for SQLite.
//
// SQLite has one writer and no locks on rows. So a claim reads first, and a duplicate is answered while another
// transaction writes. A set travels as JSON, or is written row by row in one commit (records.go).
//
// The work's text shows all that it can do to its transaction, so the session reads that text (session.go).
package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// database is what a store knows of its file.
type database struct{ timeout time.Duration }

// New returns a database for one store.
func New() dialect.Database { return &database{} }

// IsConflict implements dialect.Conflicts.
func (*database) IsConflict(err error) bool {
	const busy, locked = 5, 6
	return slices.Contains([]int64{busy, locked}, common.NumberIn(err, "Code", "code")&0xff)
}

// Inspect implements dialect.Database.
func (d *database) Inspect(ctx context.Context, _ *sql.DB, conn *sql.Conn, config dialect.Config) (dialect.Server, error) {
	d.timeout = config.Timeout
	var version string
	var recent bool
	err := conn.QueryRowContext(ctx, "SELECT sqlite_version(), strftime('%s', 'subsec') IS NOT NULL").Scan(&version, &recent)
	if err == nil && !recent {
		err = errors.New("SQLite " + version + " has no clock in milliseconds; use 3.42 or later")
	}
	return dialect.Server{Connections: 32, OneWriter: true}, err
}

// Schema implements dialect.Database.
func (*database) Schema(table string) dialect.Schema {
	return common.StandardSchema(table, "BLOB", func(table string) (string, string) { return table, common.Unqualified(table) })
}

// Migrate implements dialect.Database.
func (*database) Migrate(ctx context.Context, conn *sql.Conn, statements []string) error {
	return common.Migrate(ctx, conn, sql.LevelDefault, statements)
}

// Quote implements dialect.Database.
func (*database) Quote(table string) string { return common.Quote(table, `"`) }

// Locate implements dialect.Database.
func (d *database) Locate(ctx context.Context, db *sql.DB, _ *sql.Conn, table string) (string, error) {
	var tables int
	err := db.QueryRowContext(ctx, "SELECT count(*) FROM pragma_table_list WHERE name = ?", common.Unqualified(table)).Scan(&tables)
	if err == nil && tables == 0 {
		err = errors.New("each connection has an SQLite database of its own, as with :memory:; use a file")
	}
	return d.Quote(table), err
}

// Run implements dialect.Connections.
func (d *database) Run(ctx context.Context, conn *sql.Conn, access dialect.Access, op dialect.Op) (any, error) {
	result, err := common.Run(ctx, conn, access, op)
	if deadline, _ := ctx.Deadline(); err != nil && lacksTable(err) && time.Until(deadline) > d.timeout/2 {
		return nil, driver.ErrBadConn // so it is tried again, and a table that is really gone is reported in the end
	}
	return result, err
}

// lacksTable is for a connection that read the schema before Open created the tables. It reads that
// again only if it gets a lock, so while another writes it reports a missing table instead of being busy.
func lacksTable(err error) bool { return strings.Contains(err.Error(), "no such table") }

// AskPrimary implements dialect.Replicas. A file has none.
func (*database) AskPrimary(context.Context, dialect.Conn) (string, bool, error) {
	return "", false, nil
}

// AwaitReplicas implements dialect.Replicas.
func (*database) AwaitReplicas(context.Context, *sql.Conn, string) error { return nil }
