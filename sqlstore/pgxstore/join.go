package pgxstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/records"
)

// Join is [sqlstore.Join] for a transaction on pgx, and a store from [Open].
func Join(ctx context.Context, tx pgx.Tx) context.Context {
	return runner.Join(ctx, &records.PgxTx{Conn: joined{tx}, Handle: tx})
}

// joined runs the store's statements, which are written for database/sql, in a transaction on pgx.
type joined struct{ tx pgx.Tx }

func (j joined) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := j.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), asStandard(err)
}

func (j joined) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := j.tx.Query(ctx, query, args...)
	if err != nil {
		return nil, asStandard(err)
	}
	db := sql.OpenDB(answer{rows}) // only a database can make sql.Rows
	defer func() { _ = db.Close() }()
	return db.QueryContext(context.Background(), query)
}

// asStandard lets the store tell a transaction that has ended from an outage.
func asStandard(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return sql.ErrTxDone
	}
	return err
}

// answer is a database whose one query gives rows of pgx's. It is its own driver, connection and rows.
type answer struct{ rows pgx.Rows }

func (a answer) Connect(context.Context) (driver.Conn, error) { return a, nil }
func (a answer) Driver() driver.Driver                        { return a }
func (a answer) Open(string) (driver.Conn, error)             { return a, nil }
func (answer) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (answer) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (answer) Close() error                                   { return nil }

func (a answer) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return answerRows(a), nil
}

type answerRows struct{ rows pgx.Rows }

func (a answerRows) Columns() []string { return make([]string, len(a.rows.FieldDescriptions())) }

func (a answerRows) Next(into []driver.Value) error {
	if !a.rows.Next() {
		return cmp.Or(a.rows.Err(), io.EOF)
	}
	values, err := a.rows.Values()
	for i, value := range values {
		into[i] = value
	}
	return err
}

func (a answerRows) Close() error {
	a.rows.Close()
	return nil
}
