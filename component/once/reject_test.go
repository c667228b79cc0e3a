package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
)

func TestAJobKeepsARejection(t *testing.T) {
	everywhere(t, map[string]func(trial){
		"with no effect it aborts": func(r trial) {
			b := newBank(declinesCard)
			checkout := inOrder(named("check", returns(""), once.ReadOnly()), func(ctx context.Context) (string, error) {
				return "", fmt.Errorf("checkout: %w", errorOf(b.step(ctx, "charge")))
			})
			for range 2 {
				err := r.attempt(checkout)
				require.ErrorIs(r, err, once.ErrAborted)
				require.ErrorIs(r, err, errCardDeclined)
			}
			assert.Len(r, b.keys, 1)
		},
		"so does the job's own": func(r trial) {
			require.ErrorIs(r, r.attempt(fails(once.Reject(errSoldOut))), once.ErrAborted)
		},
		"after an effect it is reported at once": func(r trial) {
			stock, b := newBank(), newBank(declinesCard)
			checkout := inOrder(func(ctx context.Context) (string, error) { return stock.step(ctx, "reserve") }, charging(b))
			for range 2 {
				err := r.attempt(checkout)
				require.ErrorIs(r, err, once.ErrInProgress)
				require.ErrorIs(r, err, errCardDeclined)
				require.ErrorContains(r, err, "once.Abort")
				assert.True(r, r.isListed())
			}
			assert.Equal(r, 1, r.store.Logged(`needs its author or an operator" id=`+r.id()))
			require.ErrorIs(r, r.attempt(abortsOnError(checkout)), once.ErrAborted)
			assert.Equal(r, []int{0, 1}, []int{stock.charges, len(b.keys)})
		},
		"the job may go on": func(r trial) {
			first, second := newBank(declinesCard), newBank(turnsAway)
			fallsBack := func(ctx context.Context) (string, error) {
				_, declined := first.step(ctx, "first")
				require.ErrorIs(r, declined, errCardDeclined)
				receipt, err := second.step(ctx, "second")
				if err != nil {
					err = errors.Join(declined, err)
				}
				return receipt, err
			}
			require.NotErrorIs(r, r.attempt(fallsBack), once.ErrAborted, "the second bank has not said no")
			require.NoError(r, r.attempt(fallsBack))
			assert.Equal(r, []int{1, 1}, []int{len(first.keys), second.charges})
		},
		"not that of an independent step": func(r trial) {
			b := newBank(declinesCard)
			require.NotErrorIs(r, r.attempt(charging(b, once.Independent())), once.ErrAborted)
			require.NoError(r, r.attempt(charging(b, once.Independent())))
			assert.Equal(r, 2, b.distinctKeys())
		},
		"an undo's waits for an operator": func(r trial) {
			stock, refunds := newBank(), newBank(declinesCard)
			refund := once.Undo(func(ctx context.Context, _ string) error { return errorOf(refunds.charge(ctx)) }, once.RerunOnFailure())
			checkout := inOrder(func(ctx context.Context) (string, error) { return stock.step(ctx, "reserve") },
				named("charge", returns(""), refund), fails(once.Abort(errSoldOut)))
			for range 2 {
				err := r.attempt(checkout)
				require.ErrorIs(r, err, errCardDeclined)
				require.ErrorContains(r, err, "operator")
				assert.True(r, r.isListed())
			}
			assert.Equal(r, []int{1, 1}, []int{stock.charges, len(refunds.keys)})
			require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), "undo:charge"))
			require.ErrorIs(r, r.attempt(checkout), once.ErrAborted)
			assert.Equal(r, []int{0, 1}, []int{stock.charges, refunds.charges})
		},
	})
}

func TestOutsideAJobARejectionIsKeptOnlyIfTheWorkGoesOn(t *testing.T) {
	everywhere(t, map[string]func(trial){"": func(r trial) {
		b := newBank(declinesCard, declinesCard)
		run := func(code job) string { return outcome(inSteps(r.T, r.store, code)) }
		assert.Equal(r, errCardDeclined.Error(), run(named("a", b.charge)))
		run(thenFails(steps(b.charge, returns("invoice"))))
		assert.Equal(r, errCardDeclined.Error()+",invoice", run(steps(never(r.T), never(r.T))))
		assert.Equal(r, 2, b.distinctKeys())
	}})
}

func TestAStepThatADeployAddsDoesNotRunAfterTheDecision(t *testing.T) {
	trials := map[string]func(trial){}
	for name, option := range map[string]once.Option{"Added": once.Added(), "ReadOnly": once.ReadOnly()} {
		for before, failure := range map[string]error{"": nil, " and rejected": once.Reject(errSoldOut), " and turned away": once.Retryable(errTooMany)} {
			trials[name+before] = func(r trial) {
				b := newBank()
				require.ErrorIs(r, r.attempt(inOrder(charging(b), fails(errTimeout))), errTimeout)
				if failure != nil {
					err := r.attempt(abortsOnError(inOrder(named("screen", fails(failure), option), charging(b))))
					require.ErrorIs(r, err, once.ErrInProgress)
					assert.NotContains(r, err.Error(), "ForgetStep", "that would lose the refund")
				}
				r.cancel()
				require.ErrorIs(r, r.attempt(func(ctx context.Context) (string, error) {
					screen := never(r.T)
					if name == "ReadOnly" {
						screen = func(context.Context) (string, error) { return "no", once.Reject(errSoldOut) }
					}
					result, err := once.Step(ctx, "screen", screen, option)
					assert.Equal(r, []any{"", nil}, []any{result, err})
					return b.step(ctx, "charge")
				}), once.ErrAborted)
				assert.Zero(r, b.charges)
			}
		}
	}
	everywhere(t, trials)
}

