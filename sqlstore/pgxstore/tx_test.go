package pgxstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	generated "github.com/ginonce/ginonce/internal/testing/sqltest/testdata/sqlc/pgx"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

const add = "INSERT INTO entries VALUES ($1)"

// ledger is a store beside the application's table, whose rows are the effects.
type ledger struct {
	t     *testing.T
	pool  *pgxpool.Pool
	store *sqlstore.Store
}

func withLedger(t *testing.T, pattern string, test func(t *testing.T, l ledger)) {
	t.Parallel()
	sqltest.Each(t, pattern, func(t *testing.T, d sqltest.Database) {
		pool := d.Pool(t, 3)
		_, err := pool.Exec(t.Context(), "CREATE TABLE entries (k VARCHAR(200) NOT NULL)")
		require.NoError(t, err)
		test(t, ledger{t, pool, open(t, pool)})
	})
}

func (l ledger) entries(key string) int {
	n, err := generated.New(l.pool).CountAtCommit(l.t.Context(), key)
	require.NoError(l.t, err)
	return int(n)
}

type work = func(ctx context.Context, tx pgx.Tx, key string)

// outcome is what has become of work that reports success whatever its calls return.
type outcome struct {
	record  string
	entries int
}

const done, runsAgain, inDoubt = "done", "runs again", "in doubt"

func (l ledger) outcomeOf(run work) outcome {
	key, record := rand.Text(), done
	first := inTx(l.t.Context(), l.store, key, func(ctx context.Context) error { run(ctx, pgxstore.Tx(ctx), key); return nil })
	if err := inTx(l.t.Context(), l.store, key, func(context.Context) error { record = runsAgain; return nil }); err != nil {
		require.ErrorIs(l.t, err, once.ErrOutcomeUnknown)
		record = inDoubt
	}
	assert.Equal(l.t, record == done, first == nil, first)
	return outcome{record, l.entries(key)}
}

// batchOf has ADD enter the key.
func batchOf(key string, statements ...string) *pgx.Batch {
	var batch pgx.Batch
	for _, statement := range statements {
		batch.Queue(strings.ReplaceAll(statement, "ADD", "INSERT INTO entries VALUES ('"+key+"')"))
	}
	return &batch
}

func TestSqlc(t *testing.T) {
	withLedger(t, alsoPooled, func(t *testing.T, l ledger) {
		for failure, want := range map[error]int{nil: 7, assert.AnError: 0} {
			key := rand.Text()
			keys := []string{key, key}
			require.ErrorIs(t, inTx(t.Context(), l.store, key, func(ctx context.Context) error {
				q := generated.New(l.pool).WithTx(pgxstore.Tx(ctx))
				require.NoError(t, q.Add(ctx, key))
				q.AddInBatch(ctx, keys).Exec(func(_ int, err error) { assert.NoError(t, err) })
				q.AddAndReturn(ctx, keys).QueryRow(func(_ int, k string, err error) { assert.Equal(t, []any{key, nil}, []any{k, err}) })
				copied, err := q.Copy(ctx, keys)
				assert.Equal(t, []any{int64(2), nil}, []any{copied, err})
				listed, err := q.List(ctx, key)
				assert.Equal(t, []any{7, nil}, []any{len(listed), err})
				q.ListInBatch(ctx, keys).Query(func(_ int, again []string, err error) { assert.Equal(t, []any{listed, nil}, []any{again, err}) })
				n, err := q.CountAtCommit(ctx, key)
				assert.Equal(t, []any{int64(7), nil}, []any{n, err})
				return failure
			}), failure)
			assert.Equal(t, want, l.entries(key))
		}
	})
}

// becomes is a pgx.QueryRewriter.
type becomes string

func (sql becomes) RewriteQuery(context.Context, *pgx.Conn, string, []any) (string, []any, error) {
	return string(sql), nil, nil
}

