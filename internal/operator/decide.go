package operator

import (
	"cmp"
	"context"
	"errors"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// Store is a store's records, as an operator sees them.
type Store struct{ *runner.Store }

// On returns the operator's calls on a store.
func On(store *runner.Store) Store { return Store{store} }

// The operator's calls read a record, decide, and swap it. If it has changed meanwhile, they decide again.

// Find reads a record as an operator sees it: a vacant one is not found.
func (s Store) Find(ctx context.Context, id string) (*record.Record, error) {
	r, err := s.Read(ctx, id)
	if err == nil && r.Vacant() {
		return nil, record.ErrNotFound
	}
	return r, err
}

// Settle gives a result to a record that is unfinished, or whose own was not kept.
func (s Store) Settle(ctx context.Context, id string, kind record.Kind, result string) error {
	seen := expectationOf(ctx, id) != nil
	return s.change(ctx, id, false, func(found *record.Record) (*record.Record, error) { return record.OnSettle(found, kind, result, seen) })
}

// ResultType is the type that, by an operator's word, reads the work's result today.
type ResultType struct {
	Shape string
	Reads func(result string) bool
}

// SettleAs is Settle for a function or a job. It also corrects an earlier operator's result which the type cannot read.
// The stored shape has let that result through and may be outdated, so the type's shape replaces it.
// Operators who race with one type can read each other's results, so the second is refused.
func (s Store) SettleAs(ctx context.Context, id, result string, as ResultType) error {
	seen := expectationOf(ctx, id) != nil
	return s.change(ctx, id, false, func(found *record.Record) (*record.Record, error) {
		if given := found.GivenResult(); given == "" || as.Reads(given) || !as.Reads(result) {
			return record.OnSettle(found, record.KindFunc, result, seen)
		}
		retyped := *found
		retyped.Returns.Shape = as.Shape
		return record.OnSettle(&retyped, record.KindFunc, result, true)
	})
}

// SettleStep gives a step its result. An empty one lets the step run again.
func (s Store) SettleStep(ctx context.Context, id, step, result string) error {
	if len(result) > record.MaxStepResult {
		return record.ErrResultTooLarge
	}
	return s.change(ctx, id, false, func(found *record.Record) (*record.Record, error) { return record.OnSettleStep(found, step, result) })
}

// Forget frees a record, even a damaged one, unless it is in progress, does not open, or is of a later release.
func (s Store) Forget(ctx context.Context, id string) error {
	err := s.change(ctx, id, true, func(found *record.Record) (*record.Record, error) {
		if found.Unreadable() {
			return nil, nil
		}
		if found.HasOpenJob() {
			return nil, errors.New("its job has not ended; cancel it, or settle it as done")
		}
		return record.OnForget(found, s.Namespace), nil
	})
	if errors.Is(err, record.ErrNotFound) {
		return nil
	}
	return err
}

// Cancel stores the decision to undo a job, which a worker then carries out.
func (s Store) Cancel(ctx context.Context, id string) error {
	return s.change(ctx, id, false, record.OnCancel)
}

// swap is Swap, after which a job that has not ended goes on at once.
func (s Store) swap(ctx context.Context, id string, previous, next *record.Record) (swapped bool, err error) {
	if next == nil || !next.HasOpenJob() {
		return s.Swap(ctx, id, previous, next)
	}
	_, swapped, err = s.SwapDue(ctx, id, previous, next, 0)
	s.WakeWorkers(next.Job.Name)
	return swapped, err
}

// ConfirmDecision is for a record that has a decision already. The write that stored the decision may have
// failed before the replicas had it, or before its job was due.
func (s Store) ConfirmDecision(ctx context.Context, id string, found *record.Record) error {
	err := s.Confirm(ctx, id)
	if err == nil && found.HasOpenJob() {
		_, err = s.Schedule(ctx, found.Job.Name, id, 0)
	}
	return err
}

// change stores what decide returns, which may be found itself, or nil for no record.
func (s Store) change(ctx context.Context, id string, evenDamaged bool, decide func(found *record.Record) (*record.Record, error)) error {
	expected := expectationOf(ctx, id)
	for {
		found, err := s.Read(ctx, id)
		if found == nil && !errors.Is(err, record.ErrNotFound) {
			return err
		}
		if err := expected.Check(found); err != nil {
			return err
		}
		switch {
		case found == nil, found.Vacant():
			return record.ErrNotFound
		case errors.Is(err, record.ErrNewer), errors.Is(err, record.ErrSealed), err != nil && !evenDamaged:
			return err
		case found.InProgress():
			return record.ErrInProgress
		}
		next, err := decide(found)
		if err != nil {
			return err
		}
		if next == found {
			return s.ConfirmDecision(ctx, id, found)
		}
		if expected != nil && next != nil {
			next.Decision = cmp.Or(expected.decision, next.Decision)
		}
		swapped, err := s.swap(ctx, id, found, next)
		if swapped && expected != nil && next != nil {
			expected.reading.Store(expected.of(next))
		}
		if swapped || err != nil {
			return err
		}
	}
}
