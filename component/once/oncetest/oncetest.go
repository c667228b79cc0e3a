// Package oncetest crashes a job at every point, so that a test can check what is left.
package oncetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/runner"
)

const (
	// maxAttempts is how often a job may fail or wait before it is taken never to end.
	maxAttempts = 100
	// maxPasses is how often a point is tried that a job passes again and again, as when it polls.
	maxPasses = 3
)

// CrashEverywhere runs the job whole in one subtest. Then it has one for each point at which a server could die: before
// and after each effect and each write to the record, in the undos too. Each takes a new input, and ends the attempt
// there as a dead process would: nothing more is stored, and an open transaction rolls back. Further subtests lose the
// answer of each step and undo, and turn its rerun away. A point is tried the first three times that it is passed.
//
// The job then goes on as on a worker, without any wait, and check gets the ending as a late caller would. A job that
// needs an operator, or has not ended after 100 attempts, gives an error that matches only [once.ErrInProgress], and
// [once.ErrOutcomeUnknown] if a step is in doubt.
//
// Every input must lead through the same steps, so call it once for each path. The subtests run one after another.
// It works on any store, on which no [once.Work] may run the job meanwhile.
func CrashEverywhere[In, Out any](t *testing.T, store once.Store, job *once.Job[In, Out],
	input func(*testing.T) In, check func(t *testing.T, in In, out Out, err error),
) {
	t.Helper()
	newTrial := func(t *testing.T) trial[In, Out] { return trial[In, Out]{t, store, job, rand.Text(), input(t)} }
	var points []string
	passes := map[string]int{}
	survey := func(t *testing.T) (In, Out, error) {
		return newTrial(t).finish(func(point string) bool {
			points = append(points, point)
			return false
		})
	}
	t.Run("whole", func(t *testing.T) {
		in, out, err := survey(t)
		check(t, in, out, err)
	})
	if points == nil && !t.Failed() { // -run has left that subtest out, and may want one of the others
		_, _, _ = survey(t)
	}

	t.Run("after the job is stored", func(t *testing.T) {
		r := newTrial(t)
		if err := job.Start(runner.WithFaults(t.Context(), never), store, r.key, r.in); err != nil {
			t.Fatalf("oncetest: %v", err)
		}
		in, out, err := r.finish(never)
		check(t, in, out, err)
	})
	for i, point := range points {
		if passes[point]++; passes[point] > maxPasses {
			continue
		}
		t.Run(point, func(t *testing.T) {
			var passed []string
			in, out, err := newTrial(t).finish(func(point string) bool {
				passed = append(passed, point)
				return len(passed) == i+1
			})
			if len(passed) <= i || passed[i] != point {
				t.Fatalf("oncetest: this input took another path than the first, as it does if the steps come from a map: %q", passed[:min(i+1, len(passed))])
			}
			check(t, in, out, err)
		})
	}
}

func never(string) bool { return false }

// trial is the job with one input.
type trial[In, Out any] struct {
	t     *testing.T
	store once.Store
	job   *once.Job[In, Out]
	key   string
	in    In
}

// finish makes attempts until the job has ended, or waits for an operator.
func (r trial[In, Out]) finish(strikes func(point string) bool) (in In, out Out, err error) {
	ctx := runner.WithFaults(r.t.Context(), strikes)
	for range maxAttempts {
		out, err = r.job.Do(ctx, r.store, r.key, r.in)
		switch {
		case err == nil, errors.Is(err, once.ErrAborted):
			out, err = r.job.Do(ctx, r.store, r.key, r.in) // as it is stored
			return r.in, out, err
		case errors.Is(err, runner.ErrCrashed):
		case errors.Is(err, once.ErrResultUnreadable) && !errors.Is(err, once.ErrInProgress):
			return r.in, out, err
		case !errors.Is(err, once.ErrInProgress), errors.Is(err, machine.ErrUnmet):
			r.t.Fatalf("oncetest: %v", err)
		case errors.Is(err, once.ErrOutcomeUnknown) && r.awaitsOperator(ctx):
			return r.in, out, notEnded(err)
		}
	}
	return r.in, out, notEnded(err)
}

// notEnded hides the cause from errors.Is, or a check might take the job for one that was aborted by it.
func notEnded(err error) error {
	if errors.Is(err, once.ErrOutcomeUnknown) {
		return fmt.Errorf("%w, and %w: %s", once.ErrInProgress, once.ErrOutcomeUnknown, err.Error())
	}
	return fmt.Errorf("%w after %d attempts: %s", once.ErrInProgress, maxAttempts, err.Error())
}

func (r trial[In, Out]) awaitsOperator(ctx context.Context) bool {
	found, err := once.Inspect(ctx, r.store, r.job.RecordID(r.key))
	return err == nil && found.State == once.InDoubt
}
