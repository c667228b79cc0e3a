package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/ginonce/ginonce/internal/record"
)

// Step runs one step of a job or request that has the option InSteps, unless an earlier attempt
// has finished it: then it returns the stored result. ctx may be the Gin context; the step then
// gets the request's context, which lacks the keys of c.Set. Values that are added to ctx reach the step.
//
// A step that was begun and not finished gives [ErrOutcomeUnknown], unless it has [InTx] or
// [RerunOnFailure], or returned [Retryable]. After any error but a Retryable one, no further step
// starts and the work cannot end as done. If work goes on to another step after a Retryable
// error, a resumed run gets that error again, and so takes the same path, unless the step is
// [Independent]. The error then has the first one's text, and [errors.Is] matches it to every error
// whose text was in the first one's chain. It has none of their types.
//
// With [ErrUnavailable] the step may have run. If it has, a retry gets its result once that is stored.
//
// A resumed run starts no new step until it has met all that earlier attempts finished or began, since
// the new one may be one of those renamed. It gets ErrOutcomeUnknown instead: see [Formerly] and [Added].
//
// Steps are known by name, of up to 255 bytes, and run one at a time. Work may have 1,000. A
// result passes through JSON on the first run too. It may have 1 MiB, and those of all steps
// 8 MiB; past that the step is done, and gives [ErrResultUnreadable].
func Step[T any](ctx context.Context, name string, step func(context.Context) (T, error), opts ...Option) (T, error) {
	return StepOrRecover(ctx, name, step, nil, opts...)
}

// StepOrRecover is [Step] with a look-up for when the step is in doubt, as in [DoOrRecover].
// Both get the same [ProviderKey].
func StepOrRecover[T any](ctx context.Context, name string, step func(context.Context) (T, error),
	lookUp func(context.Context) (result T, found bool, err error), opts ...Option,
) (T, error) {
	c := &call[T]{job: step, lookUp: lookUp, isStep: true}
	flaws := flawsOf[T]()
	flaw := cmp.Or(configureStep(&c.work, name, opts), flaws.silent, flaws.loud)
	if step == nil {
		flaw = errors.New("its function is nil")
	}
	c.work.Recovers = lookUp != nil

	return c.runStep(ctx, cmp.Or(flaw, checkUndo[T](c.work.Step)))
}

// runStep is refused if there is a flaw.
func (c *call[T]) runStep(ctx context.Context, flaw error) (T, error) {
	ending := record.Ending{Effect: record.Untried}
	c.work.Shape = shapeOf[T]()
	attempt, err := record.BeginStep(ctx, &c.work, flaw)
	if err == nil {
		if stored, done := attempt.Stored(); done {
			c.result, ending.Err = decode[T](stored)
			err = attempt.Finish(ending)
		} else {
			ending, err = c.perform(attempt)
		}
	}
	_, kept := errors.AsType[record.KeptFailure](err)
	switch own := ending.Effect == record.Unknown || ending.Effect == record.NotStarted; {
	case err == nil:
		return c.result, nil
	case kept, own && errors.Is(err, ending.Err):
		return *new(T), unmark(err)
	}
	return *new(T), fmt.Errorf("once: step %.80q: %w", c.work.ID, err)
}

func configureStep(work *record.Work, name string, opts []Option) error {
	*work = record.NewWork(record.KindJob)
	for _, opt := range opts {
		opt.apply(work)
	}
	rest := *work
	rest.InTx, rest.Isolation, rest.Reruns, rest.Step = false, 0, false, record.StepOptions{}
	work.ID = name
	switch stored := work.StoredName(); {
	case name == "" || len(name) > record.MaxStepName:
		return fmt.Errorf("its name has %d bytes, want 1 to %d", len(name), record.MaxStepName)
	case stored == "" || len(stored) > record.MaxStepName:
		return fmt.Errorf("Formerly: the name has %d bytes, want 1 to %d", len(stored), record.MaxStepName)
	case !reflect.DeepEqual(rest, record.NewWork(record.KindJob)):
		return errors.New("a step takes only the options InTx, WithIsolation, RerunOnFailure, Formerly, Added, Independent, Undo and NoUndo")
	}
	return nil
}

// ProviderKey returns 32 hex digits to send to a provider as its own idempotency key: those of
// the running step, or else of the job or request. It is empty if ctx belongs to no record.
//
// A job's is the same in every attempt. So is a step's, until it returns [Retryable], as for a
// decline: then it moves on, unless the step has been in doubt and so may have charged.
func ProviderKey(ctx context.Context) string { return record.RunOf(ctx).ProviderKey() }

// StartOver is the word of work in steps that it has undone them, with further steps. When the
// attempt ends other than as done, its steps are forgotten, and the next has new provider keys.
// It fails while a step is in doubt, after one has stopped the run, or if the run has skipped a finished one.
func StartOver(ctx context.Context) error {
	if err := record.StartOver(ctx); err != nil {
		return fmt.Errorf("once: StartOver: %w", err)
	}
	return nil
}
