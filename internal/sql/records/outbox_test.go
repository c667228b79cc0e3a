package records_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/records"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// onDatabaseSQL leaves out pgxstore, whose transactions only its Join can hand over.
const (
	onDatabaseSQL = "^(SQLite WAL|PostgreSQL|PostgreSQL pq|MySQL|MariaDB)$"
	servers       = "^(PostgreSQL|MySQL|MariaDB)$"
)

type box struct {
	*testing.T
	record.Backend
	db    *sql.DB
	store *testkit.Store
}

func newBox(t *testing.T, d sqltest.Database, size int, opts ...sqlstore.Option) *box {
	db := d.Connect(t, size)
	store := sqltest.Open(t, db, opts...)
	return &box{t, runner.Of(store.Records).Backend, db, store}
}

// begin returns a transaction, and a way to join it anew for each call.
func (b *box) begin(level sql.IsolationLevel) (*sql.Tx, func() record.Outbox) {
	tx, err := b.db.BeginTx(context.Background(), &sql.TxOptions{Isolation: level})
	require.NoError(b, err)
	b.Cleanup(func() { _ = tx.Rollback() })
	return tx, func() record.Outbox {
		outbox, err := b.Backend.(record.Joiner).Join(tx)
		require.NoError(b, err)
		return outbox
	}
}

func start(id, input string) record.Message {
	return record.Message{Name: "job", ID: id, Start: &record.Record{
		Owner: record.Fingerprint(lease.NewOwner()), State: record.Waiting, Kind: record.KindHTTP, Mode: record.InSteps, Started: time.Now(), TTL: time.Hour,
		Job: &record.Job{Name: "job", Input: input, Retention: time.Hour},
	}}
}

func inputsOf(messages []record.Message) (inputs []string) {
	for _, m := range messages {
		if inputs = append(inputs, "wake"); m.Start != nil {
			inputs[len(inputs)-1] = m.Start.Job.Input
		}
	}
	return inputs
}

func (b *box) messages(id string) []record.Message {
	messages, err := b.Messages(b.Context(), id)
	require.NoError(b, err)
	return messages
}

func (b *box) swapDue(ctx context.Context, id string) (swapped bool) {
	_, swapped, err := b.SwapDue(ctx, id, nil, start(id, "stored").Start, 0)
	require.NoError(b, err)
	return swapped
}

func TestMessagesCommitWithTheirTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, onDatabaseSQL, func(t *testing.T, d sqltest.Database) {
		b, ctx := newBox(t, d, 4, sqlstore.WithSecret(make([]byte, 32))), t.Context()
		for _, level := range d.Levels() {
			id := level.String()
			require.True(t, b.swapDue(ctx, id))
			_, err := b.Post(ctx, start(id, "committed"), time.Hour)
			require.NoError(t, err)
			for _, commits := range []bool{false, true} {
				tx, outbox := b.begin(level)
				require.NoError(t, errors.Join(outbox().Post(ctx, start(id, "secret")), outbox().Post(ctx, record.Message{Name: "job", ID: id})))
				_, err = tx.Exec("SAVEPOINT a")
				require.NoError(t, errors.Join(err, outbox().Post(ctx, start(id, "undone"))))
				_, err = tx.Exec("ROLLBACK TO a")
				require.NoError(t, err)

				found, messages, err := outbox().Peek(ctx, id)
				require.NoError(t, err)
				assert.Equal(t, []any{"stored", []string{"committed", "secret", "wake"}}, []any{found.Job.Input, inputsOf(messages)})
				assert.Equal(t, []string{"committed"}, inputsOf(b.messages(id)))
				require.NoError(t, map[bool]func() error{false: tx.Rollback, true: tx.Commit}[commits]())
			}
			assert.Equal(t, []string{"committed", "secret", "wake"}, inputsOf(b.messages(id)))
			taken, err := b.TakeMessages(ctx, []string{"job"}, 9, time.Hour)
			assert.Equal(t, []any{[]record.Message{{Name: "job", ID: id}}, nil}, []any{taken, err})
		}
		assert.NotContains(t, fmt.Sprint(d.Column(t, b.db, "SELECT value FROM ginonce_records_inbox")), "secret")
	})
}

func TestOnlyAJobWithNeitherRecordNorMessageIsNew(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL", func(t *testing.T, d sqltest.Database) {
		b, ctx := newBox(t, d, 4), t.Context()
		b.swapDue(ctx, "stored")
		_, err := b.Post(ctx, start("posted", "a"), 0)
		require.NoError(t, err)
		for _, level := range d.Levels() {
			tx, outbox := b.begin(level)
			var posted []bool
			for _, id := range []string{"stored", "posted", "new", "new"} {
				isNew, err := outbox().PostIfNew(ctx, start(id, "b"))
				require.NoError(t, err)
				posted = append(posted, isNew)
			}
			assert.Equal(t, []bool{false, false, level != sql.LevelSerializable, false}, posted)
			require.NoError(t, tx.Rollback())
		}
	})
}

func TestAJobYieldsToTheMessageOfATransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, onDatabaseSQL, func(t *testing.T, d sqltest.Database) {
		b, ctx := newBox(t, d, 4), t.Context()
		tx, outbox := b.begin(sql.LevelDefault)
		require.NoError(t, errors.Join(outbox().Post(ctx, start("k", "first")), tx.Commit()))
		assert.False(t, b.swapDue(ctx, "k"))
		_, err := once.Do(ctx, b.store.Records, "order", func(ctx context.Context) (swapped bool, err error) {
			_, swapped, err = runner.RunOf(ctx).Tx().(record.JobTx).SwapDue(ctx, "k", nil, start("k", "second").Start, 0)
			assert.False(t, swapped)
			return swapped, err
		}, once.InTx())
		require.NoError(t, err)
		assert.True(t, b.swapDue(record.ForDelivery(ctx), "k"))
	})
}

