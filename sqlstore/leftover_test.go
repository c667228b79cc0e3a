package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

// largeStep has a result that takes a row of its own.
func largeStep(ctx context.Context) (string, error) {
	return once.Step(ctx, "large", returns(strings.Repeat("x", 2000)))
}

func (l *ledger) partNames() []string {
	return l.Column(l.t, l.db, "SELECT DISTINCT name FROM ginonce_records WHERE kind = 2")
}

func TestCloseErasesTheStepResultsOfAJobThatHasEnded(t *testing.T) {
	t.Parallel()
	job := once.Define("large", func(ctx context.Context, _ string) (bool, error) {
		_, err := largeStep(ctx)
		return true, err
	})
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		_, err := job.Do(t.Context(), l.Records, "k", "")
		require.NoError(t, err)
		require.NoError(t, l.Records.(*sqlstore.Store).Close())
		assert.Empty(t, l.partNames())
	})
}

func TestTheNextStoreErasesTheStepResultsThatACrashHasLeft(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		leave := func(name string, part int, ttl time.Duration) string {
			return fmt.Sprintf("(%s, %d, 2, %[1]s, NULL, 0, 0, %[3]d, '')", bytesLiteral(d, name), part, time.Now().Add(ttl).UnixMilli())
		}
		const century = 100 * 365 * 24 * time.Hour
		rows := []string{leave("a job", -1, century), leave("a request", 1, time.Hour), leave("a batch", -1, time.Hour), leave("expired", -1, -time.Hour)}
		for _, name := range numbered(300) { // more than a page
			rows = append(rows, leave(name, 1, century))
		}
		_, err := once.Do(t.Context(), l.Records, "running", func(ctx context.Context) (bool, error) {
			_, err := largeStep(ctx)
			d.Exec(t, l.db, "INSERT INTO ginonce_records VALUES "+strings.Join(rows, ", "))
			newLedger(t, d, 4, sqltest.Patient)
			redistest.Await(t, "they are erased", func() bool { return len(l.partNames()) <= 2 })
			assert.ElementsMatch(t, []string{"running", "a batch"}, l.partNames())
			return true, err
		}, once.InSteps())
		require.NoError(t, err)
	})
}

func bytesLiteral(d sqltest.Database, text string) string {
	if d.Dialect == sqlstore.PostgreSQL {
		return fmt.Sprintf(`'\x%x'`, text)
	}
	return fmt.Sprintf("X'%x'", text)
}

func TestAnEndingIsStoredThoughARivalPutsTheRunningRecordBackJustAfterIt(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL pq|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		rival, putBack := runner.Of(l.Records).Backend, make(chan func(), 1)
		var hasWritten atomic.Bool
		db := sql.OpenDB(spy{driver: l.db.Driver(), dsn: d.DSN, see: func(statement string) string {
			if len(putBack) > 0 && strings.HasPrefix(statement, "UPDATE") {
				hasWritten.Store(true)
			} else if hasWritten.Swap(false) {
				(<-putBack)()
			}
			return statement
		}})
		t.Cleanup(func() { _ = db.Close() })
		_, err := once.Do(t.Context(), sqltest.Open(t, db, sqltest.Patient).Records, "k", func(ctx context.Context) (string, error) {
			d.Exec(t, l.db, "UPDATE ginonce_records SET expires = ? WHERE kind = 0", time.Now().Add(time.Minute).UnixMilli())
			lapsed, err := rival.Read(ctx, "k")
			require.NoError(t, err)
			taken := *lapsed
			taken.Owner = record.Fingerprint([16]byte{1})
			claim, _, err := rival.Claim(ctx, "k", lapsed, &taken)
			require.NotNil(t, claim, err)
			putBack <- func() { claim.End(lapsed, func(err error) { assert.NoError(t, err) }) }
			return "paid", nil
		}, once.WithLease(time.Hour))
		require.NoError(t, err)
		result, err := once.Do(t.Context(), l.Records, "k", returns("again"))
		require.NoError(t, err)
		assert.Equal(t, "paid", result)
	})
}

func TestBatchesOnATableThatIsPartitionedByID(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|PostgreSQL pq|pgx)$", func(t *testing.T, d sqltest.Database) {
		schema, err := sqlstore.Schema(d.Dialect)
		require.NoError(t, err)
		schema = strings.Replace(schema, "\n);", "\n) PARTITION BY HASH (id);", 1)
		for i := range 4 {
			schema += fmt.Sprintf("CREATE TABLE part%d PARTITION OF ginonce_records FOR VALUES WITH (MODULUS 4, REMAINDER %[1]d);", i)
		}
		d.Exec(t, d.Connect(t, 1), schema)
		store, keys := newLedger(t, d, 4, sqltest.Patient).Records, numbered(40)
		var charged []string
		charge := func(_ context.Context, fresh []string) error {
			charged = append(charged, fresh...)
			return nil
		}
		require.NoError(t, once.DoBatch(t.Context(), store, keys[:20], charge, once.RerunOnFailure()))
		refusal := once.Retryable(assert.AnError) // its keys are deleted
		require.ErrorIs(t, once.DoBatch(t.Context(), store, keys[20:], func(context.Context, []string) error { return refusal }, once.RerunOnFailure()), assert.AnError)
		for range 2 {
			require.NoError(t, once.DoBatch(t.Context(), store, keys, charge, once.RerunOnFailure()))
		}
		assert.Equal(t, keys, charged)
	})
}
