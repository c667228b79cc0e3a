package worktx

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// relay is a driver with one statement, which it hands back to a Querier; or it gives row, or fails with err.
// A prepared statement must pass the Querier's checks too, and an sql.Stmt cannot be wrapped.
type relay struct {
	querier  Querier
	query    string
	prepared *sql.Stmt // on the transaction's connection; may be nil
	row      *firstRow
	err      error
}

func (r relay) Connect(context.Context) (driver.Conn, error) { return r, r.err }
func (r relay) Open(string) (driver.Conn, error)             { return r, r.err }
func (r relay) Driver() driver.Driver                        { return r }
func (r relay) Prepare(string) (driver.Stmt, error)          { return r, nil }
func (relay) CheckNamedValue(*driver.NamedValue) error       { return nil }
func (relay) NumInput() int                                  { return -1 }
func (relay) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (relay) Exec([]driver.Value) (driver.Result, error)     { return nil, errors.ErrUnsupported }
func (relay) Query([]driver.Value) (driver.Rows, error)      { return nil, errors.ErrUnsupported }

// Close matters to lib/pq, whose COPY ends with it.
func (r relay) Close() error {
	if r.prepared == nil {
		return nil
	}
	return r.prepared.Close()
}

func (r relay) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if r.prepared == nil {
		return r.querier.ExecContext(ctx, r.query, arguments(args)...)
	}
	return use(ctx, r.querier, r.query, func(ctx context.Context) (sql.Result, error) { return r.prepared.ExecContext(ctx, arguments(args)...) })
}

func (r relay) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if r.row != nil {
		return r.row, nil
	}
	rows, err := r.rows(ctx, arguments(args))
	if err != nil {
		return nil, err
	}
	columns, err := rows.ColumnTypes()
	return &relayedRows{currentRow{rows, make([]driver.Value, len(columns))}, columns}, err
}

func (r relay) rows(ctx context.Context, args []any) (*sql.Rows, error) {
	if r.prepared == nil {
		return r.querier.QueryContext(ctx, r.query, args...)
	}
	return use(ctx, r.querier, r.query, func(ctx context.Context) (*sql.Rows, error) {
		return r.querier.tx.opened(r.prepared.QueryContext(ctx, args...))
	})
}

func arguments(named []driver.NamedValue) (args []any) {
	for _, arg := range named {
		args = append(args, sql.Named(arg.Name, arg.Value))
	}
	return args
}

// currentRow is the row at which rows stand.
type currentRow struct {
	rows   *sql.Rows
	values []driver.Value
}

func (r *currentRow) advance() error {
	if !r.rows.Next() {
		return cmp.Or(r.rows.Err(), io.EOF)
	}
	targets := make([]any, len(r.values))
	for i := range targets {
		targets[i] = (*any)(&r.values[i])
	}
	return r.rows.Scan(targets...)
}

type relayedRows struct {
	currentRow
	columns []*sql.ColumnType
}

func (r *relayedRows) Close() error                          { return r.rows.Close() }
func (r *relayedRows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].ScanType() }
func (r *relayedRows) ColumnTypeDatabaseTypeName(i int) string {
	return r.columns[i].DatabaseTypeName()
}
func (r *relayedRows) ColumnTypeLength(i int) (int64, bool)  { return r.columns[i].Length() }
func (r *relayedRows) ColumnTypeNullable(i int) (bool, bool) { return r.columns[i].Nullable() }

func (r *relayedRows) ColumnTypePrecisionScale(i int) (int64, int64, bool) {
	return r.columns[i].DecimalSize()
}

func (r *relayedRows) Columns() (names []string) {
	for _, column := range r.columns {
		names = append(names, column.Name())
	}
	return names
}

func (r *relayedRows) Next(values []driver.Value) error {
	err := r.advance()
	copy(values, r.values)
	return err
}

// firstRow is the rows of a query, without all but the first.
type firstRow struct {
	currentRow // its values are nil if there was none
	columns    []string
}

// readFirst leaves the rows open only for a driver that may want to scan them.
func readFirst(rows *sql.Rows) (*firstRow, error) {
	columns, _ := rows.Columns() // advance reports rows that are closed
	first := &firstRow{currentRow{rows, make([]driver.Value, len(columns))}, columns}
	err := first.advance()
	if err == nil && driversScan {
		return first, nil
	}
	if errors.Is(err, io.EOF) {
		first.values, err = nil, nil
	}
	return first, cmp.Or(err, rows.Close())
}

func (r *firstRow) Columns() []string { return r.columns }
func (r *firstRow) Close() error      { return cmp.Or(r.rows.Close(), r.rows.Err()) }

func (r *firstRow) Next(values []driver.Value) error {
	if r.values == nil {
		return io.EOF
	}
	copy(values, r.values)
	return nil
}
