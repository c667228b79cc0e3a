package sqlstore_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestOneNamesBacklogLeavesAnotherATransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(pgx|MySQL)$", func(t *testing.T, d sqltest.Database) {
		const backlog = 16
		l := newLedger(t, d, 4, sqltest.Patient) // the workers have one transaction
		var begun atomic.Int32
		order, next := make(chan string, backlog+1), make(chan struct{})
		define := func(name string) *once.Job[int, bool] {
			return once.Define(name, func(ctx context.Context, _ int) (bool, error) {
				begun.Add(1)
				return once.Step(ctx, "write", succeeding(func(context.Context) { order <- name; <-next }), once.InTx())
			})
		}
		slow, other := define("slow"), define("other")
		for key := range backlog {
			require.NoError(t, slow.Start(t.Context(), l.Records, fmt.Sprint(key), key))
		}
		working, stop := context.WithCancel(t.Context())
		worker := testkit.Go(func() error { return once.Work(working, l.Records, slow, other) })
		redistest.Await(t, "the backlog has begun", func() bool { return begun.Load() == backlog })
		require.NoError(t, other.Start(t.Context(), l.Records, "k", 0))
		redistest.Await(t, "the other job has begun", func() bool { return begun.Load() > backlog })
		close(next)
		var names []string
		for range cap(order) {
			names = append(names, testkit.Receive(t, order))
		}
		assert.Contains(t, names[:backlog-1], "other")
		stop()
		require.NoError(t, testkit.Receive(t, worker))
	})
}

func TestAnUndoWithoutInTxIsToldTheCure(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|pgx)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		job := once.Define("order", func(ctx context.Context, _ int) (bool, error) {
			release := func(ctx context.Context, _ bool) error { return l.enter(ctx, "release") }
			_, err := once.Step(ctx, "reserve", succeeding(func(context.Context) {}), once.InTx(), once.Undo(release))
			require.NoError(t, err)
			return false, once.Abort(assert.AnError)
		})
		_, err := job.Do(t.Context(), l.Records, "k", 0)
		require.ErrorContains(t, err, "Undo(f, once.InTx())")
		assert.Zero(t, l.entries("release"))
	})
}
