package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Attempt is one owner's turn at the work. Its lease is renewed until its ending is stored.
type Attempt struct {
	store    *Store
	work     *record.Work
	previous *record.Record // what it takes over, if anything
	running  *record.Record // what it claims with
	claim    record.Claim   // nil if the work has no record, or until a step needs it
	lease    lease.Lease
	run      Run
	steps    *stepper   // nil unless the work is in steps, and has begun
	begun    bool       // Start has succeeded, or Finish has been called
	due      record.Due // its job's entry, if it has written or taken that
	inDoubt  bool       // it has left the record in doubt

	wasInDoubt bool
	endRerun   context.CancelFunc // may be nil

	released atomic.Bool // its ending waits no longer

	mu     sync.Mutex
	cancel context.CancelCauseFunc // ends the work when the claim is lost for good; may be nil
	// replacements is odd while the claim is being replaced.
	replacements int
	silent       bool // a loss of the lease is no news
}

func (a *Attempt) recorded() bool { return a.work.ID != "" }

// recovering reports whether the attempt takes over doubt that steps do not account for.
func (a *Attempt) recovering() bool {
	return a.previous != nil && a.previous.Unfinished() && !a.work.Resumes(a.previous)
}

// resuming reports whether the attempt takes over the steps of unfinished work.
func (a *Attempt) resuming() bool {
	return a.previous != nil && a.previous.Unfinished() && a.work.Resumes(a.previous)
}

// take claims the record, for an attempt that began without that. It fails with ErrInProgress if another has changed the record.
func (a *Attempt) take(ctx context.Context) error {
	sent := time.Now()
	claim, _, err := a.store.Claim(ctx, a.work.ID, a.previous, a.running)
	if claim == nil {
		return cmp.Or(err, record.ErrInProgress)
	}
	return a.hold(claim, sent)
}

// hold makes a claim that was sent at the given time the attempt's, or else gives it back.
func (a *Attempt) hold(claim record.Claim, sent time.Time) error {
	s, w := a.store, a.work
	if a.previous != nil && record.IsNewLapse(a.previous) {
		s.reportDoubt(w, a.previous)
	}
	if time.Since(sent) >= lease.Trusted(w.Lease) { // the record may be another's already
		claim.End(record.AsReported(a.previous), func(error) {})
		return lease.ErrSlow
	}
	a.claim = claim
	a.lease.Start(&s.renewals, lease.Terms{Keys: 1, Length: w.Lease, Regainable: true}, sent, a)
	return nil
}

// Bind gives the attempt the work's context, and a way to end that.
//
// A lapse of the lease ends only what another caller could then run a second time. A commit and
// the start of a step each check the claim, so such work goes on until the record is really taken.
func (a *Attempt) Bind(ctx context.Context, cancel context.CancelCauseFunc) {
	switch {
	case a.work.Mode() != record.Plain:
		a.mu.Lock()
		a.cancel = cancel
		a.mu.Unlock()
	case a.claim != nil && a.work.SettlesDoubt():
		ctx = a.lease.Bind(ctx, cancel)
	}
	a.run.Context, a.run.attempt = ctx, a
}

// LookUp returns the context in which to find out how an earlier attempt ended, or nil if that is not called for.
// The work may start only if the look-up is sure that it has not happened.
func (a *Attempt) LookUp() context.Context {
	if !a.recovering() || !a.work.Recovers || ended(&a.run) != nil {
		return nil
	}
	return &a.run
}

// Inconclusive returns the error for a look-up that has failed.
func (a *Attempt) Inconclusive(cause error) error {
	return fmt.Errorf("%w: %s; the look-up failed: %w", record.ErrOutcomeUnknown, a.running.Failure, cause)
}

// Start returns the work's context, with its transaction or its steps. From here on, silence means doubt.
func (a *Attempt) Start() (_ context.Context, err error) {
	err = ended(&a.run) // work that began on an ended context would fail, and be in doubt for nothing
	switch {
	case !a.recovering():
	case err == nil:
		err = a.work.MayRerun(a.previous.Started)
		a.run.Context, a.endRerun = a.work.UntilRerunsStop(a.run.Context, a.previous.Started)
	case a.work.Recovers:
		err = a.Inconclusive(err) // another caller may have the record by now
	}
	switch {
	case err != nil:
	case a.work.InTx:
		a.run.tx, err = a.begin(&a.run, a.work.Isolation)
	case a.work.InSteps:
		a.steps = newStepper(a)
	}
	a.begun = err == nil
	return &a.run, err
}

// RollBack ends the work's transaction early, when its ending can only be a failure.
func (a *Attempt) RollBack() {
	if tx := a.run.Tx(); tx != nil {
		a.run.end()
		a.run.tx = rolledBack{tx.Rollback()}
	}
}

func (a *Attempt) begin(ctx context.Context, isolation int) (record.Tx, error) {
	return a.store.Backend.(record.Transactor).Begin(ctx, backendsOwn(a.claim), isolation)
}

// Renew implements lease.Holder.
func (a *Attempt) Renew(length time.Duration, done func(error)) {
	claim, before := a.currentClaim()
	claim.Renew(length, func(err error) {
		if _, now := a.currentClaim(); errors.Is(err, lease.ErrTaken) && (now != before || now%2 == 1) {
			err = outage.ErrUnavailable // it may have looked for the record as it was, so the next renewal must tell
		}
		done(err)
	})
}

func (a *Attempt) currentClaim() (_ record.Claim, replacements int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.claim, a.replacements
}

