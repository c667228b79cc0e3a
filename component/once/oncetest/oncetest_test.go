package oncetest_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func newOrder(*testing.T) string { return rand.Text() }

var errSoldOut = errors.New("sold out")

// bank counts every call, by order.
type bank struct{ charges, refunds map[string]int }

func newBank() bank { return bank{map[string]int{}, map[string]int{}} }

func (b bank) charge(order string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { b.charges[order]++; return order, nil }
}

func (b bank) refund(_ context.Context, order string) error { b.refunds[order]++; return nil }

func TestEachPointLeavesWhatACrashWould(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		b := newBank()
		job := once.Define("order", func(ctx context.Context, order string) (string, error) {
			find := func(context.Context) (string, bool, error) { return order, b.charges[order] > 0, nil }
			if _, err := once.StepOrRecover(ctx, "charge", b.charge(order), find, once.Undo(b.refund, once.RerunOnFailure())); err != nil {
				assert.ErrorContains(t, err, "answer was lost", "a dead process handles no error")
			}
			return "", once.Abort(errSoldOut)
		})
		refunds := map[string]int{}
		oncetest.CrashEverywhere(t, p.Records, job, newOrder, func(t *testing.T, order, _ string, err error) {
			require.ErrorIs(t, err, once.ErrAborted)
			require.ErrorIs(t, err, errSoldOut)
			assert.Equal(t, 1, b.charges[order])
			refunds[path.Base(t.Name())] = b.refunds[order]
		})
		assert.Equal(t, map[string]int{
			"whole": 1, "after_the_job_is_stored": 1, "after_the_job_is_claimed": 1,
			"before_the_start_of_charge_is_stored": 1, "before_charge": 1, "after_charge": 1, "after_the_result_of_charge_is_stored": 1,
			"before_the_decision_is_stored": 1, "after_the_decision_is_stored": 1,
			"before_the_start_of_undo:charge_is_stored": 1, "before_undo:charge": 1, "after_the_result_of_undo:charge_is_stored": 1,
			"after_undo:charge":           2, // this bank does not go by the provider key
			"before_the_ending_is_stored": 1, "after_the_ending_is_stored": 1,
			"the_answer_of_charge_is_lost": 1, "the_answer_of_undo:charge_is_lost": 2,
		}, refunds)
	})
}

func TestAnOpenTransactionRollsBack(t *testing.T) {
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		store, runs := sqltest.Open(t, db).Records, map[string]int{}
		d.Exec(t, db, "CREATE TABLE orders (name VARCHAR(40))")
		email := once.Define("email", func(context.Context, string) (bool, error) { return true, nil })
		job := once.Define("order", func(ctx context.Context, order string) (string, error) {
			return once.Step(ctx, "insert", func(ctx context.Context) (string, error) {
				runs[order]++
				err := d.InTx(ctx, "INSERT INTO orders VALUES (?)", order)
				return order, errors.Join(err, email.Start(ctx, store, order, order))
			}, once.InTx())
		})
		var ranTwice []string
		oncetest.CrashEverywhere(t, store, job, newOrder, func(t *testing.T, order, out string, err error) {
			require.NoError(t, err)
			assert.Equal(t, []string{out}, d.Column(t, db, "SELECT name FROM orders WHERE name = ?", order))
			if runs[order] > 1 {
				ranTwice = append(ranTwice, path.Base(t.Name()))
			}
		})
		assert.Equal(t, []string{"after_insert"}, ranTwice)
	})
}

func TestUnsafeEffectsAreCaught(t *testing.T) {
	b := newBank()
	for name, c := range map[string]struct {
		run            func(context.Context, string) (string, error)
		twice, inDoubt []string
	}{
		"outside a step": {
			run:   func(ctx context.Context, order string) (string, error) { return b.charge(order)(ctx) },
			twice: []string{"before_the_ending_is_stored"},
		},
		"rerun": {
			run: func(ctx context.Context, order string) (string, error) {
				return once.Step(ctx, "charge", b.charge(order), once.RerunOnFailure())
			},
			twice: []string{"the_answer_of_charge_is_lost", "after_charge"},
		},
		"no look-up": {
			run: func(ctx context.Context, order string) (string, error) {
				return once.Step(ctx, "charge", b.charge(order))
			},
			inDoubt: []string{"before_charge", "the_answer_of_charge_is_lost", "after_charge"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var twice, inDoubt []string
			oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, once.Define("order", c.run), newOrder, func(t *testing.T, order, _ string, err error) {
				if b.charges[order] > 1 {
					twice = append(twice, path.Base(t.Name()))
				}
				if err != nil {
					require.ErrorIs(t, err, once.ErrOutcomeUnknown)
					inDoubt = append(inDoubt, path.Base(t.Name()))
				}
			})
			assert.Equal(t, c.twice, twice)
			assert.Equal(t, c.inDoubt, inDoubt)
		})
	}
}

