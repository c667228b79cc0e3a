package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestAPoolThatBorrowsFromPgxpool(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		pool, err := pgxpool.New(t.Context(), d.DSN+"&pool_max_conns=4")
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		db := stdlib.OpenDBFromPool(pool)
		t.Cleanup(func() { _ = db.Close() })
		refuses(t, db, "SetMaxOpenConns")
		db.SetMaxOpenConns(5)
		refuses(t, db, "MaxConns")

		db.SetMaxOpenConns(4)
		d.Exec(t, db, "CREATE TABLE entries (k VARCHAR(200))")
		l := &ledger{Store: sqltest.Open(t, db, sqltest.Patient), Database: d, t: t, db: db}
		site := l.route(nil, func(c *gin.Context) {
			assert.NoError(t, pool.QueryRow(t.Context(), "SELECT 1").Scan(new(int)))
			paid(c)
		})
		for _, answer := range testkit.Crowd(8, func(i int) testkit.Response { return pay(site, fmt.Sprint(i)) }) {
			assert.Equal(t, "paid", answer.Body)
		}
	})
}

func TestDuplicatesDoNotUseUpTheServersConnections(t *testing.T) {
	t.Parallel()
	sqltest.Wanted(t, "PostgreSQL")
	d := sqltest.StartPostgreSQL(t, "max_connections=20").NewDatabase(t)
	db, gate := d.Connect(t, 0), testkit.NewGate(t)
	store := sqltest.Open(t, db, sqltest.Patient)
	do := func(int) error {
		_, err := once.Do(t.Context(), store.Records, "k", func(context.Context) (bool, error) { gate.Pass(); return true, nil }, once.WithWait(time.Hour))
		return err
	}
	results := testkit.Go(func() []error { return testkit.Crowd(1000, do) })
	gate.Await(t)
	store.AwaitWaiters(t, 999)
	gate.Open()
	require.NoError(t, errors.Join(testkit.Receive(t, results)...))
	assert.Empty(t, store.Log())
}

func TestBehindPgBouncerOpenNamesTheCure(t *testing.T) {
	t.Parallel()
	sqltest.Wanted(t, "PgBouncer")
	d := sqltest.StartPgBouncer(t, sqltest.StartPostgreSQL(t)).NewDatabase(t)
	d.DSN = strings.TrimSuffix(d.DSN, "&default_query_exec_mode=exec")
	refuses(t, d.Connect(t, 4), "default_query_exec_mode=exec")

	refuses(t, d.OnPgxpool().Connect(t, 4), "default_query_exec_mode=exec")

	d.Driver = "postgres"
	refuses(t, d.Connect(t, 4), "binary_parameters=yes")

	d.DSN += "&binary_parameters=yes"
	l := newLedger(t, d, 10, sqltest.Patient)
	site := l.route(nil, paid)
	for i, answer := range testkit.Crowd(100, func(i int) testkit.Response { return pay(site, fmt.Sprint(i)) }) {
		assert.Equal(t, []any{"paid", 1}, []any{answer.Body, l.entries(fmt.Sprint(i))})
	}
}

func TestOpenNamesAMissingGrant(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		admin := newLedger(t, d, 4)
		for _, grants := range []string{"SELECT, INSERT, DELETE", "SELECT, INSERT, UPDATE", "SELECT, INSERT, UPDATE, DELETE"} {
			user, limited := "u"+strings.ToLower(rand.Text()), d
			account, where := user+"@localhost", "*"
			limited.DSN = strings.Replace(d.DSN, "root@", user+"@", 1)
			if d.Dialect == sqlstore.PostgreSQL {
				schema := d.Column(t, admin.db, "SELECT current_schema()")[0]
				account, where = user, "ALL TABLES IN SCHEMA "+schema+" TO "+user+"; GRANT USAGE ON SCHEMA "+schema
				limited.DSN = strings.Replace(d.DSN, schema+"@", user+"@", 1) + "&search_path=" + schema
			}
			d.Exec(t, admin.db, "CREATE USER "+account)
			d.Exec(t, admin.db, "GRANT "+grants+" ON "+where+" TO "+account)
			if d.Dialect == sqlstore.MySQL {
				d.Exec(t, admin.db, "GRANT CREATE TEMPORARY TABLES ON * TO "+account)
			}
			db := limited.Connect(t, 4)
			if strings.Count(grants, ",") < 3 {
				refuses(t, db, "needs SELECT, INSERT, UPDATE and DELETE")
				continue
			}
			l := &ledger{Store: sqltest.Open(t, db), Database: d, t: t, db: db}
			assert.Equal(t, together, l.outcomeOf(t, "ADD"), "those grants are enough")
			assert.Equal(t, neither, l.outcomeOf(t, "CREATE TEMPORARY TABLE IF NOT EXISTS drafts (n INTEGER)", "ADD", "ROLLBACK"),
				"a temporary table is no reason for doubt")
		}
	})
}

