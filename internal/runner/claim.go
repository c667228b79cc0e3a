package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// How an attempt holds its claim, and keeps its lease.

// ensureClaim claims the record, for an attempt that began without that. It fails with ErrInProgress if another has changed the record.
func (a *Attempt) ensureClaim(ctx context.Context) error {
	if a.claim != nil {
		return nil
	}
	if a.givenUp {
		return lease.ErrLost
	}
	if a.assignment != nil { // its entry was put off for long, and must be due if this attempt dies
		if err := a.schedule(ctx, a.work.Job); err != nil {
			return err
		}
	}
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
	a.lease.Start(&s.alarms, lease.Terms{Keys: 1, Length: w.Lease, Regainable: true}, sent, a)
	return nil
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
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	return a.claim, a.replacements
}

func (a *Attempt) replaceClaim(next *record.Record) error {
	a.claimMu.Lock()
	a.replacements++
	a.claimMu.Unlock()
	claim, err := a.claim.Replace(next)
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	if a.replacements++; err == nil {
		a.claim = claim
	}
	return err
}

// LeaseLost implements lease.Holder.
func (a *Attempt) LeaseLost(cause error) {
	a.claimMu.Lock()
	cancel, silent := a.cancel, a.silent
	a.silent = true
	a.claimMu.Unlock()
	// The code of a job that runs again may have effects outside its steps, and must not overlap with the next run.
	if cancel != nil && (!errors.Is(cause, lease.ErrLapsed) || a.recurs && a.run.step.Load() == nil) {
		cancel(cause)
	}
	if !silent {
		a.store.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeLost, Label: a.work.Label})
	}
}

// silence comes before the last write, with which a renewal may cross.
func (a *Attempt) silence() {
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	a.silent = true
}

// release is for when the ending is stored.
func (a *Attempt) release() {
	a.released.Store(true)
	if a.claim != nil {
		_ = a.lease.Stop()
		a.store.Wake(a.work.ID)
	}
}