func TestNoCallEndsTheTransaction(t *testing.T) {
	withLedger(t, alsoPooled, func(t *testing.T, l ledger) {
		for _, end := range []string{"COMMIT", "ROLLBACK", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN"} {
			for name, send := range map[string]func(context.Context, pgx.Tx){
				"Exec":            func(ctx context.Context, tx pgx.Tx) { _, _ = tx.Exec(ctx, end) },
				"Query":           func(ctx context.Context, tx pgx.Tx) { rows, _ := tx.Query(ctx, end); rows.Close() },
				"QueryRow":        func(ctx context.Context, tx pgx.Tx) { _ = tx.QueryRow(ctx, end).Scan() },
				"rows left open":  func(ctx context.Context, tx pgx.Tx) { _, _ = tx.Query(ctx, end) },
				"a batch":         func(ctx context.Context, tx pgx.Tx) { _ = tx.SendBatch(ctx, batchOf("", end)).Close() },
				"a batch, unread": func(ctx context.Context, tx pgx.Tx) { tx.SendBatch(ctx, batchOf("", end)) },
				"a rewriter": func(ctx context.Context, tx pgx.Tx) {
					_, _ = tx.Exec(ctx, "SELECT 1", pgx.QueryExecModeExec, becomes(end))
				},
				"a rewriter in a batch": func(ctx context.Context, tx pgx.Tx) {
					var batch pgx.Batch
					batch.Queue("SELECT 1", becomes(end))
					_ = tx.SendBatch(ctx, &batch).Close()
				},
				"a name": func(ctx context.Context, tx pgx.Tx) {
					name := "my " + rand.Text()
					_, err := tx.Prepare(ctx, name, end)
					require.NoError(t, err)
					_, _ = tx.Exec(ctx, name)
				},
				"a savepoint": func(ctx context.Context, tx pgx.Tx) {
					inner, err := tx.Begin(ctx)
					require.NoError(t, err)
					_, _ = inner.Exec(ctx, end)
				},
			} {
				assert.Equal(t, outcome{runsAgain, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
					_, err := tx.Exec(ctx, add, key)
					require.NoError(t, err)
					send(ctx, tx)
					_, _ = tx.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"k"}, pgx.CopyFromRows([][]any{{key}}))
				}), "%s by %s", end, name)
			}
		}
		for _, end := range []func(pgx.Tx, context.Context) error{pgx.Tx.Commit, pgx.Tx.Rollback} {
			assert.Equal(t, outcome{runsAgain, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
				_, _ = tx.Query(ctx, add, key)
				assert.ErrorContains(t, end(tx, ctx), "has called Commit or Rollback")
			}))
		}
		for statements, want := range map[string]outcome{
			"ADD|SAVEPOINT a|ADD|ROLLBACK TO a|ADD": {done, 2},
			"ADD|SELECT 1 / 0":                      {runsAgain, 0},
			"ADD -- a|COMMIT|ADD":                   {runsAgain, 0},
			"ROLLBACK|ADD":                          {runsAgain, 0},
		} {
			assert.Equal(t, want, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
				tx.SendBatch(ctx, batchOf(key, strings.Split(statements, "|")...))
			}), statements)
		}
	})
}

func TestStatementsThatThePoolHasPrepared(t *testing.T) {
	withLedger(t, direct, func(t *testing.T, l ledger) {
		ends := map[string]string{"finish": "COMMIT", "undo": "ROLLBACK", "start over": "ROLLBACK AND CHAIN", "drop_cursors": "CLOSE ALL"}
		config := l.pool.Config()
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) (err error) {
			for name, text := range ends {
				_, failure := conn.Prepare(ctx, name, text)
				err = errors.Join(err, failure)
			}
			_, first := conn.Prepare(ctx, "add", add)
			_, second := conn.Prepare(ctx, "the answer", "SELECT 42")
			return errors.Join(err, first, second)
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		l.store = open(t, pool)
		for end := range ends {
			assert.Equal(t, outcome{runsAgain, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
				_, err := tx.Exec(ctx, "add", key)
				require.NoError(t, err)
				_, _ = tx.Exec(ctx, end)
				_, _ = tx.Exec(ctx, "add", key)
				_, _ = tx.Exec(ctx, "finish")
			}), end)
			for _, statement := range []string{end, `EXECUTE "` + end + `"`} {
				assert.Equal(t, outcome{runsAgain, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
					assert.Error(t, tx.SendBatch(ctx, batchOf(key, "ADD", statement, "ADD", "finish")).Close())
				}), "%s in a batch", statement)
			}
		}
		assert.Equal(t, outcome{done, 2}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
			var batch pgx.Batch
			var answer int
			batch.Queue("add", key)
			batch.Queue("the answer").QueryRow(func(row pgx.Row) error { return row.Scan(&answer) })
			batch.Queue("add", key).Exec(func(tag pgconn.CommandTag) error { assert.True(t, tag.Insert()); return nil })
			require.NoError(t, tx.SendBatch(ctx, &batch).Close())
			assert.Equal(t, 42, answer)
		}))
	})
}

