package once_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

var errUndecided = errors.New("the bank has not decided")

const aDay = 24 * time.Hour

// onEveryStore is everywhere for trials with workers, and has Redis Cluster too.
func onEveryStore(t *testing.T, trials map[string]func(r trial)) {
	sqltest.Patiently(t, func(t *testing.T, p *sqltest.Fixture) { tryAll(t, p.Store, trials) })
	t.Run("cluster", func(t *testing.T) { tryAll(t, testkit.Open(t, redistest.StartCluster(t, false).URL()), trials) })
}

// define gives a trial a job of its own name.
func define[In, Out any](r trial, run func(context.Context, In) (Out, error), opts ...once.Option) *once.Job[In, Out] {
	return once.Define(r.Name()[max(len(r.Name())-100, 0):], run, opts...)
}

func start[In, Out any](r trial, job *once.Job[In, Out], in In, opts ...once.Option) {
	r.Helper()
	require.NoError(r, job.Start(r.Context(), r.store.Records, "k", in, opts...))
}

func resultOf[In, Out any](r trial, job *once.Job[In, Out]) (Out, error) {
	return job.Result(r.Context(), r.store.Records, "k", once.WithWait(time.Minute))
}

func recordOf[In, Out any](r trial, job *once.Job[In, Out]) once.Record {
	r.Helper()
	found, err := once.Inspect(r.Context(), r.store.Records, job.RecordID("k"))
	require.NoError(r, err)
	return found
}

func wake[In, Out any](r trial, job *once.Job[In, Out]) {
	r.Helper()
	require.NoError(r, once.Wake(r.Context(), r.store.Records, job.RecordID("k")))
}

// pass lets fake time go by.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pending is a payment that the bank decides later.
type pending struct {
	decided atomic.Bool
	asked   atomic.Int32
	after   time.Duration
}

func (p *pending) ask(context.Context) (string, error) {
	if p.asked.Add(1); !p.decided.Load() {
		return "", once.RetryAfter(p.after, errUndecided)
	}
	return "paid", nil
}

func (p *pending) await(ctx context.Context, _ int) (string, error) {
	paid, err := once.Step(ctx, "paid", p.ask, once.ReadOnly())
	if err != nil {
		return "", fmt.Errorf("order 7: %w", err)
	}
	return paid, nil
}

func TestAJobWaitsForItsWebhook(t *testing.T) {
	onEveryStore(t, map[string]func(r trial){
		"after the attempt": func(r trial) {
			p := &pending{after: aDay}
			job := define(r, p.await)
			_, err := job.Do(r.Context(), r.store.Records, "k", 1)
			require.ErrorIs(r, err, once.ErrInProgress)
			require.ErrorIs(r, err, errUndecided)
			waiting := recordOf(r, job)
			assert.Equal(r, once.Waiting, waiting.State)
			assert.WithinDuration(r, time.Now().Add(aDay), waiting.Due, time.Minute)
			require.ErrorIs(r, errorOf(job.Result(r.Context(), r.store.Records, "k")), once.ErrInProgress)

			runWorkers(r.T, r.store.Records, job)
			p.decided.Store(true)
			wake(r, job)
			wake(r, job)
			assert.Equal(r, "paid", outcome(resultOf(r, job)))
			wake(r, job)
			assert.EqualValues(r, 2, p.asked.Load())
			assert.NotContains(r, r.store.Log(), "level=WARN msg=\"ginonce: a job failed")
		},
		"during the attempt": func(r trial) {
			p, asked := &pending{after: aDay}, testkit.NewGate(r)
			job := define(r, func(ctx context.Context, in int) (string, error) {
				paid, err := p.await(ctx, in)
				asked.Pass()
				return paid, err
			}, once.WithLease(time.Hour)) // so that only the attempt's own ending can deliver the wake in time
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 1)
			asked.Await(r)
			p.decided.Store(true)
			wake(r, job)
			asked.Open()
			assert.Equal(r, "paid", outcome(resultOf(r, job)))
		},
		"a delay is not ended": func(r trial) {
			job := define(r, func(context.Context, int) (string, error) { return "sent", nil })
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 1, once.WithDelay(aDay))
			start(r, job, 1)
			wake(r, job)
			require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", 1)), once.ErrInProgress)
			assert.WithinDuration(r, time.Now().Add(aDay), recordOf(r, job).Due, time.Minute)
			require.NoError(r, once.Cancel(r.Context(), r.store.Records, job.RecordID("k")))
			require.ErrorIs(r, errorOf(resultOf(r, job)), once.ErrAborted)
		},
		"the longest wait": func(r trial) {
			p := &pending{after: 1<<63 - 1}
			job := define(r, p.await)
			require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", 1)), errUndecided)
			assert.Greater(r, time.Until(recordOf(r, job).Due), 99*365*aDay)
			require.NoError(r, job.Start(r.Context(), r.store.Records, "later", 1, once.WithDelay(100*365*aDay)))
		},
		"nothing is there": func(r trial) {
			job := define(r, new(pending).await)
			require.ErrorIs(r, once.Wake(r.Context(), r.store.Records, job.RecordID("k")), once.ErrNotFound)
			require.ErrorIs(r, errorOf(resultOf(r, job)), once.ErrNotFound)
			require.NoError(r, errorOf(once.Do(r.Context(), r.store.Records, r.Name(), returns("no job"))))
			require.ErrorIs(r, once.Wake(r.Context(), r.store.Records, r.Name()), once.ErrNotFound)
		},
	})
}

