package sqlstore_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

// commit is in the statement that commits, in each dialect, and in no other.
const commit = "COMMIT"

// finalCommit is only in what commits a request. With pgxstore that is also its ending, whose text a connection is sent once.
func finalCommit(d sqltest.Database) string {
	switch {
	case d.Driver != sqltest.Pgxpool:
		return commit
	case strings.Contains(d.DSN, "exec_mode=exec"):
		return hex.EncodeToString([]byte(" dh "))
	}
	return " dh "
}

// jobsClaim is in what claims a record for once.Do.
func jobsClaim(d sqltest.Database) string {
	if d.Dialect == sqlstore.MySQL || d.Driver == "postgres" {
		return hex.EncodeToString([]byte(" rj "))
	}
	return " rj "
}

const childDatabase = "GINONCE_TEST_CHILD_DATABASE"

// serveAsChild is a server in a process of its own. It prints its address. After each
// entry and after each answer it prints a word, and goes on once it has read a line.
func serveAsChild(database string) {
	words := strings.SplitN(database, " ", 3)
	d := sqltest.Database{Dialect: sqlstore.Dialect(words[0]), Driver: words[1], DSN: words[2]}
	store, err := sqltest.OpenStore(context.Background(), d.Connect(&redistest.Program{}, 0), sqltest.Patient)
	if err != nil {
		log.Fatal(err)
	}
	stop := func(word string) {
		fmt.Println(word)
		_, _ = fmt.Scanln()
	}
	gin.SetMode(gin.TestMode)
	l := &ledger{Store: &testkit.Store{Records: store}, Database: d}
	router := l.router(func(c *gin.Context) { c.Next(); stop("ended") }, func(c *gin.Context) { stop("entered"); paid(c) }, idempotency.WithLease(shortLease))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(router.RunListener(listener))
}

// enterInChild returns once a child process has made its entry, and not yet committed.
func enterInChild(t *testing.T, d sqltest.Database, key string) (*redistest.Child, <-chan testkit.Response) {
	child := redistest.StartChild(t, fmt.Sprint(childDatabase, "=", d.Dialect, " ", d.Driver, " ", d.DSN))
	request := testkit.Request(http.MethodPost, "http://"+child.Hear()+"/pay", "{}", "Idempotency-Key", key)
	answer := testkit.Go(func() testkit.Response { return testkit.Send(http.DefaultClient, request) })
	require.Equal(t, "entered", child.Hear())
	return child, answer
}

func TestAServerIsKilledAroundItsCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		site := l.route(nil, paid, idempotency.WithWait(redistest.Timeout))
		check := func(key, want string) {
			assert.Equal(t, want, retry(site, key).Body, key)
			assert.Equal(t, 1, l.entries(key), key)
		}

		child, _ := enterInChild(t, d, "before")
		child.End()
		check("before", "retried")

		child, _ = enterInChild(t, d, "after")
		child.Say("")
		require.Equal(t, "ended", child.Hear())
		child.End()
		check("after", "paid")

		if d.Server != nil {
			proxy := redistest.NewProxy(t, d.Server.Addr)
			child, _ = enterInChild(t, d.Via(proxy.Addr), "during")
			caught, deliver := proxy.Detain(finalCommit(d))
			child.Say("")
			testkit.Receive(t, caught)
			child.End()
			rival, winner := retry(l.route(nil, paid, idempotency.WithWait(2*shortLease)), "during"), "retried"
			if finalCommit(d) == commit { // the ending has arrived, and locks the record
				rival.Refused(t, http.StatusConflict, middleware.InProgress)
				winner = "paid"
			}
			deliver()
			check("during", winner)
		}
		assert.NotContains(t, l.Log(), "doubt")
	})
}

func TestAPausedHolderWakesAfterATakeover(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		child, answer := enterInChild(t, d, "k")
		redistest.Pause(t, child.Process)
		rival := retry(l.route(nil, paid, idempotency.WithWait(2*shortLease)), "k")
		redistest.Resume(t, child.Process)
		child.Say("")
		child.Say("")
		if woken := testkit.Receive(t, answer); d.Dialect == sqlstore.SQLite { // its one writer cannot be taken over
			rival.Refused(t, http.StatusConflict, middleware.InProgress)
			assert.Equal(t, "paid", woken.Body)
		} else {
			assert.Equal(t, "retried", rival.Body)
			woken.Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		}
		assert.Equal(t, 1, l.entries("k"))
	})
}

