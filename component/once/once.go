// Package once runs a job once for each key, and remembers how it ended.
//
// A record is running, done or in doubt. It outlives the process that made it, so
// after a crash the job is not started again unless the application says that this
// is safe: with [Retryable], a look-up in [DoOrRecover], or [RerunOnFailure].
package once

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/redis"
)

// Do runs job, unless it was started under key before. A later call gets the first
// one's result, [ErrInProgress], [ErrMismatch] or [ErrOutcomeUnknown]. With
// [redis.ErrUnavailable] the job did not run.
//
// The result is stored as JSON, so T must survive encoding/json. The key, up to
// 1,024 bytes, appears as it is in Redis and in logs.
func Do[T any](ctx context.Context, store *redis.Store, key string,
	job func(context.Context) (T, error), opts ...Option,
) (T, error) {
	return DoOrRecover(ctx, store, key, job, nil, opts...)
}

// DoOrRecover is [Do] that settles doubt. One later caller takes the record over
// and calls lookUp. If that finds the work, it has the result. If not, job runs
// again. If it fails, the record stays in doubt.
//
// A first owner that only paused may yet wake. So running again is safe only for
// an effect that is fenced, or that its provider deduplicates.
func DoOrRecover[T any](ctx context.Context, store *redis.Store, key string, job func(context.Context) (T, error),
	lookUp func(context.Context) (result T, found bool, err error), opts ...Option,
) (result T, err error) {
	work, err := configure(store, key, opts)
	if err != nil {
		return result, err
	}
	if job == nil {
		return result, errors.New("once: the job is nil")
	}
	work.TakeOver = work.TakeOver || lookUp != nil

	began := time.Now()
	attempt, ended, err := work.Begin(ctx)
	event := engine.Event{Kind: engine.KindJob, Outcome: "failed", Label: work.Label, Waited: time.Since(began)}
	event.Duration = event.Waited
	defer func() { work.Store.Emit(event) }()
	if attempt == nil {
		if err == nil {
			result, err = replay[T](ended)
		}
		event.Outcome = outcomeOf(err)
		return result, err
	}

	defer func() { event.Duration = time.Since(began) }()
	ctx, cancel := attempt.Bind(ctx)
	defer cancel(nil)
	if attempt.Recovering() && lookUp != nil {
		var found bool
		if result, found, err = recoverResult(ctx, attempt, lookUp); err != nil {
			event.Outcome = outcomeOf(err)
			return result, err
		} else if found {
			event.Outcome = "recovered"
			return result, nil
		}
	}
	if result, err = run(ctx, attempt, job); err == nil {
		event.Outcome = "ran"
	}
	return result, err
}

func replay[T any](ended *record.Record) (result T, err error) {
	if ended.Doubtful() {
		return result, fmt.Errorf("%w: %s", ErrOutcomeUnknown, ended.Cause())
	}
	if ended.Payload == "" {
		return result, errNotKept
	}
	if err := json.Unmarshal([]byte(ended.Payload), &result); err != nil {
		var zero T
		return zero, fmt.Errorf("once: the job is done, but its result does not fit %T: %w", zero, err)
	}
	return result, nil
}

// recoverResult ends the attempt, unless the job is to run again.
func recoverResult[T any](ctx context.Context, attempt *record.Attempt,
	lookUp func(context.Context) (T, bool, error),
) (result T, found bool, err error) {
	conclusive := false
	defer func() {
		if !conclusive {
			attempt.GiveBack()
		}
	}()
	result, found, err = lookUp(ctx)
	if err == nil && !found && ctx.Err() != nil {
		err = context.Cause(ctx) // another caller may have the record by now
	}
	if err != nil {
		var zero T
		return zero, false, fmt.Errorf("%w: %s; the look-up failed: %w", ErrOutcomeUnknown, attempt.Doubt(), spend(err))
	}
	if found {
		err = keep(attempt, result)
	}
	conclusive = true
	return result, found, err
}

func run[T any](ctx context.Context, attempt *record.Attempt, job func(context.Context) (T, error)) (T, error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		panicked := recover()
		if panicked == nil {
			attempt.Finish(record.InDoubt, "", "the job's goroutine exited")
			return
		}
		attempt.Finish(record.InDoubt, "", fmt.Sprint("panic: ", panicked))
		panic(panicked)
	}()
	result, err := job(ctx)
	switch {
	case err == nil:
		err = keep(attempt, result)
	case isRetryable(err):
		attempt.Free()
	default:
		attempt.Finish(record.InDoubt, "", err.Error())
	}
	returned = true
	return result, spend(err)
}

// keep records a result. One that cannot be encoded is stored as none: the work is
// done, and not even RerunOnFailure may repeat it.
func keep(attempt *record.Attempt, result any) error {
	payload, err := json.Marshal(result)
	attempt.Finish(record.Done, string(payload), "")
	if err != nil {
		return fmt.Errorf("%w: %w", errNotKept, err)
	}
	return nil
}