func TestTheWorksTransactionHasAnOutbox(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL|pgx|MySQL)$", func(t *testing.T, d sqltest.Database) {
		b := newBox(t, d, 4)
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
			for failure, want := range map[error][]string{nil: {"a"}, assert.AnError: nil} {
				id := fmt.Sprint(level, failure)
				_, err := once.Do(t.Context(), b.store.Records, "order "+id, func(ctx context.Context) (bool, error) {
					tx := runner.RunOf(ctx).Tx().(record.JobTx)
					_, _, err := tx.SwapDue(ctx, id, nil, start(id, "started").Start, 0)
					require.NoError(t, err)
					posted, err := tx.Outbox().PostIfNew(ctx, start(id, "b"))
					require.Equal(t, []any{false, nil}, []any{posted, err})
					require.NoError(t, tx.Outbox().Post(ctx, start(id, "a")))
					found, messages, err := tx.Outbox().Peek(ctx, id)
					require.NoError(t, err)
					assert.Equal(t, []any{"started", []string{"a"}}, []any{found.Job.Input, inputsOf(messages)})
					return true, failure
				}, once.InTx(), once.WithIsolation(level))
				require.ErrorIs(t, err, failure)
				assert.Equal(t, want, inputsOf(b.messages(id)))
			}
		}
	})
}

// A call that waited for the transaction would fail after the store's timeout.
func TestAnOpenTransactionHoldsUpNoCallOnItsJob(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		b, ctx := newBox(t, d, 4), t.Context()
		for _, level := range d.Levels() {
			id := level.String()
			tx, outbox := b.begin(level)
			for range 2 {
				_, _, err := outbox().Peek(ctx, id)
				require.NoError(t, errors.Join(err, outbox().Post(ctx, start(id, "open"))))
			}
			for _, otherLevel := range []sql.IsolationLevel{level, sql.LevelDefault} {
				other, outbox := b.begin(otherLevel)
				_, messages, err := outbox().Peek(ctx, id)
				assert.NotContains(t, inputsOf(messages), "open")
				require.NoError(t, errors.Join(err, outbox().Post(ctx, start(id, "other")), other.Commit()))
			}
			_, err := b.Post(ctx, start(id, "posted"), 0)
			require.NoError(t, err)
			taken, err := b.TakeMessages(ctx, []string{"job"}, 9, time.Hour)
			require.NoError(t, err)
			assert.Len(t, taken, 1)
			read := b.messages(id)
			assert.True(t, b.swapDue(record.ForDelivery(ctx), id))
			require.NoError(t, errors.Join(b.PostponeMessages(ctx, read, 0), b.Discard(ctx, read), b.Discard(ctx, read), tx.Commit()))
			read = b.messages(id)
			assert.Equal(t, []string{"open", "open"}, inputsOf(read))
			require.NoError(t, b.Discard(ctx, read))
		}
	})
}

func TestTransactionsThatHaveEveryConnectionAllCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		const size = 6
		b, ctx := newBox(t, d, size, sqltest.Patient), t.Context()
		for _, level := range d.Levels() {
			var begun, read sync.WaitGroup
			begun.Add(size)
			read.Add(size)
			require.NoError(t, errors.Join(testkit.Crowd(size, func(int) error {
				tx, outbox := b.begin(level)
				begun.Done()
				begun.Wait()
				_, _, err := outbox().Peek(ctx, level.String())
				read.Done()
				read.Wait()
				return errors.Join(err, outbox().Post(ctx, start(level.String(), "a")), tx.Commit())
			})...))
			assert.Len(t, b.messages(level.String()), size)
		}
	})
}

func TestJoinRefusesAnotherKindOfTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|pgx)$", func(t *testing.T, d sqltest.Database) {
		joiner := newBox(t, d, 4).Backend.(record.Joiner)
		for _, none := range []any{nil, (*sql.Tx)(nil), &records.PgxTx{}, &records.PgxTx{Handle: (*int)(nil)}} {
			_, err := joiner.Join(none)
			require.ErrorContains(t, err, "is nil")
		}
		other, cure := any(&records.PgxTx{Handle: new(int)}), "with sqlstore.Join"
		if d.Driver == sqltest.Pgxpool {
			other, cure = &sql.Tx{}, "with pgxstore.Join"
		}
		_, err := joiner.Join(other)
		require.ErrorContains(t, err, cure)
	})
}

func TestWithoutItsTableAStoreHasNoMessages(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		d.Exec(t, newBox(t, d, 4).db, "DROP TABLE ginonce_records_inbox")
		b, ctx := newBox(t, d, 4, sqlstore.WithoutMigration()), t.Context()
		require.ErrorContains(t, b.CheckInbox(), "the table ginonce_records_inbox, which sqlstore.Schema creates")
		_, err := b.Post(ctx, start("k", "a"), 0)
		require.Equal(t, b.CheckInbox(), err)
		assert.True(t, b.swapDue(ctx, "k"))
		assert.Empty(t, b.messages("k"))
		taken, err1 := b.TakeMessages(ctx, []string{"job"}, 9, time.Hour)
		backlogs, err2 := b.Backlogs(ctx)
		entries, err3 := b.Entries(ctx, "job", 0, 9)
		require.NoError(t, errors.Join(err1, err2, err3))
		assert.Equal(t, []int{0, 1, 1}, []int{len(taken), len(backlogs), len(entries)})
	})
}
