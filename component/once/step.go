package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// Step runs one step of a [Job], or of work that has the option InSteps, and stores its result. If an earlier attempt
// has finished the step, Step returns that result instead. Put every effect inside a step, and send [ProviderKey] with it.
//
// The step returns its result, or says with [Reject], [Retryable] or [RetryAfter] that it had no effect. After any
// other error, or a crash, it is in doubt: no further step starts, and the work cannot end. Choose what happens then:
//
//   - With [ReadOnly] or [InTx] a step is never in doubt, and runs again.
//   - With [RerunWithin] or [RerunOnFailure] it runs again.
//   - [StepOrRecover] first asks the provider.
//   - Any other step waits for an operator, and retries get [ErrOutcomeUnknown].
//
// A retry must take the same path, so put any check that could differ in a ReadOnly step; for a deploy, see [Formerly]
// and [Added]. If the work goes on to another step after an error, later attempts get that error again, unless the
// step is [Independent]. A stored error works with [errors.Is], but not with [errors.As].
//
// ctx may be the Gin context. The step then gets the request's context, which lacks the keys of c.Set. In a job the
// step's context has a deadline: see [WithTimeout].
//
// Steps run one at a time, and cannot be nested. Work may have 1,000 of them, each with its own name of up to 255
// bytes. A result passes through JSON, in the first attempt too. It may have 1 MiB, and all results together 8 MiB.
// Past that, a step with InTx or ReadOnly fails, and any other counts as done and gives [ErrResultUnreadable].
func Step[T any](ctx context.Context, name string, step func(context.Context) (T, error), opts ...Option) (T, error) {
	return StepOrRecover(ctx, name, step, nil, opts...)
}

// StepOrRecover is [Step] with a look-up for when the step is in doubt, as in [DoOrRecover]. Both get the same
// [ProviderKey]. If the look-up finds nothing the step runs again, however late, unless it has [RerunWithin].
func StepOrRecover[T any](ctx context.Context, name string, step func(context.Context) (T, error),
	lookUp func(context.Context) (result T, found bool, err error), opts ...Option,
) (T, error) {
	declared, problems := declareStep(name, opts), problemsOf[T]()
	declared.Recovers = lookUp != nil
	declared.Invalid = cmp.Or(declared.Invalid, problems.silent, problems.loud, checkUndo[T](declared.undo))
	if step == nil {
		declared.Invalid = errors.New("its function is nil")
	}
	c := &call[T]{fn: step, lookUp: lookUp, isStep: true}
	return c.runStep(ctx, &declared.Step)
}

func (c *call[T]) runStep(ctx context.Context, step *runner.Step) (zero T, _ error) {
	ending := record.Ending{Verdict: record.NoVerdict}
	step.Shape = shapeOf[T]()
	attempt, err := runner.BeginStep(ctx, step)
	if err == nil {
		switch stored, done := attempt.Stored(); {
		case attempt.Skipped():
		case done:
			c.result, ending.Err = decode[T](stored)
			err = attempt.Finish(ending)
		default:
			ending, err = c.perform(attempt)
		}
	}
	_, kept := errors.AsType[record.KeptFailure](err)
	switch own := ending.Verdict != record.VerdictDone && ending.Verdict != record.NoVerdict; {
	case err == nil && own: // an aborted job passes its failure over
		return zero, nil
	case err == nil:
		return c.result, nil
	case kept, own && errors.Is(err, ending.Err):
		return zero, record.Unmark(err)
	}
	return zero, fmt.Errorf("once: step %.80q: %w", step.Name, err)
}

// declaredStep is a step, and those of its options that only a step takes.
type declaredStep struct {
	runner.Step
	stepOptions
}

// declareStep returns a step that is Invalid if its name or its options are.
func declareStep(name string, opts []Option) *declaredStep {
	o := defaults
	o.set(opts)
	s := &declaredStep{stepOptions: o.step}
	s.Name, s.StoredName, s.Recovery, s.InTx, s.Isolation = name, *cmp.Or(s.formerly, &name), o.Recovery, o.InTx, o.Isolation
	s.Added, s.Independent, s.ReadOnly = s.added, s.independent, s.readOnly
	switch {
	case s.undo != nil:
		s.Undo, s.UndoStep, s.IndependentUndo = record.HasUndo, &s.undo.Undo, s.undo.independent
	case s.noUndo, s.readOnly:
		s.Undo = record.MayStand
	}

	s.Timeout, s.Invalid = o.checkedTimeout()
	o.Recovery, o.Transaction, o.step, o.timeout = record.Recovery{}, record.Transaction{}, stepOptions{}, nil
	switch {
	case name == "" || len(name) > record.MaxStepName:
		s.Invalid = fmt.Errorf("its name has %d bytes, want 1 to %d", len(name), record.MaxStepName)
	case s.StoredName == "" || len(s.StoredName) > record.MaxStepName:
		s.Invalid = fmt.Errorf("Formerly: the name has %d bytes, want 1 to %d", len(s.StoredName), record.MaxStepName)
	case !reflect.DeepEqual(&o, &defaults):
		s.Invalid = errors.New("a step takes only the options InTx, WithIsolation, RerunOnFailure, RerunWithin, ReadOnly, Formerly, Added, Independent, Undo, NoUndo and WithTimeout")
	case s.undo != nil && s.noUndo:
		s.Invalid = errors.New("it has both Undo and NoUndo")
	case s.undo != nil && s.readOnly:
		s.Invalid = errors.New("it has both Undo and ReadOnly")
	}
	return s
}

// ProviderKey returns 32 hex digits to send to a provider as its own idempotency key. Inside a step it is that step's
// key, and otherwise the work's. It is empty if ctx belongs to no record.
//
// The key is the same in every attempt. It moves on only after [Reject], or the provider would replay its decline.
func ProviderKey(ctx context.Context) string { return runner.RunOf(ctx).ProviderKey() }

// StartOver says that work in steps has undone its effects, with further steps. If the attempt then ends other than
// as done, its steps are forgotten, and the next attempt begins afresh with new provider keys. Without StartOver,
// work with a finished step keeps its key and its payload until the record expires or an operator forgets it.
//
// It fails while a step is in doubt, after a step has stopped the run, or if the run has skipped a finished step. A
// [Job] with [Undo] does the same without needing a retry.
func StartOver(ctx context.Context) error {
	if err := runner.StartOver(ctx); err != nil {
		return fmt.Errorf("once: StartOver: %w", err)
	}
	return nil
}
