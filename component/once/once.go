// Package once runs a job once for each key, and remembers how it ended.
//
// A record is running, done or in doubt. It outlives the process that made it, so
// after a crash the job is not started again unless the application says that this
// is safe: with [Retryable], a look-up in [DoOrRecover], or [RerunOnFailure].
package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
)

// Store keeps records. *redis.Store and *sqlstore.Store are the two; no other type can be one.
type Store interface{ sealed }

type sealed = record.Source

// Do runs job, unless it was started under key before. A later call gets the first
// one's result, [ErrInProgress], [ErrMismatch] or [ErrOutcomeUnknown]. A job
// does not start on a context that has ended.
//
// After the store's [ErrUnavailable], call again. The job has not run, except that with [InTx] its
// commit may have gone unanswered, and with [InSteps] some of its steps may have run.
//
// The result is stored as JSON, so T must survive encoding/json: see [ErrResultUnreadable].
// A T that holds a struct with only unexported fields is refused before the job starts.
// The key, up to
// 1,024 bytes, appears as it is in the store and in logs.
func Do[T any](ctx context.Context, store Store, key string, job func(context.Context) (T, error), opts ...Option) (T, error) {
	return DoOrRecover(ctx, store, key, job, nil, opts...)
}

// DoOrRecover is [Do] that settles doubt. One later caller takes the record over
// and calls lookUp. If that finds the work, it has the result. If not, job runs
// again. If it fails, the record stays in doubt.
//
// A first owner that only paused may yet wake. So running again is safe only for
// an effect that is fenced, or that its provider deduplicates.
func DoOrRecover[T any](ctx context.Context, store Store, key string, job func(context.Context) (T, error),
	lookUp func(context.Context) (result T, found bool, err error), opts ...Option,
) (result T, err error) {
	p := &performer[T]{job: job, lookUp: lookUp, called: time.Now()}
	records, err := configure(&p.work, store, key, opts)
	if err != nil {
		return result, err
	}
	if job == nil {
		return result, errors.New("once: the job is nil")
	}
	if flaw := flawsOf[T]().silent; flaw != nil {
		return result, fmt.Errorf("once: %w", flaw)
	}
	p.work.Recovers = lookUp != nil

	name := "failed" // if the job panics, too
	ctx, span := records.Start(ctx, event.KindJob, p.work.Label)
	defer func() { span.End(p.event(name)) }()
	outcome, err := records.Do(ctx, &p.work, p)
	switch {
	case errors.Is(err, record.ErrInTransaction):
		name, err = record.OutcomeOf(err, ""), fmt.Errorf("once: the job was not started: %w", err)
	case err != nil:
		name = record.OutcomeOf(err, "")
	case outcome.Found != nil:
		result, err = replay[T](outcome.Found)
		name = record.OutcomeOf(err, "replayed")
	case outcome.Recovered:
		result, err = p.result, p.err
		name = record.OutcomeOf(err, "recovered")
	case p.err != nil:
		result, err = p.result, unmark(p.err)
	default:
		result, name = p.result, "ran"
	}
	return result, err
}

func replay[T any](found *record.Record) (result T, err error) {
	if found.Unfinished() {
		return result, fmt.Errorf("%w: %s", ErrOutcomeUnknown, found.Cause())
	}
	return decode[T](found.Payload)
}

// performer is one call's job and look-up as a record.Performer.
type performer[T any] struct {
	work   record.Work
	job    func(context.Context) (T, error)
	lookUp func(context.Context) (T, bool, error)
	called time.Time
	waited time.Duration // until the work was ours
	result T
	err    error
}

func (p *performer[T]) Begin(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	p.waited = time.Since(p.called)
	return context.WithCancelCause(ctx)
}

func (p *performer[T]) LookUp(ctx context.Context) (record.Ending, error) {
	result, found, err := p.lookUp(ctx)
	if err != nil || !found {
		return record.Ending{Effect: record.NotStarted}, unmark(err)
	}
	p.result = result
	return p.happened(), nil
}

func (p *performer[T]) Run(ctx context.Context, ending *record.Ending) {
	ending.Failure = "the job's goroutine exited"
	defer func() {
		if panicked := recover(); panicked != nil {
			ending.Failure = fmt.Sprint("panic: ", panicked)
			panic(panicked)
		}
	}()
	p.result, p.err = p.job(ctx)
	switch {
	case p.err == nil:
		*ending = p.happened()
	case isRetryable(p.err):
		*ending = record.Ending{Effect: record.NotStarted, Failure: p.err.Error()}
	default:
		ending.Failure = p.err.Error()
	}
}

// happened has no payload for a result that JSON cannot hold. The work is done all the
// same, and not even RerunOnFailure may repeat it.
func (p *performer[T]) happened() record.Ending {
	ending := record.Ending{Effect: record.Happened}
	ending.Payload, p.err = encode(p.result)
	return ending
}

func (p *performer[T]) event(outcome string) event.Event {
	took := time.Since(p.called)
	return event.Event{Kind: event.KindJob, Outcome: outcome, Label: p.work.Label, Duration: took, Waited: cmp.Or(p.waited, took)}
}