func TestAReadOnlyStepHasNoEffect(t *testing.T) {
	check := func(fn job) job { return named("check", fn, once.ReadOnly()) }
	everywhere(t, map[string]func(trial){
		"it is never in doubt": func(r trial) {
			require.ErrorIs(r, r.attempt(check(func(context.Context) (string, error) {
				assert.Empty(r, r.inspect().Steps, "its start is stored")
				return "", errTimeout
			})), errTimeout)
			assert.Panics(r, func() { _ = r.attempt(check(func(context.Context) (string, error) { panic("a bug") })) })
			require.ErrorContains(r, r.attempt(check(returns(strings.Repeat("x", 1<<20)))), "cannot be kept")
			assert.False(r, r.isListed())
			require.NoError(r, r.attempt(check(returns("fine"))))
		},
		"its result and its failure are kept": func(r trial) {
			for _, fns := range [][]job{{returns("A"), fails(errTimeout)}, {never(r.T), never(r.T)}} {
				require.ErrorIs(r, r.attempt(func(ctx context.Context) (string, error) {
					assert.Equal(r, "A", outcome(named("a", fns[0], once.ReadOnly())(ctx)))
					assert.ErrorIs(r, errorOf(named("b", fns[1], once.ReadOnly())(ctx)), errTimeout)
					return named("c", fails(once.Retryable(errTooMany)))(ctx)
				}), errTooMany)
			}
		},
		"a deploy may add and remove it": func(r trial) {
			b := newBank()
			require.ErrorIs(r, r.attempt(inOrder(check(returns("")), charging(b), fails(errTimeout))), errTimeout)
			require.NoError(r, r.attempt(inOrder(named("another", returns(""), once.ReadOnly()), charging(b))))
		},
		"it prevents no cancel": func(r trial) {
			require.ErrorIs(r, r.attempt(inOrder(check(returns("")), fails(errTimeout))), errTimeout)
			r.cancel()
			require.ErrorIs(r, r.attempt(never(r.T)), once.ErrAborted)
		},
		"it takes no undo": func(r trial) {
			require.ErrorContains(r, r.attempt(charging(newBank(), once.ReadOnly())), "both Undo and ReadOnly")
		},
	})
}

func TestNoStepKeepsACancelledJobFromItsUndos(t *testing.T) {
	forget := func(r trial, step string) {
		require.NoError(r, once.ForgetStep(r.Context(), r.store.Records, r.id(), step))
	}
	trials := map[string]func(trial){
		"a check that failed, and that the job went on from": func(r trial) {
			b := newBank()
			payOut := func(ctx context.Context) (string, error) {
				if _, err := once.Step(ctx, "check", fails(errTimeout), once.ReadOnly(), once.Independent()); err == nil {
					return once.Step(ctx, "pay", never(r.T))
				}
				return inOrder(charging(b), fails(errTimeout))(ctx)
			}
			require.ErrorIs(r, r.attempt(payOut), errTimeout)
			r.cancel()
			require.ErrorIs(r, r.attempt(payOut), once.ErrAborted)
			assert.Zero(r, b.charges)
		},
		"a new check whose result the job needs": func(r trial) {
			b := newBank()
			require.ErrorIs(r, r.attempt(inOrder(charging(b), fails(errTimeout))), errTimeout)
			r.cancel()
			screened := func(option once.Option) job {
				return func(ctx context.Context) (string, error) {
					if verdict, _ := once.Step(ctx, "screen", returns("fine"), option); verdict != "fine" {
						return "", once.Abort(errSoldOut)
					}
					return b.step(ctx, "charge")
				}
			}
			require.ErrorContains(r, r.attempt(screened(once.Added())), `"screen" gave zero and nil`)
			require.ErrorIs(r, r.attempt(screened(once.ReadOnly())), once.ErrAborted)
			assert.Zero(r, b.charges)
		},
		"one in doubt that a deploy lets stand": func(r trial) {
			require.ErrorIs(r, r.attempt(abortsOnError(named("mail", fails(errTimeout)))), once.ErrOutcomeUnknown)
			require.ErrorIs(r, r.attempt(named("mail", never(r.T), once.NoUndo())), once.ErrAborted)
		},
	}
	for name, rerun := range map[string]error{"turned away": once.Retryable(errTooMany), "rejected": once.Reject(errSoldOut), "in doubt": errTimeout} {
		trials["one that was forgotten, and then "+name] = func(r trial) {
			b := newBank()
			checkout := func(mail job) job { return inOrder(named("mail", mail, once.NoUndo()), charging(b), fails(errTimeout)) }
			require.ErrorIs(r, r.attempt(checkout(returns(""))), errTimeout)
			forget(r, "mail")
			require.ErrorIs(r, r.attempt(checkout(fails(rerun))), once.ErrInProgress)
			r.cancel()
			require.ErrorIs(r, r.attempt(checkout(never(r.T))), once.ErrAborted)
			assert.Zero(r, b.charges)
		}
	}
	everywhere(t, trials)
}
