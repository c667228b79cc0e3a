package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

var (
	silentLink = redistest.Trouble{Stall: true}
	brokenLink = redistest.Trouble{Reset: true}
)

func startReplicated(t *testing.T) *sqltest.Replicated {
	sqltest.Wanted(t, "PostgreSQL")
	return sqltest.StartReplicated(t, "max_connections=400", "fsync=off")
}

// withPgxConfig returns d on a driver whose settings change has changed.
func withPgxConfig(t *testing.T, d sqltest.Database, change func(*pgx.ConnConfig)) sqltest.Database {
	config, err := pgx.ParseConfig(d.DSN)
	require.NoError(t, err)
	change(config)
	d.DSN = stdlib.RegisterConnConfig(config)
	return d
}

// asPlainRole takes from d's user the right to see how far the replicas are.
func asPlainRole(t *testing.T, d sqltest.Database) sqltest.Database {
	d.Exec(t, d.Connect(t, 1), "ALTER ROLE CURRENT_USER NOSUPERUSER")
	return d
}

// replicaClients returns a database for each way to reach a primary.
func replicaClients(t *testing.T, r *sqltest.Replicated) map[string]sqltest.Database {
	pq, lazy := r.NewDatabase(t), r.NewDatabase(t)
	pq.Driver = "postgres"
	lazy.DSN += "&synchronous_commit=off&default_transaction_isolation=serializable"
	return map[string]sqltest.Database{
		"pgxstore": asPlainRole(t, r.NewDatabase(t)).OnPgxpool(), "pgx": r.NewDatabase(t), "pq": pq, "lazy commits": lazy,
		"pgx that waits for its cancel": withPgxConfig(t, asPlainRole(t, r.NewDatabase(t)), func(config *pgx.ConnConfig) {
			config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
				return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: redistest.Timeout}
			}
		}),
	}
}

// promises are the ways in which a caller comes to rely on a write. Each is set up while the replica follows.
// The call that it returns reports whether the caller has been told, or has done, what needs the replica.
var promises = map[string]func(t *testing.T, l *ledger) func() bool{
	"an answer after a commit": func(_ *testing.T, l *ledger) func() bool {
		site := l.route(nil, paid)
		return func() bool { return pay(site, "transfer").Status == http.StatusCreated }
	},
	"a batch": func(t *testing.T, l *ledger) func() bool {
		return func() bool {
			return once.DoBatch(t.Context(), l.Records, []string{"a", "b"}, func(context.Context, []string) error { return nil }, once.InTx()) == nil
		}
	},
	"plain work": func(t *testing.T, l *ledger) func() bool {
		return func() (started bool) {
			_, _ = once.Do(t.Context(), l.Records, "plain", func(context.Context) (bool, error) { started = true; return true, nil })
			return started
		}
	},
	"a step": func(t *testing.T, l *ledger) func() bool {
		return func() (started bool) {
			_, _ = once.Do(t.Context(), l.Records, "steps", func(ctx context.Context) (bool, error) {
				return once.Step(ctx, "charge", func(context.Context) (bool, error) { started = true; return true, nil })
			}, once.InSteps())
			return started
		}
	},
	"a job's start": func(t *testing.T, l *ledger) func() bool {
		return func() bool {
			err := email.Start(t.Context(), l.Records, "started", "ann")
			return err == nil || errors.Is(err, once.ErrInProgress)
		}
	},
	"a job in progress": func(t *testing.T, l *ledger) func() bool {
		return func() bool {
			_, err := email.Do(t.Context(), l.Records, "done", "ann")
			return err == nil || errors.Is(err, once.ErrInProgress)
		}
	},
	"a decision": func(t *testing.T, l *ledger) func() bool {
		_, err := once.Do(t.Context(), l.Records, "in doubt", func(context.Context) (string, error) { return "", assert.AnError })
		require.ErrorIs(t, err, assert.AnError)
		return func() bool {
			err := once.Settle(t.Context(), l.Records, "in doubt", "receipt")
			return err == nil || errors.Is(err, once.ErrSettled)
		}
	},
	"a lock": func(t *testing.T, l *ledger) func() bool {
		return func() bool {
			held, err := lock.TryAcquire(t.Context(), l.Locks(), "lock")
			if err == nil {
				_ = held.Release() // the lock was given, whatever becomes of it
			}
			return err == nil
		}
	},
}

