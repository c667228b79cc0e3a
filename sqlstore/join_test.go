package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

// manyWriters are the databases on which two transactions can write at once.
const manyWriters = "^(PostgreSQL|pgx|MySQL|MariaDB)$"

var reindex = once.Define("reindex", func(_ context.Context, text string) (string, error) { return text, nil }, once.Latest())

// work runs a worker until the test ends.
func (l *ledger) work(run func(ctx context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	worker := testkit.Go(func() error { return run(ctx) })
	l.t.Cleanup(func() {
		stop()
		assert.NoError(l.t, testkit.Receive(l.t, worker))
	})
}

func (l *ledger) result(job *once.Job[string, string], key string) string {
	l.t.Helper()
	result, err := job.Result(l.t.Context(), l.Records, key, once.WithWait(redistest.Timeout))
	require.NoError(l.t, err)
	return result
}

func (l *ledger) awaitEmptyInbox() {
	redistest.Await(l.t, "no message is left", func() bool { return len(l.Column(l.t, l.db, "SELECT name FROM ginonce_records_inbox")) == 0 })
}

func TestAJobCommitsWithTheApplicationsTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l, ctx := newLedger(t, d, 4, sqltest.Patient), t.Context()
		for _, level := range d.Levels() {
			key := level.String()
			for _, commits := range []bool{false, true} {
				tx := d.Begin(t, l.db, level)
				require.ErrorIs(t, once.Wake(tx.Join(ctx), l.Records, email.RecordID(key)), once.ErrNotFound)
				require.NoError(t, errors.Join(email.Start(tx.Join(ctx), l.Records, key, "ann"), email.Start(tx.Join(ctx), l.Records, key, "ann")))
				require.ErrorIs(t, email.Start(tx.Join(ctx), l.Records, key, "bob"), once.ErrMismatch)
				require.NoError(t, once.Wake(tx.Join(ctx), l.Records, email.RecordID(key)))
				require.NoError(t, errors.Join(reindex.Start(tx.Join(ctx), l.Records, key, "old"), reindex.Start(tx.Join(ctx), l.Records, key, "new")))
				require.NoError(t, map[bool]func() error{false: tx.Rollback, true: tx.Commit}[commits]())
				_, err := email.Result(ctx, l.Records, key)
				require.ErrorIs(t, err, map[bool]error{false: once.ErrNotFound, true: once.ErrInProgress}[commits])
			}
			require.ErrorIs(t, email.Start(ctx, l.Records, key, "bob"), once.ErrMismatch)
		}
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, email, reindex) })
		for _, level := range d.Levels() {
			assert.Equal(t, []string{"ann", "new"}, []string{l.result(email, level.String()), l.result(reindex, level.String())})
		}
		l.awaitEmptyInbox()
	})
}

func TestATriggerThatCommitsLateIsNotLostAndHoldsNothingUp(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, manyWriters, func(t *testing.T, d sqltest.Database) {
		l, ctx := newLedger(t, d, 4, sqltest.Patient), t.Context()
		count := once.Define("count", func(ctx context.Context, key string) (string, error) {
			return once.Step(ctx, "write", func(ctx context.Context) (string, error) { return fmt.Sprint(l.entries(key)), l.enter(ctx, "run") }, once.InTx())
		}, once.Latest())
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, count) })
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
			key := level.String()
			late := d.Begin(t, l.db, level)
			require.NoError(t, count.Start(late.Join(ctx), l.Records, key, key))
			require.NoError(t, count.Start(ctx, l.Records, key, key))
			assert.Equal(t, "0", l.result(count, key))
			require.NoError(t, errors.Join(late.Exec("INSERT INTO entries VALUES (?)", key), late.Commit()))
			assert.Equal(t, "1", l.result(count, key))
		}
		assert.Equal(t, 4, l.entries("run"))
	})
}

func TestAWakeTakesEffectWithItsCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, manyWriters, func(t *testing.T, d sqltest.Database) {
		l, ctx := newLedger(t, d, 4, sqltest.Patient), t.Context()
		paid := once.Define("paid", func(_ context.Context, key string) (string, error) {
			if l.entries(key) == 0 {
				return "", once.RetryAfter(time.Hour, errors.New("the bank has not decided"))
			}
			return "paid", nil
		})
		require.NoError(t, paid.Start(ctx, l.Records, "k", "k"))
		webhook := d.Begin(t, l.db, sql.LevelDefault)
		require.NoError(t, errors.Join(webhook.Exec("INSERT INTO entries VALUES ('k')"), once.Wake(webhook.Join(ctx), l.Records, paid.RecordID("k"))))
		_, err := paid.Do(ctx, l.Records, "k", "k")
		require.ErrorContains(t, err, "has not decided")
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, paid) })
		require.NoError(t, webhook.Commit())
		assert.Equal(t, "paid", l.result(paid, "k"))
	})
}

