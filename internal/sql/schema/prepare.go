package schema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/dialect/postgresql"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqlite"
)

// The columns of each table.
var (
	recordColumns = []string{"id", "part", "kind", "name", "owner", "version", "saves", "expires", "value"}
	dueColumns    = []string{"id", "job", "name", "due", "version", "stray"}
	lockColumns   = []string{"id", "name", "owner", "expires", "store", "wanted"}
	inboxColumns  = []string{"id", "job", "name", "due", "token", "opener", "opened", "posted", "value"}
)

// Config says which tables a store wants.
type Config struct {
	dialect.Config
	Table   string
	Migrate bool // it may create them
}

// Tables is what Prepare has found.
type Tables struct {
	Dialect dialect.Dialect
	Server  dialect.Server
	NoJobs  error // why they cannot keep jobs, if they cannot
	NoLocks error // the same for locks
	NoInbox error // and for messages
}

// preparation is Prepare's work on one connection.
type preparation struct {
	Config
	Tables
	db       *sql.DB
	conn     *sql.Conn
	database dialect.Database
	quoted   string // the table of records
}

// Prepare refuses a database on which records would not be safe. It takes two connections.
func Prepare(ctx context.Context, db *sql.DB, config Config) (Tables, error) {
	p := &preparation{Config: config, db: db}
	first, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	err := dialect.Retry(first, sqlite.New(), func() (err error) { // only that one can be busy at the door
		p.conn, err = db.Conn(first)
		return err
	})
	if err != nil {
		return Tables{}, fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
	}
	defer func() { _ = p.conn.Close() }() // it fails only if the pool has dropped the connection
	if p.database, err = detect(first, p.conn); err != nil {
		return Tables{}, err
	}
	err = dialect.Retry(ctx, p.database, func() (err error) {
		if p.Server, err = p.database.Inspect(ctx, db, p.conn, config.Config); err != nil {
			return err
		}
		if err := p.checkRecords(ctx); err != nil {
			return err
		}
		return p.checkFurtherTables(ctx)
	})
	return p.Tables, postgresql.WithPoolerCure(err)
}

// checkRecords writes nothing to a table that it refuses.
func (p *preparation) checkRecords(ctx context.Context) error {
	quoted := p.database.Quote(p.Table)
	found, err := p.describe(ctx, quoted)
	if err != nil && p.Migrate {
		if err := p.database.Migrate(ctx, p.conn, p.database.Schema(p.Table).Records); err != nil {
			return fmt.Errorf("creating the table %s: %w", p.Table, err)
		}
		found, err = p.describe(ctx, quoted)
	}
	if err != nil {
		return fmt.Errorf("reading the table %s, which sqlstore.Schema creates: %w", p.Table, err)
	}
	switch version, err := p.database.Use(quoted).SchemaVersion(ctx, p.conn); {
	case version > dialect.SchemaVersion:
		return fmt.Errorf("the table %s has the schema of a newer release, version %d; this one knows %d", p.Table, version, dialect.SchemaVersion)
	case !slices.Equal(found, recordColumns):
		return fmt.Errorf("the table %s has another shape, with the columns %v; choose a name with WithTable", p.Table, found)
	case err != nil:
		return err
	}
	if p.quoted, err = p.database.Locate(ctx, p.db, p.conn, p.Table); err != nil {
		return err
	}
	p.Dialect = p.database.Use(p.quoted)
	if err := p.Dialect.CheckRecords(ctx, p.conn); err != nil {
		return fmt.Errorf("the table %s is read-only or has another shape; the store needs SELECT, INSERT, UPDATE and DELETE on it: %w", p.Table, err)
	}
	return nil
}

// checkFurtherTables is for the tables of jobs, locks and messages, which an application without those need not create.
func (p *preparation) checkFurtherTables(ctx context.Context) error {
	statements := p.database.Schema(p.Table)
	p.NoJobs = p.checkFurtherTable(ctx, "jobs", dialect.DueSuffix, dueColumns, statements.Due)
	p.NoInbox = p.checkFurtherTable(ctx, "Wake, Join, Unique, Latest and Debounce", dialect.InboxSuffix, inboxColumns, statements.Inbox)
	if p.NoLocks = p.checkFurtherTable(ctx, "locks", dialect.LocksSuffix, lockColumns, statements.Locks); p.NoLocks == nil {
		if err := p.Dialect.CheckLocks(ctx, p.conn); err != nil {
			p.NoLocks = fmt.Errorf("locks need the table %s as sqlstore.Schema creates it, with the primary key id: %w", p.Table+dialect.LocksSuffix, err)
		}
	}
	for _, err := range []error{p.NoJobs, p.NoLocks, p.NoInbox} {
		if p.database.IsConflict(err) {
			return err
		}
	}
	return common.ExecAll(ctx, p.conn, "SELECT 1") // a connection that has failed meanwhile says nothing about a table
}

func (p *preparation) checkFurtherTable(ctx context.Context, need, suffix string, want, create []string) error {
	quoted := dialect.Suffixed(p.quoted, suffix)
	found, err := p.describe(ctx, quoted)
	if err != nil && p.Migrate {
		if err = p.database.Migrate(ctx, p.conn, create); err == nil {
			found, err = p.describe(ctx, quoted)
		}
	}
	if err == nil && !slices.Equal(found, want) {
		err = fmt.Errorf("it has another shape, with the columns %v", found)
	}
	for _, write := range []string{"INSERT INTO " + quoted + " SELECT * FROM " + quoted, "UPDATE " + quoted + " SET name = name", "DELETE FROM " + quoted} {
		if err == nil {
			err = common.ExecAll(ctx, p.conn, write+" WHERE 1 = 0")
		}
	}
	if err != nil {
		return fmt.Errorf("%s need the table %s, which sqlstore.Schema creates, and SELECT, INSERT, UPDATE and DELETE on it: %w", need, p.Table+suffix, err)
	}
	return nil
}

var binaryType = regexp.MustCompile(`BYTEA|BLOB|BINARY`)

// describe lists the table's columns, with the type of any that should hold bytes and does not.
func (p *preparation) describe(ctx context.Context, quoted string) (names []string, err error) {
	rows, err := p.conn.QueryContext(ctx, "SELECT * FROM "+quoted+" WHERE 1 = 0")
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	types, err := rows.ColumnTypes()
	for _, column := range types {
		name := column.Name()
		if slices.Contains([]string{"id", "job", "name", "owner", "token", "opener", "value"}, name) && !binaryType.MatchString(column.DatabaseTypeName()) {
			name += ":" + column.DatabaseTypeName()
		}
		names = append(names, name)
	}
	return names, errors.Join(err, rows.Err())
}
