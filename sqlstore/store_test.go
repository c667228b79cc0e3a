package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) {
	if dsn := os.Getenv(childDatabase); dsn != "" {
		serveAsChild(dsn)
	}
	sqltest.Main(m)
}

// The patterns of sqltest.Each.
const (
	all     = "."
	direct  = "^(SQLite|PostgreSQL|pgx|MySQL|MariaDB)$"
	servers = "^(PostgreSQL|pgx$|MySQL|MariaDB)"
)

func TestManyServersMigrateAtOnce(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		for _, err := range testkit.Crowd(10, func(int) error {
			store, err := sqltest.OpenStore(t.Context(), d.Connect(t, 4), sqltest.Patient)
			if err != nil {
				return err
			}
			return store.Close()
		}) {
			assert.NoError(t, err)
		}
	})
}

func refuses(t *testing.T, db *sql.DB, why string, opts ...sqlstore.Option) {
	t.Helper()
	store, err := sqltest.OpenStore(t.Context(), db, opts...)
	if !assert.ErrorContains(t, err, why) && store != nil {
		assert.NoError(t, store.Close())
	}
}

func migrate(t *testing.T, d sqltest.Database, db *sql.DB, script string) {
	for statement := range strings.SplitSeq(strings.TrimSuffix(script, ";\n"), ";\n") {
		d.Exec(t, db, statement)
	}
}

func TestOpenRefusesWhatIsNotSafe(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		refuses(t, d.Connect(t, 2), "the pool of 2 is too small")
		refuses(t, db, "which sqlstore.Schema creates", sqlstore.WithoutMigration())

		d.Exec(t, db, "CREATE TABLE orders (id INTEGER)")
		refuses(t, db, "another shape", sqlstore.WithTable("orders"))
		assert.Empty(t, d.Column(t, db, "SELECT id FROM orders"))

		unsafe := map[string][2]string{"another shape": {",\n  PRIMARY KEY (id, part)", ""}}
		switch d.Dialect {
		case sqlstore.PostgreSQL:
			unsafe["no transactions"] = [2]string{"CREATE TABLE", "CREATE UNLOGGED TABLE"}
			unsafe["value:TEXT"] = [2]string{"value BYTEA", "value TEXT"}
		case sqlstore.MySQL:
			unsafe["no transactions"] = [2]string{"InnoDB", "MyISAM"}
		}
		for why, change := range unsafe {
			script, err := sqlstore.Schema(d.Dialect, sqlstore.WithTable("own"))
			require.NoError(t, err)
			migrate(t, d, db, strings.Replace(script, change[0], change[1], 1))
			refuses(t, db, why, sqlstore.WithTable("own"))
			assert.Empty(t, d.Column(t, db, "SELECT id FROM own"))
			d.Exec(t, db, "DROP TABLE own")
		}

		sqltest.Open(t, db)
		readOnly := d
		readOnly.DSN += map[sqlstore.Dialect]string{
			sqlstore.PostgreSQL: "&default_transaction_read_only=on", sqlstore.SQLite: "?_pragma=query_only(1)", sqlstore.MySQL: "?autocommit=0",
		}[d.Dialect]
		refuses(t, readOnly.Connect(t, 4), map[bool]string{true: "autocommit is off", false: "read-only"}[d.Dialect == sqlstore.MySQL])
		d.Exec(t, db, "UPDATE ginonce_records SET version = 2")
		refuses(t, db, "a newer release")
	})
}

func TestNonsenseIsRefused(t *testing.T) {
	db := sqltest.NewSQLite(t, "").Connect(t, 4)
	for _, name := range []string{"", "a;DROP TABLE b", `a"`, "A", "a.b.c", strings.Repeat("a", 51)} {
		refuses(t, db, "WithTable", sqlstore.WithTable(name))
	}
	refuses(t, nil, "the database is nil")
	refuses(t, db, "WithTimeout", sqlstore.WithTimeout(0))
	refuses(t, db, "WithLogger", sqlstore.WithLogger(nil))
	refuses(t, db, "WithObserver", sqlstore.WithObserver(nil))
	refuses(t, db, "WithIsolation", sqlstore.WithIsolation(sql.LevelSnapshot))
	refuses(t, sqltest.Database{Driver: "sqlite", DSN: ":memory:"}.Connect(t, 4), "use a file")
	_, err := sqlstore.Schema("oracle")
	require.ErrorContains(t, err, "unknown")

	store := sqltest.Open(t, db, sqlstore.WithTable("main.records")).Records.(*sqlstore.Store)
	require.NoError(t, store.Close())
	require.NoError(t, db.Ping())
	_, err = once.Do(t.Context(), store, "k", returns("x"))
	require.ErrorIs(t, err, once.ErrUnavailable)
	_, err = once.Do(t.Context(), testkit.Embedded(t).Records, "k", returns("x"), once.InTx())
	require.ErrorContains(t, err, "InTx: the store has no transactions")
}