func TestSavepoints(t *testing.T) {
	withLedger(t, alsoPooled, func(t *testing.T, l ledger) {
		assert.Equal(t, outcome{done, 1}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
			var kept pgx.Tx
			require.NoError(t, pgx.BeginFunc(ctx, tx, func(outer pgx.Tx) error {
				kept = outer
				require.ErrorContains(t, pgx.BeginFunc(ctx, outer, func(inner pgx.Tx) error {
					return inner.SendBatch(ctx, batchOf(key, "ADD", "INSERT INTO entries VALUES (NULL)")).Close()
				}), "23502")
				_, err := outer.Exec(ctx, "INSERT INTO entries VALUES (@key)", pgx.NamedArgs{"key": key})
				return err
			}))
			_, err := kept.Exec(ctx, add, key)
			require.ErrorIs(t, err, pgx.ErrTxClosed)
		}))
		assert.Equal(t, outcome{runsAgain, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
			brief, cancel := context.WithCancel(ctx)
			require.Error(t, pgx.BeginFunc(brief, tx, func(inner pgx.Tx) error {
				defer cancel()
				_, err := inner.Exec(brief, add, key)
				return errors.Join(err, assert.AnError)
			}))
		}), "a savepoint that could not be rolled back does not commit")
	})
}

// connSpy is a pgx.RowScanner.
type connSpy struct{ t *testing.T }

func (s connSpy) ScanRow(rows pgx.Rows) error {
	assert.Nil(s.t, rows.Conn())
	return rows.Scan(new(int))
}

func TestResultsBehaveAsPgxsOwnButHideTheConnection(t *testing.T) {
	withLedger(t, alsoPooled, func(t *testing.T, l ledger) {
		assert.Equal(t, outcome{done, 2}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
			assert.Nil(t, tx.Conn())
			require.NoError(t, tx.QueryRow(ctx, "SELECT 1").Scan(connSpy{t}))
			require.ErrorIs(t, tx.QueryRow(ctx, "SELECT 1 WHERE false").Scan(new(int)), pgx.ErrNoRows)
			require.ErrorAs(t, tx.QueryRow(ctx, "SELECT 'a'").Scan(new(int)), new(pgx.ScanArgError))

			type pair struct{ A, B int }
			rows, _ := tx.Query(ctx, "SELECT 1 b, 2 a UNION ALL SELECT 3, 4")
			_, err := tx.Exec(ctx, add, key)
			require.ErrorContains(t, err, "still open")
			pairs, err := pgx.CollectRows(rows, pgx.RowToStructByName[pair])
			assert.Equal(t, []any{[]pair{{2, 1}, {4, 3}}, nil, "SELECT 2"}, []any{pairs, err, rows.CommandTag().String()})
			rows, _ = tx.Query(ctx, "SELECT 'x' a")
			found, err := pgx.CollectOneRow(rows, pgx.RowToMap)
			assert.Equal(t, []any{map[string]any{"a": "x"}, nil}, []any{found, err})

			var batch pgx.Batch
			var heard []string
			batch.Queue("SELECT 1")
			batch.Queue("SELECT 2").Query(func(rows pgx.Rows) error { assert.Nil(t, rows.Conn()); heard = append(heard, "rows"); return nil })
			batch.Queue(add, key)
			batch.Queue(add, key).Exec(func(tag pgconn.CommandTag) error { heard = append(heard, tag.String()); return assert.AnError })
			results := tx.SendBatch(ctx, &batch)
			require.NoError(t, results.QueryRow().Scan(connSpy{t}))
			for range 2 {
				require.ErrorIs(t, results.Close(), assert.AnError)
			}
			assert.Equal(t, []string{"rows", "INSERT 0 1"}, heard)

			batch = pgx.Batch{}
			batch.BeginTx(pgx.TxOptions{})
			require.ErrorContains(t, tx.SendBatch(ctx, &batch).Close(), "inside another")

			_, err = tx.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"k"}, pgx.CopyFromFunc(func() ([]any, error) {
				assert.ErrorContains(t, tx.QueryRow(ctx, "SELECT 1").Scan(new(int)), "still open")
				return nil, nil
			}))
			require.NoError(t, err)
		}))
	})
}

