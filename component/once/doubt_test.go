package once_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// trial is one key of a job, whose code a test may change between attempts.
type trial struct {
	*testing.T
	store *testkit.Store
}

func (r trial) id() string { return "job:checkout:" + r.Name() }

func (r trial) attempt(code job) error {
	checkout := once.Define("checkout", func(ctx context.Context, _ int) (string, error) { return code(ctx) })
	return errorOf(checkout.Do(r.Context(), r.store.Records, r.Name(), 1))
}

func (r trial) inspect() once.Record {
	found, err := once.Inspect(r.Context(), r.store.Records, r.id())
	require.NoError(r, err)
	return found
}

func (r trial) cancel() { require.NoError(r, once.Cancel(r.Context(), r.store.Records, r.id())) }

func (r trial) isListed() bool {
	doubts, err := once.ListInDoubt(r.Context(), r.store.Records)
	require.NoError(r, err)
	for _, found := range doubts {
		if found.Key == r.id() {
			return true
		}
	}
	return false
}

func everywhere(t *testing.T, trials map[string]func(r trial)) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) { tryAll(t, p.Store, trials) })
}

func tryAll(t *testing.T, store *testkit.Store, trials map[string]func(r trial)) {
	for name, try := range trials {
		t.Run(name, func(t *testing.T) { try(trial{t, store}) })
	}
}

// withFakeClock gives the test a store in memory.
func withFakeClock(t *testing.T, name string, try func(r trial)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { try(trial{t, testkit.On(recordtest.NewMemory())}) })
	})
}

func abortsOnError(code job) job {
	return func(ctx context.Context) (string, error) {
		result, err := code(ctx)
		if err != nil {
			err = once.Abort(err)
		}
		return result, err
	}
}

func charging(b *bank, opts ...once.Option) job {
	return func(ctx context.Context) (string, error) { return b.step(ctx, "charge", opts...) }
}

// inOrder runs each part, until one fails.
func inOrder(parts ...job) job {
	return func(ctx context.Context) (result string, err error) {
		for i := 0; i < len(parts) && err == nil; i++ {
			result, err = parts[i](ctx)
		}
		return result, err
	}
}

func TestACallThatIsTurnedAwayEndsNoDoubt(t *testing.T) {
	everywhere(t, map[string]func(trial){
		"a job that gives up is refunded": func(r trial) {
			b := newBank(losesAnswer, turnsAway)
			b.lags = true
			require.ErrorIs(r, r.attempt(charging(b)), errTimeout)
			require.ErrorIs(r, r.attempt(abortsOnError(charging(b))), once.ErrOutcomeUnknown)
			assert.Equal(r, 1, b.charges)
			require.ErrorIs(r, r.attempt(charging(b)), once.ErrAborted)
			assert.Zero(r, b.charges)
		},
		"no second provider is tried": func(r trial) {
			first, second := newBank(losesAnswer, turnsAway), newBank()
			first.lags = true
			fallsBack := func(ctx context.Context) (string, error) {
				receipt, err := first.step(ctx, "first")
				if errors.Is(err, errTooMany) {
					return second.step(ctx, "second")
				}
				return receipt, err
			}
			require.ErrorIs(r, r.attempt(fallsBack), errTimeout)
			require.ErrorIs(r, r.attempt(fallsBack), once.ErrOutcomeUnknown)
			require.NoError(r, r.attempt(fallsBack))
			assert.Equal(r, []int{1, 0}, []int{first.charges, second.charges})
		},
		"the job does not end": func(r trial) {
			b := newBank(losesCall, turnsAway)
			ignores := func(ctx context.Context) (string, error) { _, _ = b.step(ctx, "charge"); return "", nil }
			for range 2 {
				require.ErrorIs(r, r.attempt(ignores), once.ErrOutcomeUnknown)
			}
		},
		"a timeout that is marked Retryable keeps its key": func(r trial) {
			b := newBank(losesAnswer)
			marks := named("charge", func(ctx context.Context) (string, error) {
				receipt, err := b.charge(ctx)
				return receipt, once.Retryable(err)
			})
			require.ErrorIs(r, r.attempt(marks), errTimeout)
			require.NoError(r, r.attempt(marks))
			assert.Equal(r, 1, b.charges)
		},
	})
}