// promised is one of the promises on one of the replicaClients. It has a store of its own, so that no other stands in its way.
type promised struct {
	*ledger
	name string
	call func() bool
}

func everyPromise(t *testing.T, r *sqltest.Replicated) (all []promised) {
	for client, d := range replicaClients(t, r) {
		for name, setUp := range promises {
			l := newLedger(t, d, 4)
			all = append(all, promised{l, client + ": " + name, setUp(t, l)})
		}
	}
	t.Cleanup(func() { closeAll(all) }) // side by side, since each may wait for its timeout
	return all
}

func closeAll(all []promised) {
	testkit.Crowd(len(all), func(i int) error { return all[i].Records.(*sqlstore.Store).Close() })
}

func assertNoneIsMade(t *testing.T, all []promised, when string) {
	t.Helper()
	for i, made := range testkit.Crowd(len(all), func(i int) bool { return all[i].call() }) {
		assert.False(t, made, "%s, %s", all[i].name, when)
	}
}

// endWaits calls a function of PostgreSQL's on each session that waits for the replica, until stop is called.
func endWaits(t *testing.T, admin *sql.DB, function string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var ending sync.WaitGroup
	ending.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			_, err := admin.Exec("SELECT " + function + "(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			assert.NoError(t, err)
		}
	})
	return func() {
		cancel()
		ending.Wait()
	}
}

func TestAReplicaIsCutOffAndLaterPromoted(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	all := everyPromise(t, r)
	r.CutOff(silentLink)
	assertNoneIsMade(t, all, "at first")
	assertNoneIsMade(t, all, "on a retry")
	r.FailOver()
	r.SetSynchronous(false)
	for _, p := range all {
		redistest.Await(t, p.name+" works on the new primary", p.call)
	}
}

func TestOthersEndTheWaitForAReplica(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	all, admin := everyPromise(t, r), r.NewDatabase(t).Connect(t, 1)
	r.CutOff(brokenLink)
	redistest.Await(t, "the primary has lost its replica", func() bool {
		return admin.QueryRow("SELECT FROM pg_stat_replication").Scan() != nil
	})
	for _, function := range []string{"pg_cancel_backend", "pg_terminate_backend"} {
		stop := endWaits(t, admin, function)
		assertNoneIsMade(t, all, "with "+function)
		stop()
	}
	r.Kill()
	r.Restart()
	assertNoneIsMade(t, all, "on connections from before a restart")
	assertNoneIsMade(t, all, "after a restart")
	testkit.Receive(t, testkit.Go(func() bool { closeAll(all); return true }))
}

// A silent replica stays connected, so only the warning of a cancelled wait tells a plain role that it lacks a commit.
func TestNoNumberOfCancelsPassesForAReplica(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	pq, quiet, wrapped := asPlainRole(t, r.NewDatabase(t)), asPlainRole(t, r.NewDatabase(t)), asPlainRole(t, r.NewDatabase(t))
	pq.Driver = "postgres"
	quiet.DSN += "&client_min_messages=error"
	var all []promised
	for client, d := range map[string]sqltest.Database{"pq": pq, "pgx": quiet, "pgxstore": asPlainRole(t, r.NewDatabase(t)).OnPgxpool()} {
		l := newLedger(t, d, 4)
		_, err := once.Do(t.Context(), l.Records, "k", returns("receipt"))
		require.NoError(t, err, "while the replica follows")
		for _, name := range []string{"an answer after a commit", "plain work", "a job's start"} {
			l := newLedger(t, d, 4)
			all = append(all, promised{l, client + ": " + name, promises[name](t, l)})
		}
	}
	t.Cleanup(func() { closeAll(all) })

	wrapped.Driver = "postgres"
	db := sql.OpenDB(spy{driver: wrapped.Connect(t, 1).Driver(), dsn: wrapped.DSN, see: func(statement string) string { return statement }})
	t.Cleanup(func() { _ = db.Close() })
	_, err := once.Inspect(t.Context(), sqltest.Open(t, db).Records, "k")
	require.ErrorContains(t, err, "GRANT pg_read_all_stats", "a driver that hides warnings")

	admin := r.NewDatabase(t).Connect(t, 1)
	defer r.CutOff(silentLink)()
	defer endWaits(t, admin, "pg_cancel_backend")()
	assertNoneIsMade(t, all, "while each wait is cancelled")
}

