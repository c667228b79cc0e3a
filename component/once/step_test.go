package once_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func inSteps(t *testing.T, store *testkit.Store, fn job, opts ...once.Option) (string, error) {
	return do(t, store, fn, append(opts, once.InSteps())...)
}

// steps is a job that runs the given ones, named a, b and so on, whatever their errors.
func steps(fns ...job) job {
	return func(ctx context.Context) (string, error) {
		var results []string
		for i, fn := range fns {
			results = append(results, outcome(once.Step(ctx, string(rune('a'+i)), fn)))
		}
		return strings.Join(results, ","), nil
	}
}

// thenFails is fn, and then a failure outside its steps.
func thenFails(fn job) job {
	return func(ctx context.Context) (string, error) {
		_, _ = fn(ctx)
		return "", assert.AnError
	}
}

func states(t *testing.T, store *testkit.Store) string {
	found, err := once.Inspect(t.Context(), store.Records, "k")
	text := outcome(string(found.State), err)
	for _, step := range found.Steps {
		text += fmt.Sprint(" ", step.Name, ":", step.State)
	}
	return text
}

func TestStepsResume(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		input := once.WithFingerprint("input")
		_, err := inSteps(t, r.Store, thenFails(steps(returns("A"))), input)
		require.ErrorIs(t, err, assert.AnError)
		assert.Equal(t, "interrupted a:done", states(t, r.Store))
		doubts, err := once.ListInDoubt(t.Context(), r.Records)
		require.NoError(t, err)
		assert.Empty(t, doubts)

		_, err = inSteps(t, r.Store, fails(once.Retryable(errDeclined)), input)
		require.ErrorIs(t, err, errDeclined)
		_, err = inSteps(t, r.Store, never(t))
		require.ErrorIs(t, err, once.ErrMismatch, "nothing frees a record that has a finished step")
		_, err = do(t, r.Store, never(t), input)
		require.ErrorIs(t, err, once.ErrOutcomeUnknown, "a deploy without InSteps")

		assert.Equal(t, "A,B", outcome(inSteps(t, r.Store, steps(never(t), returns("B")), input)))
		assert.Equal(t, "A,B", outcome(inSteps(t, r.Store, never(t), input)))
		assert.Equal(t, "done a:done b:done", states(t, r.Store))
		assert.Equal(t, []string{"ran", "replayed", "ran"}, r.Outcomes(event.KindStep))
		assert.Empty(t, r.Log())
	})
}

func TestAStepInDoubtStopsTheRunUntilAnOperatorDecides(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx := t.Context()
		for _, second := range []job{fails(errDeclined), never(t)} {
			_, err := inSteps(t, r.Store, func(ctx context.Context) (string, error) {
				result, _ := steps(returns("A"), second, never(t))(ctx)
				assert.ErrorIs(t, once.StartOver(ctx), once.ErrOutcomeUnknown)
				return result, nil
			})
			require.ErrorIs(t, err, once.ErrOutcomeUnknown)
		}
		assert.Equal(t, "in_doubt a:done b:in_doubt", states(t, r.Store))
		assert.Equal(t, 1, r.Logged("a record is in doubt"))
		found, _ := once.Inspect(ctx, r.Records, "k")

		require.ErrorIs(t, once.SettleStep(ctx, r.Records, "k", "z", "x"), once.ErrNotFound)
		require.ErrorIs(t, once.SettleStep(ctx, r.Records, "k", "a", "x"), once.ErrSettled)
		require.NoError(t, once.ForgetStep(ctx, r.Records, "k", "b"))
		assert.Equal(t, "interrupted a:done b:failed", states(t, r.Store))
		_, _ = inSteps(t, r.Store, steps(never(t), func(ctx context.Context) (string, error) {
			assert.Equal(t, found.Steps[1].ProviderKey, once.ProviderKey(ctx))
			require.ErrorIs(t, once.ForgetStep(ctx, r.Records, "k", "b"), once.ErrInProgress)
			return "", errDeclined
		}))
		require.NoError(t, once.SettleStep(ctx, r.Records, "k", "b", "by hand"))
		assert.Equal(t, "A,by hand,C", outcome(inSteps(t, r.Store, steps(never(t), never(t), returns("C")))))
	})
}

