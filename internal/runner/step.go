package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

var errStopping = errors.New("the worker is stopping")

// Step is a step as the application has declared it.
type Step struct {
	machine.StepSpec
	Isolation int   // of its transaction
	UndoStep  *Undo // nil unless it has one
}

// Undo is a step that takes another back.
type Undo struct {
	Step
	Run UndoFunc
}

// UndoFunc performs an undo as a step of that name, with the result of the step that it undoes.
type UndoFunc func(ctx context.Context, name, result string) error

// check names the option that makes no sense on a back end, if one does not.
func (s *Step) check(backend record.Backend) error {
	err := cmp.Or(record.Transaction{InTx: s.InTx, Isolation: s.Isolation}.Check(backend), s.Check())
	if err == nil && s.UndoStep != nil {
		return s.UndoStep.check(backend)
	}
	return err
}

// StepAttempt is to a step what an Attempt is to work. Unless the step is Skipped, it must be finished.
type StepAttempt struct {
	attempt *Attempt
	step    *Step
	entered machine.Next // the machine's answer to Enter

	given    context.Context // as the application has passed it
	ctx      context.Context // for the step's function
	leased   context.Context // it also ends when the lease lapses
	cancel   context.CancelFunc
	inner    *Run // of the look-up or the function, while that runs
	endInner context.CancelFunc
	watchdog *watchdog // nil outside a job

	span    report.Span
	began   time.Time
	outcome string // for its event, if it succeeds
}

// BeginStep makes step the one under way in ctx's work. A step that failed in an earlier attempt gives its KeptFailure.
func BeginStep(ctx context.Context, step *Step) (*StepAttempt, error) {
	run := RunOf(ctx)
	if run == nil || !run.attempt.work.InSteps {
		return nil, machine.ErrNotInSteps
	}
	a := run.attempt
	s := &StepAttempt{attempt: a, step: step, watchdog: a.watchdog.Load(), began: time.Now(), outcome: "replayed", cancel: func() {}}
	if s.watchdog == nil || ctx != s.watchdog.ctx { // the job's own is within its run already
		ctx = run.Within(ctx)
	}
	s.ctx, s.span = a.store.Start(ctx, event.KindStep, step.Name)
	step.Invalid = cmp.Or(step.Invalid, step.check(a.store.Backend))
	s.entered = a.tell(&a.run, func() machine.Next { return a.machine.Enter(step.StepSpec, s.began) })
	switch err := s.entered.Err; s.entered.Do {
	case machine.Return:
		if _, replayed := err.(record.KeptFailure); !replayed { //nolint:errorlint // a wrapped one is part of a refusal
			s.outcome = OutcomeOf(err, "")
		}
		s.report()
		return nil, err
	case machine.Skip:
		s.report()
		return s, nil
	case machine.LookUp, machine.Start:
		s.watchdog.rest()
		if s.entered.Owed && ended(s.ctx) != nil {
			s.ctx = endingWith(context.WithoutCancel(s.ctx), s.watchdog.ctx)
		}
		if err := s.holdLease(); err != nil {
			return nil, s.Finish(record.Ending{Verdict: record.NoVerdict, Err: err})
		}
	}
	return s, nil
}

// Skipped reports whether the step is to give zero and nil. It is over then.
func (s *StepAttempt) Skipped() bool { return s.entered.Do == machine.Skip }

// Stored returns the result that an earlier attempt has stored, if one has. Only Finish may follow then, with NoVerdict.
func (s *StepAttempt) Stored() (result string, done bool) {
	return s.entered.Text, s.entered.Do == machine.Replay
}

// holdLease makes sure that the attempt has the record and its lease, and has the next lapse end s.leased.
func (s *StepAttempt) holdLease() error {
	s.given = s.ctx
	s.ctx, s.cancel = context.WithCancel(s.ctx)
	return s.bindLease(context.WithCancelCause(s.ctx))
}

func (s *StepAttempt) bindLease(leased context.Context, endLeased context.CancelCauseFunc) error {
	a := s.attempt
	s.leased = leased
	if err := ended(leased); err != nil || !a.recorded() {
		return err
	}
	if a.stopping() {
		return errStopping
	}
	if err := a.claimForStep(leased); err != nil {
		return err
	}
	if err := a.lease.Regain(leased); err != nil {
		return err
	}
	s.leased = a.lease.Bind(leased, endLeased)
	if s.step.SettlesDoubt() && !s.step.InTx { // after a lapse, another caller could run it a second time
		s.ctx = s.leased
	}
	return nil
}

func (a *Attempt) claimForStep(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.machine.Phase() == machine.Ended {
		return machine.ErrEnded
	}
	return a.ensureClaim(ctx)
}

// LookUp is as on Attempt.
func (s *StepAttempt) LookUp() context.Context {
	if s.entered.Do != machine.LookUp {
		return nil
	}
	s.outcome = "recovered"
	return s.enterInner(s.leased, nil)
}

// Inconclusive is as on Attempt.
func (*StepAttempt) Inconclusive(cause error) error {
	return fmt.Errorf("%w: the look-up failed: %w", record.ErrOutcomeUnknown, cause)
}

