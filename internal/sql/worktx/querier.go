package worktx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

var (
	errNoTx = errors.New("sqlstore: there is no open transaction here; give the option InTx to the guard, job or step, " +
		"and to an undo too, as in Undo(f, once.InTx())")
	errOpenRows = errors.New("sqlstore: the rows of an earlier query are still open, and a transaction has one connection; close them first")
)

// Querier is the work's way into its transaction.
type Querier struct {
	run     *runner.Run // may be nil
	tx      *Tx         // nil if run has none
	absence error       // why tx is nil, if that is not errNoTx
}

// QuerierOf returns the Querier of the work that ctx belongs to.
func QuerierOf(ctx context.Context) Querier {
	q := Querier{run: runner.RunOf(ctx)}
	if open, ok := q.run.Tx().(interface{ self() *Tx }); ok {
		q.tx = open.self()
	}
	return q
}

// self finds the Tx in a type that embeds one.
func (t *Tx) self() *Tx { return t }

// BlocksWritesOf reports whether the work has a transaction, which keeps every write on a pool waiting.
func (q Querier) BlocksWritesOf(other *pool.Pool) bool {
	return q.tx != nil && q.tx.slot.Pool().BlocksWritesOf(other)
}

func (q Querier) check() error {
	if q.tx == nil || q.run.Tx() == nil {
		return cmp.Or(q.absence, errNoTx)
	}
	return nil
}

// RefuseEnd answers a wish to commit or roll back. The transaction then rolls back.
func (q Querier) RefuseEnd() error { return q.Fail(record.ErrEndedByWork) }

// Fail keeps the transaction from committing.
func (q Querier) Fail(cause error) error {
	if err := q.check(); err != nil {
		return err
	}
	return fmt.Errorf("sqlstore: %w", q.tx.Break(cause))
}

// use sends one statement of the work's, unless the transaction is over.
func use[T any](ctx context.Context, q Querier, statement string, send func(context.Context) (T, error)) (T, error) {
	return useFor(ctx, q, []string{statement}, send)
}

// useFor is use for statements that leave together.
func useFor[T any](ctx context.Context, q Querier, statements []string, send func(context.Context) (T, error)) (result T, err error) {
	t := q.tx
	if err := q.check(); err != nil {
		return result, err
	}
	ctx = q.run.Within(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if t.broken == nil && t.rowsAreRow {
		_ = t.rows.Close() // the sql.Row has its values, and reports the error
	}
	if t.broken == nil {
		inTheWay, refusal := t.checkRows()
		if inTheWay {
			return result, errOpenRows
		}
		t.broken = refusal
	}
	var text string
	if t.broken == nil {
		text = t.textOf(statements)
		t.broken = t.session.Allow(ctx, text)
	}
	if t.broken != nil {
		return result, fmt.Errorf("sqlstore: %w", t.broken)
	}
	t.mayHaveSavepoint = t.mayHaveSavepoint || sqltext.MayStartWith(text, "savepoint", "rollback", "call", "execute", "begin")
	if result, err = send(ctx); err != nil {
		err = t.explain(err)
	}
	return result, err
}

// textOf returns the SQL that some statements stand for, as one text.
func (t *Tx) textOf(statements []string) string {
	texts := make([]string, len(statements))
	for i, statement := range statements {
		texts[i] = t.session.TextOf(statement)
	}
	return strings.Join(texts, "\n;")
}

// Interlude is the transaction between two statements of the work's.
type Interlude struct {
	dialect.DB
	MayHaveSavepoint bool // so the work may yet roll back what is written now
}

// Interject lets the store use the transaction on the work's behalf, while nothing else does.
func Interject[T any](ctx context.Context, do func(context.Context, Interlude) (T, error)) (T, error) {
	q := QuerierOf(ctx)
	return use(ctx, q, "", func(ctx context.Context) (T, error) {
		return do(ctx, Interlude{dialect.On(ctx, q.tx.session.Own()), q.tx.mayHaveSavepoint})
	})
}

// checkRows reports whether the work's last query still has the connection. If that query
// has failed while its rows were read or closed, checkRows tells the session, and returns its refusal.
func (t *Tx) checkRows() (inTheWay bool, refusal error) {
	var failure error
	if t.rows != nil {
		inTheWay, failure = t.session.CheckRows(t.rows)
	}
	if failure != nil {
		refusal = t.session.Refused(failure)
	}
	return inTheWay || t.reader != nil && t.reader.IsOpen(), refusal
}

func (t *Tx) opened(rows *sql.Rows, err error) (*sql.Rows, error) {
	t.rows, t.rowsAreRow = rows, false
	return closeAtEnd(t, rows, err)
}

// explain takes the error of a statement of the work's, and notes if the transaction is lost by it.
func (t *Tx) explain(err error) error {
	switch t.broken = t.session.Refused(err); {
	case errors.Is(err, dialect.ErrWouldEnd):
		t.broken = err
	case errors.Is(t.broken, dialect.ErrWouldEnd):
		return fmt.Errorf("sqlstore: %w: %w", dialect.ErrWouldEnd, err)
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
		return q.tx.opened(q.tx.conn.QueryContext(ctx, query, args...))
	})
}

// QueryRowContext is as on sql.Tx. It reads the row at once, so that one which is never scanned holds nothing up.
func (q Querier) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	first, err := use(ctx, q, query, func(ctx context.Context) (*firstRow, error) {
		rows, err := q.tx.opened(q.tx.conn.QueryContext(ctx, query, args...))
		if err != nil {
			return nil, err
		}
		q.tx.rowsAreRow = true
		return readFirst(rows)
	})
	db := sql.OpenDB(relay{row: first, err: err}) // only a database can make an sql.Row
	defer func() { _ = db.Close() }()
	return db.QueryRowContext(context.Background(), query)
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
	db.SetMaxIdleConns(math.MaxInt) // closing one would close the statement for all
	return db.PrepareContext(context.Background(), r.query)
}