func TestACommitIsCut(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l := newLedger(t, d.Via(proxy.Addr), 4, sqlstore.WithTimeout(2*time.Second))
		site := l.route(nil, paid, idempotency.WithWait(redistest.Timeout))

		proxy.LoseReply(finalCommit(d), nil)
		assert.Equal(t, "paid", pay(site, "its reply").Body)

		proxy.LoseReply(finalCommit(d), proxy.Down)
		pay(site, "and the database is away").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		proxy.Up()

		_, deliver := proxy.Detain(finalCommit(d))
		pay(site, "it arrives late").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		deliver()

		for key, answers := range map[string][]string{"its reply": {"paid"}, "and the database is away": {"paid"}, "it arrives late": {"paid", "retried"}} {
			assert.Contains(t, answers, retry(site, key).Body, key)
			assert.Equal(t, 1, l.entries(key), key)
		}
	})
}

func TestAStepWhoseCommitIsUnknownIsNotForgotten(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l := newLedger(t, d.Via(proxy.Addr), 4)
		job := func(ctx context.Context) (bool, error) {
			defer proxy.Up()
			return once.Step(ctx, "enter", func(ctx context.Context) (bool, error) { return true, l.enter(ctx, "k") }, once.InTx())
		}
		proxy.LoseReply(commit, proxy.Down)
		_, err := once.Do(t.Context(), l.Records, "k", job, once.InSteps(), once.WithLease(shortLease))
		require.ErrorIs(t, err, once.ErrUnavailable)
		redistest.Await(t, "a retry resumes", func() bool {
			_, err = once.Do(t.Context(), l.Records, "k", job, once.InSteps())
			return err == nil
		})
		assert.Equal(t, 1, l.entries("k"))
	})
}

func TestAStepWhoseCommitLosesItsReplyCommitsOnce(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l := newLedger(t, d.Via(proxy.Addr), 4)
		var wereCut sync.Map
		steps := func(ctx context.Context, key string) (bool, error) {
			return once.Step(ctx, "enter", func(ctx context.Context) (bool, error) {
				err := l.enter(ctx, key)
				if _, wasCut := wereCut.Swap(key, true); !wasCut {
					proxy.LoseReply(commit, nil)
				}
				return true, err
			}, once.InTx())
		}

		_, err := once.Define("entry", steps).Do(t.Context(), l.Records, "job", "job")
		require.NoError(t, err)
		_, err = once.Do(t.Context(), l.Records, "work", func(ctx context.Context) (bool, error) { return steps(ctx, "work") }, once.InSteps())
		require.NoError(t, err)
		assert.Equal(t, []int{1, 1}, []int{l.entries("job"), l.entries("work")})
	})
}

