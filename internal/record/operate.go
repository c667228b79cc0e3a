package record

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/ginonce/ginonce/internal/digest"
)

// The operator's calls read a record, decide, and swap it. If it has changed meanwhile, they decide again.

// Find reads a record as an operator sees it: a vacant one is not found.
func (s *Store) Find(ctx context.Context, id string) (*Record, error) {
	r, err := s.Read(ctx, id)
	if err == nil && r.Vacant() {
		return nil, ErrNotFound
	}
	return r, err
}

// Unreadable reports whether r is what a back end returns with ErrCorrupt.
func (r *Record) Unreadable() bool { return r.State == 0 }

// Status is the record's state in the operator's words.
func (r *Record) Status() string {
	switch {
	case r.Unreadable():
		return "unreadable"
	case r.Job != nil && r.Job.Ended && r.Job.Abort != nil:
		return "aborted"
	case r.IsInDoubt():
		return "in_doubt"
	case r.Unfinished():
		return "interrupted"
	case r.InProgress():
		return "running"
	}
	return "done"
}

// StatusOf is Status for one of the record's steps.
func (r *Record) StatusOf(step Step) string {
	switch {
	case step.State == StepBegun && r.InProgress():
		return "running"
	case step.NeedsOperator():
		return "in_doubt"
	case step.State == StepBegun:
		return "interrupted"
	case step.State == StepDone:
		return "done"
	}
	return "failed"
}

// Revision differs between two readings of a record if an operator might decide differently.
func (r *Record) Revision() string {
	parts := []string{r.Owner, string(r.State)}
	for _, step := range r.Steps {
		parts = append(parts, strconv.Itoa(step.Serial))
	}
	if r.Unreadable() {
		parts = append(parts, r.Version)
	}
	return digest.Hex(parts...)
}

type expectationKey struct{}

// expectation is a record as somebody has read it. It follows that one's own changes.
type expectation struct {
	id       string
	revision atomic.Value
}

// Expecting returns a context with which changes to the record under id fail unless it has that revision.
func Expecting(ctx context.Context, id, revision string) context.Context {
	e := &expectation{id: id}
	e.revision.Store(revision)
	return context.WithValue(ctx, expectationKey{}, e)
}

// Settle gives a payload to a record that is unfinished, or whose own was not kept.
func (s *Store) Settle(ctx context.Context, id string, kind Kind, payload string) error {
	return s.change(ctx, id, false, func(found *Record) (*Record, error) { return onSettle(found, kind, payload) })
}

// SettleStep gives a step its result. An empty one lets the step run again.
func (s *Store) SettleStep(ctx context.Context, id, step, result string) error {
	if len(result) > MaxStepResult {
		return errResultTooLarge
	}
	return s.change(ctx, id, false, func(found *Record) (*Record, error) { return onSettleStep(found, step, result) })
}

// Forget frees a record, even a damaged one, unless it is in progress, does not open, or is of a later release.
func (s *Store) Forget(ctx context.Context, id string) error {
	err := s.change(ctx, id, true, func(found *Record) (*Record, error) {
		if found.Unreadable() {
			return nil, nil
		}
		if found.HasOpenJob() {
			return nil, errors.New("its job has not ended; cancel it, or settle it as done")
		}
		return onForget(found, s.namespace), nil
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Cancel stores the decision to undo a job, which a worker then carries out.
func (s *Store) Cancel(ctx context.Context, id string) error {
	return s.change(ctx, id, false, onCancel)
}

// swap is Swap, after which a job that has not ended goes on at once.
func (s *Store) swap(ctx context.Context, id string, previous, next *Record) (swapped bool, err error) {
	if next == nil || !next.HasOpenJob() {
		return s.Swap(ctx, id, previous, next)
	}
	_, swapped, err = s.SwapDue(ctx, id, previous, next, 0)
	s.workers.wake(next.Job.Name)
	return swapped, err
}

// change stores what decide returns, which may be found itself, or nil for no record.
func (s *Store) change(ctx context.Context, id string, evenDamaged bool, decide func(found *Record) (*Record, error)) error {
	expected, _ := ctx.Value(expectationKey{}).(*expectation)
	if expected == nil || expected.id != id {
		expected = nil
	}
	for {
		found, err := s.Find(ctx, id)
		switch {
		case expected != nil && (errors.Is(err, ErrNotFound) || found != nil && found.Revision() != expected.revision.Load()):
			return ErrChanged
		case found == nil, errors.Is(err, ErrNewer), errors.Is(err, ErrSealed), err != nil && !evenDamaged:
			return err
		case found.InProgress():
			return ErrInProgress
		}
		next, err := decide(found)
		if err != nil || next == found {
			return err
		}
		swapped, err := s.swap(ctx, id, found, next)
		if swapped && expected != nil && next != nil {
			expected.revision.Store(next.Revision())
		}
		if swapped || err != nil {
			return err
		}
	}
}
