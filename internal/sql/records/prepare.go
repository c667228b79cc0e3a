package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	// prepareTimeouts leaves time for other servers that create the table.
	prepareTimeouts = 10
	// migrationLock is the key of PostgreSQL's advisory lock.
	migrationLock = 0x67696e6f6e6365
	// statementOverhead is more than a statement takes besides its record's value.
	statementOverhead = 8 << 10
)

var errReadOnly = errors.New("the database is read-only; connect to its primary")

// prepare learns the dialect, and refuses a database on which records would not be safe.
// It returns the connection that is reserved for renewals.
func (s *Store) prepare(ctx context.Context) (*sql.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeouts*s.Timeout)
	defer cancel()
	first, cancelFirst := context.WithTimeout(ctx, s.Timeout)
	defer cancelFirst()
	s.dialect = SQLite // until it is known: only that one can be busy at the door
	var conn *sql.Conn
	err := s.retrying(first, func() (err error) {
		conn, err = s.db.Conn(first)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
	}
	err = s.checkServer(first, conn)
	if err == nil {
		err = s.retrying(ctx, func() error { return s.checkTable(ctx, conn) })
	}
	if err == nil && s.dialect == SQLite {
		err = s.checkShared(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (s *Store) checkServer(ctx context.Context, conn *sql.Conn) error {
	var version, durable string
	err := s.retrying(ctx, func() error {
		err := conn.QueryRowContext(ctx, "SELECT version()").Scan(&version)
		if err != nil {
			if sqliteErr := conn.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(new(string)); sqliteErr == nil || SQLite.isConflict(sqliteErr) {
				return sqliteErr
			}
		}
		return err
	})
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
	case version == "":
		s.dialect = SQLite
	case strings.HasPrefix(version, "PostgreSQL"):
		s.dialect = PostgreSQL
		durable, err = s.checkPostgreSQL(ctx, conn)
	case version[0] >= '0' && version[0] <= '9':
		s.dialect = MySQL
		err = s.checkMySQL(ctx, conn)
	default:
		err = fmt.Errorf("the database %.60q is not PostgreSQL, MySQL, MariaDB or SQLite", version)
	}
	s.q = newStatements(s.dialect, s.Table, durable)
	return err
}

func (s *Store) checkPostgreSQL(ctx context.Context, conn *sql.Conn) (durable string, err error) {
	var readOnly, lazy, serializable bool
	err = conn.QueryRowContext(ctx, "SELECT current_setting('transaction_read_only') = 'on', current_setting('synchronous_commit') = 'off', "+
		"current_setting('transaction_isolation') = 'serializable'").Scan(&readOnly, &lazy, &serializable)
	if serializable {
		s.serverIsolation = sql.LevelSerializable
	}
	if readOnly {
		return "", errReadOnly
	}
	if lazy { // a crash could lose a claim whose work has happened
		durable = " AND set_config('synchronous_commit', 'on', true) <> ''"
	}
	return durable, err
}

func (s *Store) checkMySQL(ctx context.Context, conn *sql.Conn) error {
	var readOnly, autocommit, flush string
	err := conn.QueryRowContext(ctx, "SELECT @@read_only, @@autocommit, @@innodb_flush_log_at_trx_commit, @@max_allowed_packet").
		Scan(&readOnly, &autocommit, &flush, &s.maxValue)
	s.maxValue = s.maxValue/2 - statementOverhead // a client that interpolates may escape every byte
	off := []string{"0", "OFF"}
	switch {
	case err != nil:
		return err
	case !slices.Contains(off, readOnly):
		return errReadOnly
	case slices.Contains(off, autocommit):
		return errors.New("autocommit is off, so claims would never commit; turn it on for this pool")
	case flush == "0":
		s.Log(report.Once, slog.LevelWarn, "innodb_flush_log_at_trx_commit is 0, so a crash can lose records, and work outside InTx can then run twice")
	}
	return nil
}

// checkTable writes nothing to a table that it refuses.
func (s *Store) checkTable(ctx context.Context, conn *sql.Conn) error {
	found, err := s.describe(ctx, conn)
	if err != nil && s.Migrate {
		if err := s.create(ctx, conn); err != nil {
			return fmt.Errorf("creating the table %s: %w", s.Table, err)
		}
		found, err = s.describe(ctx, conn)
	}
	if err != nil {
		return fmt.Errorf("reading the table %s, which sqlstore.Schema creates: %w", s.Table, err)
	}
	var version int
	versionErr := conn.QueryRowContext(ctx, s.q.render("SELECT version FROM {table} WHERE id = ? AND part = 0"), []byte(schemaRowID)).Scan(&version)
	switch {
	case version > schemaVersion:
		return fmt.Errorf("the table %s has the schema of a newer release, version %d; this one knows %d", s.Table, version, schemaVersion)
	case !slices.Equal(found, columns):
		return fmt.Errorf("the table %s has another shape, with the columns %v; choose a name with WithTable", s.Table, found)
	case versionErr != nil && !errors.Is(versionErr, sql.ErrNoRows):
		return versionErr
	}
	if err := s.checkStorage(ctx, conn); err != nil {
		return err
	}
	if _, err := conn.ExecContext(ctx, s.q.markSchema, []byte(schemaRowID), schemaVersion); err != nil {
		return fmt.Errorf("the table %s is read-only, or has another shape: %w", s.Table, err)
	}
	return nil
}

var binaryType = regexp.MustCompile(`BYTEA|BLOB|BINARY`)

// describe lists the table's columns, with the type of any that should hold bytes and does not.
func (s *Store) describe(ctx context.Context, conn *sql.Conn) (names []string, err error) {
	rows, err := conn.QueryContext(ctx, s.q.render("SELECT * FROM {table} WHERE 1 = 0"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	types, err := rows.ColumnTypes()
	for _, column := range types {
		name := column.Name()
		if slices.Contains([]string{"id", "name", "owner", "value"}, name) && !binaryType.MatchString(column.DatabaseTypeName()) {
			name += ":" + column.DatabaseTypeName()
		}
		names = append(names, name)
	}
	return names, errors.Join(err, rows.Err())
}

// create is safe beside other servers that do the same.
func (s *Store) create(ctx context.Context, conn *sql.Conn) error {
	statements, err := Schema(s.dialect, s.Table)
	if err != nil {
		return err
	}
	if s.dialect == PostgreSQL {
		statements = slices.Insert(statements, 0, fmt.Sprint("SELECT pg_advisory_xact_lock(", migrationLock, ")"))
	}
	return inTransaction(ctx, conn, func(tx *sql.Tx) error {
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkStorage refuses a table whose rows would not commit, last, or exclude each other.
func (s *Store) checkStorage(ctx context.Context, conn *sql.Conn) error {
	var storage, want string
	var err error
	switch s.dialect {
	case PostgreSQL:
		want = "logged"
		err = conn.QueryRowContext(ctx, "SELECT CASE relpersistence WHEN 'p' THEN 'logged' ELSE 'unlogged' END FROM pg_class WHERE oid = to_regclass($1)",
			s.dialect.quote(s.Table)).Scan(&storage)
	case MySQL:
		var definition string
		err = conn.QueryRowContext(ctx, s.q.render("SHOW CREATE TABLE {table}")).Scan(new(string), &definition)
		if err == nil && !strings.Contains(strings.NewReplacer("`", "", `"`, "").Replace(definition), "PRIMARY KEY (id,part)") {
			return fmt.Errorf("the table %s has another shape, without the primary key (id, part)", s.Table)
		}
		dot := strings.IndexByte(s.Table, '.')
		want = "InnoDB"
		err = errors.Join(err, conn.QueryRowContext(ctx,
			"SELECT engine FROM information_schema.tables WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?",
			s.Table[:max(dot, 0)], s.Table[dot+1:]).Scan(&storage))
	}
	if err == nil && storage != want {
		return fmt.Errorf("the table %s is %s, which has no transactions that last; make it %s", s.Table, storage, want)
	}
	return err
}

// checkShared refuses an SQLite that gives each connection a database of its own.
func (s *Store) checkShared(ctx context.Context) error {
	return s.retrying(ctx, func() error {
		var tables int
		bare := s.Table[strings.IndexByte(s.Table, '.')+1:]
		err := s.db.QueryRowContext(ctx, "SELECT count(*) FROM pragma_table_list WHERE name = ?", bare).Scan(&tables)
		if err == nil && tables == 0 {
			return errors.New("each connection has an SQLite database of its own, as with :memory:; use a file")
		}
		return err
	})
}

func inTransaction(ctx context.Context, conn *sql.Conn, do func(*sql.Tx) error) error {
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := do(tx); err != nil {
		_ = tx.Rollback() // if that fails, the connection has gone and taken the transaction with it
		return err
	}
	return tx.Commit()
}
