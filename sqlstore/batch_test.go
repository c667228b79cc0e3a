package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

var abc = []string{"a", "b", "c"}

// batch enters each fresh key, and then runs then, unless that is nil.
func (l *ledger) batch(keys []string, then func(context.Context) error, opts ...once.Option) error {
	return once.DoBatch(context.Background(), l.Records, keys, func(ctx context.Context, fresh []string) error {
		for some := range slices.Chunk(fresh, 500) {
			if err := l.InTx(ctx, "INSERT INTO entries VALUES ('"+strings.Join(some, "'), ('")+"')"); err != nil {
				return err
			}
		}
		if then == nil {
			return nil
		}
		return then(ctx)
	}, append(opts, once.InTx())...)
}

func (l *ledger) allEntries() []string {
	return slices.Sorted(slices.Values(l.Column(l.t, l.db, "SELECT k FROM entries")))
}

// completes calls again, as a consumer would, until every key is done.
func (l *ledger) completes(keys []string) {
	l.t.Helper()
	redistest.Await(l.t, "the batch is done", func() bool { return l.batch(keys, nil) == nil })
}

func failuresOf(t *testing.T, err error) map[string]error {
	t.Helper()
	failed, ok := errors.AsType[*once.BatchError](err)
	require.True(t, ok, "%v", err)
	return failed.Keys
}

func TestABatchCommitsWithItsWritesAndJobs(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 3, sqltest.Patient)
		var want []string
		for i, level := range d.Levels() {
			keys := []string{fmt.Sprint(i, "a"), fmt.Sprint(i, "b"), fmt.Sprint(i, "c")}
			for _, failure := range []error{assert.AnError, nil} {
				require.ErrorIs(t, l.batch(keys, func(ctx context.Context) error {
					require.NoError(t, email.Start(ctx, l.Records, keys[0], "ann"))
					require.ErrorContains(t, once.DoBatch(ctx, l.Records, abc, func(context.Context, []string) error { return nil }, once.InTx()), "inside a transaction")
					return failure
				}, once.WithIsolation(level)), failure)
				_, err := once.Inspect(t.Context(), l.Records, email.RecordID(keys[0]))
				assert.Equal(t, failure == nil, err == nil)
			}
			require.NoError(t, l.batch(keys, nil))
			want = append(want, keys...)
		}
		err := l.batch(abc, func(ctx context.Context) error { _ = l.InTx(ctx, "ROLLBACK"); return nil })
		assert.Len(t, failuresOf(t, err), 3)
		assert.Equal(t, want, l.allEntries())
		assert.Empty(t, d.Column(t, l.db, "SELECT name FROM ginonce_records WHERE kind = 0"))
	})
}

func TestABatchInATransactionKeepsEarlierDoubt(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 3, sqltest.Patient)
		_, _ = once.Do(t.Context(), l.Records, "b", func(context.Context) (bool, error) { return false, errors.New("the first failure") })
		require.ErrorIs(t, l.batch(abc, func(context.Context) error { return assert.AnError }, once.RerunOnFailure()), assert.AnError)

		failures := failuresOf(t, l.batch(abc, nil))
		assert.Len(t, failures, 1)
		assert.ErrorIs(t, failures["b"], once.ErrOutcomeUnknown)
		assert.ErrorContains(t, failures["b"], "the first failure")
		assert.Equal(t, []string{"a", "c"}, l.allEntries())
		require.NoError(t, l.batch(abc, nil, once.RerunOnFailure()))
		assert.Equal(t, abc, l.allEntries())
	})
}