func TestWaitsGoByTheClock(t *testing.T) {
	withFakeClock(t, "RetryAfter is due within a second, and is no failure", func(r trial) {
		p := &pending{after: 10 * time.Minute}
		job := define(r, p.await)
		runWorkers(r.T, r.store.Records, job)
		watch(r.T, r.store, nil)
		start(r, job, 1)
		pass(10*time.Minute - time.Second)
		assert.EqualValues(r, 1, p.asked.Load())
		pass(2 * time.Second)
		assert.EqualValues(r, 2, p.asked.Load())
		assert.Empty(r, r.store.Log())
		assert.Equal(r, []string{"waiting", "waiting"}, r.store.Outcomes(event.KindJob))
		assert.Equal(r, []string{"waiting", "waiting"}, r.store.Outcomes(event.KindStep))
	})
	withFakeClock(t, "a delay", func(r trial) {
		p := &pending{after: aDay}
		job := define(r, p.await)
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1, once.WithDelay(time.Minute))
		pass(time.Minute - time.Millisecond)
		assert.Zero(r, p.asked.Load())
		pass(time.Second)
		assert.EqualValues(r, 1, p.asked.Load())
	})
	withFakeClock(t, "seven days are reported", func(r trial) {
		p := &pending{after: 30 * aDay}
		job := define(r, p.await)
		require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", 1)), errUndecided)
		reportedAfter := func(d time.Duration) int {
			pass(d)
			ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
			defer cancel()
			worked := testkit.Go(func() error { return once.Work(ctx, r.store.Records, job) })
			_ = once.Watch(ctx, r.store.Records, 5*time.Second, nil)
			<-worked
			return r.store.Logged("level=ERROR")
		}
		assert.Zero(r, reportedAfter(7*aDay-time.Minute))
		assert.Equal(r, 1, reportedAfter(time.Minute))
		assert.Equal(r, 1, reportedAfter(aDay))
		assert.EqualValues(r, 1, p.asked.Load())
	})
	withFakeClock(t, "with a step in doubt it is a failure", func(r trial) {
		errs := []error{errTimeout, once.RetryAfter(time.Hour, errTooMany), once.RetryAfter(0, errTooMany)}
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			defer func() { errs = errs[1:] }()
			return once.Step(ctx, "charge", fails(errs[0]), once.RerunOnFailure())
		})
		for _, wait := range []time.Duration{time.Second, time.Hour, time.Second} {
			_, _ = job.Do(r.Context(), r.store.Records, "k", 1)
			assert.InEpsilon(r, wait, time.Until(recordOf(r, job).Due), 0.21)
			pass(wait)
		}
		assert.Equal(r, 3, r.store.Logged("a job failed"))
	})
	withFakeClock(t, "a wait that the job has gone on from is a failure", func(r trial) {
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			_, err := once.Step(ctx, "ask", fails(once.RetryAfter(aDay, nil)))
			_, _ = once.Step(ctx, "other", returns(""))
			return "", err
		})
		_, _ = job.Do(r.Context(), r.store.Records, "k", 1)
		assert.Equal(r, 1, r.store.Logged("a job failed"))
	})
	withFakeClock(t, "Do does not lengthen a back-off, and a finished step resets it", func(r trial) {
		first := once.Retryable(errTooMany)
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			return inOrder(named("first", fails(first)), named("second", fails(once.Retryable(errTooMany))))(ctx)
		})
		for range 12 {
			require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", 1)), errTooMany)
		}
		assert.LessOrEqual(r, time.Until(recordOf(r, job).Due), time.Second)
		runWorkers(r.T, r.store.Records, job)
		pass(5 * time.Minute)
		due := recordOf(r, job).Due
		require.Greater(r, time.Until(due), 10*time.Second)
		_, _ = job.Do(r.Context(), r.store.Records, "k", 1)
		assert.Equal(r, due, recordOf(r, job).Due)
		first = nil
		wake(r, job)
		synctest.Wait()
		assert.LessOrEqual(r, time.Until(recordOf(r, job).Due), time.Second)
	})
	withFakeClock(t, "a new job goes before retries, which do not starve", func(r trial) {
		var retries, fresh atomic.Int32
		job := define(r, func(_ context.Context, failing bool) (int32, error) {
			time.Sleep(100 * time.Millisecond)
			if failing {
				retries.Add(1)
				return 0, errTimeout
			}
			fresh.Add(1)
			return retries.Load(), nil
		}, once.WithWorkers(1))
		for _, key := range numbered(100) {
			_, _ = job.Do(r.Context(), r.store.Records, "old "+key, true)
		}
		pass(time.Minute)
		for _, key := range numbered(100) {
			require.NoError(r, job.Start(r.Context(), r.store.Records, key, false))
		}
		retries.Store(0)
		runWorkers(r.T, r.store.Records, job)
		pass(4050 * time.Millisecond)
		assert.Equal(r, []int32{30, 10}, []int32{fresh.Load(), retries.Load()})
	})
}

