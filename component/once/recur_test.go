package once_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// runs is what a job has been run with.
type runs struct {
	mu     sync.Mutex
	inputs []int
	keys   []string
}

func (l *runs) note(ctx context.Context, in int) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inputs, l.keys = append(l.inputs, in), append(l.keys, once.ProviderKey(ctx))
	return in, nil
}

func (l *runs) seen() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.inputs)
}

func (l *runs) distinctKeys() int { return len(slices.Compact(slices.Sorted(slices.Values(l.keys)))) }

func (l *runs) behind(gate *testkit.Gate) func(context.Context, int) (int, error) {
	return func(ctx context.Context, in int) (int, error) {
		gate.Pass()
		return l.note(ctx, in)
	}
}

func ends(r trial, job *once.Job[int, int], want int) {
	r.Helper()
	got, err := resultOf(r, job)
	require.NoError(r, err)
	assert.Equal(r, want, got)
}

func cancel(r trial, job *once.Job[int, int]) {
	r.Helper()
	require.NoError(r, once.Cancel(r.Context(), r.store.Records, job.RecordID("k")))
}

func TestJobsRunAgain(t *testing.T) {
	onEveryStore(t, map[string]func(r trial){
		"Unique": func(r trial) {
			l, gate := new(runs), testkit.NewGate(r)
			job := define(r, l.behind(gate), once.Unique(0))
			start(r, job, 1)
			start(r, job, 2)
			runWorkers(r.T, r.store.Records, job)
			gate.Await(r)
			start(r, job, 3)
			gate.Open()
			ends(r, job, 1)
			start(r, job, 1)
			ends(r, job, 1)
			assert.Equal(r, []int{1, 1}, l.seen())
			assert.Equal(r, 2, l.distinctKeys())
		},
		"Unique with a cooldown": func(r trial) {
			l := new(runs)
			job := define(r, l.note, once.Unique(2*aDay))
			start(r, job, 1)
			cancel(r, job)
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 2)
			ends(r, job, 2)
			start(r, job, 3)
			ends(r, job, 2)
			assert.WithinDuration(r, time.Now().Add(2*aDay), recordOf(r, job).Expires, time.Minute)
		},
		"Latest": func(r trial) {
			l, gate := new(runs), testkit.NewGate(r)
			job := define(r, l.behind(gate), once.Latest(), once.WithLease(time.Hour))
			start(r, job, 1)
			start(r, job, 2)
			assert.Equal(r, once.Waiting, recordOf(r, job).State)
			require.ErrorIs(r, errorOf(job.Result(r.Context(), r.store.Records, "k")), once.ErrInProgress)
			runWorkers(r.T, r.store.Records, job)
			gate.Await(r)
			start(r, job, 3)
			start(r, job, 4)
			gate.Open()
			ends(r, job, 4)
			start(r, job, 4)
			ends(r, job, 4)
			assert.Equal(r, []int{2, 4, 4}, l.seen())
			assert.Equal(r, 3, l.distinctKeys())
			assert.WithinDuration(r, time.Now().Add(aDay), recordOf(r, job).Expires, time.Minute)
		},
		"Cancel drops the input that waits": func(r trial) {
			l := new(runs)
			job := define(r, l.note, once.Latest())
			start(r, job, 1)
			cancel(r, job)
			require.ErrorIs(r, errorOf(resultOf(r, job)), once.ErrAborted)
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 2)
			ends(r, job, 2)
			assert.Equal(r, []int{2}, l.seen())
		},
		"a run in doubt is followed, not replaced": func(r trial) {
			job := define(r, func(ctx context.Context, in int) (int, error) {
				return once.Step(ctx, "send", func(context.Context) (int, error) {
					if in == 1 {
						return 0, errTimeout
					}
					return in, nil
				})
			}, once.Latest())
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 1)
			awaitState(r.T, r.store.Records, job.RecordID("k"), once.InDoubt)
			start(r, job, 2)
			// The worker tries the run again after each back-off, and it shows as running meanwhile.
			awaitState(r.T, r.store.Records, job.RecordID("k"), once.InDoubt)
			var err error
			redistest.Await(r, "no attempt is under way", func() bool {
				err = once.Settle(r.Context(), r.store.Records, job.RecordID("k"), 1)
				return !errors.Is(err, once.ErrInProgress)
			})
			require.NoError(r, err)
			ends(r, job, 2)
		},
		"the last change is never lost": func(r trial) {
			var state, indexed, running atomic.Int32
			job := define(r, func(context.Context, int) (int, error) {
				assert.EqualValues(r, 1, running.Add(1), "runs overlap")
				defer running.Add(-1)
				indexed.Store(state.Load())
				return 0, nil
			}, once.Latest())
			runWorkers(r.T, r.store.Records, job)
			runWorkers(r.T, r.store.Records, job)
			for range 3 {
				testkit.Crowd(8, func(int) error {
					for range 10 {
						state.Add(1)
						redistest.Await(r, "a start is not refused as overload", func() bool { return job.Start(r.Context(), r.store.Records, "k", 0) == nil })
					}
					return nil
				})
				ends(r, job, 0)
				require.Equal(r, state.Load(), indexed.Load())
			}
		},
	})
}

