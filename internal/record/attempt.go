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
	claim    Claim
	lease    lease.Lease

	mu     sync.Mutex
	cancel context.CancelCauseFunc // ends the work when the lease is lost; may be nil
	ended  bool
	left   *Record // what it ended with
}

func (a *Attempt) recovering() bool { return a.previous != nil && a.previous.Doubtful() }

// bind has ctx end if the lease is lost while somebody could take the record over.
// Where nobody can, a brief outage must not abort the work.
func (a *Attempt) bind(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	if !a.work.takesOver() {
		return ctx
	}
	a.mu.Lock()
	a.cancel = cancel
	a.mu.Unlock()
	if lost := a.lease.Err(); lost != nil {
		cancel(lost)
	}
	return a.lease.Clocked(ctx)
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

// Amend corrects the ending of an attempt that left a record.
func (a *Attempt) Amend(ending Ending) { _ = a.end(ending) } // the work is over, so nothing can be undone

func (a *Attempt) end(ending Ending) error {
	s, w, before := a.store, a.work, a.left
	a.left = w.onEnd(a.running, a.previous, ending)
	a.mu.Lock()
	a.ended = true
	a.mu.Unlock()

	isResult := w.Keeps(ending.Effect) && before == nil
	err := a.claim.End(a.left, func(err error) {
		_ = a.lease.Stop()
		queues, key := s.Queue(w.ID)
		queues.Wake(key)
		if isResult && errors.Is(err, lease.ErrTaken) {
			s.Log(report.Each, slog.LevelError, "work ended after its record was taken over, and may have run twice", "id", w.ID, "label", w.Label)
		}
	})
	switch {
	case err != nil:
	case a.recovering() && ending.Effect == Untried:
		s.Log(report.Each, slog.LevelWarn, "recovery left a record in doubt", "id", w.ID, "label", w.Label)
	case !a.recovering() && isInDoubt(a.left) && !isInDoubt(before):
		s.reportDoubt(w, a.left)
	}
	return err
}

func isInDoubt(r *Record) bool { return r != nil && r.State == InDoubt }

func (s *Store) reportDoubt(w *Work, r *Record) {
	s.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: w.Label})
	if !w.takesOver() { // otherwise the next caller sees to it
		s.Log(report.Each, slog.LevelError, "a record is in doubt", "id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause())
	}
}
