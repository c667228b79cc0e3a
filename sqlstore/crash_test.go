package sqlstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

// waysInTx are the four ways to run work in a transaction. Each gives the errors of once.Do.
var waysInTx = map[string]func(l *ledger, key string, work func(context.Context)) error{
	"Do": func(l *ledger, key string, work func(context.Context)) error {
		_, err := once.Do(context.Background(), l.Records, key, succeeding(work), once.InTx(), once.WithLease(shortLease))
		return err
	},
	"a step": func(l *ledger, key string, work func(context.Context)) error {
		_, err := once.Do(context.Background(), l.Records, key, func(ctx context.Context) (bool, error) {
			return once.Step(ctx, "enter", succeeding(work), once.InTx())
		}, once.InSteps(), once.WithLease(shortLease))
		return err
	},
	"a batch": func(l *ledger, key string, work func(context.Context)) error {
		return once.DoBatch(context.Background(), l.Records, []string{key + "1", key + "2", key + "3"}, func(ctx context.Context, fresh []string) error {
			if work(ctx); len(fresh) < 3 {
				return fmt.Errorf("only %q are fresh", fresh)
			}
			return nil
		}, once.InTx(), once.WithLease(shortLease))
	},
	"a request": func(l *ledger, key string, work func(context.Context)) error {
		r := gin.New()
		r.POST("/pay", idempotency.New(l.Records, by.Const("ann"), idempotency.InTx(), idempotency.WithLease(shortLease)), func(c *gin.Context) { work(c); paid(c) })
		switch answer := pay(testkit.Serve(l.t, r), key); {
		case answer.Status == http.StatusCreated:
			return nil
		case answer.Problem().Code == middleware.InProgress:
			return once.ErrInProgress
		case answer.Problem().Code == middleware.OutcomeUnknown:
			return once.ErrOutcomeUnknown
		default:
			return errors.New(answer.Body)
		}
	},
}

func succeeding(work func(context.Context)) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) { work(ctx); return true, nil }
}

// The first server is cut off for good while all its work is under way, so none of that can tell how it has ended.
func TestWorkThatCommitsByItselfIsInDoubtAfterACrash(t *testing.T) {
	t.Parallel()
	works := map[sqlstore.Dialect]map[string]string{
		sqlstore.PostgreSQL: {"ROLLBACK; ADD": neither, "ADD; CLOSE ALL; COMMIT": neither},
		sqlstore.MySQL: {
			"ADD|CALL commits()": inDoubt,
			"SAVEPOINT a|CALL reads_only()|ROLLBACK TO a|ADD|CALL commits()": inDoubt,
			"ADD|EXECUTE ddl":           inDoubt,
			"ADD|CALL reads_only()":     neither,
			"CALL starts_anew('{key}')": neither,
			"CALL chains('{key}')":      neither,
			"CALL insists('{key}')":     neither,
		},
	}
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		proxy, stuck := redistest.NewProxy(t, d.Server.Addr), make(chan struct{})
		first, second := newLedger(t, d.Via(proxy.Addr), 32, sqltest.Patient), newLedger(t, d, 4, sqltest.Patient)
		if d.Dialect == sqlstore.MySQL {
			d.Exec(t, second.db, "CREATE PROCEDURE commits() COMMIT")
			d.Exec(t, second.db, "CREATE PROCEDURE reads_only() DO 1")
			d.Exec(t, second.db, "CREATE PROCEDURE starts_anew(k TEXT) BEGIN ROLLBACK; INSERT INTO entries VALUES (k); COMMIT; END")
			d.Exec(t, second.db, "CREATE PROCEDURE chains(k TEXT) BEGIN ROLLBACK AND CHAIN; INSERT INTO entries VALUES (k); COMMIT; END")
			d.Exec(t, second.db, "CREATE PROCEDURE insists(k TEXT) BEGIN DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; "+
				"ROLLBACK; START TRANSACTION READ WRITE; INSERT INTO entries VALUES (k); COMMIT; END")
		}
		var ended sync.WaitGroup
		defer ended.Wait()
		defer close(stuck)
		defer proxy.Up()
		var checks []func()
		for statements, want := range works[d.Dialect] {
			for name, way := range waysInTx {
				key := rand.Text()
				texts := strings.NewReplacer("ADD", "INSERT INTO entries VALUES ('"+key+"')", "{key}", key, "EXECUTE", "PREPARE ddl FROM 'CREATE TABLE t"+key+" (n INTEGER)'|EXECUTE")
				sent := make(chan struct{})
				ended.Go(func() {
					_ = way(first, key, func(ctx context.Context) {
						for text := range strings.SplitSeq(texts.Replace(statements), "|") {
							_ = first.InTx(ctx, text)
						}
						close(sent)
						<-stuck
					})
				})
				testkit.Receive(t, sent) // one at a time, since a crowd of new connections could use up the short leases
				checks = append(checks, func() {
					var err error
					redistest.Await(t, "the lease has lapsed", func() bool {
						err = way(second, key, func(ctx context.Context) { assert.NoError(t, second.enter(ctx, key)) })
						return !errors.Is(err, once.ErrInProgress)
					})
					assert.ErrorIs(t, err, map[string]error{inDoubt: once.ErrOutcomeUnknown}[want], "%s: %s", name, statements)
					assert.Equal(t, 1, second.entries(key), "%s: %s", name, statements)
				})
			}
		}
		proxy.Down()
		for _, check := range checks {
			check()
		}
	})
}