func (a *Attempt) replaceClaim(next *record.Record) error {
	a.mu.Lock()
	a.replacements++
	a.mu.Unlock()
	claim, err := a.claim.Replace(next)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.replacements++; err == nil {
		a.claim = claim
	}
	return err
}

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

// silence comes before the last write, with which a renewal may cross.
func (a *Attempt) silence() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.silent = true
}

// Abandon leaves the record as it was, unless the work has started or the attempt is finished.
func (a *Attempt) Abandon() {
	if !a.begun {
		_ = a.Finish(record.Ending{Verdict: record.NoVerdict}) // only a transaction or steps can fail it
	}
}

// Finish stores how the attempt ended. An error means that it did not end so: an outage if its transaction
// failed to commit, and ErrOutcomeUnknown if its steps do not bear it out or its writes committed apart.
func (a *Attempt) Finish(ending record.Ending) (err error) {
	a.begun = true
	a.silence()
	a.run.end()
	if a.endRerun != nil {
		a.endRerun()
	}
	a.wasInDoubt = a.previous != nil && a.previous.IsInDoubt()
	if a.steps != nil && a.previous != nil {
		a.steps.passOnReturns()
	}
	if a.steps != nil && a.steps.hasJob() {
		return a.finishJob(ending)
	}

	w, said, state := a.work, ending, a.work.StateAfter(ending.Verdict)
	switch tx := a.run.tx; {
	case a.steps != nil:
		state, err = a.steps.conclude(&ending, state)
	case tx != nil && state != record.Done:
		err = tx.Rollback()
	case tx != nil:
		err = tx.Commit(w.OnEnd(*a.running, a.previous, ending, record.Done), nil)
		if err == nil {
			a.release()
			return nil
		}
		state = record.Free
	}
	switch {
	case w.InTx && errors.Is(err, record.ErrCommittedApart):
		failure := a.reportApart(err, ending.Failure)
		ending, state, err = record.Ending{Verdict: record.VerdictInDoubt, Failure: failure.Error()}, record.InDoubt, fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, failure)
	case !a.recovering(), said.Verdict == record.NoVerdict, said.EndsDoubt() && err == nil:
	case said.Verdict == record.VerdictInDoubt && w.Mode() == record.Plain: // its own answer is now the one in doubt
	default: // this attempt says nothing of the one before
		if ending.Verdict = record.NoVerdict; a.steps != nil && a.steps.changed {
			ending.Verdict, state, a.running.Mode = record.VerdictInDoubt, record.InDoubt, record.Plain
		}
		if err == nil && said.Verdict != record.VerdictInDoubt {
			err = stillInDoubt(said.Err)
		}
	}
	a.end(w.OnEnd(*a.running, a.previous, ending, state), ending.Verdict)
	return err
}

// stillInDoubt is the error of a call that had no effect, after one that may have had. The cause may be nil.
func stillInDoubt(cause error) error {
	if cause == nil {
		return record.ErrOutcomeUnknown
	}
	return fmt.Errorf("%w, and this call was turned away: %w", record.ErrOutcomeUnknown, cause)
}

// reportApart logs a transaction's ErrCommittedApart, and returns the failure to store. That
// wraps neither an outage nor the work's own failure: callers take those to mean that nothing happened.
func (a *Attempt) reportApart(cause error, failure string) error {
	a.store.Log(report.Each, slog.LevelError, "writes escaped their transaction", "id", a.work.ID, "label", a.work.Label, "error", cause)
	if failure == "" {
		return record.ErrCommittedApart
	}
	return fmt.Errorf("%w: %s", record.ErrCommittedApart, failure)
}

// ProviderKey is that of the work itself.
func (a *Attempt) ProviderKey() string { return a.running.Provider.Key(a.work.ID) }

// LeftInDoubt reports whether Finish has left the record in doubt.
func (a *Attempt) LeftInDoubt() bool { return a.inDoubt }

// end reports whether the ending is stored by the time it returns.
func (a *Attempt) end(left *record.Record, effect record.Verdict) bool {
	s, w := a.store, a.work
	a.inDoubt = left != nil && left.IsInDoubt()
	if a.claim == nil {
		if a.recorded() {
			s.reportLapse(context.Background(), w, a.previous)
		}
		return false
	}
	var stored atomic.Bool
	step := a.steps.unstoredStep()
	mayHaveEffect := step != "" || w.Mode() == record.Plain && (effect == record.VerdictDone || effect == record.VerdictInDoubt)
	a.claim.End(left, func(err error) {
		stored.Store(err == nil)
		a.release()
		if mayHaveEffect && errors.Is(err, lease.ErrTaken) {
			s.Log(report.Each, slog.LevelError, "work ended after its record was taken over, and may have run twice", "id", w.ID, "label", w.Label, "step", step)
		}
	})
	switch {
	case a.wasInDoubt && effect == record.NoVerdict && a.recovering():
		s.Log(report.Each, slog.LevelWarn, "recovery left a record in doubt", "id", w.ID, "label", w.Label)
	case !a.wasInDoubt && a.inDoubt:
		s.reportDoubt(w, left)
	}
	return stored.Load()
}

// release is for when the ending is stored.
func (a *Attempt) release() {
	a.released.Store(true)
	if a.claim != nil {
		_ = a.lease.Stop()
		a.store.Wake(a.work.ID)
	}
}

func (s *Store) reportDoubt(w *record.Work, r *record.Record) {
	s.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: w.Label})
	if !w.SettlesDoubt() || w.Resumes(r) { // otherwise the next caller sees to it
		limit := report.Each
		if r.Lapsed() { // it is now marked as reported, so Watch will not log it
			limit = report.Always
		}
		s.Log(limit, slog.LevelError, "a record is in doubt", "id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause())
	}
}