func TestAnIndependentUndoHoldsNoEarlierOneUp(t *testing.T) {
	trials := map[string]func(r trial){}
	for name, takeBack := range map[string]func() error{
		"waits":       func() error { return once.RetryAfter(aDay, errUndecided) },
		"fails":       func() error { return once.Retryable(errTooMany) },
		"is in doubt": func() error { return errTimeout },
		"is rejected": func() error { return once.Reject(errCardDeclined) },
		"panics":      func() error { panic("at the bank") },
	} {
		trials[name] = func(r trial) {
			released, mended := 0, false
			code := abortsOnError(inOrder(
				named("reserve", returns(""), once.Undo(func(context.Context, string) error { released++; return nil })),
				named("charge", returns(""), once.Undo(func(context.Context, string) error {
					if mended {
						return nil
					}
					return takeBack()
				}, once.RerunOnFailure(), once.Independent())),
				fails(errSoldOut)))
			for range 2 {
				require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
				assert.Equal(r, 1, released)
			}
			if name == "waits" {
				assert.Equal(r, once.Waiting, r.inspect().State)
			}
			if mended = true; name == "is rejected" {
				require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
				require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), "undo:charge"))
			}
			require.ErrorIs(r, r.attempt(code), once.ErrAborted)
			assert.Equal(r, 1, released)
		}
	}
	trials["the earliest wait counts"] = func(r trial) {
		waits := func(d time.Duration) once.Option {
			return once.Undo(func(context.Context, string) error { return once.RetryAfter(d, nil) }, once.Independent())
		}
		code := abortsOnError(inOrder(named("a", returns(""), waits(aDay)), named("b", returns(""), waits(time.Hour)), named("c", returns(""), waits(aDay)), fails(errSoldOut)))
		require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
		assert.WithinDuration(r, time.Now().Add(time.Hour), r.inspect().Due, time.Minute)
	}
	trials["also beside one in doubt"] = func(r trial) {
		takeBack, release := errTimeout, func(context.Context, string) error { return once.Retryable(errTooMany) }
		code := abortsOnError(inOrder(
			named("reserve", returns(""), once.Undo(release)),
			named("charge", returns(""), once.Undo(func(context.Context, string) error { return takeBack }, once.RerunOnFailure(), once.Independent())),
			fails(errSoldOut)))
		require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
		takeBack = once.RetryAfter(aDay, errUndecided)
		require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
		assert.WithinDuration(r, time.Now(), r.inspect().Due, time.Minute)
	}
	everywhere(t, trials)
}

