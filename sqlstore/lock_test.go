package sqlstore_test

import (
	"database/sql"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestOnlyLocksNeedTheirTable(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := newLedger(t, d, 4).db
		script, err := sqlstore.Schema(d.Dialect)
		require.NoError(t, err)
		for cure, script := range map[string]string{
			"which sqlstore.Schema creates": "SELECT 1",
			"with the primary key id":       strings.ReplaceAll(script, ",\n  PRIMARY KEY (id)", ""),
			"another shape":                 strings.Replace(script, "wanted", "other", 1),
		} {
			d.Exec(t, db, "DROP TABLE IF EXISTS ginonce_records_locks")
			migrate(t, d, db, script)
			store := sqltest.Open(t, d.Connect(t, 4), sqlstore.WithoutMigration())
			_, err := once.Do(t.Context(), store.Records, cure, returns("x"))
			require.NoError(t, err)
			_, err = lock.TryAcquire(t.Context(), store.Locks(), "k")
			require.ErrorContains(t, err, "locks need the table ginonce_records_locks")
			require.ErrorContains(t, err, cure)
			require.NotErrorIs(t, err, once.ErrUnavailable)
		}
	})
}

func TestEachTableHasItsOwnLocks(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		for _, table := range []string{"other", strings.Repeat("a", 50)} {
			_, err := lock.TryAcquire(t.Context(), sqltest.Open(t, db, sqlstore.WithTable(table)).Locks(), "k")
			require.NoError(t, err)
			assert.Contains(t, d.Column(t, db, "SELECT name FROM "+table+"_locks"), "k")
		}
	})
}

func TestStoredLocksStillHold(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		for _, fixture := range []string{"v1-", "v1-locks-"} {
			script, err := os.ReadFile("testdata/" + fixture + string(d.Dialect) + ".sql")
			require.NoError(t, err)
			migrate(t, d, db, string(script))
		}
		store := sqltest.Open(t, db, sqlstore.WithoutMigration()).Locks()
		for key, cooling := range map[string]bool{"held": false, "cooling": true} {
			_, err := lock.TryAcquire(t.Context(), store, key)
			var held *lock.HeldError
			require.ErrorAs(t, err, &held)
			assert.Equal(t, cooling, held.CoolingDown)
		}
		lease, err := lock.TryAcquire(t.Context(), store, "lapsed")
		require.NoError(t, err)
		fence, err := lease.Fence(t.Context())
		require.NoError(t, err)
		assert.Greater(t, fence, int64(4102444800000000))
	})
}

func TestAStoreIsSilentAfterItsLocks(t *testing.T) {
	dsn := sqltest.NewSQLite(t, "").DSN
	synctest.Test(t, func(t *testing.T) {
		var statements atomic.Int64
		db := sql.OpenDB(spy{driver: &sqlite.Driver{}, dsn: dsn, see: func(statement string) string { statements.Add(1); return statement }})
		t.Cleanup(func() { _ = db.Close() })
		store := sqltest.Open(t, db).Locks()
		lease, err := lock.TryAcquire(t.Context(), store, "k")
		require.NoError(t, err)
		_, err = lock.Acquire(t.Context(), store, "k", lock.WithWait(time.Second))
		require.ErrorIs(t, err, lock.ErrHeld)
		require.NoError(t, lease.ReleaseAfter(time.Hour))
		time.Sleep(time.Minute) // in no real time
		before := statements.Load()
		time.Sleep(time.Hour)
		assert.Equal(t, before, statements.Load())
		assert.Zero(t, db.Stats().InUse)
	})
}