func TestWorkCannotSkipAFinishedStep(t *testing.T) {
	r := testkit.Embedded(t)
	_, _ = inSteps(t, r.Store, thenFails(steps(returns("A"), returns("B"))))
	assert.Contains(t, outcome(inSteps(t, r.Store, steps(never(t)))), `skipped the finished step "b"`)
	assert.Equal(t, "in_doubt a:done b:done", states(t, r.Store))
	require.NoError(t, once.ForgetStep(t.Context(), r.Records, "k", "b"))
	assert.Equal(t, "A", outcome(inSteps(t, r.Store, steps(never(t)))))
}

func TestAFailureIsKeptOnlyIfTheRunGoesOn(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		declined := fails(once.Retryable(errDeclined))
		_, _ = inSteps(t, r.Store, thenFails(steps(returns("A"), declined)))
		_, _ = inSteps(t, r.Store, func(ctx context.Context) (string, error) {
			brief, cancel := context.WithCancel(ctx)
			_, _ = once.Step(brief, "b", func(ctx context.Context) (string, error) { cancel(); return "", once.Retryable(ctx.Err()) })
			return once.Step(ctx, "c", never(t))
		})
		_, _ = inSteps(t, r.Store, thenFails(steps(never(t), declined, returns("refund"))))
		assert.Equal(t, "A,the bank hung up,refund", outcome(inSteps(t, r.Store, steps(never(t), never(t), never(t)))))
	})
}

func TestTheProviderKeysOfSteps(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		names, seen := map[string]string{}, ""
		see := func(ctx context.Context) { // gives each new key the next letter
			key := once.ProviderKey(ctx)
			require.Regexp(t, "^[0-9a-f]{32}$", key)
			names[key] = cmp.Or(names[key], string(rune('A'+len(names))))
			seen += names[key]
		}
		attempt := func(err error, startOver bool) {
			_, _ = inSteps(t, r.Store, func(work context.Context) (string, error) {
				see(work)
				_, _ = once.StepOrRecover(work, "charge", func(ctx context.Context) (string, error) {
					assert.Equal(t, once.ProviderKey(ctx), once.ProviderKey(work))
					see(ctx)
					return "", err
				}, func(ctx context.Context) (string, bool, error) { see(ctx); return "", false, nil })
				if startOver {
					assert.NoError(t, once.StartOver(work))
				}
				return "", assert.AnError
			})
			seen += " "
		}
		attempt(once.Retryable(errDeclined), false)
		attempt(once.Reject(errDeclined), false)
		attempt(errDeclined, false)
		assert.Equal(t, "interrupted charge:interrupted", states(t, r.Store))
		attempt(once.Retryable(errDeclined), false)
		attempt(once.Reject(errDeclined), false)
		attempt(nil, true)
		attempt(nil, false)
		assert.Equal(t, "AB AB AC ACC ACC AD EF ", seen)
	})
}

func TestANestedJobHidesTheOuterWork(t *testing.T) {
	r := testkit.Embedded(t)
	assert.Contains(t, outcome(inSteps(t, r.Store, steps(func(step context.Context) (string, error) {
		return once.Do(step, r.Records, "inner", func(ctx context.Context) (string, error) {
			assert.NotEqual(t, once.ProviderKey(step), once.ProviderKey(ctx))
			return outcome(once.Step(ctx, "x", never(t))), nil
		})
	}))), "InSteps")
	assert.Empty(t, once.ProviderKey(t.Context()))
}

func TestAStepsResultPassesThroughJSONOnTheFirstRun(t *testing.T) {
	_, err := inSteps(t, testkit.Embedded(t).Store, func(ctx context.Context) (string, error) {
		result, err := once.Step(ctx, "a", func(context.Context) (any, error) { return []int{1}, nil })
		assert.Equal(t, []any{1.0}, result)
		return "", err
	})
	assert.NoError(t, err)
}