func TestAJobKnowsAndLogsItsNotes(t *testing.T) {
	withFakeClock(t, "in a worker", func(r trial) {
		job := define(r, func(ctx context.Context, _ int) (string, error) {
			return once.Step(ctx, "read", func(ctx context.Context) (string, error) {
				return "", once.Retryable(errors.New(once.Note(ctx, "request")))
			})
		})
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1, once.WithNote("request", "r-17"))
		pass(100 * time.Millisecond)
		assert.Contains(r, r.store.Log(), "error=r-17 notes.request=r-17")
		assert.Empty(r, once.Note(r.Context(), "request"))
	})
}

func TestOptionsOfJobsAreRefusedElsewhere(t *testing.T) {
	r := testkit.Embedded(t)
	ctx, store := t.Context(), r.Records
	run := func(context.Context, int) (int, error) { return 0, nil }
	plain, latest := once.Define("plain", run), once.Define("latest", run, once.Latest())
	for want, err := range map[string]error{
		"WithDelay: -1s is negative":              plain.Start(ctx, store, "k", 1, once.WithDelay(-time.Second)),
		"is over 100 years":                       plain.Start(ctx, store, "k", 1, once.WithDelay(101*365*aDay)),
		"WithDelay is an option of a job's Start": errorOf(plain.Do(ctx, store, "k", 1, once.WithDelay(0))),
		"WithTimeout is an option of Define":      plain.Start(ctx, store, "k", 1, once.WithTimeout(time.Second)),
		"are options of Define":                   errorOf(once.Do(ctx, store, "k", never(t), once.Latest())),
		"Result takes only the option WithWait":   errorOf(plain.Result(ctx, store, "k", once.WithLabel("x"))),
		"WithWait: -1s is negative":               errorOf(plain.Result(ctx, store, "k", once.WithWait(-time.Second))),
		"use Start and Result":                    errorOf(latest.Do(ctx, store, "k", 1)),
		"runs only on a worker":                   errorOf(latest.Run(ctx, 1)),
		"takes any input":                         latest.Start(ctx, store, "k", 1, once.WithFingerprint("x")),
		"works only in a job":                     errorOf(once.Do(ctx, store, "k", named("s", never(t), once.WithTimeout(time.Second)), once.InSteps())),
		"WithTimeout: 0s is not positive":         errorOf(once.Do(ctx, store, "k", named("s", never(t), once.WithTimeout(0)), once.InSteps())),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, r.Keys())
	for want, opts := range map[string][]once.Option{
		"Unique: the cooldown -1s is negative":                               {once.Unique(-time.Second)},
		"Debounce: the quiet time -1s is negative":                           {once.Debounce(-time.Second, 0)},
		"Debounce: the longest wait, 1s, is shorter than the quiet time, 2s": {once.Debounce(2*time.Second, time.Second)},
		"it may have only one of Unique, Latest and Debounce":                {once.Latest(), once.Unique(0)},
		"WithDelay is an option of a job's Start":                            {once.WithDelay(time.Second)},
		"WithTimeout: -1s is not positive":                                   {once.WithTimeout(-time.Second)},
		"WithWait: -1s is negative":                                          {{}, once.WithWait(-time.Second)},
	} {
		assert.PanicsWithValue(t, `once: Define "x": `+want, func() { once.Define("x", run, opts...) })
	}
}
