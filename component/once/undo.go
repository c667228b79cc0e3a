package once

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// ErrAborted means that a job was given up, and that its undos have all run. The error matches the cause too.
// A step also gives it, in a run whose job is to be undone: return it as any other.
var ErrAborted = record.ErrAborted

// Abort returns the error with which a job asks to be undone. The decision is stored first, and is final. The job's
// function then runs again, as often as needed, and its steps return what they have stored. That lets the undos run,
// last first. Callers get an error that matches [ErrAborted] and cause. A stored cause works with [errors.Is], but
// not with [errors.As].
//
// Abort ends no doubt. A step in doubt first needs a result or a [Reject], from its look-up or a rerun, or else an
// operator. Only one with [NoUndo] is left as it is. No other step with an effect runs after the decision. It returns
// zero and nil, as does a [ReadOnly] step that fails, or ErrAborted if no step to be undone comes after it.
//
// Abort counts as an ordinary failure in a run that skipped a finished step, or that an outage or a shutdown has
// stopped. The job is then tried again. A step returns Reject instead, and outside a job Abort is a
// plain error.
func Abort(cause error) error {
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	return &record.AbortMark{Cause: record.Usable(cause)}
}

// Undo is an option of a job's step. If the job is aborted, undo gets the step's result. It runs as a step
// of its own, named "undo:" and the step's name, with its own [ProviderKey] and the given options: [InTx],
// [WithIsolation], [RerunWithin], [RerunOnFailure], [WithTimeout] or [Independent]. After a failure it is tried again,
// as any step is. After [Reject] it waits for an operator. Until it has succeeded, it holds up the undos of earlier
// steps, unless it is Independent.
//
// A T that is not the step's stops the run before the step starts. So does Undo outside a job.
func Undo[T any](undo func(ctx context.Context, result T) error, opts ...Option) Option {
	declared := declareStep("undo", opts)
	u := &undoOption{Undo: runner.Undo{Step: declared.Step}, takes: reflect.TypeFor[T](), independent: declared.independent}
	u.Independent = false // unlike such a step's, its rejection is kept
	switch {
	case undo == nil:
		u.Invalid = errors.New("its function is nil")
	case declared.stepOptions != stepOptions{independent: u.independent}:
		u.Invalid = errors.New("it takes only the options InTx, WithIsolation, RerunOnFailure, RerunWithin, Independent and WithTimeout")
	}
	u.Run = func(ctx context.Context, name, stored string) error {
		result, err := decode[T](stored)
		if err != nil {
			return err
		}
		step := u.Step
		step.Name, step.StoredName = name, name
		c := &call[bool]{isStep: true, fn: func(ctx context.Context) (bool, error) { return true, undo(ctx, result) }}
		_, err = c.runStep(ctx, &step)
		return err
	}
	return Option{func(o *options) { o.step.undo = u }}
}

// undoOption is an undo, and the type of the result that it takes.
type undoOption struct {
	runner.Undo
	takes       reflect.Type
	independent bool
}

// NoUndo is an option of a job's step: its effect may stand if the job is aborted or cancelled. A step with neither
// this nor [Undo] stands too, but its job cannot be cancelled after it, and its key takes no other input.
func NoUndo() Option { return Option{func(o *options) { o.step.noUndo = true }} }

func checkUndo[T any](undo *undoOption) error {
	switch {
	case undo == nil:
		return nil
	case undo.Invalid != nil:
		return fmt.Errorf("Undo: %w", undo.Invalid)
	case undo.takes != reflect.TypeFor[T]():
		return fmt.Errorf("Undo: its function takes a %v, but the step returns a %v", undo.takes, reflect.TypeFor[T]())
	}
	return nil
}

// Cancel stores the decision to undo the job under id, and a worker carries it out. Its key then stays aborted.
// The id is from [Job.RecordID], or a request's. A job that runs again also loses the input that waits, has no
// cooldown, and runs after a later [Job.Start]. The decision joins no transaction: it fails with a context from
// sqlstore.Join or pgxstore.Join, and inside [InTx] no rollback takes it back.
//
// It fails with [ErrInProgress] while an attempt runs, and with [ErrSettled] for a job that is done. It also fails
// once a step without [Undo], [NoUndo] or [ReadOnly] is done or in doubt. Any other step in doubt is treated as after
// [Abort], so it may still have its effect, which is then undone.
func Cancel(ctx context.Context, store Store, id string) error {
	records, err := recordsFor(store, id, maxIDBytes)
	if err != nil {
		return err
	}
	return operator.On(records).Cancel(ctx, id)
}
