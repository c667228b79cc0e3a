// Package sqlstore keeps records and locks in the application's own database: PostgreSQL, MySQL,
// MariaDB or SQLite. With the option InTx of a guard, once.Do or a step, the record commits in one
// transaction with the work's writes. A crash then leaves no doubt, and the retry completes it.
//
// It imports no driver.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/records"
	"github.com/ginonce/ginonce/internal/sql/schema"
)

// Store is a once.Store and a lock.Store. It is safe for concurrent use.
type Store struct {
	recordHandle
	lockHandle
	backend *records.Store
}

type (
	recordHandle = runner.Handle
	lockHandle   = locking.Handle
)

// Open detects the dialect, and creates or upgrades its tables. It refuses a read-only server, a table of another
// shape, of a newer schema or without transactions, a missing grant, and a pool of fewer than 3 connections or of
// unknown size. If only the table for jobs, messages or locks is missing, or its grants are, everything else works.
//
// The store's transactions leave two connections of db free, for other queries and for renewing leases. If db is full
// all the same, a renewal raises its limit by one for a moment. When the pool is full, work that has started goes
// before new work, though not before the application's own queries.
//
// A db from stdlib.OpenDBFromPool needs SetMaxOpenConns, with the pgxpool's MaxConns. It has no room for an extra
// connection, so do not keep it full for as long as a lease. Package pgxstore has no such limit.
//
// Leases go by the database's clock. While the store is in use, it deletes expired rows in the background. An idle
// store sends nothing, so a serverless database can pause. On MySQL, an answer over half of max_allowed_packet is not
// kept.
func Open(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	config, err := configure(opts)
	if err == nil && db == nil {
		err = errors.New("the database is nil")
	}
	var backend *records.Store
	if err == nil {
		backend, err = records.Open(ctx, db, config)
	}
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	namespace := config.Table
	if namespace == schema.DefaultTable {
		namespace = ""
	}
	return &Store{runner.NewHandle(backend, config.Reporter, namespace), locking.NewHandle(backend.Locks()), backend}, nil
}

// Close finishes pending writes, or reports how many it could not. It never closes the database.
// Leases are no longer renewed, so stop the server and the workers first.
func (s *Store) Close() error { return s.backend.Close() }

// Dialect is a family of databases.
type Dialect string

// The dialects. MySQL is MariaDB's too.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql"
	SQLite     Dialect = "sqlite"
)

// Schema returns the SQL that creates the tables, for a team that runs its own
// migrations and opens the store [WithoutMigration]. Of the options, [WithTable] counts.
func Schema(dialect Dialect, opts ...Option) (string, error) {
	config, err := configure(opts)
	var statements []string
	if err == nil {
		statements, err = schema.Statements(schema.Family(dialect), config.Table)
	}
	if err != nil {
		return "", fmt.Errorf("sqlstore: %w", err)
	}
	return strings.Join(statements, ";\n") + ";\n", nil
}
