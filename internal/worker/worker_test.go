package worker_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// These tests run in a synctest bubble, on the back end in memory, so their sleeps take no time.
// Those of package once run workers on real servers.

func workFor(t *testing.T, store once.Store, d time.Duration, job once.AnyJob) {
	ctx, stop := context.WithTimeout(t.Context(), d)
	defer stop()
	require.NoError(t, once.Work(ctx, store, job))
}

func TestAWorkerTakesNoMoreJobsThanItHasPlacesFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := recordtest.NewMemory()
		store := testkit.On(m).Records
		var ended atomic.Int32
		job := once.Define("slow", func(context.Context, int) (bool, error) {
			time.Sleep(time.Second)
			ended.Add(1)
			return true, nil
		}, once.WithWorkers(3))
		for n := range 10 {
			require.NoError(t, job.Start(t.Context(), store, strconv.Itoa(n), n))
		}

		workFor(t, store, 1500*time.Millisecond, job)
		assert.EqualValues(t, 6, ended.Load(), "the second three end after the worker was told to stop")
		left, err := m.Take(t.Context(), []record.Want{{Name: "slow", Count: 10, Lease: time.Second}})
		require.NoError(t, err)
		assert.Len(t, left, 4, "another worker can have the rest at once")
	})
}

func TestAnEntryWithoutAJobIsRemovedOnlyAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := recordtest.NewMemory()
		store := testkit.On(m).Records
		job := once.Define("lost", func(context.Context, int) (bool, error) { return true, nil })
		_, err := m.Schedule(t.Context(), "lost", job.RecordID("k"), 0)
		require.NoError(t, err)
		names := func() int {
			backlogs, err := m.Backlogs(t.Context())
			require.NoError(t, err)
			return len(backlogs)
		}

		workFor(t, store, record.OrphanGrace-time.Second, job)
		assert.Equal(t, 1, names(), "its record may yet land")
		workFor(t, store, 3*time.Second, job)
		assert.Zero(t, names())
	})
}