// withoutWaiting opens a store that leaves commits which the replica lacks, as one of an earlier release may.
func withoutWaiting(t *testing.T, d sqltest.Database) once.Store {
	d.DSN += "&synchronous_commit=local"
	return sqltest.Open(t, d.Connect(t, 4)).Records
}

func TestAReplayWaitsForTheReplica(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	seeing, plain, admin := r.NewDatabase(t), asPlainRole(t, r.NewDatabase(t)), r.NewDatabase(t).Connect(t, 1)
	r.SetSynchronous(false)
	pools := []*sql.DB{seeing.Connect(t, 4), plain.Connect(t, 4)}
	stores := []once.Store{sqltest.Open(t, pools[0]).Records, sqltest.Open(t, pools[1]).Records}
	replay := func(i int) error {
		result, err := once.Do(t.Context(), stores[i], "k", returns("run again"))
		assert.NotEqual(t, "run again", result)
		return err
	}
	hasConfirmed := func(i int) bool {
		_, _ = once.Inspect(t.Context(), stores[i], "none")
		return pools[i].QueryRow("SELECT FROM ginonce_records WHERE id = 'replica'").Scan() == nil
	}
	for i := range stores {
		assert.False(t, hasConfirmed(i), "an asynchronous replica costs no write")
	}
	r.SetSynchronous(true)
	for i := range stores {
		redistest.Await(t, "the store has noticed the replica", func() bool { return hasConfirmed(i) })
	}

	writers := []once.Store{withoutWaiting(t, seeing), withoutWaiting(t, plain)}
	mend := r.CutOff(silentLink)
	for _, writer := range writers {
		_, err := once.Do(t.Context(), writer, "k", returns("receipt"))
		require.NoError(t, err)
	}
	stop := endWaits(t, admin, "pg_cancel_backend")
	for _, err := range testkit.Crowd(len(stores), replay) {
		require.ErrorIs(t, err, once.ErrUnavailable, "no role believes a cancelled commit")
	}
	stop()

	_, err := once.Do(t.Context(), stores[1], "new", func(context.Context) (bool, error) {
		t.Error("new work has started while the replica is known to be away")
		return true, nil
	}, once.InTx())
	require.ErrorIs(t, err, once.ErrUnavailable)

	mend()
	for i := range stores {
		redistest.Await(t, "replays go on", func() bool { return replay(i) == nil })
	}
}

func TestAStepIsSavedOnceTheReplicaHasIt(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	var works []func() error
	var saved atomic.Int32
	gate := testkit.NewGate(t)
	for _, d := range replicaClients(t, r) {
		store := sqltest.Open(t, d.Connect(t, 8)).Records
		for i, opts := range [][]once.Option{nil, {once.InTx()}} {
			works = append(works, func() error {
				_, err := once.Do(t.Context(), store, fmt.Sprint(i), func(ctx context.Context) (bool, error) {
					result, err := once.Step(ctx, "charge", func(context.Context) (bool, error) { gate.Pass(); return true, nil }, opts...)
					if err == nil {
						saved.Add(1)
					}
					return result, err
				}, once.InSteps())
				return err
			})
		}
	}
	ended := testkit.Go(func() []error { return testkit.Crowd(len(works), func(i int) error { return works[i]() }) })
	for range works {
		gate.Await(t)
	}
	mend := r.CutOff(silentLink)
	defer mend()
	gate.Open()
	for _, err := range testkit.Receive(t, ended) {
		assert.Error(t, err)
	}
	assert.Zero(t, saved.Load())
}