func TestMisuseIsRefusedBeforeTheStepRuns(t *testing.T) {
	r := testkit.Embedded(t)
	step := func(ctx context.Context, name string, opts ...once.Option) error {
		return errorOf(once.Step(ctx, name, never(t), opts...))
	}
	assert.ErrorContains(t, step(t.Context(), "a"), "InSteps")
	assert.ErrorContains(t, once.StartOver(t.Context()), "InSteps")
	for cause, misuse := range map[string]func(context.Context) error{
		"used before": func(ctx context.Context) error { _, _ = once.Step(ctx, "a", returns("")); return step(ctx, "a") },
		"nested": func(ctx context.Context) (err error) {
			_, _ = once.Step(ctx, "a", func(ctx context.Context) (string, error) { err = step(ctx, "b"); return "", nil })
			return err
		},
		"parallel": func(work context.Context) (err error) {
			_, _ = once.Step(work, "a", func(context.Context) (string, error) {
				err = <-testkit.Go(func() error { return step(work, "b") })
				return "", nil
			})
			return err
		},
		"no transactions":   func(ctx context.Context) error { return step(ctx, "a", once.InTx()) },
		"takes only":        func(ctx context.Context) error { return step(ctx, "a", once.WithLease(time.Hour)) },
		"want 1 to 255":     func(ctx context.Context) error { return step(ctx, "") },
		"function is nil":   func(ctx context.Context) error { return errorOf(once.Step[int](ctx, "a", nil)) },
		"after StartOver":   func(ctx context.Context) error { return errors.Join(once.StartOver(ctx), step(ctx, "a")) },
		"unexported fields": func(ctx context.Context) error { return errorOf(once.Step(ctx, "a", neverGives[secret](t))) },
		"holds a chan int":  func(ctx context.Context) error { return errorOf(once.Step(ctx, "a", neverGives[[]chan int](t))) },
		"holds a error": func(ctx context.Context) error {
			return errorOf(once.Step(ctx, "a", neverGives[struct{ Err error }](t)))
		},
		"may have 1000 steps": func(ctx context.Context) error {
			for i := range 1000 {
				require.NoError(t, errorOf(once.Step(ctx, fmt.Sprint(i), returns(""))))
			}
			return step(ctx, "one more")
		},
	} {
		_, err := once.Do(t.Context(), r.Records, cause, func(ctx context.Context) (string, error) {
			assert.ErrorContains(t, misuse(ctx), cause)
			assert.Error(t, step(ctx, "the next"))
			return "", nil
		}, once.InSteps())
		assert.ErrorIs(t, err, once.ErrOutcomeUnknown, cause)
	}
}

func neverGives[T any](t *testing.T) func(context.Context) (T, error) {
	return func(context.Context) (result T, _ error) {
		t.Error("the step ran")
		return result, nil
	}
}

func TestAResultPastTheLimitRepeatsNoEffect(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		for _, fn := range []job{returns(strings.Repeat("x", 1<<20)), never(t)} {
			_, err := inSteps(t, r.Store, func(ctx context.Context) (string, error) { return once.Step(ctx, "a", fn, once.RerunOnFailure()) })
			require.ErrorIs(t, err, once.ErrResultUnreadable)
		}
		assert.Equal(t, "in_doubt a:in_doubt", states(t, r.Store))
		require.NoError(t, once.SettleStep(t.Context(), r.Records, "k", "a", "short"))
		assert.Equal(t, "short", outcome(inSteps(t, r.Store, steps(never(t)))))
	})
}

func TestAllResultsTogetherHaveALimit(t *testing.T) {
	large := slices.Repeat([]job{returns(strings.Repeat("x", 1<<20-2))}, 9)
	_, err := inSteps(t, testkit.Real(t).Store, steps(large...))
	assert.ErrorContains(t, err, `the step "i" is in doubt`)
}

func TestAStepsOwnTimeoutLeavesRoomToUndo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that the time cannot be up before the step has begun
		assert.Equal(t, "refunded", outcome(inSteps(t, inMemory(), func(ctx context.Context) (string, error) {
			brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			_, _ = once.Step(brief, "ship", func(ctx context.Context) (string, error) { <-ctx.Done(); return "", once.Retryable(ctx.Err()) })
			return once.Step(ctx, "refund", returns("refunded"))
		})))
	})
}

func TestAStepThatHasBeenInDoubtKeepsItsRecord(t *testing.T) {
	r := testkit.Embedded(t)
	for _, err := range []error{errDeclined, once.Retryable(errDeclined)} {
		_, _ = inSteps(t, r.Store, func(ctx context.Context) (string, error) {
			return once.Step(ctx, "a", fails(err), once.RerunOnFailure())
		})
	}
	assert.ErrorIs(t, errorOf(inSteps(t, r.Store, never(t), once.WithFingerprint("another"))), once.ErrMismatch)
}
