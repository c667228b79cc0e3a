package pgxstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ginonce/ginonce/internal/sql/worktx"
)

// Tx returns the transaction of the request, work or step that has the option InTx. Here and in
// its calls, ctx may be the Gin context. The work's deadline and cancellation reach every query.
//
// Outside such work its calls fail, as they do on a store of [sqlstore.Open]; they never fall back to the pool.
//
// Begin gives a savepoint. Commit and Rollback fail, and work that has called them, or has sent COMMIT or ROLLBACK,
// does not commit. Conn returns nil, on rows and for a [pgx.QueryRewriter] too, since it would lead past these checks.
//
// The transaction serves sqlc's pgx mode, CopyFrom, SendBatch and River's InsertTx. A request whose handler calls
// Commit or Rollback, as in pgx's usual deferred Rollback, gets 500 misconfigured. [sqlstore.Tx] says what else the
// work may send.
func Tx(ctx context.Context) pgx.Tx { return &tx{work: worktx.PgxQuerierOf(ctx)} }

// tx is the work's transaction, or a savepoint in it.
type tx struct {
	work      worktx.Querier
	savepoint string
	closed    atomic.Bool // the savepoint is
}

func (t *tx) lend(ctx context.Context, statements []string, send func(context.Context, *pgx.Conn) (worktx.Reader, error)) error {
	if t.closed.Load() {
		return pgx.ErrTxClosed
	}
	return t.work.Lend(ctx, statements, func(ctx context.Context, driverConn any) (worktx.Reader, error) {
		return send(ctx, driverConn.(*stdlib.Conn).Conn())
	})
}

// rewrite applies a pgx.QueryRewriter among the options that lead args, so that the checks see the text that is sent.
func rewrite(ctx context.Context, sql string, args []any) (string, []any, error) {
	var rewriter pgx.QueryRewriter
	var options []any
	rest := args
leading:
	for ; len(rest) > 0; rest = rest[1:] {
		switch option := rest[0].(type) {
		case pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			options = append(options, option)
		case pgx.QueryRewriter:
			rewriter = option
		default:
			break leading
		}
	}
	if rewriter == nil {
		return sql, args, nil
	}
	sql, rest, err := rewriter.RewriteQuery(ctx, nil, sql, rest)
	if err != nil {
		return "", nil, fmt.Errorf("pgxstore: rewriting the query: %w", err)
	}
	return sql, append(options, rest...), nil
}

func (t *tx) Exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	if sql, args, err = rewrite(ctx, sql, args); err != nil {
		return tag, err
	}
	err = t.lend(ctx, []string{sql}, func(ctx context.Context, conn *pgx.Conn) (_ worktx.Reader, err error) {
		tag, err = conn.Exec(ctx, sql, args...)
		return nil, err
	})
	return tag, err
}

func (t *tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	var result pgx.Rows
	sql, args, err := rewrite(ctx, sql, args)
	if err == nil {
		err = t.lend(ctx, []string{sql}, func(ctx context.Context, conn *pgx.Conn) (worktx.Reader, error) {
			raw, err := conn.Query(ctx, sql, args...)
			if err != nil {
				raw.Close()
				return nil, err
			}
			call := &openCall{release: raw.Close}
			result = newRows(call, raw, true)
			return call, nil
		})
	}
	if err != nil {
		return failedRows(err), err
	}
	return result, nil
}

func (t *tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := t.Query(ctx, sql, args...) // the rows have its error too
	return row{rows}
}

func (t *tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if refusal := pgx.FailedBatchResults(batch, errors.New("pgxstore: a batch cannot begin a transaction inside another")); refusal.Tx() != nil {
		return refusal
	}
	var sent pgx.Batch // without the callbacks, which must not get pgx's own results
	statements := make([]string, batch.Len())
	for i, query := range batch.QueuedQueries {
		sql, args, err := rewrite(ctx, query.SQL, query.Arguments)
		if err != nil {
			return pgx.FailedBatchResults(batch, err)
		}
		statements[i] = sent.Queue(sql, args...).SQL
	}
	results := &batchResults{unread: batch.QueuedQueries}
	err := t.lend(ctx, statements, func(ctx context.Context, conn *pgx.Conn) (worktx.Reader, error) {
		results.raw = conn.SendBatch(ctx, &sent)
		results.release = func() { results.err = results.raw.Close() }
		return &results.openCall, nil
	})
	if err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	return results
}

// CopyFrom copies after lend has returned. A source that uses the transaction then gets an error, and not a deadlock.
func (t *tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (copied int64, err error) {
	var copyAll func()
	call := &openCall{release: func() {}}
	refusal := t.lend(ctx, nil, func(ctx context.Context, conn *pgx.Conn) (worktx.Reader, error) {
		copyAll = func() { copied, err = conn.CopyFrom(ctx, table, columns, source) }
		return call, nil
	})
	if refusal != nil {
		return 0, refusal
	}
	defer call.close()
	if !call.while(copyAll) {
		return 0, pgx.ErrTxClosed
	}
	return copied, err
}

func (t *tx) Prepare(ctx context.Context, name, sql string) (prepared *pgconn.StatementDescription, err error) {
	err = t.lend(ctx, nil, func(ctx context.Context, conn *pgx.Conn) (_ worktx.Reader, err error) {
		prepared, err = conn.Prepare(ctx, name, sql)
		return nil, err
	})
	return prepared, err
}

func (t *tx) Begin(ctx context.Context) (pgx.Tx, error) {
	inner := &tx{work: t.work, savepoint: "sp_" + rand.Text()}
	if _, err := t.Exec(ctx, "SAVEPOINT "+inner.savepoint); err != nil {
		return nil, err
	}
	return inner, nil
}

func (t *tx) Commit(ctx context.Context) error   { return t.end(ctx, "RELEASE SAVEPOINT ") }
func (t *tx) Rollback(ctx context.Context) error { return t.end(ctx, "ROLLBACK TO SAVEPOINT ") }

func (t *tx) end(ctx context.Context, verb string) error {
	if t.savepoint == "" {
		return t.work.RefuseEnd()
	}
	if t.closed.Swap(true) {
		return pgx.ErrTxClosed
	}
	_, err := (&tx{work: t.work}).Exec(ctx, verb+t.savepoint)
	if _, byServer := errors.AsType[*pgconn.PgError](err); err != nil && !byServer {
		_ = t.work.Fail(err) // or what the work takes for undone would commit
	}
	return err
}

// LargeObjects sets the one field of its result, for which pgx has no constructor.
func (t *tx) LargeObjects() (objects pgx.LargeObjects) {
	field := reflect.ValueOf(&objects).Elem().FieldByName("tx")
	*reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(*pgx.Tx) = t
	return objects
}

func (*tx) Conn() *pgx.Conn { return nil }

// Config is what River asks, in place of Conn, for the mode in which its arguments are sent.
func (t *tx) Config() (config *pgxpool.Config) {
	_ = t.lend(context.Background(), nil, func(_ context.Context, conn *pgx.Conn) (worktx.Reader, error) {
		config = &pgxpool.Config{ConnConfig: conn.Config()}
		return nil, nil
	}) // its next query fails likewise
	return config
}