func TestALostConnectionLeavesDoubtOnlyIfTheWorkHasCommitted(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		d.Exec(t, l.db, "CREATE PROCEDURE commits() START TRANSACTION") // after a COMMIT the server would hang up by itself
		d.Exec(t, l.db, "CREATE PROCEDURE reads_only() DO 1")
		for call, want := range map[string]error{"CALL commits()": once.ErrOutcomeUnknown, "CALL reads_only()": nil} {
			for name, way := range waysInTx {
				key := rand.Text()
				require.Error(t, way(l, key, func(ctx context.Context) {
					var id string
					assert.NoError(t, errors.Join(sqlstore.Tx(ctx).QueryRowContext(ctx, "SELECT CONNECTION_ID()").Scan(&id), l.enter(ctx, key), l.InTx(ctx, call)))
					d.Exec(t, l.db, "KILL "+id)
				}))
				assert.ErrorIs(t, way(l, key, func(ctx context.Context) { assert.NoError(t, l.enter(ctx, key)) }), want, "%s: %s", name, call)
				assert.Equal(t, 1, l.entries(key), "%s: %s", name, call)
			}
		}
	})
}

func TestADeadlockThatOnlyUnreadRowsTellOfCommitsNothing(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		d.Exec(t, l.db, "CREATE TABLE seats (n INTEGER PRIMARY KEY, taken INTEGER)")
		d.Exec(t, l.db, "INSERT INTO seats VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0)")
		err := waysInTx["Do"](l, "k", func(ctx context.Context) {
			require.NoError(t, l.InTx(ctx, "UPDATE seats SET taken = 1 WHERE n = 1"))
			rival, err := l.db.Begin()
			require.NoError(t, err)
			_, err = rival.Exec("UPDATE seats SET taken = 2 WHERE n > 2")
			require.NoError(t, err)
			won := testkit.Go(func() error {
				_, err := rival.Exec("UPDATE seats SET taken = 2 WHERE n = 1")
				return errors.Join(err, rival.Commit())
			})
			rows, err := sqlstore.Tx(ctx).QueryContext(ctx, "SELECT n, REPEAT('x', 100000) FROM seats ORDER BY n FOR UPDATE")
			require.NoError(t, err, "the first rows leave before the deadlock")
			_ = rows.Close()
			require.NoError(t, <-won)
			assert.Error(t, l.enter(ctx, "k"))
		})
		require.ErrorIs(t, err, once.ErrUnavailable)
		assert.Zero(t, l.entries("k"))
	})
}

func TestACrashOfMariaDBWithABinaryLogLosesNoCommitAndLeavesNoLock(t *testing.T) {
	sqltest.Wanted(t, "MariaDB")
	t.Parallel()
	server := sqltest.StartMariaDB(t, "--log-bin=log", "--server-id=1", "--sync-binlog=1")
	d := server.NewDatabase(t)
	for range 5 {
		l := newLedger(t, d, 18)
		var acknowledged sync.Map
		var count atomic.Int32
		var killed atomic.Bool
		var load sync.WaitGroup
		for range 16 {
			load.Go(func() {
				for key := rand.Text(); !killed.Load(); key = rand.Text() {
					if waysInTx["Do"](l, key, func(ctx context.Context) { _ = l.enter(ctx, key) }) == nil {
						acknowledged.Store(key, nil)
						count.Add(1)
					}
				}
			})
		}
		redistest.Await(t, "the load is under way", func() bool { return count.Load() > 100 })
		server.Kill()
		killed.Store(true)
		server.Restart()
		load.Wait()

		db := d.Connect(t, 1)
		prepared, err := db.Query("XA RECOVER")
		require.NoError(t, err)
		require.False(t, prepared.Next(), "a prepared transaction keeps its locks")
		require.NoError(t, prepared.Err())
		for _, key := range d.Column(t, db, "SELECT k FROM entries") {
			acknowledged.Delete(key)
		}
		for key := range acknowledged.Range {
			t.Errorf("the commit of %s is lost", key)
		}
	}
}