// spy is a database whose statements pass through a function.
type spy struct {
	driver driver.Driver
	dsn    string
	see    func(statement string) string
	conn   driver.Conn
}

func (s spy) Driver() driver.Driver { return s.driver }

func (s spy) Connect(context.Context) (_ driver.Conn, err error) {
	s.conn, err = s.Driver().Open(s.dsn)
	return spied{s.conn, s.see}, err
}

type spied struct {
	driver.Conn
	see func(string) string
}

func (c spied) Prepare(statement string) (driver.Stmt, error) {
	return c.Conn.Prepare(c.see(statement))
}

func TestOpenRefusesAnSQLiteWithoutMilliseconds(t *testing.T) {
	db := sql.OpenDB(spy{driver: &sqlite.Driver{}, dsn: sqltest.NewSQLite(t, "").DSN, see: strings.NewReplacer("'subsec'", "'unknown to 3.40'").Replace})
	defer func() { _ = db.Close() }()
	refuses(t, db, "use 3.42 or later")
}

func TestAnIdleStoreIsSilent(t *testing.T) {
	dsn := sqltest.NewSQLite(t, "").DSN
	synctest.Test(t, func(t *testing.T) {
		var statements atomic.Int64
		db := sql.OpenDB(spy{driver: &sqlite.Driver{}, dsn: dsn, see: func(statement string) string { statements.Add(1); return statement }})
		t.Cleanup(func() { _ = db.Close() })
		store := sqltest.Open(t, db)
		_, err := once.Do(t.Context(), store.Records, "k", returns("x"))
		require.NoError(t, err)
		time.Sleep(time.Minute) // in no real time
		before := statements.Load()
		time.Sleep(time.Hour)
		assert.Equal(t, before, statements.Load())
		assert.Zero(t, db.Stats().InUse)
	})
}

func TestNewWorkDoesNotWaitLongForTheApplicationsQueries(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		for range 4 {
			conn, err := l.db.Conn(t.Context())
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
		}
		for _, err := range testkit.Crowd(9, func(i int) error {
			_, err := once.Do(t.Context(), l.Records, fmt.Sprint(i), returns("x"), []once.Option{once.InTx(), once.InSteps(), once.RerunOnFailure()}[i%3])
			return err
		}) {
			assert.ErrorContains(t, err, "too many calls")
		}
	})
}

func TestLeasesOutlastTheirConnections(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		const lease = 2 * shortLease // each renewal opens a connection, and may need several tries
		proxy := redistest.NewProxy(t, d.Server.Addr)
		db, rival := d.Via(proxy.Addr).Connect(t, 4), sqltest.Open(t, d.Connect(t, 4)).Records
		store := sqltest.Open(t, db)
		_, err := once.Do(t.Context(), store.Records, "k", func(ctx context.Context) (string, error) {
			proxy.Down()
			proxy.Up()
			fill, stop := context.WithCancel(ctx)
			defer stop()
			for range 8 { // these take every connection, and any that becomes free
				go func() {
					if conn, err := db.Conn(fill); err == nil {
						<-fill.Done()
						_ = conn.Close()
					}
				}()
			}
			_, err := once.Do(t.Context(), rival, "k", returns("rival"), once.RerunOnFailure(), once.WithWait(lease*3/2))
			assert.ErrorIs(t, err, once.ErrInProgress)
			return "", ctx.Err()
		}, once.RerunOnFailure(), once.WithLease(lease))
		require.NoError(t, err)
		redistest.Await(t, "the limit is as it was", func() bool { return db.Stats().MaxOpenConnections == 4 })

		db.SetConnMaxLifetime(time.Millisecond)
		redistest.Await(t, "no connection outlives its lifetime", func() bool { return db.Stats().OpenConnections == 0 })
	})
}

func TestNoCallFailsWhereSerializableIsTheDefault(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|pgx)$", func(t *testing.T, d sqltest.Database) {
		d.DSN += "&default_transaction_isolation=serializable"
		l := newLedger(t, d, 24, sqltest.Patient)
		require.NoError(t, errors.Join(testkit.Crowd(24, func(i int) (err error) {
			for n := 0; n < 40 && err == nil; n++ {
				key := fmt.Sprint(i, "-", n)
				enter := func(ctx context.Context) (string, error) { return strings.Repeat("x", n*50), l.enter(ctx, key) }
				if i%2 == 0 {
					_, err = once.Do(t.Context(), l.Records, key, enter, once.InTx())
				} else {
					_, err = once.Do(t.Context(), l.Records, key, func(ctx context.Context) (string, error) {
						return once.Step(ctx, "enter", enter, once.InTx())
					}, once.InSteps())
				}
			}
			return err
		})...))
	})
}
