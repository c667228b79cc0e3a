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
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// named is a job of one step.
func named(name string, fn job, opts ...once.Option) job {
	return func(ctx context.Context) (string, error) { return once.Step(ctx, name, fn, opts...) }
}

// inTurn is a job that runs others until one fails.
func inTurn(jobs ...job) job {
	return func(ctx context.Context) (string, error) {
		var results []string
		for _, fn := range jobs {
			result, err := fn(ctx)
			if err != nil {
				return "", err
			}
			results = append(results, result)
		}
		return strings.Join(results, ","), nil
	}
}

func providerKey(ctx context.Context) (string, error) { return once.ProviderKey(ctx), nil }

// subtests runs each on every store, under a key of its own.
func subtests(t *testing.T, tests map[string]func(t *testing.T, w work)) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(t, work{t, r.Store, name}) })
		}
	})
}

// work is one key's work in steps.
type work struct {
	t *testing.T
	*testkit.Store
	key string
}

func (w work) run(fn job, opts ...once.Option) (string, error) {
	return once.Do(w.t.Context(), w.Records, w.key, fn, append(opts, once.InSteps())...)
}

func (w work) interrupt(fn job) {
	_, err := w.run(thenFails(fn))
	require.ErrorIs(w.t, err, assert.AnError)
}

// inspect leaves out what time changes.
func (w work) inspect() once.Record {
	found, err := once.Inspect(w.t.Context(), w.Records, w.key)
	require.NoError(w.t, err)
	found.Age, found.Expires = 0, found.Started
	return found
}

func TestADeployRepeatsNoEffect(t *testing.T) {
	declines := fails(once.Retryable(errDeclined))
	subtests(t, map[string]func(*testing.T, work){
		"a finished step is renamed": func(t *testing.T, w work) {
			w.interrupt(named("charge", returns("C")))
			before := w.inspect()
			for _, fn := range []job{named("pay", never(t)), steps(never(t))} { // the second ignores the error
				_, err := w.run(fn)
				require.ErrorIs(t, err, once.ErrOutcomeUnknown)
				assert.Equal(t, before, w.inspect())
			}
			_, err := w.run(named("pay", never(t)))
			for _, part := range []string{"pay", "charge", "once.Formerly", "once.Added", "once.ForgetStep"} {
				assert.ErrorContains(t, err, part)
				assert.Contains(t, w.Log(), part)
			}
			assert.Equal(t, "C", outcome(w.run(named("pay", never(t), once.Formerly("charge")))))
		},
		"a step in doubt is renamed": func(t *testing.T, w work) {
			w.interrupt(named("charge", fails(errDeclined), once.RerunOnFailure()))
			key := w.inspect().Steps[0].ProviderKey
			require.ErrorIs(t, errorOf(w.run(named("pay", never(t), once.RerunOnFailure()))), once.ErrOutcomeUnknown)
			w.interrupt(named("charge", declines, once.RerunOnFailure()))
			require.ErrorIs(t, errorOf(w.run(named("pay", never(t)))), once.ErrOutcomeUnknown, "the first call may yet land")
			assert.Equal(t, key, outcome(w.run(named("pay", providerKey, once.Formerly("charge"), once.RerunOnFailure()))))
		},
		"new work has the former name too": func(t *testing.T, w work) {
			w.interrupt(named("pay", returns("C"), once.Formerly("charge")))
			assert.Equal(t, "C", outcome(w.run(named("charge", never(t)))))
		},
		"old servers retry after a rename": func(t *testing.T, w work) {
			w.interrupt(named("charge", declines))
			w.interrupt(named("pay", returns("P")))
			require.ErrorIs(t, errorOf(w.run(named("charge", never(t)))), once.ErrOutcomeUnknown)
			assert.Equal(t, "P", outcome(w.run(named("pay", never(t)))))
		},
		"a step is added": func(t *testing.T, w work) {
			w.interrupt(named("charge", returns("C")))
			require.ErrorIs(t, errorOf(w.run(inTurn(named("screen", never(t)), named("charge", never(t))))), once.ErrOutcomeUnknown)
			assert.Equal(t, "S,C,M", outcome(w.run(inTurn(
				named("screen", returns("S"), once.Added()), named("charge", never(t)), named("mail", returns("M"))))))
		},
		"a step is added before one in doubt": func(t *testing.T, w work) {
			w.interrupt(named("charge", fails(errDeclined)))
			for _, screen := range []job{returns("S"), never(t)} {
				_, err := w.run(inTurn(named("screen", screen, once.Added()), named("charge", never(t))))
				require.ErrorIs(t, err, once.ErrOutcomeUnknown)
			}
			assert.Len(t, w.inspect().Steps, 2)
		},
		"a step is removed": func(t *testing.T, w work) {
			w.interrupt(named("gift", returns("G")))
			require.ErrorIs(t, errorOf(w.run(named("mail", never(t)))), once.ErrOutcomeUnknown)
			require.NoError(t, once.ForgetStep(t.Context(), w.Records, w.key, "gift"))
			assert.Equal(t, "M", outcome(w.run(named("mail", returns("M")))))
		},
		"known steps change places": func(t *testing.T, w work) {
			w.interrupt(inTurn(named("a", returns("A")), named("b", returns("B")), named("c", declines)))
			assert.Equal(t, "C,B,A", outcome(w.run(inTurn(named("c", returns("C")), named("b", never(t)), named("a", never(t))))))
		},
		"StartOver skips a step": func(t *testing.T, w work) {
			w.interrupt(named("charge", returns("C")))
			before := w.inspect()
			_, err := w.run(func(ctx context.Context) (string, error) {
				assert.ErrorContains(t, once.StartOver(ctx), `skipped the finished step "charge"`)
				return "", assert.AnError
			})
			require.ErrorIs(t, err, once.ErrOutcomeUnknown)
			assert.Equal(t, before, w.inspect())
			assert.Equal(t, "C", outcome(w.run(named("charge", never(t)))))
		},
	})
}