// Start stores that the step has begun, or opens its transaction, and returns the context of its function.
//
// The lease must last from before that write until after it. A rival that has seen the lease
// lapsed has then read the record before the write, and its takeover fails.
func (s *StepAttempt) Start() (context.Context, error) {
	a := s.attempt
	if s.inner != nil && ended(s.inner) != nil { // another caller may have the record by now, or the look-up was cut short
		return nil, s.Inconclusive(ended(s.inner))
	}
	s.leaveInner()
	next := machine.Next{Do: machine.Start}
	for next.Do == machine.Start {
		if err := ended(s.leased); err != nil {
			return nil, err
		}
		next = a.tell(s.ctx, func() machine.Next { return a.machine.Start(time.Now()) })
	}
	if next.Err != nil {
		return nil, next.Err
	}
	if !next.Deadline.IsZero() {
		var endRerun context.CancelFunc
		s.ctx, endRerun = context.WithDeadline(s.ctx, next.Deadline)
		endStep := s.cancel
		s.cancel = func() { endRerun(); endStep() }
	}
	s.outcome = "ran"
	if next.Do == machine.CallInTx {
		return s.startInTx(next.Step)
	}
	if err := ended(s.leased); err != nil {
		return nil, err
	}
	if err := a.tell(s.ctx, a.machine.Started).Err; err != nil {
		return nil, err
	}
	if a.crash.turnsAway(s.step) {
		return nil, errTurnedAway
	}
	return s.enterInner(s.ctx, nil), nil
}

// startInTx needs no lease, since the commit checks the claim.
func (s *StepAttempt) startInTx(begun record.Step) (context.Context, error) {
	a := s.attempt
	waiting := s.ctx
	if a.stop != nil {
		waiting = endingWith(waiting, a.stop)
	}
	tx, err := a.beginTx(waiting, s.step.Isolation)
	if err != nil {
		return nil, err
	}
	if tx, ok := tx.(record.StepTx); ok {
		tx.BeginStep(begun)
	}
	err = a.tell(s.ctx, func() machine.Next {
		if a.stopping() {
			return machine.Next{Err: errStopping}
		}
		next := a.machine.Started()
		if next.Err == nil {
			a.stepTx = tx
			a.crash.point(a, "before "+begun.Name)
		}
		return next
	}).Err
	if err != nil {
		_ = tx.Rollback() // nothing has run in it
		return nil, err
	}
	return s.enterInner(s.ctx, tx), nil
}

// enterInner returns the context of a look-up or a function. Meanwhile the work's own context means that too.
func (s *StepAttempt) enterInner(ctx context.Context, tx record.Tx) context.Context {
	a := s.attempt
	ctx, s.endInner = s.watchdog.inStep(ctx, s.step)
	s.inner = &Run{Context: ctx, attempt: a, stepKey: a.running.Provider.StepKey(a.work.ID, s.entered.Step), tx: tx}
	a.run.step.Store(s.inner)
	return s.inner
}

func (s *StepAttempt) leaveInner() {
	if s.inner != nil {
		s.watchdog.rest()
		s.inner.end()
		s.endInner()
		s.attempt.run.step.Store(nil)
		s.inner = nil
	}
}

// Finish stores how the step ended, and returns the error for its caller.
func (s *StepAttempt) Finish(ending record.Ending) error {
	defer s.cancel()
	defer s.watchdog.betweenSteps()
	a, outcome := s.attempt, s.outcomeOf(s.attempt.crash.garble(s.step, ending))
	s.leaveInner()
	err := a.tell(s.ctx, func() machine.Next {
		if undo := s.step.UndoStep; undo != nil {
			a.keepUndo(s.step.StoredName, undo.Run)
		}
		return a.machine.Leave(outcome)
	}).Err
	switch {
	case outcome.Verdict == record.VerdictDone, outcome.Verdict == record.NoVerdict:
		s.outcome = OutcomeOf(err, s.outcome)
	case outcome.RetryAfter != nil && s.watchdog != nil && !errors.Is(err, record.ErrOutcomeUnknown):
		s.outcome = "waiting"
	default:
		s.outcome = "failed"
	}
	s.report()
	if claim, _ := a.currentClaim(); claim != nil && a.recurs {
		if lost := a.lease.Err(); lost != nil { // it has spared the step
			s.watchdog.end(lost)
		}
	}
	return err
}

// outcomeOf adds what the step's contexts tell of its ending.
func (s *StepAttempt) outcomeOf(ending record.Ending) machine.Outcome {
	o := machine.Outcome{Ending: ending, Now: time.Now()}
	switch ending.Verdict {
	case record.VerdictDone:
	case record.NoVerdict:
		o.TooLate = s.entered.Do == machine.Start && ended(s.given) != nil
	default:
		o.LeaseLost = errors.Is(ended(s.leased), lease.ErrLost)
		o.Cancelled = s.attempt.run.Err() != nil || errors.Is(s.ctx.Err(), context.Canceled)
		if s.inner == nil {
			break
		}
		if overdue, is := context.Cause(s.inner).(stretch); is { //nolint:errorlint // it is the cause itself
			o.Failure = fmt.Sprintf("%v: %s", overdue, o.Failure)
		}
	}
	return o
}

func (s *StepAttempt) report() {
	s.span.End(event.Event{Kind: event.KindStep, Outcome: s.outcome, Label: s.attempt.work.Label, Duration: time.Since(s.began)})
}

// StartOver has the steps of ctx's work forgotten when its attempt ends.
func StartOver(ctx context.Context) error {
	run := RunOf(ctx)
	if run == nil {
		return machine.ErrNotInSteps
	}
	return run.attempt.tell(ctx, run.attempt.machine.StartOver).Err
}