// beforeQuery is a tracer of pgx's.
type beforeQuery func(statement string)

func (f beforeQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	f(query.SQL)
	return ctx
}

func (beforeQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestANewPrimaryConfirmsNothingOfTheOld(t *testing.T) {
	t.Parallel()
	r := startReplicated(t)
	d := sqltest.StartPgBouncer(t, r.Server).NewDatabase(t)
	probe := d.Connect(t, 1)
	var armed atomic.Bool
	store := sqltest.Open(t, withPgxConfig(t, d, func(config *pgx.ConnConfig) {
		config.Tracer = beforeQuery(func(statement string) {
			if strings.Contains(statement, "wal_senders") && armed.Swap(false) {
				r.FailOver()
				r.SetSynchronous(false)
				// If the store's clean-up has met the outage, PgBouncer turns clients away until it has logged in again.
				redistest.Await(t, "PgBouncer reaches the new primary", func() bool { _, err := probe.Exec("SELECT 1"); return err == nil })
			}
		})
	}).Connect(t, 4), sqltest.Patient).Records
	writer := withoutWaiting(t, d.Via(r.Addr))
	r.CutOff(silentLink)
	_, err := once.Do(t.Context(), writer, "k", returns("receipt"))
	require.NoError(t, err)

	armed.Store(true)
	_, err = once.Inspect(t.Context(), store, "k")
	require.ErrorContains(t, err, "another server has taken the primary's place")
	_, err = once.Inspect(t.Context(), store, "k")
	require.ErrorIs(t, err, once.ErrNotFound)
}

// No replica ever connects here, which to the primary is the same as one that is cut off.
func TestASemiSynchronousReplicaIsAway(t *testing.T) {
	t.Parallel()
	for name, flavor := range map[string]struct {
		start         func(redistest.T, ...string) *sqltest.Server
		flag, setting string
	}{
		"MySQL":   {sqltest.StartMySQL, "--plugin-load-add=semisync_source.so", "rpl_semi_sync_source"},
		"MariaDB": {sqltest.StartMariaDB, "--log-bin=binlog", "rpl_semi_sync_master"},
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Wanted(t, name)
			server := flavor.start(t, flavor.flag, "--"+flavor.setting+"_timeout=1000000000")
			d := server.NewDatabase(t)
			admin := d.Connect(t, 1)
			enable := func(value string) {
				redistest.Await(t, "the setting is taken", func() bool {
					_, err := admin.Exec("SET GLOBAL " + flavor.setting + "_enabled = " + value)
					return err == nil
				})
			}
			job := once.Define("index", func(context.Context, int) (int, error) { return 0, nil }, once.Latest()) // its start writes without reading first
			start := func(store once.Store) error { return job.Start(t.Context(), store, "k", 1) }
			first, second := sqltest.Open(t, d.Connect(t, 4)).Records, sqltest.Open(t, d.Connect(t, 4)).Records
			enable("ON")
			require.ErrorIs(t, start(first), once.ErrUnavailable)
			if name == "MySQL" { // until then it hides the commit
				server.Kill()
				server.Restart()
				enable("ON")
			}
			require.Len(t, d.Column(t, admin, "SELECT name FROM ginonce_records_inbox"), 1, "the start is there for all to see")
			_, err := once.Inspect(t.Context(), second, job.RecordID("k"))
			require.ErrorIs(t, err, once.ErrUnavailable)

			enable("OFF")
			redistest.Await(t, "the job is accepted", func() bool { return start(second) == nil })
		})
	}
}

func TestAStoredReplicaRowIsNoRecord(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		script, err := os.ReadFile("testdata/v1-replica-postgresql.sql")
		require.NoError(t, err)
		migrate(t, d, l.db, string(script))
		inDoubt, err := once.ListInDoubt(t.Context(), sqltest.Open(t, l.db).Records)
		require.NoError(t, err)
		assert.Empty(t, inDoubt)
	})
}