// payers has each way to charge with a look-up.
var payers = map[string]func(r trial, b *bank, opts ...once.Option) error{
	"DoOrRecover": func(r trial, b *bank, opts ...once.Option) error {
		return errorOf(once.DoOrRecover(r.Context(), r.store.Records, r.id(), b.charge, b.find, opts...))
	},
	"InSteps": func(r trial, b *bank, opts ...once.Option) error {
		return errorOf(once.Do(r.Context(), r.store.Records, r.id(), func(ctx context.Context) (string, error) {
			return once.StepOrRecover(ctx, "charge", b.charge, b.find, opts...)
		}, once.InSteps()))
	},
	"a job": func(r trial, b *bank, opts ...once.Option) error { return r.attempt(charging(b, opts...)) },
}

func TestTheLookUpComesBeforeEveryRerun(t *testing.T) {
	trials := map[string]func(trial){}
	for name, pay := range payers {
		trials[name] = func(r trial) {
			b := newBank(losesAnswer, turnsAway, turnsAway)
			b.lags = true
			err := pay(r, b)
			require.ErrorIs(r, err, errTimeout)
			require.NotErrorIs(r, err, once.ErrOutcomeUnknown)
			for range 2 {
				err = pay(r, b)
				require.ErrorIs(r, err, once.ErrOutcomeUnknown)
				require.ErrorIs(r, err, errTooMany)
			}
			b.lags = false
			b.forgetKeys()
			require.NoError(r, pay(r, b))
			assert.Equal(r, []int{1, 3, 1}, []int{b.charges, b.lookUps, b.distinctKeys()})
		}
		trials[name+" finds the decline"] = func(r trial) {
			b := newBank(losesDecline)
			require.ErrorIs(r, pay(r, b), errTimeout)
			err := pay(r, b)
			require.ErrorIs(r, err, errCardDeclined)
			require.NotErrorIs(r, err, once.ErrOutcomeUnknown)
			assert.Len(r, b.keys, 1)
			if name == "a job" {
				assert.ErrorIs(r, err, once.ErrAborted)
				return
			}
			require.NoError(r, pay(r, b))
			assert.Equal(r, []int{1, 2}, []int{b.charges, b.distinctKeys()})
		}
		trials[name+" is too late for a rerun"] = func(r trial) {
			b, window := newBank(losesAnswer), once.RerunWithin(time.Nanosecond)
			b.lags = true
			require.ErrorIs(r, pay(r, b, window), errTimeout)
			b.forgetKeys()
			require.ErrorIs(r, pay(r, b, window), once.ErrOutcomeUnknown)
			assert.True(r, r.isListed())
			b.lags = false
			require.NoError(r, pay(r, b, window))
			assert.Len(r, b.keys, 1)
		}
	}
	everywhere(t, trials)
}

func TestRerunsStopWhenTheProviderMayHaveForgottenItsKey(t *testing.T) {
	window, unhurried := once.RerunWithin(time.Hour), once.WithTimeout(24*time.Hour)
	for name, rerun := range map[string]func(r trial, b *bank) error{
		"Do": func(r trial, b *bank) error {
			return errorOf(once.Do(r.Context(), r.store.Records, r.id(), b.charge, window))
		},
		"a batch": func(r trial, b *bank) error {
			return once.DoBatch(r.Context(), r.store.Records, []string{r.id()}, func(ctx context.Context, _ []string) error {
				return errorOf(b.charge(ctx))
			}, window)
		},
		"a step": func(r trial, b *bank) error {
			return r.attempt(inOrder(named("slow", func(context.Context) (string, error) {
				time.Sleep(2 * time.Hour) // the window is the step's own
				return "", nil
			}, unhurried), named("charge", b.charge, window, once.RerunOnFailure(), unhurried)))
		},
		"an undo": func(r trial, b *bank) error {
			undo := once.Undo(func(ctx context.Context, _ string) error { return errorOf(b.charge(ctx)) }, window, unhurried)
			return r.attempt(inOrder(named("reserve", returns(""), undo), fails(once.Abort(errSoldOut))))
		},
	} {
		withFakeClock(t, name, func(r trial) {
			b := newBank(losesAnswer, turnsAway, losesAnswer)
			for range 3 {
				require.Error(r, rerun(r, b))
				time.Sleep(20 * time.Minute)
			}
			b.forgetKeys()
			err := rerun(r, b)
			require.ErrorIs(r, err, once.ErrOutcomeUnknown)
			assert.Equal(r, []int{3, 1}, []int{len(b.keys), b.charges})
			assert.Equal(r, time.Now().Unix(), b.deadline.Unix(), "a rerun's context ends with the window")
			assert.True(r, r.isListed())
		})
	}
	assert.ErrorContains(t, errorOf(do(t, testkit.Embedded(t).Store, never(t), once.RerunWithin(0))), "RerunWithin: 0s is not positive")
}

