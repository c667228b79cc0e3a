package records

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
)

// relay is a driver that hands each statement back to a Querier, or fails with err. On SQLite,
// a prepared statement must pass the Querier's checks too, and a sql.Stmt cannot be wrapped.
type relay struct {
	querier Querier
	err     error
	query   string
}

func (r relay) Connect(context.Context) (driver.Conn, error) { return r, r.err }
func (r relay) Open(string) (driver.Conn, error)             { return r, r.err }
func (r relay) Driver() driver.Driver                        { return r }
func (r relay) Prepare(query string) (driver.Stmt, error) {
	return relay{querier: r.querier, query: query}, nil
}
func (relay) CheckNamedValue(*driver.NamedValue) error   { return nil }
func (relay) NumInput() int                              { return -1 }
func (relay) Close() error                               { return nil }
func (relay) Begin() (driver.Tx, error)                  { return nil, errors.ErrUnsupported }
func (relay) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (relay) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (r relay) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return r.querier.ExecContext(ctx, r.query, arguments(args)...)
}

func (r relay) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := r.querier.QueryContext(ctx, r.query, arguments(args)...)
	return relayedRows{rows}, err
}

func arguments(named []driver.NamedValue) (args []any) {
	for _, arg := range named {
		args = append(args, sql.Named(arg.Name, arg.Value))
	}
	return args
}

type relayedRows struct{ rows *sql.Rows }

func (r relayedRows) Close() error { return r.rows.Close() }

func (r relayedRows) Columns() []string {
	names, _ := r.rows.Columns() // Next reports rows that are closed
	return names
}

func (r relayedRows) Next(values []driver.Value) error {
	if !r.rows.Next() {
		return cmp.Or(r.rows.Err(), io.EOF)
	}
	targets := make([]any, len(values))
	for i := range values {
		targets[i] = (*any)(&values[i])
	}
	return r.rows.Scan(targets...)
}
