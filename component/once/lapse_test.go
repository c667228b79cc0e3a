package once_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// held is a job that waits at a gate, and then heeds its context.
func held(gate *testkit.Gate, result string) job {
	return func(ctx context.Context) (string, error) {
		gate.Pass()
		return result, context.Cause(ctx)
	}
}

// pauseIn runs a job on another server, which pauses at the gate until the lease has lapsed.
func (w work) pauseIn(gate *testkit.Gate, fn job) (wake func() string) {
	server := newFlaky(w.Store)
	done := testkit.Go(func() string { return outcome(work{w.t, server.Store, w.key}.run(fn, once.WithLease(shortLease))) })
	gate.Await(w.t)
	server.paused.Store(true)
	w.awaitLapse()
	return func() string {
		server.paused.Store(false)
		gate.Open()
		return testkit.Receive(w.t, done)
	}
}

func (w work) awaitLapse() {
	redistest.Await(w.t, "the lease lapses", func() bool {
		found, err := runner.Of(w.Records).Read(w.t.Context(), w.key)
		return err == nil && found.Lapsed()
	})
}

func TestARetryThatStartsNoStepChangesNothing(t *testing.T) {
	subtests(t, map[string]func(*testing.T, work){
		"a late result is kept": func(t *testing.T, w work) {
			gate, retrying := testkit.NewGate(t), testkit.NewGate(t)
			wake := w.pauseIn(gate, inTurn(named("charge", held(gate, "late")), named("mail", returns("M"))))
			before := w.inspect()
			require.ErrorIs(t, errorOf(w.run(named("charge", never(t)))), once.ErrOutcomeUnknown)
			assert.Equal(t, before, w.inspect())

			retry := testkit.Go(func() error { return errorOf(w.run(inTurn(held(retrying, ""), named("charge", never(t))))) })
			retrying.Await(t)
			assert.Equal(t, "late,M", wake(), "even while a retry runs")
			retrying.Open()
			require.ErrorIs(t, testkit.Receive(t, retry), once.ErrOutcomeUnknown)
			assert.Equal(t, "late,M", outcome(w.run(never(t))))
		},
		"a look-up fails": func(t *testing.T, w work) {
			gate := testkit.NewGate(t)
			charge := func(fn job) job {
				return func(ctx context.Context) (string, error) {
					return once.StepOrRecover(ctx, "charge", fn, lookUp("", false, assert.AnError))
				}
			}
			wake := w.pauseIn(gate, charge(func(context.Context) (string, error) { gate.Pass(); return "late", nil }))
			before := w.inspect()
			require.ErrorIs(t, errorOf(w.run(charge(never(t)))), assert.AnError)
			assert.Equal(t, before, w.inspect())
			assert.Equal(t, "late", wake())
		},
		"an operator's decision goes through": func(t *testing.T, w work) {
			w.interrupt(named("charge", fails(errDeclined)))
			read, err := operator.On(runner.Of(w.Records)).Find(t.Context(), w.key)
			require.NoError(t, err)
			require.ErrorIs(t, errorOf(w.run(named("charge", never(t)))), once.ErrOutcomeUnknown)

			gate := testkit.NewGate(t)
			retry := testkit.Go(func() error {
				return errorOf(w.run(inTurn(held(gate, ""), named("charge", never(t), once.RerunOnFailure()))))
			})
			gate.Await(t)
			require.NoError(t, once.SettleStep(operator.Expecting(t.Context(), w.key, read.Revision()), w.Records, w.key, "charge", "by hand"))
			gate.Open()
			require.ErrorIs(t, testkit.Receive(t, retry), once.ErrInProgress, "what it had read is outdated")
			assert.Equal(t, "by hand", outcome(w.run(named("charge", never(t)))))
		},
	})
}

func TestAStepThatWakesAfterItWasForgottenIsLogged(t *testing.T) {
	t.Parallel()
	for name, late := range map[string]job{"it succeeds": returns("late"), "it fails": fails(assert.AnError)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gate := testkit.Embedded(t), testkit.NewGate(t)
			w := work{t, r.Store, "k"}
			done := testkit.Go(func() error {
				return errorOf(w.run(named("charge", func(ctx context.Context) (string, error) { gate.Pass(); return late(ctx) }), once.WithLease(time.Hour)))
			})
			gate.Await(t)
			require.NoError(t, r.Client.PExpire(t.Context(), recordKey, time.Hour).Err()) // only its retention is left
			require.NoError(t, once.ForgetStep(t.Context(), r.Records, "k", "charge"))
			gate.Open()
			require.Error(t, testkit.Receive(t, done))
			assert.Contains(t, r.Log(), `may have run twice" id=k label="" step=charge`)
		})
	}
}