func TestACommitFails(t *testing.T) {
	t.Parallel()
	failsOnce := func(t *testing.T, l *ledger, handler gin.HandlerFunc, opts ...idempotency.Option) {
		site, key := l.route(nil, func(c *gin.Context) { handler(c); c.SetCookie("a", "b", 0, "", "", false, false); paid(c) }, opts...), rand.Text()
		first := pay(site, key)
		first.Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		assert.Empty(t, first.Header["Set-Cookie"])
		assert.Zero(t, l.entries(key))
		assert.Equal(t, "retried", retry(site, key).Body)
		assert.Equal(t, 1, l.entries(key))
		assert.Zero(t, l.entries("stray"))
	}
	sqltest.Each(t, "^P|pgx", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		d.Exec(t, l.db, "CREATE TABLE seats (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
		failsOnce(t, l, func(c *gin.Context) { assert.NoError(t, d.InTx(c, "INSERT INTO seats VALUES (1), (1)")) })
		failsOnce(t, l, func(c *gin.Context) { assert.Error(t, d.InTx(c, "SELECT 1 / 0")) })
		failsOnce(t, l, func(c *gin.Context) { // each takes the seat after those it has seen
			const take = "INSERT INTO seats SELECT count(*) + %d FROM seats"
			assert.NoError(t, d.InTx(c, fmt.Sprintf(take, 10)))
			rival, err := l.db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
			require.NoError(t, err)
			_, err = rival.Exec(fmt.Sprintf(take, 20))
			assert.NoError(t, errors.Join(err, rival.Commit()))
		}, idempotency.WithIsolation(sql.LevelSerializable))
	})
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		d.Exec(t, l.db, "CREATE TABLE seats (n INTEGER PRIMARY KEY, taken INTEGER)")
		d.Exec(t, l.db, "INSERT INTO seats VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0)")
		failsOnce(t, l, func(c *gin.Context) { // a deadlock, of which the smaller transaction is the victim
			assert.NoError(t, d.InTx(c, "UPDATE seats SET taken = 1 WHERE n = 1"))
			rival, err := l.db.Begin()
			require.NoError(t, err)
			_, err = rival.Exec("UPDATE seats SET taken = 2 WHERE n > 1")
			require.NoError(t, err)
			won := testkit.Go(func() error {
				_, err := rival.Exec("UPDATE seats SET taken = 2 WHERE n = 1")
				return errors.Join(err, rival.Commit())
			})
			assert.ErrorContains(t, d.InTx(c, "UPDATE seats SET taken = 1 WHERE n = 2"), "1213")
			assert.NoError(t, <-won)
			assert.ErrorContains(t, l.enter(c, "stray"), "rolled the transaction back")
		})
		failsOnce(t, l, func(c *gin.Context) {
			assert.ErrorContains(t, d.InTx(c, "TRUNCATE seats"), "would end the transaction")
		})
	})
	sqltest.Each(t, "SQLite", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		d.Exec(t, l.db, "CREATE TABLE seats (n INTEGER UNIQUE ON CONFLICT ROLLBACK)")
		failsOnce(t, l, func(c *gin.Context) {
			prepared, err := sqlstore.Tx(c).PrepareContext(c, "INSERT INTO entries VALUES (?)")
			require.NoError(t, err)
			assert.Error(t, d.InTx(c, "INSERT INTO seats VALUES (1), (1)"))
			_, err = prepared.Exec("stray")
			assert.ErrorContains(t, err, "rolled the transaction back")
		})
	})
}

func TestTheDatabaseRestarts(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(redistest.T, ...string) *sqltest.Server{
		"PostgreSQL": sqltest.StartPostgreSQL, "pgx": sqltest.StartPostgreSQL, "MariaDB": sqltest.StartMariaDB,
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Wanted(t, name)
			t.Parallel()
			server := start(t)
			d := server.NewDatabase(t)
			if name == "pgx" {
				d = d.OnPgxpool()
			}
			l := newLedger(t, d, 4)
			site := l.route(nil, func(c *gin.Context) { server.Kill(); paid(c) }, idempotency.WithLease(shortLease))
			assert.Equal(t, "retried", retry(site, "before").Body)
			result, err := once.Do(t.Context(), l.Records, "plain", func(context.Context) (string, error) {
				pay(site, "during").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
				return "kept", nil
			}, once.WithLease(time.Hour)) // the restart may take long
			assert.Equal(t, []any{"kept", nil}, []any{result, err})
			retry(site, "away").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
			server.Restart()

			for _, key := range []string{"before", "during", "away"} {
				redistest.Await(t, "a retry succeeds", func() bool { return retry(site, key).Body == "retried" })
				assert.Equal(t, 1, l.entries(key), key)
			}
			result, err = once.Do(t.Context(), l.Records, "plain", returns("again"), once.WithWait(redistest.Timeout))
			assert.Equal(t, []any{"kept", nil}, []any{result, err})

			l.Exec(t, l.db, map[sqlstore.Dialect]string{
				sqlstore.PostgreSQL: "ALTER SYSTEM SET default_transaction_read_only = on", sqlstore.MySQL: "SET GLOBAL read_only = 1",
			}[d.Dialect])
			if d.Dialect == sqlstore.PostgreSQL {
				server.Kill()
				server.Restart()
			}
			refuses(t, l.Connect(t, 4), "read-only")
			redistest.Await(t, "replays go on", func() bool { return retry(site, "before").Replayed() })
		})
	}
}

func TestAClaimsReplyIsLost(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		store := sqltest.Open(t, d.Via(proxy.Addr).Connect(t, 4)).Records
		for key, opts := range map[string][]once.Option{"plain": nil, "in a transaction": {once.InTx()}} {
			proxy.LoseReply(jobsClaim(d), nil)
			_, err := once.Do(t.Context(), store, key, returns("x"), append(opts, once.WithLease(time.Hour))...)
			if d.Driver != "postgres" { // lib/pq sends it again
				require.ErrorIs(t, err, once.ErrUnavailable)
			}
			redistest.Await(t, "the job runs", func() bool {
				_, err := once.Do(t.Context(), store, key, returns("x"), opts...)
				require.NotErrorIs(t, err, once.ErrOutcomeUnknown)
				return err == nil
			})
		}
	})
}

