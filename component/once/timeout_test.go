package once_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func untilEnded(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func TestAContextEndsAtItsTimeLimit(t *testing.T) {
	looksUp := func(opts ...once.Option) job {
		return func(ctx context.Context) (string, error) {
			return once.StepOrRecover(ctx, "charge", fails(errTimeout), func(ctx context.Context) (string, bool, error) {
				<-ctx.Done()
				return "", false, nil
			}, opts...)
		}
	}
	sleeps := func(context.Context) (string, error) { time.Sleep(10 * time.Minute); return "", nil }
	for name, c := range map[string]struct {
		code job
		opts []once.Option
		want time.Duration
	}{
		"a step":              {code: named("s", untilEnded, once.ReadOnly()), want: 15 * time.Minute},
		"between steps":       {code: inOrder(sleeps, named("s", sleeps, once.ReadOnly()), untilEnded), want: 35 * time.Minute},
		"Define sets a step":  {code: named("s", untilEnded, once.ReadOnly()), opts: []once.Option{once.WithTimeout(time.Hour)}, want: time.Hour},
		"and what is between": {code: untilEnded, opts: []once.Option{once.WithTimeout(time.Second)}, want: time.Second},
		"a step's own wins":   {code: named("s", untilEnded, once.ReadOnly(), once.WithTimeout(time.Hour)), opts: []once.Option{once.WithTimeout(time.Second)}, want: time.Hour},
		"a look-up":           {code: looksUp(once.WithTimeout(time.Minute)), want: time.Minute},
	} {
		withFakeClock(t, name, func(r trial) {
			job := define(r, func(ctx context.Context, _ int) (string, error) { return c.code(ctx) }, c.opts...)
			if name == "a look-up" {
				_, _ = job.Do(r.Context(), r.store.Records, "k", 1)
			}
			began := time.Now()
			require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", 1)), once.ErrInProgress)
			assert.Equal(r, c.want, time.Since(began))
		})
	}
}

func TestAJobThatHangsIsGivenUp(t *testing.T) {
	withFakeClock(t, "and set aside", func(r trial) {
		hang := make(chan struct{})
		began := make(chan time.Time, 10)
		job := define(r, func(ctx context.Context, hangs bool) (string, error) {
			return once.Step(ctx, "export", func(context.Context) (string, error) {
				if hangs {
					began <- time.Now()
					<-hang
				}
				return "exported", nil
			}, once.RerunOnFailure())
		}, once.WithWorkers(1), once.WithTimeout(time.Minute))
		runWorkers(r.T, r.store.Records, job)
		go func() { _ = once.Watch(r.Context(), r.store.Records, 10*time.Second, nil) }()
		start(r, job, true)
		pass(89 * time.Second)
		require.NoError(r, job.Start(r.Context(), r.store.Records, "other", false))
		pass(2 * time.Second)
		assert.Equal(r, "exported", outcome(job.Result(r.Context(), r.store.Records, "other")), "the worker is free")
		assert.Regexp(r, `is given up" id=job:.* step=export limit=1m0s`, r.store.Log())
		assert.Contains(r, recordOf(r, job).Failure, `the step "export" has passed its time limit of 1m0s`)
		assert.Zero(r, r.store.Logged("left unfinished"))

		pass(135 * time.Second)
		assert.Equal(r, 1, r.store.Logged("left unfinished"), "Watch reports the second death")
		wake(r, job)
		require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", true)), once.ErrInProgress)
		pass(87 * time.Minute)
		require.Len(r, began, 5)
		last := <-began
		for _, wait := range []time.Duration{time.Second, time.Minute, 10 * time.Minute, time.Hour} {
			const limitGraceAndLease = 100 * time.Second
			next := <-began
			assert.WithinRange(r, next.Add(-limitGraceAndLease), last.Add(wait-time.Second), last.Add(wait+wait/10+time.Second))
			last = next
		}
		close(hang)
		pass(time.Second)
		assert.Equal(r, once.Done, recordOf(r, job).State, "as after a pause, the latest attempt still has the record")
	})
	withFakeClock(t, "jobs that have died together come back apart", func(r trial) {
		hang := make(chan struct{})
		job := define(r, func(context.Context, int) (int, error) { <-hang; return 0, nil }, once.WithTimeout(time.Second))
		runWorkers(r.T, r.store.Records, job)
		for _, key := range numbered(20) {
			require.NoError(r, job.Start(r.Context(), r.store.Records, key, 1))
		}
		pass(5 * time.Minute)
		var due []time.Time
		for _, key := range numbered(20) {
			found, err := once.Inspect(r.Context(), r.store.Records, job.RecordID(key))
			require.NoError(r, err)
			due = append(due, found.Due)
		}
		assert.Greater(r, slices.MaxFunc(due, time.Time.Compare).Sub(slices.MinFunc(due, time.Time.Compare)), 15*time.Second)
		close(hang)
	})
	withFakeClock(t, "one that waits for an operator backs off", func(r trial) {
		hang := make(chan struct{})
		var runs atomic.Int32
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			runs.Add(1)
			return once.Step(ctx, "charge", func(context.Context) (string, error) { <-hang; return "", errTimeout })
		}, once.WithTimeout(time.Second))
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(time.Hour)
		assert.Less(r, runs.Load(), int32(20))
		assert.Equal(r, once.InDoubt, recordOf(r, job).State)
		close(hang)
	})
	withFakeClock(t, "and has one copy", func(r trial) {
		hang := make(chan struct{})
		var runs atomic.Int32
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			if runs.Add(1) > 1 {
				<-hang
			}
			return once.Step(ctx, "charge", fails(errTimeout))
		})
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(50 * time.Minute)
		assert.EqualValues(r, 2, runs.Load())
		close(hang)
	})
}