func TestAResumedRunTakesTheSameBranch(t *testing.T) {
	errLimit, errOther := errors.New("over the limit"), errors.New("the bank")
	failure := once.Retryable(fmt.Errorf("%s (%w)", strings.Repeat("x", 2000), errors.Join(errDeclined, fmt.Errorf("%w of 7", errLimit))))
	subtests(t, map[string]func(*testing.T, work){
		"by errors.Is": func(t *testing.T, w work) {
			w.interrupt(named("order", returns("")))
			for _, charge := range []job{fails(failure), never(t), never(t)} {
				w.interrupt(func(ctx context.Context) (string, error) {
					_, _ = once.Step(ctx, "order", never(t))
					_, err := once.Step(ctx, "charge", charge)
					assert.Equal(t, []bool{true, true, false}, []bool{errors.Is(err, errDeclined), errors.Is(err, errLimit), errors.Is(err, errOther)})
					return once.Step(ctx, "notify", fails(once.Retryable(assert.AnError)))
				})
			}
		},
	})
}

func TestALoopTriesIndependentStepsAgain(t *testing.T) {
	payouts := func(paid *[]string, down string, opts ...once.Option) job {
		return func(ctx context.Context) (_ string, left error) {
			for _, seller := range []string{"ann", "bob", "cy"} {
				_, err := once.Step(ctx, seller, func(context.Context) (string, error) {
					if seller == down {
						return "", once.Retryable(errDeclined)
					}
					*paid = append(*paid, seller)
					return "", nil
				}, opts...)
				left = errors.Join(left, err)
			}
			return "", left
		}
	}
	from := func(first ...once.Option) func(*testing.T, work) {
		return func(t *testing.T, w work) {
			var paid []string
			require.ErrorIs(t, errorOf(w.run(payouts(&paid, "ann", first...))), errDeclined)
			require.ErrorIs(t, errorOf(w.run(payouts(&paid, "ann", once.Independent()))), errDeclined)
			require.NoError(t, errorOf(w.run(payouts(&paid, "", once.Independent()))))
			assert.Equal(t, []string{"bob", "cy", "ann"}, paid)
		}
	}
	subtests(t, map[string]func(*testing.T, work){"from the start": from(once.Independent()), "since a deploy": from()})
}

func TestTheOptionsOfAStepAreChecked(t *testing.T) {
	r := testkit.Embedded(t)
	for _, opt := range []once.Option{once.Formerly("a"), once.Added(), once.Independent()} {
		assert.ErrorContains(t, errorOf(inSteps(t, r.Store, never(t), opt)), "options of a step")
	}
	for _, name := range []string{"", strings.Repeat("x", 256)} {
		assert.ErrorContains(t, errorOf(inSteps(t, r.Store, named("a", never(t), once.Formerly(name)))), "Formerly: the name has")
	}
	assert.ErrorContains(t, errorOf(inSteps(t, r.Store, inTurn(named("a", returns("")), named("b", never(t), once.Formerly("a"))))), `"a" was used before`)
}
