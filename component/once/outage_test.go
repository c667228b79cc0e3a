package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// overdue is a context whose deadline has passed, and whose timer has yet to fire.
type overdue struct {
	context.Context
	deadline time.Time
}

func (c *overdue) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAJobDoesNotStartOnAnEndedContext(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		server := newFlaky(r.Store)
		cancelled, cancel := context.WithCancel(t.Context())
		server.claimed = cancel
		require.ErrorIs(t, errorOf(once.Do(cancelled, server.Records, "k", never(t))), context.Canceled)

		late := &overdue{t.Context(), time.Now().Add(time.Hour)}
		server.claimed = func() { late.deadline = time.Now() }
		require.ErrorIs(t, errorOf(once.Do(late, server.Records, "k", never(t))), context.DeadlineExceeded)
		assert.Equal(t, "ran", outcome(do(t, r.Store, returns("ran"))))
	})
}

func TestAnOutageAfterAStepSaysThatItHasRun(t *testing.T) {
	subtests(t, map[string]func(*testing.T, work){"k": func(t *testing.T, w work) {
		server := newFlaky(w.Store)
		_, err := inSteps(t, server.Store, named("charge", func(context.Context) (string, error) {
			server.savesFail.Store(true)
			return "C", nil
		}))
		require.ErrorIs(t, err, once.ErrUnavailable)
		assert.ErrorContains(t, err, "it has run")
		assert.Equal(t, "C", outcome(w.run(named("charge", never(t)))))
	}})
}

func TestAWaiterOutlastsAnOverload(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		server := newFlaky(r.Store)
		gate, first := begin(t, r.Store)
		waiters := testkit.Go(func() []string {
			return testkit.Crowd(3, func(int) string { return outcome(do(t, server.Store, never(t), once.WithWait(time.Hour))) })
		})
		r.AwaitWaiters(t, 3)
		server.overloaded.Store(true)
		gate.Open()
		assert.Equal(t, "late", testkit.Receive(t, first))
		redistest.Await(t, "the waiters are refused, and ask again", func() bool { return server.refusals.Load() > 3 })
		assert.ErrorIs(t, errorOf(do(t, server.Store, never(t), once.WithWait(time.Hour))), once.ErrUnavailable, "a newcomer knows nothing of the key")
		server.overloaded.Store(false)
		assert.Equal(t, []string{"late", "late", "late"}, testkit.Receive(t, waiters))
	})
}

func TestWritesThatCommitApartLeaveDoubt(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		server := newFlaky(sqltest.Open(t, d.Connect(t, 8)))
		for ending, fn := range map[string]job{
			"a success": returns(""), "a failure": fails(errDeclined), "Retryable": fails(once.Retryable(errDeclined)),
			"a panic": func(context.Context) (string, error) { panic(errDeclined) }, "too large": returns(strings.Repeat("x", 1<<20)),
		} {
			for kind, call := range map[string]func(key string, fn job) (string, error){
				"work": func(key string, fn job) (string, error) {
					return once.Do(t.Context(), server.Records, key, fn, once.InTx())
				},
				"step": func(key string, fn job) (string, error) {
					return work{t, server.Store, key}.run(named("a", fn, once.InTx()))
				},
			} {
				key := fmt.Sprint(kind, ", ", ending)
				server.apart.Store(true)
				if ending == "a panic" {
					assert.Panics(t, func() { _, _ = call(key, fn) })
				} else {
					_, err := call(key, fn)
					require.ErrorIs(t, err, once.ErrOutcomeUnknown, key)
					assert.False(t, errors.Is(err, once.ErrUnavailable) || errors.Is(err, errDeclined), "%s: those say that nothing happened", key)
				}
				server.apart.Store(false)
				assert.ErrorContains(t, errorOf(call(key, never(t))), "committed apart", key)
				assert.Equal(t, once.InDoubt, work{t, server.Store, key}.inspect().State, key)
			}
		}

		w, gate := work{t, server.Store, "a step that outlasts its work"}, testkit.NewGate(t)
		server.apart.Store(true)
		var step <-chan error
		w.interrupt(func(ctx context.Context) (string, error) {
			step = testkit.Go(func() error { return errorOf(once.Step(ctx, "a", held(gate, ""), once.InTx())) })
			gate.Await(t)
			return "", nil
		})
		gate.Open()
		require.Error(t, testkit.Receive(t, step))
		assert.Equal(t, once.InDoubt, w.inspect().Steps[0].State)
	})
}