func TestABatchThatIsTurnedAwayLeavesItsKeysAsTheyWere(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		batch := func(opt once.Option, failure error, keys ...string) map[string]error {
			failed, _ := errors.AsType[*once.BatchError](once.DoBatch(t.Context(), p.Records, keys, func(context.Context, []string) error { return failure }, opt))
			require.NotNil(t, failed)
			return failed.Keys
		}
		reruns := once.RerunOnFailure()
		batch(reruns, errTimeout, "old")
		keys := batch(reruns, once.Retryable(errTooMany), "old", "new")
		require.ErrorIs(t, keys["old"], once.ErrOutcomeUnknown)
		require.ErrorIs(t, keys["old"], errTooMany)
		require.NotErrorIs(t, keys["new"], once.ErrOutcomeUnknown)
		require.ErrorIs(t, batch(once.RerunWithin(time.Nanosecond), nil, "old", "new")["old"], once.ErrOutcomeUnknown)

		require.NotErrorIs(t, batch(reruns, once.Reject(errCardDeclined), "old")["old"], once.ErrOutcomeUnknown)
		require.ErrorIs(t, errorOf(once.Inspect(t.Context(), p.Records, "old")), once.ErrNotFound)
	})
}

func TestAStepInDoubtThatMayStandHoldsNoUndoUp(t *testing.T) {
	checkout := func(b *bank, mail job, opts ...once.Option) job {
		return inOrder(charging(b), named("mail", mail, append(opts, once.NoUndo())...))
	}
	everywhere(t, map[string]func(trial){
		"cancelled": func(r trial) {
			b := newBank()
			require.ErrorIs(r, r.attempt(checkout(b, fails(errTimeout))), errTimeout)
			r.cancel()
			assert.False(r, r.isListed())
			require.ErrorIs(r, r.attempt(checkout(b, never(r.T), once.RerunOnFailure())), once.ErrAborted)
			assert.Zero(r, b.charges)
			assert.Equal(r, once.InDoubt, r.inspect().Steps[1].State)
		},
		"aborted": func(r trial) {
			b := newBank()
			require.ErrorIs(r, r.attempt(abortsOnError(checkout(b, fails(errTimeout)))), once.ErrAborted)
			assert.Zero(r, b.charges)
		},
		"a step that returns Abort is told of Reject": func(r trial) {
			b := newBank()
			err := r.attempt(inOrder(charging(b), named("ship", fails(once.Abort(errSoldOut)))))
			require.ErrorIs(r, err, once.ErrOutcomeUnknown)
			require.ErrorContains(r, err, "once.Reject")
			assert.Equal(r, 1, b.charges)
		},
	})
}

func TestAForgottenStepIsAsIfItHadNeverBegun(t *testing.T) {
	everywhere(t, map[string]func(trial){
		"it keeps its key": func(r trial) {
			b := newBank(losesCall, turnsAway, turnsAway)
			ships := named("ship", b.charge)
			require.ErrorIs(r, r.attempt(ships), errTimeout)
			require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), "ship"))
			for range 2 {
				require.NotErrorIs(r, r.attempt(ships), once.ErrOutcomeUnknown)
			}
			r.cancel()
			require.ErrorIs(r, r.attempt(ships), once.ErrAborted)
			assert.Equal(r, []int{3, 1}, []int{len(b.keys), b.distinctKeys()})
		},
		"unless it was rejected": func(r trial) {
			b := newBank(declinesCard)
			checkout := inOrder(named("reserve", returns("")), charging(b))
			require.ErrorIs(r, r.attempt(checkout), errCardDeclined)
			require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), "charge"))
			require.NoError(r, r.attempt(checkout))
			assert.Equal(r, 2, b.distinctKeys())
		},
	})
}

