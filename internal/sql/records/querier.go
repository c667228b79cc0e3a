package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

var errNoTx = errors.New("sqlstore: there is no open transaction here; give the option InTx to the guard, job or step")

// Querier is the work's way into its transaction.
type Querier struct {
	run *record.Run // may be nil
	tx  *Tx         // nil if run has none
}

// QuerierOf returns the Querier of the work that ctx belongs to.
func QuerierOf(ctx context.Context) Querier {
	q := Querier{run: record.RunOf(ctx)}
	if open, ok := q.run.Tx().(interface{ self() *Tx }); ok {
		q.tx = open.self()
	}
	return q
}

func (t *Tx) self() *Tx { return t }

// use sends one text of the work's, unless the transaction is over.
func use[T any](ctx context.Context, q Querier, text string, send func(context.Context) (T, error)) (result T, err error) {
	t := q.tx
	if t == nil || q.run.Tx() == nil {
		return result, errNoTx
	}
	ctx = q.run.Within(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if t.broken == nil {
		t.broken = t.session.allow(ctx, text)
	}
	if t.broken != nil {
		return result, fmt.Errorf("sqlstore: %w", t.broken)
	}
	if result, err = send(ctx); err != nil {
		err = t.explain(err)
	}
	return result, err
}

// explain takes the error of a statement of the work's, and notes if the transaction is lost by it.
func (t *Tx) explain(err error) error {
	switch t.broken = t.session.refused(err); {
	case errors.Is(err, errWouldEnd):
		t.broken = err
	case errors.Is(t.broken, errWouldEnd):
		return fmt.Errorf("sqlstore: %w: %w", errWouldEnd, err)
	}
	return err
}

// closeAtEnd is for rows, statements and the like, which would keep the connection from going back to the pool.
func closeAtEnd[T interface{ Close() error }](t *Tx, open T, err error) (T, error) {
	if err == nil {
		t.closers = append(t.closers, func() { _ = open.Close() }) // what went wrong with it also fails the next statement
	}
	return open, err
}

// ExecContext is as on sql.Tx.
func (q Querier) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return use(ctx, q, query, func(ctx context.Context) (sql.Result, error) { return q.tx.conn.ExecContext(ctx, query, args...) })
}

// QueryContext is as on sql.Tx.
func (q Querier) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return use(ctx, q, query, func(ctx context.Context) (*sql.Rows, error) {
		rows, err := q.tx.conn.QueryContext(ctx, query, args...)
		return closeAtEnd(q.tx, rows, err)
	})
}

// QueryRowContext is as on sql.Tx.
func (q Querier) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row, err := use(ctx, q, query, func(ctx context.Context) (*sql.Row, error) {
		ctx, cancel := context.WithCancel(ctx) // the only way to close a row that is never scanned
		q.tx.closers = append(q.tx.closers, cancel)
		row := q.tx.conn.QueryRowContext(ctx, query, args...)
		return row, row.Err()
	})
	if err != nil { // only a database can make a row with an error
		failing := sql.OpenDB(relay{err: err})
		defer func() { _ = failing.Close() }()
		return failing.QueryRowContext(context.Background(), query)
	}
	return row
}

// PrepareContext is as on sql.Tx.
func (q Querier) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return use(ctx, q, query, func(ctx context.Context) (*sql.Stmt, error) {
		prepared, err := q.tx.conn.PrepareContext(ctx, query)
		if _, err := closeAtEnd(q.tx, prepared, err); err != nil {
			return nil, err
		}
		return q.relayed(relay{querier: q, query: query, prepared: prepared})
	})
}

func (q Querier) relayed(r relay) (*sql.Stmt, error) {
	db, _ := closeAtEnd(q.tx, sql.OpenDB(r), nil)
	return db.PrepareContext(context.Background(), r.query)
}