func TestLargeObjects(t *testing.T) {
	withLedger(t, direct, func(t *testing.T, l ledger) {
		var id uint32
		var objects pgx.LargeObjects
		require.NoError(t, inTx(t.Context(), l.store, "k", func(ctx context.Context) (err error) {
			objects = pgxstore.Tx(ctx).LargeObjects()
			id, err = objects.Create(ctx, 0)
			require.NoError(t, err)
			object, err := objects.Open(ctx, id, pgx.LargeObjectModeWrite)
			require.NoError(t, err)
			_, err = io.WriteString(object, "receipt")
			return err
		}))
		require.ErrorContains(t, objects.Unlink(t.Context(), id), "InTx")
		var stored []byte
		require.NoError(t, l.pool.QueryRow(t.Context(), "SELECT lo_get($1)", id).Scan(&stored))
		assert.Equal(t, "receipt", string(stored))
	})
}

func TestNothingOutlastsTheWork(t *testing.T) {
	withLedger(t, direct, func(t *testing.T, l ledger) {
		var savepoint, kept pgx.Tx
		var rows pgx.Rows
		var results pgx.BatchResults
		assert.Equal(t, outcome{done, 0}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, _ string) {
			kept = tx
			savepoint, _ = tx.Begin(ctx)
			rows, _ = tx.Query(ctx, "SELECT generate_series(1, 10)")
			require.True(t, rows.Next())
		}))
		assert.Equal(t, outcome{done, 1}, l.outcomeOf(func(ctx context.Context, tx pgx.Tx, key string) {
			results = tx.SendBatch(ctx, batchOf(key, "ADD"))
		}))
		assert.False(t, rows.Next())
		require.ErrorIs(t, rows.Err(), pgx.ErrTxClosed, "they were cut short")
		require.ErrorIs(t, results.Close(), pgx.ErrTxClosed)

		ctx := t.Context()
		for _, tx := range []pgx.Tx{kept, savepoint, pgxstore.Tx(ctx)} {
			_, exec := tx.Exec(ctx, add, "stray")
			failed, query := tx.Query(ctx, add, "stray")
			_, copied := tx.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"k"}, pgx.CopyFromRows([][]any{{"stray"}}))
			_, prepare := tx.Prepare(ctx, "a", add)
			_, begin := tx.Begin(ctx)
			_, collected := pgx.CollectRows(failed, pgx.RowTo[int])
			for _, err := range []error{exec, query, collected, copied, prepare, begin, tx.QueryRow(ctx, add, "stray").Scan(), tx.SendBatch(ctx, batchOf("stray", "ADD")).Close(), tx.Commit(ctx)} {
				assert.ErrorContains(t, err, "InTx")
			}
		}
		assert.Zero(t, l.entries("stray"))
	})
}

func TestGoroutinesThatOutliveTheWorkWriteOnlyInItsTransaction(t *testing.T) {
	withLedger(t, direct, func(t *testing.T, l ledger) {
		for range 10 {
			var strays sync.WaitGroup
			key, wrote := rand.Text(), make(chan bool, 1)
			require.ErrorIs(t, inTx(t.Context(), l.store, key, func(ctx context.Context) error {
				tx, ctx := pgxstore.Tx(ctx), context.WithoutCancel(ctx)
				for _, write := range []func() error{
					func() error { _, err := tx.Exec(ctx, add, key); return err },
					func() error { return tx.QueryRow(ctx, add+" RETURNING k", key).Scan(new(string)) },
					func() error { return tx.SendBatch(ctx, batchOf(key, "ADD", "ADD")).Close() },
					func() error { _, err := generated.New(tx).Copy(ctx, []string{key}); return err },
				} {
					strays.Go(func() {
						for err := error(nil); err == nil || strings.Contains(err.Error(), "still open"); {
							if err = write(); err == nil {
								select {
								case wrote <- true:
								default:
								}
							}
						}
					})
				}
				for range 5 {
					testkit.Receive(t, wrote)
				}
				return assert.AnError
			}), assert.AnError)
			strays.Wait()
			assert.Zero(t, l.entries(key))
		}
	})
}