func TestAWakeReachesARunThatBeginsBeforeItsCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, manyWriters, func(t *testing.T, d sqltest.Database) {
		l, ctx := newLedger(t, d, 4, sqltest.Patient), t.Context()
		paid := once.Define("paid", func(_ context.Context, bill string) (string, error) {
			if bill == "second" && l.entries(bill) == 0 {
				return "", once.RetryAfter(time.Hour, errors.New("the bank has not decided"))
			}
			return bill, nil
		}, once.Unique(0))
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, paid) })
		require.NoError(t, paid.Start(ctx, l.Records, "k", "first"))
		require.Equal(t, "first", l.result(paid, "k"))

		webhook := d.Begin(t, l.db, sql.LevelDefault)
		require.NoError(t, errors.Join(webhook.Exec("INSERT INTO entries VALUES ('second')"), once.Wake(webhook.Join(ctx), l.Records, paid.RecordID("k"))))
		require.NoError(t, paid.Start(ctx, l.Records, "k", "second"))
		redistest.Await(t, "the second run waits", func() bool {
			found, _ := once.Inspect(ctx, l.Records, paid.RecordID("k"))
			return found.State == once.Waiting && found.Attempts > 0
		})
		require.NoError(t, webhook.Commit())
		assert.Equal(t, "second", l.result(paid, "k"))
	})
}

func TestTransactionsThatFillThePoolReadAndStartTheSameJob(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, manyWriters, func(t *testing.T, d sqltest.Database) {
		const size = 6
		l, ctx := newLedger(t, d, size, sqltest.Patient), t.Context()
		var runs atomic.Int64
		job := once.Define("counted", func(_ context.Context, to string) (string, error) { runs.Add(1); return to, nil })
		for _, level := range d.Levels() {
			var read, started sync.WaitGroup
			read.Add(size)
			started.Add(size)
			require.NoError(t, errors.Join(testkit.Crowd(size, func(int) error {
				tx := d.Begin(t, l.db, level)
				readErr := tx.Exec("SELECT count(*) FROM entries")
				read.Done()
				read.Wait()
				err := job.Start(tx.Join(ctx), l.Records, level.String(), "ann")
				started.Done()
				started.Wait()
				return errors.Join(readErr, err, tx.Commit())
			})...))
		}
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, job) })
		for _, level := range d.Levels() {
			assert.Equal(t, "ann", l.result(job, level.String()))
		}
		l.awaitEmptyInbox()
		assert.EqualValues(t, len(d.Levels()), runs.Load())
	})
}

func TestMoreTransactionsThanASmallPoolHoldsAllStartTheirJobs(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|pgx|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 3, sqltest.Patient)
		require.NoError(t, errors.Join(testkit.Crowd(24, func(i int) error {
			tx := d.Begin(t, l.db, sql.LevelSerializable)
			return errors.Join(email.Start(tx.Join(t.Context()), l.Records, fmt.Sprint(i), "ann"), tx.Commit())
		})...))
		assert.Len(t, d.Column(t, l.db, "SELECT name FROM ginonce_records_inbox"), 24)
	})
}

func TestJoinRefusesATransactionThatTheStoreCannotUse(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		onSQL, onPgx, ctx := newLedger(t, d, 4), newLedger(t, d.OnPgxpool(), 4), t.Context()
		inSQL, inPgx, ended := d.Begin(t, onSQL.db, sql.LevelDefault), d.Begin(t, onPgx.db, sql.LevelDefault), d.Begin(t, onSQL.db, sql.LevelDefault)
		endedOnPgx := d.Begin(t, onPgx.db, sql.LevelDefault)
		require.NoError(t, errors.Join(ended.Commit(), endedOnPgx.Commit()))
		for _, c := range []struct {
			ctx   context.Context
			store once.Store
			why   string
		}{
			{inSQL.Join(ctx), onPgx.Records, "with pgxstore.Join"},
			{inPgx.Join(ctx), onSQL.Records, "with sqlstore.Join"},
			{sqlstore.Join(ctx, nil), onSQL.Records, "is nil"},
			{pgxstore.Join(ctx, nil), onPgx.Records, "is nil"},
			{ended.Join(ctx), onSQL.Records, "has ended"},
			{endedOnPgx.Join(ctx), onPgx.Records, "has ended"},
			{inSQL.Join(ctx), testkit.Embedded(t).Records, "no transactions"},
		} {
			require.ErrorContains(t, email.Start(c.ctx, c.store, "k", "ann"), c.why)
			require.ErrorContains(t, once.Wake(c.ctx, c.store, email.RecordID("k")), c.why)
		}
		require.ErrorContains(t, once.Cancel(inSQL.Join(ctx), onSQL.Records, email.RecordID("k")), "cannot join a transaction")
		require.NoError(t, errors.Join(inSQL.Commit(), inPgx.Commit()))
		assert.Empty(t, d.Column(t, onSQL.db, "SELECT name FROM ginonce_records_inbox UNION ALL SELECT name FROM ginonce_records_due"))
	})
}

// The fixtures are frozen: a change that breaks one breaks users' data.
func TestStoredMessagesAreStillDelivered(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		for _, fixture := range []string{"v1-", "v1-jobs-", "v1-inbox-"} {
			script, err := os.ReadFile("testdata/" + fixture + string(d.Dialect) + ".sql")
			require.NoError(t, err)
			migrate(t, d, db, string(script))
		}
		l := newLedger(t, d, 4, sqlstore.WithoutMigration(), sqltest.Patient)
		l.work(func(ctx context.Context) error { return once.Work(ctx, l.Records, email, reindex) })
		assert.Equal(t, []string{"bob", "ann", "second"}, []string{l.result(email, "fresh"), l.result(email, "joined"), l.result(reindex, "posted")})
		l.awaitEmptyInbox()
	})
}