func TestATransactionThatHangsRollsBack(t *testing.T) {
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		r, hang := trial{t, sqltest.Open(t, db)}, testkit.NewGate(t)
		d.Exec(t, db, "CREATE TABLE orders (name VARCHAR(40) PRIMARY KEY)")
		var calls atomic.Int32
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			return once.Step(ctx, "insert", func(ctx context.Context) (string, error) {
				err := d.InTx(ctx, "INSERT INTO orders VALUES ('book')")
				if calls.Add(1) == 1 {
					hang.Pass()
					return "too late", nil
				}
				return "stored", err
			}, once.InTx(), once.WithTimeout(500*time.Millisecond))
		}, once.WithWorkers(1), once.WithLease(time.Second))
		runWorkers(t, r.store.Records, job)
		start(r, job, 1)
		assert.Equal(t, "stored", outcome(resultOf(r, job)))
		hang.Open()
		assert.Equal(t, []string{"book"}, d.Column(t, db, "SELECT name FROM orders"))
		assert.Positive(t, r.store.Logged("step=insert"))
	})
}

func TestAContextThatTheJobHasEndedIsNoOutage(t *testing.T) {
	overdue := func(b *bank, second job) job {
		deadline := time.Now().Add(time.Minute)
		return func(ctx context.Context) (string, error) {
			ctx, cancel := context.WithDeadline(ctx, deadline)
			defer cancel()
			charge := func(ctx context.Context) (string, error) {
				return once.StepOrRecover(ctx, "charge", b.charge, func(ctx context.Context) (string, bool, error) {
					if ctx.Err() != nil {
						return "", false, ctx.Err()
					}
					return b.find(ctx)
				}, once.Undo(b.refund))
			}
			_, err := inOrder(charge, second)(ctx)
			if ctx.Err() != nil {
				err = once.Abort(ctx.Err())
			}
			return "", err
		}
	}
	withFakeClock(t, "during a step", func(r trial) {
		b := newBank()
		require.ErrorIs(r, r.attempt(overdue(b, named("ask", untilEnded, once.ReadOnly()))), once.ErrAborted)
		assert.Zero(r, b.charges)
	})
	withFakeClock(t, "before a step", func(r trial) {
		b := newBank()
		code := overdue(b, named("ask", fails(once.RetryAfter(time.Hour, nil)), once.ReadOnly()))
		require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
		pass(time.Hour)
		require.ErrorIs(r, r.attempt(code), once.ErrAborted)
		assert.Zero(r, b.charges)
	})
	withFakeClock(t, "with a step in doubt", func(r trial) {
		b := newBank(losesAnswer)
		code := overdue(b, named("ship", never(r.T)))
		require.ErrorIs(r, r.attempt(code), errTimeout)
		pass(time.Hour)
		require.ErrorIs(r, r.attempt(code), once.ErrAborted)
		assert.Equal(r, []int{0, 1}, []int{b.charges, b.lookUps})
	})
	withFakeClock(t, "but its caller's is", func(r trial) {
		b := newBank()
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		code := overdue(b, named("ask", untilEnded, once.ReadOnly()))
		job := define(r, func(ctx context.Context, _ int) (string, error) { return code(ctx) })
		require.ErrorIs(r, errorOf(job.Do(ctx, r.store.Records, "k", 1)), once.ErrInProgress)
		assert.Equal(r, 1, b.charges)
	})
}

func TestAWorkerThatStopsStartsNoStepOfAnInnerJob(t *testing.T) {
	withFakeClock(t, "in memory", func(r trial) {
		inner := once.Define("inner", func(ctx context.Context, _ int) (string, error) {
			return inOrder(named("first", func(context.Context) (string, error) { time.Sleep(10 * time.Second); return "", nil }), named("second", never(r.T)))(ctx)
		})
		outer := define(r, func(ctx context.Context, in int) (string, error) {
			return once.Step(ctx, "inner", func(ctx context.Context) (string, error) { return inner.Do(ctx, r.store.Records, "k", in) }, once.RerunOnFailure())
		})
		start(r, outer, 1)
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		require.NoError(r, once.Work(ctx, r.store.Records, outer))
		assert.Equal(r, once.Interrupted, recordOf(r, inner).State)
		assert.Len(r, recordOf(r, inner).Steps, 1)
	})
}

func TestTheErrorOfAnUnmetStepNamesItsCauses(t *testing.T) {
	withFakeClock(t, "in memory", func(r trial) {
		require.Error(r, r.attempt(inOrder(named("a", returns("")), fails(errTimeout))))
		for _, code := range []job{fails(once.Abort(errSoldOut)), named("b", never(r.T))} {
			err := r.attempt(code)
			require.ErrorContains(r, err, "deadline")
			require.ErrorContains(r, err, "map")
		}
	})
}