func TestAJobGoesOnAfterAPanic(t *testing.T) {
	panicked := map[string]bool{}
	job := once.Define("order", func(_ context.Context, order string) (string, error) {
		if !panicked[order] {
			panicked[order] = true
			panic("at first")
		}
		return order, nil
	})
	oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, job, newOrder, func(t *testing.T, order, out string, err error) {
		require.NoError(t, err)
		assert.Equal(t, order, out)
	})
}

func TestARerunIsTurnedAway(t *testing.T) {
	b, seen := newBank(), map[string][]error{}
	job := once.Define("order", func(ctx context.Context, order string) (string, error) {
		_, err := once.Step(ctx, "charge", b.charge(order), once.RerunOnFailure())
		seen[order] = append(seen[order], err)
		return order, err
	})
	var errs []error
	oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, job, newOrder, func(t *testing.T, order, _ string, err error) {
		require.NoError(t, err)
		if path.Base(t.Name()) == "the_answer_of_charge_is_lost" {
			errs = seen[order]
		}
	})
	require.Len(t, errs, 3)
	assert.ErrorContains(t, errs[0], "answer was lost")
	assert.ErrorContains(t, errs[1], "turned the call away")
	assert.ErrorIs(t, errs[1], once.ErrOutcomeUnknown)
}

func TestAJobThatWaitsForEverIsTriedAFewTimes(t *testing.T) {
	polls, trials := map[string]int{}, 0
	job := once.Define("order", func(_ context.Context, order string) (string, error) {
		polls[order]++
		return "", once.RetryAfter(time.Hour, errSoldOut)
	})
	oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, job, newOrder, func(t *testing.T, order, _ string, err error) {
		trials++
		require.ErrorIs(t, err, once.ErrInProgress)
		require.NotErrorIs(t, err, errSoldOut)
		assert.InDelta(t, 100, polls[order], 1)
	})
	assert.Equal(t, 2+3*3, trials, "each of an attempt's three points is tried three times")
}

func TestARunOfAJobThatRunsAgainIsCrashed(t *testing.T) {
	trials := 0
	job := once.Define("index", func(_ context.Context, id string) (string, error) { return id, nil }, once.Debounce(time.Hour, time.Hour))
	oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, job, newOrder, func(t *testing.T, id, out string, err error) {
		trials++
		require.NoError(t, err)
		assert.Equal(t, id, out)
	})
	assert.Equal(t, 5, trials)
}

// These must fail, so they run in a process of their own.
func TestWhatFailsTheTest(t *testing.T) {
	const variable = "ONCETEST_FAILURE"
	runs := 0
	jobs := map[string]func(context.Context, string) (string, error){
		"from a map": func(ctx context.Context, order string) (string, error) {
			for item := range map[string]bool{"a": true, "b": true, "c": true, "d": true} {
				if _, err := once.Step(ctx, item, newBank().charge(order), once.RerunOnFailure()); err != nil {
					return "", err
				}
			}
			return order, nil
		},
		"took another path": func(ctx context.Context, order string) (string, error) {
			if runs++; runs > 1 {
				return order, nil
			}
			return once.Step(ctx, "charge", newBank().charge(order))
		},
	}
	if run := jobs[os.Getenv(variable)]; run != nil {
		oncetest.CrashEverywhere(t, testkit.Embedded(t).Records, once.Define("order", run), newOrder, func(*testing.T, string, string, error) {})
		return
	}
	for want := range jobs {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+want)
		out, err := child.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), want)
	}
}