func TestALapseCancelsOnlyWhatAnotherCouldRepeat(t *testing.T) {
	subtests(t, map[string]func(*testing.T, work){
		"a step that may be rerun": func(t *testing.T, w work) {
			gate := testkit.NewGate(t)
			assert.Equal(t, lease.ErrLapsed.Error(), w.pauseIn(gate, named("mail", held(gate, "late"), once.RerunOnFailure()))())
		},
		"between steps": func(t *testing.T, w work) {
			gate := testkit.NewGate(t)
			wake := w.pauseIn(gate, inTurn(named("a", returns("A")), held(gate, "-"), named("b", returns("B"), once.RerunOnFailure())))
			assert.Equal(t, "A,-,B", wake())
		},
		"between steps, and taken over": func(t *testing.T, w work) {
			gate := testkit.NewGate(t)
			wake := w.pauseIn(gate, inTurn(named("a", returns("A")), held(gate, "-"), named("b", never(t))))
			assert.Equal(t, "A,B", outcome(w.run(inTurn(named("a", never(t)), named("b", returns("B"))))))
			assert.Contains(t, wake(), lease.ErrTaken.Error())
		},
	})
}

func TestATransactionIsCancelledOnlyWhenItsRecordIsTaken(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		store := sqltest.Open(t, d.Connect(t, 8))
		for key, call := range map[string]func(store *testkit.Store, key string, fn job) (string, error){
			"work": func(store *testkit.Store, key string, fn job) (string, error) {
				return once.Do(t.Context(), store.Records, key, fn, once.InTx(), once.WithLease(shortLease))
			},
			"step": func(store *testkit.Store, key string, fn job) (string, error) {
				return work{t, store, key}.run(inTurn(named("a", fn, once.InTx()), named("b", returns(""))), once.WithLease(shortLease))
			},
		} {
			server := newFlaky(store)
			server.paused.Store(true)
			_, err := call(server.Store, key, func(ctx context.Context) (string, error) {
				server.AwaitEvent(t, event.KindRecord, "lost")
				server.paused.Store(false)
				return "", context.Cause(ctx)
			})
			require.NoError(t, err, key)

			if d.Dialect == sqlstore.SQLite {
				continue // the transaction keeps a rival from writing
			}
			key += ", taken"
			server.paused.Store(true)
			_, err = call(server.Store, key, func(ctx context.Context) (string, error) {
				work{t, store, key}.awaitLapse()
				assert.NoError(t, errorOf(call(store, key, returns(""))))
				server.paused.Store(false)
				testkit.Receive(t, ctx.Done())
				return "", context.Cause(ctx)
			})
			require.ErrorIs(t, err, lease.ErrTaken, key)
		}
	})
}

func TestOnSQLiteALongTransactionCancelsAStepThatCouldBeRerun(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "SQLite", func(t *testing.T, d sqltest.Database) {
		store, charging, unrelated := sqltest.Open(t, d.Connect(t, 8)), make(chan context.Context), testkit.NewGate(t)
		first := testkit.Go(func() error {
			return errorOf(inSteps(t, store, func(ctx context.Context) (string, error) {
				return once.StepOrRecover(ctx, "charge", func(ctx context.Context) (string, error) {
					charging <- ctx
					select {
					case <-ctx.Done():
					case <-t.Context().Done():
					}
					return "", context.Cause(ctx)
				}, lookUp("", false, nil))
			}, once.WithLease(shortLease)))
		})
		charge := testkit.Receive(t, charging)
		other := testkit.Go(func() error {
			return errorOf(once.Do(t.Context(), store.Records, "other", held(unrelated, ""), once.InTx()))
		})
		unrelated.Await(t)
		testkit.Receive(t, charge.Done())
		unrelated.Open()
		require.ErrorIs(t, testkit.Receive(t, first), lease.ErrLapsed)
		require.NoError(t, testkit.Receive(t, other))
	})
}

func TestTransactionsThatFillPgBouncerCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "PgBouncer", func(t *testing.T, d sqltest.Database) {
		const bouncerPool = 20
		store, gate := sqltest.Open(t, d.Connect(t, 2*bouncerPool)), testkit.NewGate(t)
		var calls []<-chan error
		for i := range bouncerPool {
			calls = append(calls, testkit.Go(func() error {
				return errorOf(once.Do(t.Context(), store.Records, fmt.Sprint(i), held(gate, ""), once.InTx(), once.WithLease(shortLease)))
			}))
			gate.Await(t)
		}
		redistest.Await(t, "every lease lapses", func() bool { return len(store.Outcomes(event.KindRecord)) >= bouncerPool })
		gate.Open()
		for _, call := range calls {
			assert.NoError(t, testkit.Receive(t, call))
		}
	})
}