func returns(result string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return result, nil }
}

func TestExpiredRowsAreDeleted(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 8)
		store, brief := sqltest.Open(t, db).Records, []once.Option{once.WithRetention(time.Millisecond), once.WithDoubtRetention(time.Millisecond)}
		_, err := once.Do(t.Context(), store, "long", func(ctx context.Context) (string, error) {
			_, err := once.Step(ctx, "a", returns("a"))
			require.NoError(t, err)
			for i := range 270 {
				_, _ = once.Do(t.Context(), store, fmt.Sprint(i), func(context.Context) (int, error) { return 0, []error{assert.AnError, nil}[min(i/5, 1)] }, brief...)
			}
			redistest.Await(t, "only the running job is left", func() bool {
				return len(d.Column(t, db, "SELECT name FROM ginonce_records WHERE kind < 2")) == 1
			})
			found, err := once.Inspect(t.Context(), store, "long")
			assert.Equal(t, once.Running, found.State, "its first lease has long expired")
			return "", err
		}, append(brief, once.InSteps(), once.WithLease(shortLease))...)
		require.NoError(t, err)
		redistest.Await(t, "only the schema's row is left", func() bool { return len(d.Column(t, db, "SELECT name FROM ginonce_records")) == 1 })
	})
}

func TestPlansForATinyTableDoNotOutlastItsGrowth(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL|PgBouncer", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		store := sqltest.Open(t, db)
		d.Exec(t, db, "ALTER TABLE ginonce_records SET (autovacuum_enabled = false)")
		d.Exec(t, db, "ANALYZE ginonce_records")
		d.Exec(t, db, "INSERT INTO ginonce_records SELECT sha256(int4send(i)), 0, 1, '', NULL, 0, 0, 1e15, '' FROM generate_series(1, 10000) i; "+
			"SELECT pg_stat_force_next_flush()")
		redistest.Await(t, "the planner knows the rows", func() bool {
			_, err := once.ListInDoubt(t.Context(), store.Records) // an idle store would leave the table alone
			require.NoError(t, err)
			return d.Column(t, db, "SELECT reltuples::int FROM pg_class WHERE oid = 'ginonce_records'::regclass")[0] == "10001"
		})
		assert.Empty(t, store.Log())
	})
}

// The fixtures are frozen: a change that breaks one breaks users' data.
func TestSchemaVersion1StillOpens(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		script, err := os.ReadFile("testdata/v1-" + string(d.Dialect) + ".sql")
		require.NoError(t, err)
		db := d.Connect(t, 4)
		migrate(t, d, db, string(script))
		store := sqltest.Open(t, db).Records
		resume := func(ctx context.Context) (string, error) { return once.Step(ctx, "charge", returns("it ran")) }
		for key, want := range map[string]string{"done": "receipt", "renewed": "in progress", "failed": "the bank hung up", "lapsed": "stored receipt"} {
			result, err := once.Do(t.Context(), store, key, resume, once.InSteps())
			assert.Contains(t, fmt.Sprint(result, err), want)
		}
	})
}

func TestStoredJobsStillEnd(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		for _, fixture := range []string{"v1-", "v1-jobs-"} {
			script, err := os.ReadFile("testdata/" + fixture + string(d.Dialect) + ".sql")
			require.NoError(t, err)
			migrate(t, d, db, string(script))
		}
		store := sqltest.Open(t, db, sqlstore.WithoutMigration())
		job := once.Define("checkout", func(ctx context.Context, card string) (string, error) {
			shelf, err := once.Step(ctx, "reserve", returns("a new shelf"))
			return card + " from " + shelf, err
		})
		ctx, stop := context.WithCancel(t.Context())
		worker := testkit.Go(func() error { return once.Work(ctx, store.Records, job) })
		redistest.Await(t, "no entry is left", func() bool { return len(d.Column(t, db, "SELECT name FROM ginonce_records_due")) == 0 })
		stop()
		require.NoError(t, testkit.Receive(t, worker))
		assert.Equal(t, []string{"ran", "ran"}, store.Outcomes(event.KindJob))
		for key, want := range map[string]string{"waiting": "good from a new shelf", "lapsed": "good from shelf 7"} {
			result, err := job.Do(t.Context(), store.Records, key, "good")
			assert.Equal(t, []any{want, nil}, []any{result, err})
		}
	})
}
