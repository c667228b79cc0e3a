package record

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/report"
)

// Attempt is one owner's turn at the work. Its lease is renewed until its ending is stored.
type Attempt struct {
	store    *Store
	work     *Work
	recorded bool    // the work has a record
	previous *Record // what it takes over, if anything
	running  Record  // what it claims with
	claim    Claim   // nil if the work has no record, or until a step needs it
	lease    lease.Lease
	run      Run
	steps    *stepper // nil unless the work is in steps, and has begun
	ending   Ending
	doubtful bool // it has left the record in doubt

	mu     sync.Mutex
	cancel context.CancelCauseFunc // ends the work when the claim is lost for good; may be nil
	silent bool                    // a loss of the lease is no news
}

// recovering reports whether the attempt takes over doubt that steps do not account for.
func (a *Attempt) recovering() bool {
	return a.previous != nil && a.previous.Unfinished() && !a.work.resumes(a.previous)
}

// resuming reports whether the attempt takes over the steps of unfinished work.
func (a *Attempt) resuming() bool {
	return a.previous != nil && a.previous.Unfinished() && a.work.resumes(a.previous)
}

// take claims the record. If it cannot, it returns what Backend.Claim does.
func (a *Attempt) take(ctx context.Context) (found *Record, err error) {
	s, w, sent := a.store, a.work, time.Now()
	claim, found, err := s.Claim(ctx, w.ID, a.previous, &a.running)
	if claim == nil {
		return found, err
	}
	if a.previous != nil && isNewLapse(a.previous) {
		s.reportDoubt(w, a.previous)
	}
	if time.Since(sent) >= lease.Trusted(w.Lease) { // the record may be another's already
		claim.End(asReported(a.previous), func(error) {})
		return nil, lease.ErrSlow
	}
	a.claim = claim
	a.lease.Start(&s.renewals, lease.Terms{Keys: 1, Length: w.Lease, Regainable: true}, sent, a)
	return nil, nil
}

// bind returns the work's context.
//
// A lapse of the lease ends only what another caller could then run a second time. A commit and
// the start of a step each check the claim, so such work goes on until the record is really taken.
func (a *Attempt) bind(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	switch {
	case a.work.mode() != Plain:
		a.mu.Lock()
		a.cancel = cancel
		a.mu.Unlock()
	case a.claim != nil && a.work.settlesDoubt():
		ctx = a.lease.Bind(ctx, cancel)
	}
	a.run.Context, a.run.attempt = ctx, a
	return &a.run
}

// open gives the work its transaction or its steps.
func (a *Attempt) open(ctx context.Context) (err error) {
	switch a.work.mode() {
	case InTx:
		a.run.tx, err = a.begin(ctx, a.work.Isolation)
	case InSteps:
		a.steps = newStepper(a)
	}
	return err
}

func (a *Attempt) begin(ctx context.Context, isolation int) (Tx, error) {
	return a.store.Backend.(Transactor).Begin(ctx, a.claim, isolation)
}

// Renew implements lease.Holder.
func (a *Attempt) Renew(length time.Duration, done func(error)) { a.claim.Renew(length, done) }

// LeaseLost implements lease.Holder.
func (a *Attempt) LeaseLost(cause error) {
	a.mu.Lock()
	cancel, silent := a.cancel, a.silent
	a.silent = true
	a.mu.Unlock()
	if cancel != nil && !errors.Is(cause, lease.ErrLapsed) {
		cancel(cause)
	}
	if !silent {
		a.store.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeLost, Label: a.work.Label})
	}
}

// Finish stores how the attempt ended. An error means that it did not end so: an outage if its transaction
// failed to commit, and ErrOutcomeUnknown if its steps do not bear it out or its writes committed apart.
func (a *Attempt) Finish(ending Ending) (err error) {
	a.mu.Lock()
	a.silent = true // a renewal may cross with the last write
	a.mu.Unlock()
	a.run.end()

	w, state := a.work, a.work.stateAfter(ending.Effect)
	switch tx := a.run.tx; {
	case a.steps != nil:
		state, err = a.steps.conclude(&ending, state)
	case tx != nil && state != Done:
		err = tx.Rollback()
	case tx != nil:
		err = tx.Commit(w.onEnd(a.running, a.previous, ending, Done), nil)
		if err == nil {
			a.release()
			return nil
		}
		state = Free
	}
	switch {
	case !w.InTx:
	case errors.Is(err, ErrCommittedApart):
		failure := a.reportApart(err, ending.Failure)
		ending, state, err = Ending{Effect: Unknown, Failure: failure.Error()}, InDoubt, fmt.Errorf("%w: %w", ErrOutcomeUnknown, failure)
	case a.recovering() && !w.Recovers && (ending.Effect == Unknown || err != nil):
		ending.Effect = Untried // it has rolled back, which says nothing of the attempt before
	}
	a.end(w.onEnd(a.running, a.previous, ending, state), ending.Effect)
	return err
}

// reportApart logs a transaction's ErrCommittedApart, and returns the failure to store. That
// wraps neither an outage nor the work's own failure: callers take those to mean that nothing happened.
func (a *Attempt) reportApart(cause error, failure string) error {
	a.store.Log(report.Each, slog.LevelError, "writes escaped their transaction", "id", a.work.ID, "label", a.work.Label, "error", cause)
	if failure == "" {
		return ErrCommittedApart
	}
	return fmt.Errorf("%w: %s", ErrCommittedApart, failure)
}

// Doubtful reports whether Finish has left the record in doubt.
func (a *Attempt) Doubtful() bool { return a.doubtful }

func (a *Attempt) end(left *Record, effect Effect) {
	s, w := a.store, a.work
	a.doubtful = left != nil && left.Doubtful()
	if a.claim == nil {
		if a.recorded {
			s.reportLapse(context.Background(), w, a.previous)
		}
		return
	}
	mayHaveEffect := w.mode() == Plain && (effect == Happened || effect == Unknown)
	a.claim.End(left, func(err error) {
		a.release()
		if mayHaveEffect && errors.Is(err, lease.ErrTaken) {
			s.Log(report.Each, slog.LevelError, "work ended after its record was taken over, and may have run twice", "id", w.ID, "label", w.Label)
		}
	})
	wasDoubtful := a.previous != nil && a.previous.Doubtful()
	switch {
	case wasDoubtful && effect == Untried && a.recovering():
		s.Log(report.Each, slog.LevelWarn, "recovery left a record in doubt", "id", w.ID, "label", w.Label)
	case !wasDoubtful && a.doubtful:
		s.reportDoubt(w, left)
	}
}

// release is for when the ending is stored.
func (a *Attempt) release() {
	if a.claim != nil {
		_ = a.lease.Stop()
		a.store.Wake(a.work.ID)
	}
}

func (s *Store) reportDoubt(w *Work, r *Record) {
	s.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: w.Label})
	if !w.settlesDoubt() || w.resumes(r) { // otherwise the next caller sees to it
		limit := report.Each
		if r.Lapsed() { // it is now marked as reported, so Watch will not log it
			limit = report.Always
		}
		s.Log(limit, slog.LevelError, "a record is in doubt", "id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause())
	}
}
