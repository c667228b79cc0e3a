// Package schema finds out which database a store has, and sees that its tables are there and safe to use.
//
// Prepare asks the server what it is, and lets that database's dialect inspect it. It then checks the table of records,
// which it may create, and tries each kind of write on it. The other tables are checked in the same
// way, but a fault in one of them stops only what needs it. This is the only package that knows all the databases.
package schema

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/mysql"
	"github.com/ginonce/ginonce/internal/sql/dialect/postgresql"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqlite"
)

// Family names a family of databases.
type Family string

// The families. MySQL is MariaDB's too.
const (
	PostgreSQL Family = "postgresql"
	MySQL      Family = "mysql"
	SQLite     Family = "sqlite"
)

var families = map[Family]func() dialect.Database{PostgreSQL: postgresql.New, MySQL: mysql.New, SQLite: sqlite.New}

// DefaultTable is the table's name unless WithTable gives another.
const DefaultTable = "ginonce_records"

var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,49}$`)

// CheckTable refuses a name that is anything but a name.
func CheckTable(name string) error {
	if !tableName.MatchString(name) {
		return fmt.Errorf("WithTable: %.80q is not up to 50 of a-z, 0-9 and _, with perhaps a schema and a dot before them", name)
	}
	return nil
}

// Statements returns the statements that create the tables.
func Statements(family Family, table string) ([]string, error) {
	newDatabase, known := families[family]
	if !known {
		return nil, fmt.Errorf("the dialect %q is unknown", family)
	}
	if err := CheckTable(table); err != nil {
		return nil, err
	}
	all := newDatabase().Schema(table)
	return slices.Concat(all.Records, all.Due, all.Locks, all.Inbox), nil
}

// detect asks the database what it is.
func detect(ctx context.Context, conn *sql.Conn) (dialect.Database, error) {
	var version string
	err := conn.QueryRowContext(ctx, "SELECT version()").Scan(&version)
	if err != nil {
		sqliteErr := conn.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version)
		if d := sqlite.New(); sqliteErr == nil || d.IsConflict(sqliteErr) {
			return d, nil
		}
		return nil, fmt.Errorf("%w: %w", outage.ErrUnavailable, postgresql.WithPoolerCure(err))
	}
	switch {
	case strings.HasPrefix(version, "PostgreSQL"):
		return postgresql.New(), nil
	case version != "" && version[0] >= '0' && version[0] <= '9':
		return mysql.New(), nil
	}
	return nil, fmt.Errorf("the database %.60q is not PostgreSQL, MySQL, MariaDB or SQLite", version)
}