func TestABatchThatLosesAnyKeyCommitsNothing(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		for _, level := range d.Levels() {
			for _, lost := range abc {
				for _, rival := range []error{nil, once.Retryable(assert.AnError)} { // the second leaves no row
					err := l.batch(abc, func(context.Context) error {
						d.Exec(t, l.db, "UPDATE ginonce_records SET expires = 1 WHERE name = ?", []byte(lost))
						_, err := once.Do(t.Context(), l.Records, lost, func(context.Context) (bool, error) { return true, rival })
						require.ErrorIs(t, err, rival)
						return nil
					}, once.WithIsolation(level), once.WithLease(time.Hour))
					require.ErrorIs(t, err, once.ErrUnavailable)
					require.Len(t, failuresOf(t, err), 3)
					require.NoError(t, once.Forget(t.Context(), l.Records, lost))
					require.Empty(t, d.Column(t, l.db, "SELECT name FROM ginonce_records WHERE kind = 0"))
				}
			}
		}
		assert.Empty(t, l.allEntries())
	})
}

const childBatch = "GINONCE_TEST_CHILD_BATCH"

// As a child, the program enters a batch, says so, and commits once it has read a line.
func init() {
	words := strings.SplitN(os.Getenv(childBatch), " ", 2)
	if len(words) < 2 {
		return
	}
	d := sqltest.Database{Driver: words[0], DSN: words[1]}
	store, err := sqltest.OpenStore(context.Background(), d.Connect(&redistest.Program{}, 0), sqltest.Patient)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal((&ledger{Store: &testkit.Store{Records: store}, Database: d}).batch(abc, func(context.Context) error {
		fmt.Println("entered")
		_, _ = fmt.Scanln()
		return nil
	}, once.WithLease(shortLease)))
}

func batchInChild(t *testing.T, d sqltest.Database) *redistest.Child {
	child := redistest.StartChild(t, fmt.Sprint(childBatch, "=", d.Driver, " ", d.DSN))
	require.Equal(t, "entered", child.Hear())
	return child
}

func TestABatchIsKilledBeforeItsCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 3)
		batchInChild(t, d).End()
		l.completes(abc)
		assert.Equal(t, abc, l.allEntries())
		assert.NotContains(t, l.Log(), "doubt")
	})
}

func TestABatchThatIsKilledInItsCommitStopsNoOtherKey(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l, proxy := newLedger(t, d, 3, sqltest.Patient), redistest.NewProxy(t, d.Server.Addr)
		child := batchInChild(t, d.Via(proxy.Addr))
		caught, deliver := proxy.Detain(commit)
		child.Say("")
		testkit.Receive(t, caught)
		child.End()
		redistest.Await(t, "its lease has lapsed", func() bool {
			r, _ := once.Inspect(t.Context(), l.Records, "a")
			return r.State != once.Running
		})
		failures := failuresOf(t, l.batch([]string{"a", "b", "c", "d"}, nil))
		assert.Equal(t, slices.Repeat([]error{once.ErrInProgress}, 3), slices.Collect(maps.Values(failures)))
		deliver()
		l.completes(abc)
		assert.Equal(t, []string{"a", "b", "c", "d"}, l.allEntries())
	})
}

func TestABatchOutlastsLostReplies(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l, other := newLedger(t, d.Via(proxy.Addr), 3, sqltest.Patient), newLedger(t, d, 3, sqltest.Patient)
		require.NoError(t, l.batch(abc, func(context.Context) error { proxy.LoseReply(commit, nil); return nil }))

		// The claim lands unseen, and is undone long before its lease would lapse.
		keys := []string{"claimed"}
		proxy.LoseReply(jobsClaim(d), proxy.Down)
		require.ErrorIs(t, l.batch(keys, nil, once.WithLease(time.Hour)), once.ErrUnavailable)
		require.ErrorIs(t, other.batch(keys, nil), once.ErrInProgress)
		proxy.Up()
		other.completes(keys)

		// The endings wait for the database.
		require.NoError(t, once.DoBatch(t.Context(), l.Records, []string{"x", "y"}, func(context.Context, []string) error { proxy.Down(); return nil }, once.RerunOnFailure()))
		proxy.Up()
		other.completes([]string{"x", "y"})
		assert.Equal(t, append(abc, keys...), other.allEntries())
	})
}

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("%05d", i))
	}
	return keys
}

