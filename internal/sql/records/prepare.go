package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ginonce/ginonce/internal/outage"
)

// prepareTimeouts leaves time for other servers that create the table.
const prepareTimeouts = 10

// prepare learns the dialect, and refuses a database or a pool on which records would not be safe.
func (s *Store) prepare(ctx context.Context) error {
	s.opening.Lock() // it takes two connections, and so stores that open together could each wait for a second
	defer s.opening.Unlock()
	ctx, cancel := context.WithTimeout(ctx, prepareTimeouts*s.Timeout)
	defer cancel()
	first, cancelFirst := context.WithTimeout(ctx, s.Timeout)
	defer cancelFirst()
	s.dialect = sqlite{} // until it is known: only that one can be busy at the door
	var conn *sql.Conn
	err := s.retrying(first, func() (err error) {
		conn, err = s.db.Conn(first)
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
	}
	if s.dialect, err = detect(first, conn); err == nil {
		err = withPoolerCure(s.retrying(ctx, func() (err error) {
			if s.server, err = s.dialect.inspect(ctx, conn, s.Config); err != nil {
				return err
			}
			return s.checkTable(ctx, conn)
		}))
	}
	_ = conn.Close() // it fails only if the pool has dropped the connection
	if err != nil {
		return err
	}
	return s.retrying(ctx, func() error { return s.divide(ctx, s.server, s.Timeout) })
}

// checkTable writes nothing to a table that it refuses.
func (s *Store) checkTable(ctx context.Context, conn *sql.Conn) error {
	s.q = s.dialect.statements(quote(s.Table, s.server.quoteMark))
	found, err := s.describe(ctx, conn, "{table}")
	if err != nil && s.Migrate {
		if err := s.create(ctx, conn, s.dialect.schema(s.Table)); err != nil {
			return fmt.Errorf("creating the table %s: %w", s.Table, err)
		}
		found, err = s.describe(ctx, conn, "{table}")
	}
	if err != nil {
		return fmt.Errorf("reading the table %s, which sqlstore.Schema creates: %w", s.Table, err)
	}
	var version int
	versionErr := conn.QueryRowContext(ctx, s.q.render("SELECT version FROM {table}"+byID), []byte(schemaRowID)).Scan(&version)
	switch {
	case version > schemaVersion:
		return fmt.Errorf("the table %s has the schema of a newer release, version %d; this one knows %d", s.Table, version, schemaVersion)
	case !slices.Equal(found, columns):
		return fmt.Errorf("the table %s has another shape, with the columns %v; choose a name with WithTable", s.Table, found)
	case versionErr != nil && !errors.Is(versionErr, sql.ErrNoRows):
		return versionErr
	}
	table, err := s.dialect.locate(ctx, s.db, conn, s.Table)
	if err != nil {
		return err
	}
	s.q = s.dialect.statements(table)
	if err := s.checkRights(ctx, conn); err != nil {
		return err
	}
	// An application without jobs or locks need not create their tables.
	s.noJobs = s.checkFurtherTable(ctx, conn, "jobs", dueSuffix, dueColumns, s.dialect.dueSchema)
	s.noLocks = s.checkLocksTable(ctx, conn)
	for _, err := range []error{s.noJobs, s.noLocks} {
		if s.dialect.isConflict(err) {
			return err
		}
	}
	return execAll(ctx, conn, "SELECT 1") // a connection that has failed meanwhile says nothing about a table
}

func (s *Store) create(ctx context.Context, conn *sql.Conn, statements []string) error {
	_, err := runOwn(ctx, s, conn, true, func(ctx context.Context, tx querier) (bool, error) {
		return true, execAll(ctx, tx, slices.Concat(s.server.lockSchema, statements)...)
	})
	return err
}

// checkFurtherTable is for a table that only some of the library needs.
func (s *Store) checkFurtherTable(ctx context.Context, conn *sql.Conn, need, suffix string, want []string, schema func(table string) []string) error {
	table, quoted := s.Table+suffix, suffixed(s.q.table, suffix)
	found, err := s.describe(ctx, conn, quoted)
	if err != nil && s.Migrate {
		if err = s.create(ctx, conn, schema(table)); err == nil {
			found, err = s.describe(ctx, conn, quoted)
		}
	}
	if err == nil && !slices.Equal(found, want) {
		err = fmt.Errorf("it has another shape, with the columns %v", found)
	}
	for _, write := range []string{"INSERT INTO " + quoted + " SELECT * FROM " + quoted, "UPDATE " + quoted + " SET name = name", "DELETE FROM " + quoted} {
		if err == nil {
			err = execAll(ctx, conn, write+" WHERE 1 = 0")
		}
	}
	if err != nil {
		return fmt.Errorf("%s need the table %s, which sqlstore.Schema creates, and SELECT, INSERT, UPDATE and DELETE on it: %w", need, table, err)
	}
	return nil
}

// checkRights tries each kind of write, and leaves only the row that tells the schema's version.
func (s *Store) checkRights(ctx context.Context, conn *sql.Conn) error {
	nobody := []byte("nobody")
	for _, try := range []struct {
		statement string
		args      []any
	}{
		{s.q.alone.end, row{value: nobody}.updating(nobody, nobody)},
		{s.q.endAway, []any{nobody, nobody}},
		{s.q.markSchema, []any{[]byte(schemaRowID), schemaVersion}},
	} {
		if _, err := conn.ExecContext(ctx, try.statement, try.args...); err != nil {
			return fmt.Errorf("the table %s is read-only or has another shape; the store needs SELECT, INSERT, UPDATE and DELETE on it: %w", s.Table, err)
		}
	}
	return nil
}

var binaryType = regexp.MustCompile(`BYTEA|BLOB|BINARY`)

// describe lists the table's columns, with the type of any that should hold bytes and does not.
func (s *Store) describe(ctx context.Context, conn *sql.Conn, table string) (names []string, err error) {
	rows, err := conn.QueryContext(ctx, s.q.render("SELECT * FROM "+table+" WHERE 1 = 0"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	types, err := rows.ColumnTypes()
	for _, column := range types {
		name := column.Name()
		if slices.Contains([]string{"id", "job", "name", "owner", "value"}, name) && !binaryType.MatchString(column.DatabaseTypeName()) {
			name += ":" + column.DatabaseTypeName()
		}
		names = append(names, name)
	}
	return names, errors.Join(err, rows.Err())
}