func TestAMarkNeverLeavesItsCall(t *testing.T) {
	store := testkit.Embedded(t).Store
	for name, mark := range map[string]error{
		"Reject": once.Reject(errCardDeclined), "Retryable": once.Retryable(errTooMany), "RetryAfter": once.RetryAfter(time.Second, nil),
	} {
		_, err := once.Do(t.Context(), store.Records, name, named("outer", func(ctx context.Context) (string, error) {
			return once.Do(ctx, store.Records, "inner", fails(mark))
		}), once.InSteps())
		require.ErrorIs(t, err, mark)
		found, err := once.Inspect(t.Context(), store.Records, name)
		require.NoError(t, err)
		assert.Equal(t, once.InDoubt, found.State, name)
		require.ErrorIs(t, errorOf(once.Inspect(t.Context(), store.Records, "inner")), once.ErrNotFound)
	}
	assert.NoError(t, once.Reject(nil))
}

func TestANestedCallsRefusalDoesNotSayThatNothingRan(t *testing.T) {
	store := testkit.Embedded(t).Records
	for _, refusal := range []error{once.ErrUnavailable, once.ErrInProgress, once.ErrMismatch, once.ErrResultUnreadable} {
		nested := fmt.Errorf("%w: %w", refusal, errTimeout)
		for _, err := range []error{
			errorOf(once.Do(t.Context(), store, refusal.Error(), fails(nested))),
			once.DoBatch(t.Context(), store, []string{"batch"}, func(context.Context, []string) error { return nested }, once.RerunOnFailure()),
		} {
			require.ErrorIs(t, err, once.ErrOutcomeUnknown)
			require.ErrorIs(t, err, errTimeout)
			require.NotErrorIs(t, err, refusal)
		}
	}
}

type wrapping struct{ cause error }

func (e *wrapping) Error() string { return e.cause.Error() }
func (e *wrapping) Unwrap() error { return e.cause }

func TestANilPointerAsAnErrorIsAFailure(t *testing.T) {
	var null *wrapping
	trials := map[string]func(trial){}
	for name, code := range map[string]job{
		"a job": fails(null), "Abort": fails(once.Abort(null)), "Reject": fails(once.Reject(null)), "a step": named("a", fails(null)),
	} {
		trials[name] = func(r trial) {
			require.ErrorContains(r, r.attempt(code), "nil *once_test.wrapping")
			assert.NotEqual(r, once.Running, r.inspect().State)
		}
	}
	everywhere(t, trials)
}

// An earlier release marked a step in doubt as failed once a rerun was turned away, and let the work go on.
func TestWorkThatWentOnPastDoubtKeepsItsPathAndIsReported(t *testing.T) {
	goOn := func(r trial, first, second *bank) job {
		fallsBack := func(ctx context.Context) (string, error) {
			if receipt, err := first.step(ctx, "first"); !errors.Is(err, errTooMany) {
				return receipt, err
			}
			return inOrder(func(ctx context.Context) (string, error) { return second.step(ctx, "second") }, fails(errTooMany))(ctx)
		}
		require.ErrorIs(r, r.attempt(fallsBack), errTimeout)
		backend := runner.Of(r.store.Records).Backend
		found, _ := backend.Read(r.Context(), r.id())
		passed := *found
		passed.Steps = []record.Step{{Name: "first", State: record.StepFailed, Result: errTooMany.Error(), Doubted: true, Undo: record.HasUndo}}
		_, _ = backend.Swap(r.Context(), r.id(), found, &passed)

		require.ErrorIs(r, r.attempt(fallsBack), errTooMany)
		assert.Equal(r, []int{1, 1, 1}, []int{len(first.keys), len(second.keys), r.store.Logged("past a step in doubt")})
		assert.Equal(r, once.InDoubt, r.inspect().Steps[0].State)
		r.cancel()
		return fallsBack
	}
	withFakeClock(t, "the look-up settles it if nothing rests on it", func(r trial) {
		first := newBank(losesAnswer)
		require.ErrorIs(r, r.attempt(goOn(r, first, newBank(turnsAway))), once.ErrAborted)
		assert.Zero(r, first.charges)
	})
	withFakeClock(t, "otherwise an operator does", func(r trial) {
		first, second := newBank(losesCall), newBank()
		fallsBack := goOn(r, first, second)
		require.ErrorIs(r, r.attempt(fallsBack), once.ErrOutcomeUnknown)
		assert.True(r, r.isListed())
		require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), "first"))
		require.ErrorIs(r, r.attempt(fallsBack), once.ErrAborted)
		assert.Equal(r, []int{1, 0}, []int{len(first.keys), second.charges})
	})
}
