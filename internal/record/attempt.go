package record

import (
	"context"
	"errors"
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
	previous *Record // what it took over, if anything
	running  Record  // what it claimed with
	claim    Claim   // nil if the work has no record
	lease    lease.Lease
	run      Run
	steps    *stepper // nil unless the work is in steps, and has begun
	ending   Ending
	doubtful bool // it has left the record in doubt

	mu     sync.Mutex
	cancel context.CancelCauseFunc // ends the work when the lease is lost; may be nil
	ended  bool
}

// recovering reports whether the attempt has taken over doubt that steps do not account for.
func (a *Attempt) recovering() bool {
	return a.previous != nil && a.previous.Unfinished() && !a.work.resumes(a.previous)
}

// bind returns the work's context. It ends if the lease is lost while somebody could take
// the record over. Where nobody can, a brief outage must not abort the work.
func (a *Attempt) bind(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	if a.claim != nil && a.needsLease() {
		a.mu.Lock()
		a.cancel = cancel
		a.mu.Unlock()
		if lost := a.lease.Err(); lost != nil {
			cancel(lost)
		}
		ctx = a.lease.Clocked(ctx)
	}
	a.run.Context, a.run.attempt = ctx, a
	return &a.run
}

func (a *Attempt) needsLease() bool {
	if a.work.mode() == Plain {
		return a.work.settlesDoubt()
	}
	return !a.store.singleWriter() // there, a transaction keeps its own lease from being renewed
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
	cancel, ended := a.cancel, a.ended
	a.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
	if !ended { // else a renewal has merely crossed with the last write
		a.store.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeLost, Label: a.work.Label})
	}
}

// Finish stores how the attempt ended. An error means that it did not end so: an outage if
// its transaction failed to commit, and ErrOutcomeUnknown if its steps do not bear it out.
func (a *Attempt) Finish(ending Ending) (err error) {
	a.mu.Lock()
	a.ended = true
	a.mu.Unlock()
	a.run.over.Store(true)

	w, state := a.work, a.work.stateAfter(ending.Effect)
	switch tx := a.run.tx; {
	case a.steps != nil:
		state, err = a.steps.conclude(&ending, state)
	case tx != nil && state != Done:
		tx.Rollback()
	case tx != nil:
		err = tx.Commit(w.onEnd(a.running, a.previous, ending, Done), nil)
		if err == nil {
			a.release()
			return nil
		}
		state = Free
	}
	if w.InTx && a.recovering() && !w.Recovers && (ending.Effect == Unknown || err != nil) {
		ending.Effect = Untried // it has rolled back, which says nothing of the attempt before
	}
	a.end(w.onEnd(a.running, a.previous, ending, state), ending.Effect)
	return err
}

// Doubtful reports whether Finish has left the record in doubt.
func (a *Attempt) Doubtful() bool { return a.doubtful }

func (a *Attempt) end(left *Record, effect Effect) {
	s, w := a.store, a.work
	a.doubtful = left != nil && left.Doubtful()
	if a.claim == nil {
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
	case wasDoubtful && effect == Untried:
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
		s.Log(report.Each, slog.LevelError, "a record is in doubt", "id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause())
	}
}
