package once_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// countingTakes is a process's view of a store in memory.
type countingTakes struct {
	*recordtest.Memory
	takes atomic.Int32
}

func (c *countingTakes) Take(ctx context.Context, wants []record.Want) ([]record.Due, error) {
	c.takes.Add(1)
	return c.Memory.Take(ctx, wants)
}

func TestIdleWorkersAskTwiceASecondAndBeginWithinOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, began := &countingTakes{Memory: recordtest.NewMemory()}, make(chan time.Time, 1)
		var jobs []once.AnyJob
		var last *once.Job[int, bool]
		for i := range 50 {
			last = once.Define(fmt.Sprint(i), func(context.Context, int) (bool, error) { began <- time.Now(); return true, nil })
			jobs = append(jobs, last)
		}
		runWorkers(t, runner.NewHandle(backend, report.New(), ""), jobs...)
		time.Sleep(time.Minute - time.Millisecond)
		assert.EqualValues(t, 120, backend.takes.Load())

		time.Sleep(2 * time.Millisecond)
		started := time.Now()
		require.NoError(t, last.Start(t.Context(), runner.NewHandle(backend.Memory, report.New(), ""), "from another process", 1))
		assert.Less(t, (<-began).Sub(started), time.Second)
	})
}

func inMemory() *testkit.Store {
	return &testkit.Store{Records: runner.NewHandle(recordtest.NewMemory(), report.New(), "")}
}

func TestRepeatsAndMismatchesLeaveAJobsBackOffAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := inMemory().Records
		var attempts []time.Time
		job := once.Define("failing", func(context.Context, int) (bool, error) {
			attempts = append(attempts, time.Now())
			return false, assert.AnError
		})
		runWorkers(t, store, job)
		for range 4 * 70 {
			require.NoError(t, job.Start(t.Context(), store, "k", 1))
			_, err := job.Do(t.Context(), store, "k", 2)
			require.ErrorIs(t, err, once.ErrMismatch)
			time.Sleep(time.Second / 4)
			synctest.Wait()
		}
		require.Len(t, attempts, 7)
		for i, wait := 1, time.Second; i < len(attempts); i, wait = i+1, 2*wait {
			assert.WithinRange(t, attempts[i], attempts[i-1].Add(wait*4/5), attempts[i-1].Add(wait+time.Second))
		}
	})
}

func TestAJobGoesOnIfItsOwnerWakesFromAPauseAndThenDies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := inMemory()
		owner, wake, again := newFlaky(store), testkit.NewGate(t), make(chan time.Time, 1)
		var died atomic.Pointer[time.Time]
		job := once.Define("two", func(ctx context.Context, _ int) (bool, error) {
			if _, err := once.Step(ctx, "plain", func(context.Context) (bool, error) { wake.Pass(); return true, nil }); err != nil {
				return false, err
			}
			return once.Step(ctx, "rerun", func(context.Context) (bool, error) {
				if died.CompareAndSwap(nil, new(time.Now())) {
					owner.paused.Store(true)
					<-t.Context().Done()
					runtime.Goexit()
				}
				again <- time.Now()
				return true, nil
			}, once.RerunOnFailure())
		})
		owner.paused.Store(true)
		go func() { _, _ = job.Do(t.Context(), owner.Records, "k", 1) }()
		runWorkers(t, store.Records, job)
		time.Sleep(30 * time.Second)
		owner.paused.Store(false)
		wake.Open()
		assert.WithinDuration(t, <-again, *died.Load(), 12*time.Second)
	})
}

func TestALapseThatCancelsAStepIsNoReasonToAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFlaky(inMemory())
		job := once.Define("timid", func(ctx context.Context, _ int) (bool, error) {
			if _, err := once.Step(ctx, "charge", func(ctx context.Context) (bool, error) {
				if server.paused.Load() {
					<-ctx.Done()
				}
				return true, ctx.Err()
			}, once.RerunOnFailure(), once.NoUndo()); err != nil {
				return false, once.Abort(err)
			}
			return true, nil
		})
		server.paused.Store(true)
		_, err := job.Do(t.Context(), server.Records, "k", 1)
		require.ErrorIs(t, err, once.ErrInProgress)
		server.paused.Store(false)
		_, err = job.Do(t.Context(), server.Records, "k", 1)
		require.NoError(t, err)
	})
}

func TestAFrozenStoreKeepsNoPlaceFromAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, ran := inMemory().Records, make(chan time.Time, 1)
		job := once.Define("shared", func(context.Context, int) (bool, error) { ran <- time.Now(); return true, nil })
		runWorkers(t, runner.NewHandle(frozen{recordtest.NewMemory()}, report.New(), ""), job)
		synctest.Wait()
		runWorkers(t, healthy, job)
		started := time.Now()
		require.NoError(t, job.Start(t.Context(), healthy, "k", 1))
		assert.WithinDuration(t, started, <-ran, time.Second)
	})
}

type frozen struct{ *recordtest.Memory }

func (frozen) Take(context.Context, []record.Want) ([]record.Due, error) {
	time.Sleep(10 * time.Second)
	return nil, once.ErrUnavailable
}

func TestWorkersServeAnyNumberOfNamesAndPlaces(t *testing.T) {
	serve := func(t *testing.T, store once.Store) {
		var jobs []once.AnyJob
		var last *once.Job[int, bool]
		for i := range 501 {
			last = once.Define(fmt.Sprint(i), func(context.Context, int) (bool, error) { return true, nil }, once.WithWorkers(math.MaxInt))
			jobs = append(jobs, last)
		}
		require.NoError(t, last.Start(t.Context(), store, "k", 1))
		runWorkers(t, store, jobs...)
		awaitState(t, store, last.RecordID("k"), once.Done)
	}
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) { serve(t, r.Records) })
	sqltest.Each(t, "^(SQLite WAL|PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		serve(t, sqltest.Open(t, d.Connect(t, 4), sqltest.Patient).Records) // the race detector slows SQLite's parser
	})
}

func TestACorrectedRequestIsNoSuccessUnlessItsJobsEndIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := inMemory()
		server := newFlaky(store)
		server.paused.Store(true)
		job := once.Define("pay", func(ctx context.Context, card string) (bool, error) {
			if card == "bad" {
				return false, once.Abort(errCardDeclined)
			}
			time.Sleep(time.Minute) // past the lease
			return true, once.Cancel(ctx, store.Records, "request")
		})
		serve := func(card string, answer record.Verdict) error {
			work := record.NewWork(record.KindHTTP)
			work.ID, work.InSteps, work.Fingerprint = "request", true, card
			attempt, _, err := runner.Of(server.Records).Begin(t.Context(), &work)
			require.NoError(t, err)
			attempt.Bind(context.WithCancelCause(t.Context()))
			ctx, err := attempt.Start()
			require.NoError(t, err)
			_, _ = job.Run(ctx, card)
			return attempt.Finish(record.Ending{Verdict: answer})
		}
		require.NoError(t, serve("bad", record.VerdictInDoubt))
		require.ErrorIs(t, serve("good", record.VerdictDone), once.ErrOutcomeUnknown)
	})
}
