// Package runner runs work: it claims records, keeps their leases, calls the application, and applies the writes that
// package machine asks for. It decides nothing about steps or endings.
//
// Start with [Store.Begin] and [Attempt]. A step's way through the runner is in step.go, and a job's in job.go. Every
// event reaches the machine through [Attempt.tell], and every write leaves through [Attempt.write] or [Attempt.end].
package runner

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

// Attempt is one owner's try at the work. Its lease is renewed until its ending is stored.
type Attempt struct {
	store    *Store
	work     *record.Work
	previous *record.Record // what it takes over, if anything
	running  *record.Record // what it claims with
	recurs   bool           // its job runs again; a renewal could not ask running, which the machine changes
	lease    lease.Lease
	run      Run

	assignment *Assignment              // nil unless a worker makes the attempt
	stop       context.Context          // that of a worker whose job it is or has called it; no step starts once it has ended
	watchdog   atomic.Pointer[watchdog] // nil until a job runs
	crash      *crash                   // nil except under oncetest
	endRerun   context.CancelFunc       // may be nil
	begun      bool                     // Start has succeeded, or Finish has been called
	inDoubt    bool                     // it has left the record in doubt
	released   atomic.Bool              // its ending waits no longer

	mu      sync.Mutex // held for an event and its writes, so that no step's write crosses with the ending
	machine machine.Attempt
	due     record.Due          // its job's entry, if it has written or taken that
	stepTx  record.Tx           // of the step under way, while that is open
	undos   map[string]UndoFunc // by the stored name of their step
	givenUp bool                // its job has not returned at its time limit

	claimMu      sync.Mutex              // for what a renewal reads on its own goroutine
	claim        record.Claim            // nil if the work has no record, or until a step needs it
	cancel       context.CancelCauseFunc // ends the work when the claim is lost for good; may be nil
	replacements int                     // odd while the claim is being replaced
	silent       bool                    // a loss of the lease is no news
}

// newAttempt returns one that has yet to claim running in place of previous.
func (s *Store) newAttempt(w *record.Work, previous, running *record.Record) *Attempt {
	return &Attempt{store: s, work: w, previous: previous, running: running, recurs: running.Recurs(), machine: machine.New(w, previous, running)}
}

func (a *Attempt) recorded() bool { return a.work.ID != "" }

// stopping reports whether the attempt is a worker's that is to stop.
func (a *Attempt) stopping() bool { return a.stop != nil && a.stop.Err() != nil }

// Bind gives the attempt the work's context, and a way to end that.
//
// A lapse of the lease ends only what another caller could then run a second time. A commit and
// the start of a step each check the claim, so such work goes on until the record is really taken.
func (a *Attempt) Bind(ctx context.Context, cancel context.CancelCauseFunc) {
	if outer := RunOf(ctx); outer != nil && !outer.over.Load() {
		a.stop = outer.attempt.stop
	}
	switch {
	case a.work.Mode() != record.Plain:
		a.claimMu.Lock()
		a.cancel = cancel
		a.claimMu.Unlock()
	case a.claim != nil && a.work.SettlesDoubt():
		ctx = a.lease.Bind(ctx, cancel)
	}
	a.run.Context, a.run.attempt = ctx, a
}

// LookUp returns the context in which to find out how an earlier attempt ended, or nil if that is not called for.
// The work may start only if the look-up is sure that it has not happened.
func (a *Attempt) LookUp() context.Context {
	if !a.machine.Recovering() || !a.work.Recovers || ended(&a.run) != nil {
		return nil
	}
	return &a.run
}

// Inconclusive returns the error for a look-up that has failed.
func (a *Attempt) Inconclusive(cause error) error {
	return fmt.Errorf("%w: %s; the look-up failed: %w", record.ErrOutcomeUnknown, a.running.Failure, cause)
}

// Start returns the work's context, with its transaction or its steps. If no ending is stored after this,
// the work may be in doubt.
func (a *Attempt) Start() (context.Context, error) {
	if err := ended(&a.run); err != nil { // work that began on an ended context would fail, and be in doubt for nothing
		if a.machine.Recovering() && a.work.Recovers {
			err = a.Inconclusive(err) // another caller may have the record by now
		}
		return nil, err
	}
	deadline, err := a.machine.MayBegin(time.Now())
	if err != nil {
		return nil, err
	}
	if !deadline.IsZero() {
		a.run.Context, a.endRerun = context.WithDeadline(a.run.Context, deadline)
	}
	if a.work.InTx {
		if a.run.tx, err = a.beginTx(&a.run, a.work.Isolation); err != nil {
			return nil, err
		}
	}
	a.begun = true
	return &a.run, a.tell(&a.run, a.machine.Begin).Err
}

// RollBack ends the work's transaction early, when its ending can only be a failure.
func (a *Attempt) RollBack() {
	if tx := a.run.Tx(); tx != nil {
		a.run.end()
		a.run.tx = rolledBack{tx.Rollback()}
	}
}

func (a *Attempt) beginTx(ctx context.Context, isolation int) (record.Tx, error) {
	return a.store.Backend.(record.Transactor).Begin(ctx, a.claim, isolation)
}

// ProviderKey is that of the work itself.
func (a *Attempt) ProviderKey() string { return a.running.Provider.Key(a.work.ID) }
