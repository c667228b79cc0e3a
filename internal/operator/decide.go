package operator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// Store is a store's records, as an operator sees them.
type Store struct{ *runner.Store }

// On returns the operator's calls on a store.
func On(store *runner.Store) Store { return Store{store} }

// The operator's calls read a record, decide, and swap it. If it has changed meanwhile, they decide again.

type signatureKey struct{}

// Signed returns a context whose decisions a record's history keeps with their author and reason. Either may be empty.
func Signed(ctx context.Context, author, reason string) context.Context {
	return context.WithValue(ctx, signatureKey{}, history.Entry{By: author, Text: reason})
}

// Find reads a record as an operator sees it: with the starts in its inbox, and not at all if it is Absent.
func (s Store) Find(ctx context.Context, id string) (*record.Record, error) {
	r, err := s.View(ctx, id)
	if err == nil && r.Absent() {
		return nil, record.ErrNotFound
	}
	return r, err
}

// Settle gives a result to a record that is unfinished, or whose own was not kept.
func (s Store) Settle(ctx context.Context, id string, kind record.Kind, result string) error {
	seen := expectationOf(ctx, id) != nil
	return s.change(ctx, id, history.Entry{Event: history.Settled}, func(found *record.Record) (*record.Record, error) {
		return record.OnSettle(found, kind, result, seen)
	})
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
	return s.change(ctx, id, history.Entry{Event: history.Settled}, func(found *record.Record) (*record.Record, error) {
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
	decision := history.Entry{Event: history.StepSettled, Step: step}
	if result == "" {
		decision.Event = history.StepForgotten
	}
	return s.change(ctx, id, decision, func(found *record.Record) (*record.Record, error) { return record.OnSettleStep(found, step, result) })
}

// forgetting is the one decision that no history keeps, since the history goes with the record.
var forgetting = history.Entry{}

// Forget frees a record, even a damaged one, unless it is in progress, does not open, or is of a later release.
func (s Store) Forget(ctx context.Context, id string) error {
	err := s.change(ctx, id, forgetting, func(found *record.Record) (*record.Record, error) {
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
	return s.change(ctx, id, history.Entry{Event: history.Cancelled}, record.OnCancel)
}

// ConfirmDecision is for a record that has a decision already. The write that stored the decision may have
// failed before the replicas had it, or before its job was due.
func (s Store) ConfirmDecision(ctx context.Context, id string, found *record.Record) error {
	err := s.Confirm(ctx, id)
	if err == nil && found.HasOpenJob() {
		_, err = s.Schedule(ctx, found.Job.Name, id, found.DueIn())
	}
	return err
}

// change stores what decide returns, which may be the record that it was given, or nil for no record.
func (s Store) change(ctx context.Context, id string, decision history.Entry, decide func(found *record.Record) (*record.Record, error)) error {
	if runner.IsJoined(ctx) {
		return errors.New("a decision cannot join a transaction, and would outlast its rollback; make it after the commit, without Join")
	}
	expected, forgets := expectationOf(ctx, id), decision == forgetting
	signature, _ := ctx.Value(signatureKey{}).(history.Entry)
	decision.By, decision.Text = signature.By, signature.Text
	for {
		mail, err := s.readToDecide(ctx, id)
		if err != nil {
			return err
		}
		found := mail.View()
		if err := cmp.Or(expected.Check(found), checkDecidable(found, forgets)); err != nil {
			return err
		}
		if decision.At = time.Now(); !forgets {
			found = found.WithDecision(decision)
		}
		next, err := decide(found)
		switch {
		case err != nil:
			return err
		case next == found:
			return s.ConfirmDecision(ctx, id, found)
		case expected != nil && next != nil:
			next.Decision = cmp.Or(expected.decision, next.Decision)
		}
		mail.Decide(next, decision.Event == history.Cancelled)
		_, held, err := s.CarryOut(ctx, mail, 0)
		if held && expected != nil && next != nil {
			expected.reading.Store(expected.of(next))
		}
		if held && mail.Kept != nil { // the run that they have waited for may be over
			_, _ = s.Deliver(ctx, id) // or else a worker does
		}
		if held || err != nil {
			return err
		}
	}
}

// readToDecide takes a record that is missing or Unreadable for no error.
func (s Store) readToDecide(ctx context.Context, id string) (*inbox.Mail, error) {
	stored, err := s.ReadConfirmed(ctx, id)
	if stored == nil && err != nil {
		return nil, err
	}
	return s.ReadMail(ctx, id, stored)
}

func checkDecidable(found *record.Record, forgets bool) error {
	switch {
	case found == nil, found.Absent(), found.Vacant() && !forgets:
		return record.ErrNotFound
	case errors.Is(found.ReadErr, record.ErrNewer), errors.Is(found.ReadErr, record.ErrSealed), found.Unreadable() && !forgets:
		return found.ReadErr
	case found.InProgress():
		return record.ErrInProgress
	}
	return nil
}