func TestABatchOfLargeRecordsTakesFewStatementsWhateverTheDefaults(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		if d.Dialect == sqlstore.PostgreSQL {
			d.DSN += "&default_transaction_isolation=serializable&synchronous_commit=off&default_query_exec_mode=simple_protocol"
		} else {
			d.DSN += "?interpolateParams=true&clientFoundRows=true&sql_mode='ANSI'"
		}
		proxy := redistest.NewProxy(t, d.Server.Addr)
		l, keys := newLedger(t, d.Via(proxy.Addr), 3, sqltest.Patient), numbered(400)
		notes := slices.Repeat([]once.Option{once.WithNote(strings.Repeat("n", 200), strings.Repeat("v", 200))}, 8)
		statements := proxy.Count("ginonce_records")
		require.ErrorIs(t, l.batch(keys, func(context.Context) error { return assert.AnError }, notes...), assert.AnError)
		require.NoError(t, l.batch(keys[:350], nil, notes...))
		require.NoError(t, l.batch(keys, nil, notes...))
		assert.Less(t, statements(), 200, "for 1,150 keys, and the renewals of a slow run")
		assert.Equal(t, keys, l.allEntries())
	})
}

func TestABatchCommitsAfterItsWorkHasChangedItsRole(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL|pgx", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 3, sqltest.Patient)
		require.NoError(t, l.batch(abc, func(ctx context.Context) error { return l.InTx(ctx, "SET LOCAL ROLE pg_monitor") }))
		assert.Equal(t, abc, l.allEntries())
	})
}

func TestTheLargestBatchOutlastsItsLeaseOnTheSmallestPool(t *testing.T) {
	t.Parallel()
	var claiming sync.Mutex // side by side, the batches would slow each other's claims
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		lease := 4 * shortLease // on a busy machine, a wave of claims or a round of renewals takes seconds
		l, other, keys := newLedger(t, d, 3, sqltest.Patient), newLedger(t, d, 3, sqltest.Patient), numbered(10_000)
		if d.Dialect == sqlstore.SQLite {
			other = l         // its one writer renews nothing, and only its own store knows that it lives
			keys = keys[:200] // the race detector makes it very slow
			lease /= 2
		}
		claiming.Lock()
		claimed := sync.OnceFunc(claiming.Unlock)
		defer claimed()
		require.NoError(t, l.batch(keys, func(context.Context) error {
			claimed()
			for _, wait := range []time.Duration{lease, 0} {
				held := map[string]error{keys[0]: once.ErrInProgress, keys[len(keys)/2]: once.ErrInProgress, keys[len(keys)-1]: once.ErrInProgress}
				assert.Equal(t, held, failuresOf(t, other.batch(slices.Collect(maps.Keys(held)), nil, once.WithWait(wait))))
			}
			return nil
		}, once.WithLease(lease)))
		require.NoError(t, other.batch(keys, nil))
		assert.True(t, slices.Equal(keys, l.allEntries()))
	})
}

func TestABatchRenewsOneLeaseAndSeesTheLossOfAnyKey(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		err := l.batch(numbered(20), func(ctx context.Context) error {
			redistest.Await(t, "it has renewed", func() bool { return len(l.partNames()) > 0 })
			assert.Len(t, d.Column(t, l.db, "SELECT DISTINCT owner FROM ginonce_records WHERE kind = 0"), 1)
			d.Exec(t, l.db, "DELETE FROM ginonce_records WHERE part = 0 AND name = ?", []byte("00013"))
			testkit.Receive(t, ctx.Done())
			assert.Len(t, l.partNames(), 1)
			return context.Cause(ctx)
		}, once.WithLease(shortLease))
		require.ErrorContains(t, err, "the lease was lost")
		assert.Empty(t, l.allEntries())
	})
}
