package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

var email = once.Define("email", func(_ context.Context, to string) (string, error) { return to, nil })

func TestAJobCommitsWithTheWorkThatStartsIt(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l, other := newLedger(t, d, 4), testkit.Embedded(t)
		for failure, want := range map[error]error{nil: nil, assert.AnError: once.ErrNotFound} {
			key := fmt.Sprint(failure)
			_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (bool, error) {
				require.NoError(t, errors.Join(l.enter(ctx, key), email.Start(ctx, l.Records, key, "ann"), email.Start(ctx, l.Records, key, "ann")))
				require.ErrorIs(t, email.Start(ctx, l.Records, key, "bob"), once.ErrMismatch)
				require.ErrorContains(t, email.Start(ctx, other.Records, key, "ann"), "another store")
				return true, failure
			}, once.InTx())
			require.ErrorIs(t, err, failure)
			_, err = once.Inspect(t.Context(), l.Records, email.RecordID(key))
			require.ErrorIs(t, err, want)
		}
		assert.Equal(t, []string{"job:email:<nil>"}, d.Column(t, l.db, "SELECT name FROM ginonce_records_due"))

		_, err := email.Do(t.Context(), l.Records, "<nil>", "ann")
		require.NoError(t, errors.Join(err, l.Records.(*sqlstore.Store).Close()))
		assert.Empty(t, d.Column(t, l.db, "SELECT name FROM ginonce_records_due"))
	})
}

func TestAnOpenTransactionThatHasStartedAJobHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 8)
		for key := range 8 {
			require.NoError(t, email.Start(t.Context(), l.Records, fmt.Sprint(key), "ann"))
		}
		_, err := once.Do(t.Context(), l.Records, "order", func(ctx context.Context) (bool, error) {
			require.NoError(t, email.Start(ctx, l.Records, "later", "bob"))
			working, stop := context.WithCancel(t.Context())
			worker := testkit.Go(func() error { return once.Work(working, l.Records, email) })
			redistest.Await(t, "the others have ended", func() bool { return len(d.Column(t, l.db, "SELECT name FROM ginonce_records_due")) == 0 })
			stop()
			return true, testkit.Receive(t, worker)
		}, once.InTx())
		require.NoError(t, err)
	})
}

func TestTransactionsThatStartTheSameJobsAllCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|pgx|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l, levels := newLedger(t, d, 10, sqltest.Patient), []sql.IsolationLevel{sql.LevelDefault}
		if d.Dialect == sqlstore.MySQL {
			levels = d.Levels()
		}
		for round := range 8 {
			var started sync.WaitGroup
			started.Add(6)
			for _, err := range testkit.Crowd(6, func(i int) error {
				_, err := once.Do(t.Context(), l.Records, fmt.Sprint(round, "-", i), succeeding(func(ctx context.Context) {
					assert.NoError(t, l.InTx(ctx, "SELECT count(*) FROM entries"))
					for _, job := range []int{i % 2, 1 - i%2} {
						assert.NoError(t, email.Start(ctx, l.Records, fmt.Sprint(round, "-", job), "ann"))
					}
					started.Done()
					started.Wait()
				}), once.InTx(), once.WithIsolation(levels[round%len(levels)]))
				return err
			}) {
				require.NoError(t, err)
			}
		}
		assert.Len(t, d.Column(t, l.db, "SELECT name FROM ginonce_records_due"), 16)
	})
}

func TestARivalStartsTheJobOfAnOpenTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		for rivals, want := range map[string][2]error{"ann": {nil, nil}, "bob": {once.ErrUnavailable, once.ErrMismatch}} {
			for _, want := range want {
				_, err := once.Do(t.Context(), l.Records, rivals, func(ctx context.Context) (bool, error) {
					require.NoError(t, errors.Join(l.InTx(ctx, "SELECT count(*) FROM entries"), l.enter(ctx, rivals)))
					if err := email.Start(ctx, l.Records, rivals, "ann"); err != nil {
						return false, err
					}
					_, err := email.Do(t.Context(), l.Records, rivals, rivals)
					require.NoError(t, err, "the open transaction is not in the job's way")
					return true, nil
				}, once.InTx())
				require.ErrorIs(t, err, want)
			}
			assert.Equal(t, want[0] == nil, l.entries(rivals) == 1)
		}
	})
}

func TestARollbackToASavepointTakesAJobBack(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		require.NoError(t, waysInTx["Do"](l, "order", func(ctx context.Context) {
			start := func(key, to string) error { return email.Start(ctx, l.Records, key, to) }
			require.NoError(t, errors.Join(start("before", "ann"),
				l.InTx(ctx, "SAVEPOINT a"), start("released", "ann"), l.InTx(ctx, "RELEASE SAVEPOINT a"),
				l.InTx(ctx, "SAVEPOINT b"), start("undone", "ann"), start("anew", "ann"), l.InTx(ctx, "ROLLBACK TO b"), start("anew", "bob")))
			require.ErrorIs(t, start("released", "bob"), once.ErrMismatch)
		}))
		assert.ElementsMatch(t, []string{"job:email:before", "job:email:released", "job:email:anew"}, d.Column(t, l.db, "SELECT name FROM ginonce_records_due"))
		assert.Empty(t, d.Column(t, l.db, "SELECT name FROM ginonce_records WHERE kind = 2 AND name <> ?", []byte("order")))
		require.NoError(t, email.Start(t.Context(), l.Records, "anew", "bob"))
	})
}

func TestAJobMayBeStartedAgainWhileItsStepHasASavepoint(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		var again func() error
		job := once.Define("nested", func(ctx context.Context, _ int) (bool, error) {
			return once.Step(ctx, "write", succeeding(func(ctx context.Context) {
				assert.NoError(t, l.InTx(ctx, "SAVEPOINT a"))
				assert.NoError(t, again())
			}), once.InTx())
		})
		again = func() error { return job.Start(t.Context(), l.Records, "k", 1) }
		_, err := job.Do(t.Context(), l.Records, "k", 1)
		require.NoError(t, err)
	})
}

func TestABacklogLeavesCallersATransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l, slow := newLedger(t, d, 4, sqltest.Patient), testkit.NewGate(t)
		var begun atomic.Int32
		job := once.Define("slow", func(ctx context.Context, _ int) (bool, error) {
			begun.Add(1)
			return once.Step(ctx, "write", func(context.Context) (bool, error) { slow.Pass(); return true, nil }, once.InTx())
		})
		for key := range 8 {
			require.NoError(t, job.Start(t.Context(), l.Records, fmt.Sprint(key), key))
		}
		working, stop := context.WithCancel(t.Context())
		worker := testkit.Go(func() error { return once.Work(working, l.Records, job) })
		redistest.Await(t, "every job has begun", func() bool { return begun.Load() >= 8 })
		_, err := once.Do(t.Context(), l.Records, "request", returns("served"), once.InTx())
		require.NoError(t, err)
		slow.Open()
		stop()
		require.NoError(t, testkit.Receive(t, worker))
	})
}

func TestOnlyJobsNeedTheSecondTable(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := newLedger(t, d, 4).db
		d.Exec(t, db, "DROP TABLE ginonce_records_due")
		store := sqltest.Open(t, db, sqlstore.WithoutMigration()).Records
		_, err := once.Do(t.Context(), store, "k", returns("x"))
		require.NoError(t, err)
		require.ErrorContains(t, email.Start(t.Context(), store, "k", "ann"), "jobs need the table ginonce_records_due")
		require.ErrorContains(t, once.Work(t.Context(), store, email), "sqlstore.Schema")
	})
}