// failingOn has l note each input, and fails for one.
func (l *runs) failingOn(bad int) func(context.Context, int) (int, error) {
	return func(ctx context.Context, in int) (int, error) {
		if _, _ = l.note(ctx, in); in == bad {
			return 0, errTimeout
		}
		return in, nil
	}
}

func TestJobsRunAgainByTheClock(t *testing.T) {
	withFakeClock(t, "an operator's result drops no input", func(r trial) {
		l := new(runs)
		job := define(r, l.failingOn(1), once.Latest())
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(3 * time.Minute)
		start(r, job, 2)
		require.ErrorContains(r, once.Settle(r.Context(), r.store.Records, job.RecordID("k"), 1), "no run has tried")
		pass(time.Hour)
		ends(r, job, 2)
	})
	withFakeClock(t, "a delay outlasts a back-off, and a later start", func(r trial) {
		l := new(runs)
		job := define(r, l.failingOn(1), once.Latest())
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(100 * time.Millisecond)
		for _, first := range []int{2, 4} {
			before := l.seen()
			start(r, job, first, once.WithDelay(time.Hour))
			start(r, job, first+1)
			pass(59 * time.Minute)
			assert.Equal(r, before, l.seen())
			assert.Equal(r, time.Minute, time.Until(recordOf(r, job).Due))
			pass(time.Minute + time.Second)
			assert.Equal(r, append(before, first+1), l.seen())
		}
	})
	withFakeClock(t, "new input does not end the wait after deaths", func(r trial) {
		hang, l := make(chan struct{}), new(runs)
		job := define(r, func(ctx context.Context, in int) (int, error) {
			_, err := once.Step(ctx, "read", func(ctx context.Context) (int, error) { return l.note(ctx, in) }, once.ReadOnly())
			<-hang
			return in, err
		}, once.Latest(), once.WithTimeout(time.Second))
		runWorkers(r.T, r.store.Records, job)
		for in := range 360 {
			start(r, job, in)
			pass(10 * time.Second)
		}
		assert.Len(r, l.seen(), 4)
		close(hang)
	})
	withFakeClock(t, "a debounce waits for quiet", func(r trial) {
		l := new(runs)
		job := define(r, l.note, once.Debounce(30*time.Second, 5*time.Minute))
		runWorkers(r.T, r.store.Records, job)
		for in := range 3 {
			start(r, job, in)
			wake(r, job)
			pass(29 * time.Second)
		}
		assert.Empty(r, l.seen())
		assert.Equal(r, time.Second, time.Until(recordOf(r, job).Due))
		pass(2 * time.Second)
		assert.Equal(r, []int{2}, l.seen())
		assert.Equal(r, []string{"started", "duplicate", "duplicate", "ran"}, r.store.Outcomes(event.KindJob))
	})
	withFakeClock(t, "but not past the longest wait", func(r trial) {
		l := new(runs)
		job := define(r, l.note, once.Debounce(30*time.Second, 95*time.Second))
		runWorkers(r.T, r.store.Records, job)
		for in := range 21 {
			start(r, job, in)
			pass(10 * time.Second)
		}
		assert.Equal(r, []int{9, 19}, l.seen())
		pass(21 * time.Second)
		assert.Equal(r, []int{9, 19, 20}, l.seen())
	})
	withFakeClock(t, "a cooldown counts from an abort too", func(r trial) {
		l := new(runs)
		job := define(r, func(ctx context.Context, in int) (int, error) {
			time.Sleep(time.Minute)
			_, _ = l.note(ctx, in)
			return 0, once.Abort(errSoldOut)
		}, once.Unique(10*time.Minute))
		runWorkers(r.T, r.store.Records, job)
		for in := range 14 {
			start(r, job, in)
			pass(time.Minute + time.Second)
		}
		assert.Equal(r, []int{0, 11}, l.seen())
		assert.Equal(r, 2, len(slices.DeleteFunc(r.store.Outcomes(event.KindJob), func(outcome string) bool { return outcome != "started" })))
	})
	withFakeClock(t, "new input replaces a run in its back-off, which stays", func(r trial) {
		l, reads := new(runs), 0
		job := define(r, func(ctx context.Context, in int) (int, error) {
			_, _ = once.Step(ctx, "read", func(context.Context) (int, error) { reads++; return 0, nil }, once.ReadOnly())
			if _, _ = l.note(ctx, in); in == 1 {
				return 0, errTimeout
			}
			return in, nil
		}, once.Latest())
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(3 * time.Minute)
		due, failed := recordOf(r, job).Due, len(l.seen())
		start(r, job, 2)
		pass(time.Until(due) - time.Second)
		assert.Len(r, l.seen(), failed)
		pass(2 * time.Second)
		assert.Equal(r, []int{2}, l.seen()[failed:])
		assert.Equal(r, []int{2, 2}, []int{reads, l.distinctKeys()})
	})
	for _, kind := range []string{"Latest", "Unique"} {
		withFakeClock(t, kind+" follows a cancelled run that is being undone", func(r trial) {
			l, option := new(runs), map[string]once.Option{"Latest": once.Latest(), "Unique": once.Unique(time.Hour)}[kind]
			job := define(r, func(ctx context.Context, in int) (int, error) {
				_, err := once.Step(ctx, "write", func(ctx context.Context) (int, error) { return l.note(ctx, in) },
					once.Undo(func(context.Context, int) error { time.Sleep(time.Minute); return nil }))
				if err == nil && in == 1 {
					err = once.RetryAfter(aDay, nil)
				}
				return in, err
			}, option)
			runWorkers(r.T, r.store.Records, job)
			start(r, job, 1)
			pass(time.Second)
			start(r, job, 2)
			cancel(r, job)
			pass(time.Second)
			start(r, job, 3)
			pass(2 * time.Minute)
			assert.Equal(r, []int{1, 3}, l.seen())
		})
	}
	withFakeClock(t, "Abort keeps the input that waits", func(r trial) {
		job := define(r, func(_ context.Context, in int) (int, error) {
			if time.Sleep(time.Second); in == 1 {
				return 0, once.Abort(errSoldOut)
			}
			return in, nil
		}, once.Latest())
		runWorkers(r.T, r.store.Records, job)
		start(r, job, 1)
		pass(time.Second / 2)
		start(r, job, 2)
		ends(r, job, 2)
		assert.Equal(r, []string{"aborted", "accepted", "done"}, eventsOf(recordOf(r, job)))
	})
}
