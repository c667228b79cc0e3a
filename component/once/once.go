// Package once runs work once for each key, and remembers how it ended.
//
//   - [Do] runs a function, and [DoBatch] runs one for many keys.
//   - [Step] divides work into steps, so that a retry can resume it.
//   - [Define] makes a job, which [Work] ends done or undone though nobody retries.
//   - [Watch], [Inspect], [Settle] and [Forget] serve an operator.
//
// A record outlives the process that made it. So after a crash the work is not started again unless the application
// says that this is safe: with a look-up in [DoOrRecover], [InTx], [RerunWithin] or [RerunOnFailure]. Only a result,
// a [Reject] or an operator ends the doubt.
package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// Store keeps records. *redis.Store and *sqlstore.Store are the two; no other type can be one.
type Store interface{ sealed }

type sealed = runner.Source

// Do runs fn, unless it was started under key before. A later call gets the first one's result,
// [ErrInProgress], [ErrMismatch] or [ErrOutcomeUnknown]. It runs fn again if that returned [Reject] or [Retryable];
// any other error leaves the work in doubt. The function does not start on a context that has ended.
//
// After [ErrUnavailable], call again. The function has not run, with two exceptions: with [InTx] its commit may have
// gone unanswered, and with [InSteps] some of its steps may have run.
//
// The result is stored as JSON, so T must survive encoding/json: see [ErrResultUnreadable]. A T that holds a struct
// with only unexported fields is refused before the function starts.
//
// The key has up to 1,024 bytes, and appears as it is in the store and in logs. All callers of a store share one set
// of keys.
func Do[T any](ctx context.Context, store Store, key string, fn func(context.Context) (T, error), opts ...Option) (T, error) {
	return DoOrRecover(ctx, store, key, fn, nil, opts...)
}

// DoOrRecover is [Do] with a look-up for work that is in doubt. One later caller takes the record over and calls
// lookUp. If lookUp finds the work, its result is stored. If it finds a decline, it returns [Reject]. If it finds
// nothing, fn runs again, however late unless it has [RerunWithin]. If it fails, the record stays in doubt.
//
// The first attempt may only have paused, and may yet wake. So running again is safe only for an effect that is
// fenced, or that its provider deduplicates by [ProviderKey].
func DoOrRecover[T any](ctx context.Context, store Store, key string, fn func(context.Context) (T, error),
	lookUp func(context.Context) (result T, found bool, err error), opts ...Option,
) (result T, err error) {
	c, called := &call[T]{fn: fn, lookUp: lookUp}, time.Now()
	var work options
	records, err := configure(&work, store, key, opts)
	if err != nil {
		return result, err
	}
	if fn == nil {
		return result, errors.New("once: the function is nil")
	}
	if invalid := problemsOf[T]().silent; invalid != nil {
		return result, fmt.Errorf("once: %w", invalid)
	}
	work.Recovers, work.Shape = lookUp != nil, shapeOf[T]()

	e := event.Event{Kind: event.KindJob, Outcome: "failed", Label: work.Label} // if fn panics, too
	ctx, span := records.Start(ctx, event.KindJob, work.Label)
	defer func() {
		e.Duration = time.Since(called)
		span.End(e)
	}()
	attempt, found, err := records.Begin(ctx, &work.Work)
	e.Waited = time.Since(called)
	if attempt == nil {
		if err == nil {
			if result, err = replay[T](found); found.Returns.Given {
				logUnreadable(ctx, records, &work.Work, err)
			}
		}
		if e.Outcome = runner.OutcomeOf(err, "replayed"); errors.Is(err, runner.ErrInTransaction) {
			err = fmt.Errorf("once: the work was not started: %w", err)
		}
		return result, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	attempt.Bind(ctx, cancel)
	switch ending, err := c.perform(attempt); {
	case err != nil, ending.Verdict == record.NoVerdict:
		err = cmp.Or(err, ending.Err)
		e.Outcome = runner.OutcomeOf(err, "")
		return result, err
	case c.recovered:
		e.Outcome = runner.OutcomeOf(ending.Err, "recovered")
		return c.result, ending.Err
	case ending.Err == nil:
		e.Outcome = "ran"
		fallthrough
	default:
		return c.result, ownFailure(&work.Work, ending)
	}
}

func replay[T any](found *record.Record) (result T, err error) {
	if err := found.Doubt(); err != nil {
		return result, err
	}
	return decode[T](found.Result)
}
