package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func digestJob(mailUnread func(user string) func(context.Context) (int, error)) *once.Job[string, int] {
	digest := once.Define("digest", func(ctx context.Context, user string) (int, error) {
		return once.Step(ctx, "mail", mailUnread(user), once.RerunWithin(23*time.Hour))
	}, once.Unique(time.Hour))
	return digest
}

func TestTheDigestGoesOutAtMostOnceAnHour(t *testing.T) {
	store := testkit.Embedded(t).Records
	var mails atomic.Int64
	digest := digestJob(func(string) func(context.Context) (int, error) {
		return func(context.Context) (int, error) { return int(mails.Add(1)), nil }
	})
	work(t, store, digest)
	for _, event := range []struct {
		user string
		mail int // the latest that the user has had
	}{{"ann", 1}, {"ann", 1}, {"bob", 2}, {"ann", 1}} {
		require.NoError(t, digest.Start(t.Context(), store, event.user, event.user))
		mail, err := digest.Result(t.Context(), store, event.user, patiently)
		require.NoError(t, err)
		assert.Equal(t, event.mail, mail)
	}
}

func TestADebouncedDigestIsDueAnHourAfterItsFirstEvent(t *testing.T) {
	store := testkit.Embedded(t).Records
	digest := once.Define("digest", func(context.Context, string) (int, error) { return 0, nil }, once.Debounce(time.Hour, time.Hour))
	first := time.Now()
	for range 3 {
		require.NoError(t, digest.Start(t.Context(), store, "ann", "ann"))
	}
	found, err := once.Inspect(t.Context(), store, digest.RecordID("ann"))
	require.NoError(t, err)
	assert.Equal(t, once.Waiting, found.State)
	assert.WithinDuration(t, first.Add(time.Hour), found.Due, time.Minute)
}

func drainJob(applyOldest func(ctx context.Context, account string) (found bool, err error)) *once.Job[string, bool] {
	drain := once.Define("drain", func(ctx context.Context, account string) (bool, error) {
		for {
			// applyOldest deletes the account's oldest event and applies it, in one transaction.
			if found, err := applyOldest(ctx, account); err != nil || !found {
				return true, err
			}
		}
	}, once.Latest())
	return drain
}

func TestDrainingAppliesAKeysEventsInOrder(t *testing.T) {
	d := sqltest.NewSQLite(t, "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)")
	db := d.Connect(t, 6)
	store := sqltest.Open(t, db).Records
	d.Exec(t, db, "CREATE TABLE events (id INTEGER PRIMARY KEY, account TEXT, body TEXT); CREATE TABLE applied (account TEXT, body TEXT)")
	inTx := func(ctx context.Context, do func(*sql.Tx) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := do(tx); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	}
	var failed atomic.Bool
	drain := drainJob(func(ctx context.Context, account string) (bool, error) {
		err := inTx(ctx, func(tx *sql.Tx) error {
			var body string
			err := tx.QueryRowContext(ctx, "DELETE FROM events WHERE id = (SELECT min(id) FROM events WHERE account = ?) RETURNING body", account).Scan(&body)
			if err == nil {
				_, err = tx.ExecContext(ctx, "INSERT INTO applied VALUES (?, ?)", account, body)
			}
			if body == "7" && !failed.Swap(true) {
				return assert.AnError
			}
			return err
		})
		if errors.Is(err, sql.ErrNoRows) {
			return false, nil
		}
		return true, err
	})
	work(t, store, drain)
	work(t, sqltest.Open(t, db).Records, drain) // a second server

	accounts := []string{"ann", "bob"}
	var want []string
	for i := range 20 {
		want = append(want, fmt.Sprint(i))
		for _, account := range accounts {
			require.NoError(t, inTx(t.Context(), func(tx *sql.Tx) error {
				_, err := tx.Exec("INSERT INTO events (account, body) VALUES (?, ?)", account, want[i])
				return errors.Join(err, drain.Start(sqlstore.Join(t.Context(), tx), store, account, account))
			}))
		}
	}
	for _, account := range accounts {
		_, err := drain.Result(t.Context(), store, account, patiently)
		require.NoError(t, err)
		assert.Equal(t, want, d.Column(t, db, "SELECT body FROM applied WHERE account = ? ORDER BY rowid", account))
	}
	assert.True(t, failed.Load())
}