// awaitLockWaiters counts only the test's own user, since parallel tests share PostgreSQL's database.
func (l *ledger) awaitLockWaiters(n int) {
	l.t.Helper()
	const waiters = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Lock'"
	redistest.Await(l.t, "its write waits for a lock", func() bool { return len(l.Column(l.t, l.db, waiters)) == n })
}

// Saves that come together share a statement on PostgreSQL.
func TestALockedRecordHoldsUpNoOtherStep(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|PgBouncer|pgx)", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 12, sqlstore.WithTimeout(redistest.Timeout))
		locker, err := l.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		job := func(key string, locked bool) error {
			_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (string, error) {
				if locked {
					_, err := locker.ExecContext(ctx, "UPDATE ginonce_records SET saves = saves WHERE name = $1", []byte(key))
					assert.NoError(t, err)
				}
				return once.Step(ctx, "a", returns("a"))
			}, once.InSteps())
			return err
		}
		ended := make(chan error)
		for i := range 2 {
			go func() { ended <- job(fmt.Sprint(i), true) }()
			l.awaitLockWaiters(i + 1)
		}
		require.NoError(t, job("free", false))
		require.NoError(t, locker.Commit())
		require.NoError(t, errors.Join(testkit.Receive(t, ended), testkit.Receive(t, ended)))
	})
}

func TestAnUncommittedRowHoldsUpNoOtherClaim(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|PgBouncer|pgx)", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 12, sqlstore.WithTimeout(redistest.Timeout))
		locker, err := l.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		job := func(key string) error {
			_, err := once.Do(t.Context(), l.Records, key, returns("a"), once.InTx())
			return err
		}
		ended := make(chan error)
		for i, key := range []string{"alone", "in a batch"} {
			_, err := locker.ExecContext(t.Context(), "INSERT INTO ginonce_records VALUES (sha256($1), 0, 0, '', NULL, 0, 0, 0, '')", []byte(key))
			require.NoError(t, err)
			go func() { ended <- job(key) }()
			l.awaitLockWaiters(i + 1)
		}
		require.NoError(t, job("free"))
		require.NoError(t, locker.Rollback())
		require.NoError(t, errors.Join(testkit.Receive(t, ended), testkit.Receive(t, ended)))
	})
}

func TestACommitIsDroppedAndOnlyTheClientsSideCloses(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l := newLedger(t, d.Via(proxy.Addr), 4)
		site := l.route(nil, paid, idempotency.WithLease(shortLease))
		_, deliver := proxy.Detain(finalCommit(d))
		defer deliver()
		pay(site, "k").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		redistest.Await(t, "a retry runs", func() bool { return retry(site, "k").Body == "retried" })
		assert.Equal(t, 1, l.entries("k"))
	})
}

func TestOnMySQLAnUncommittedRowHoldsUpNoOtherClaim(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 12, sqltest.Patient)
		locker, err := l.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		job := func(key string) error {
			_, err := once.Do(t.Context(), l.Records, key, returns("a"), once.InTx())
			return err
		}
		const inserts = "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT%'"
		ended := make(chan error)
		for i, key := range []string{"alone", "in a batch"} {
			_, err := locker.ExecContext(t.Context(), "INSERT INTO ginonce_records VALUES (?, 0, 0, '', NULL, 0, 0, 0, '')", new(sha256.Sum256([]byte(key)))[:])
			require.NoError(t, err)
			go func() { ended <- job(key) }()
			redistest.Await(t, "its write waits for a lock", func() bool {
				// MySQL fails the query while any connection, another test's too, has bytes in its statement.
				var waiting int
				return l.db.QueryRowContext(t.Context(), inserts).Scan(&waiting) == nil && waiting == i+1
			})
		}
		require.NoError(t, job("free"))
		require.NoError(t, locker.Rollback())
		require.NoError(t, errors.Join(testkit.Receive(t, ended), testkit.Receive(t, ended)))
		for range 12 {
			conn, err := l.db.Conn(t.Context())
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
			var asBefore bool
			require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT @@innodb_lock_wait_timeout = @@global.innodb_lock_wait_timeout").Scan(&asBefore))
			assert.True(t, asBefore)
		}
	})
}
