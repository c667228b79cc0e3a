package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// StepAttempt is to a step what an Attempt is to work. It must be finished.
type StepAttempt struct {
	steps *stepper
	work  *record.Work
	step  record.Step
	// inDoubt means that an earlier call may have had the effect.
	inDoubt bool

	ctx    context.Context // for the step's function
	leased context.Context // it also ends when the lease lapses
	cancel context.CancelFunc
	inner  *Run // of the look-up or the function, while that runs

	span    report.Span
	began   time.Time
	outcome string // for its event, if it succeeds
}

// BeginStep makes w, whose ID is the step's name, the step under way in ctx's work. If the caller has found a invalid
// in it, it is refused. A step that failed in an earlier attempt gives its KeptFailure.
func BeginStep(ctx context.Context, w *record.Work, invalid error) (*StepAttempt, error) {
	run := RunOf(ctx)
	if run == nil || run.attempt.steps == nil {
		return nil, errNotInSteps
	}
	s := run.attempt.steps
	a := &StepAttempt{steps: s, work: w, began: time.Now(), outcome: "replayed", cancel: func() {}}
	a.ctx, a.span = s.store.Start(run.Within(ctx), event.KindStep, w.ID)
	var err error
	if a.step, err = s.enter(w, cmp.Or(invalid, w.Check(s.store.Backend))); err != nil {
		if !errors.Is(err, ErrSkipped) {
			a.outcome = OutcomeOf(err, "")
		}
		a.report(a.outcome)
		return nil, err
	}
	a.step.Returns = record.Returns{Shape: w.Shape} // for when it is saved
	switch step := &a.step; {
	case step.State == record.StepDone:
		return a, nil
	case step.Rejected && step.IsUndo():
		err = errUndoRejected(step.Name, record.KeptFailure{Text: step.Result, Chain: step.Chain})
	case step.State == record.StepFailed, step.Rejected:
		err = s.replayFailure(*step)
		a.report(a.outcome)
		return nil, err
	case step.State == record.StepBegun && !w.SettlesDoubt():
		err = fmt.Errorf("%w: %s", record.ErrOutcomeUnknown, cmp.Or(step.Result, "it was begun, and did not end"))
	case step.State == record.StepBegun && !w.Recovers:
		err = a.MayRerun()
	case step.Spent:
		step.KeyIndex, step.Spent = step.KeyIndex+1, false
	}
	a.inDoubt, a.step.Doubted = a.step.State == record.StepBegun, false
	if err == nil {
		err = a.bind()
	}
	if err != nil {
		return nil, a.Finish(record.Ending{Verdict: record.NoVerdict, Err: err})
	}
	return a, nil
}

func errUndoRejected(name string, cause error) error {
	return fmt.Errorf("%q was rejected, and waits for an operator to settle or forget it: %w", name, cause)
}

// MayRerun returns why the step in doubt must not run again, if it must not. The step then needs an operator.
func (a *StepAttempt) MayRerun() error {
	s, refusal := a.steps, a.work.MayRerun(a.inDoubtSince())
	if refusal != nil && a.step.Resumable {
		a.step.Resumable = false
		s.note(a.step)
	}
	return refusal
}

func (a *StepAttempt) inDoubtSince() time.Time { return cmp.Or(a.step.Began, a.steps.running.Started) }

func (a *StepAttempt) bind() (err error) {
	a.ctx, a.cancel = context.WithCancel(a.ctx)
	leased, endLeased := context.WithCancelCause(a.ctx)
	a.leased, err = a.steps.hold(leased, endLeased)
	if a.work.SettlesDoubt() && !a.work.InTx { // after a lapse, another caller could run it a second time
		a.ctx = a.leased
	}
	return err
}

// Stored returns the result that an earlier attempt has stored, if one has. Only Finish may follow then, with NoVerdict.
func (a *StepAttempt) Stored() (result string, done bool) {
	return a.step.Result, a.step.State == record.StepDone
}

// LookUp is as on Attempt.
func (a *StepAttempt) LookUp() context.Context {
	if a.step.State != record.StepBegun || !a.work.Recovers {
		return nil
	}
	a.outcome = "recovered"
	return a.enterInner(a.leased, nil)
}

// Inconclusive is as on Attempt.
func (*StepAttempt) Inconclusive(cause error) error {
	return fmt.Errorf("%w: the look-up failed: %w", record.ErrOutcomeUnknown, cause)
}

// Start stores that the step has begun, or opens its transaction, which leaves no doubt.
//
// The lease must last from before that save until after it. A rival that has seen the lease
// lapsed has then read the record before the save, and its takeover fails.
func (a *StepAttempt) Start() (context.Context, error) {
	s, w := a.steps, a.work
	if err := ended(a.leased); err != nil && a.inner != nil {
		return nil, a.Inconclusive(err) // another caller may have the record by now
	}
	a.leaveInner()
	if a.inDoubt {
		if err := a.MayRerun(); err != nil {
			return nil, err
		}
		var endRerun context.CancelFunc
		a.ctx, endRerun = w.UntilRerunsStop(a.ctx, a.inDoubtSince())
		context.AfterFunc(a.leased, endRerun)
	}
	if err := cmp.Or(s.makeWayFor(w, &a.step), ended(a.leased)); err != nil {
		return nil, err
	}
	begun := a.step
	begun.State, begun.Result, begun.Resumable, begun.Host = record.StepBegun, "", w.SettlesDoubt(), ""
	if !a.inDoubt {
		begun.Began = time.Now().Truncate(time.Millisecond)
	}
	a.outcome = "ran"
	if w.InTx {
		tx, err := s.beginTx(a.ctx, w.Isolation, begun)
		return a.enterInner(a.ctx, tx), err
	}
	if w.Step.ReadOnly {
		return a.enterInner(a.ctx, nil), nil
	}
	err := s.save(&begun)
	if err == nil {
		err = ended(a.leased)
	}
	if err != nil {
		a.step.Serial = begun.Serial
		s.note(a.step) // it has not begun, whatever was stored
		return nil, err
	}
	a.step = begun
	return a.enterInner(a.ctx, nil), nil
}

// enterInner returns the context of a look-up or a function. Meanwhile the work's own context means that too.
func (a *StepAttempt) enterInner(ctx context.Context, tx record.Tx) context.Context {
	s := a.steps
	a.inner = &Run{Context: ctx, attempt: s.Attempt, stepKey: s.running.Provider.StepKey(s.work.ID, a.step), tx: tx}
	s.run.step.Store(a.inner)
	return a.inner
}

func (a *StepAttempt) leaveInner() {
	if a.inner != nil {
		a.inner.end()
		a.steps.run.step.Store(nil)
		a.inner = nil
	}
}

// Finish stores how the step ended, and returns the error for its caller. Unless that is harmless, the run stops.
func (a *StepAttempt) Finish(ending record.Ending) error {
	defer a.cancel()
	a.leaveInner()
	harmless, err := false, ending.Err
	switch ending.Verdict {
	case record.NoVerdict:
		a.steps.noteReturns(a.work, err)
	case record.VerdictDone:
		err = a.succeed(ending)
	default:
		if a.outcome = "failed"; a.work.Step.ReadOnly && ending.Verdict == record.VerdictInDoubt {
			ending.Verdict = record.VerdictNotStarted
		}
		harmless, err = a.fail(ending)
	}
	if err == nil {
		a.steps.noteFinished(a.work, cmp.Or(ending.Result, a.step.Result))
	}
	if err == nil || harmless {
		a.steps.leave(nil, false)
	} else {
		own := (ending.Verdict == record.VerdictInDoubt || ending.Verdict == record.VerdictNotStarted && a.inDoubt) && errors.Is(err, ending.Err) && ended(a.leased) == nil
		a.steps.leave(fmt.Errorf("the step %q failed: %w", a.work.ID, err), own)
	}
	if a.outcome != "failed" {
		a.outcome = OutcomeOf(err, a.outcome)
	}
	a.report(a.outcome)
	return err
}

// succeed stores a result. One that cannot be kept rolls a transaction back. Otherwise it is
// left out, and the step is done without it, so that the effect does not happen again.
func (a *StepAttempt) succeed(ending record.Ending) error {
	s, step, unreadable := a.steps, a.step, ending.Err
	if len(ending.Result) > s.room() {
		unreadable = fmt.Errorf("%w: %w", record.ErrResultUnreadable, record.ErrResultTooLarge)
	}
	step.State, step.Result, step.Host, step.Began = record.StepDone, ending.Result, "", time.Time{}
	if unreadable == nil && step.Result != "" {
		step.Returns = record.Returns{}
	}
	switch inTx := a.work.InTx && a.outcome == "ran"; {
	case inTx && unreadable == nil:
		return s.commit(step)
	case inTx:
		return cmp.Or(s.rollBack(unreadable.Error()), fmt.Errorf("it was rolled back, or else %v", unreadable)) //nolint:errorlint // the step is not done
	case unreadable != nil && step.ReadOnly:
		return fmt.Errorf("its result cannot be kept: %v", unreadable) //nolint:errorlint // the step is not done
	case unreadable != nil:
		step.Result = ""
	}
	if err := s.save(&step); err != nil {
		if a.outcome == "ran" && !step.ReadOnly {
			s.noteUnstored(step.Name)
		}
		return fmt.Errorf("it has run, but its result is not stored yet: %w", err)
	}
	return unreadable
}

func (a *StepAttempt) fail(ending record.Ending) (harmless bool, err error) {
	s, step := a.steps, a.step
	if err := s.rollBack(ending.Failure); err != nil {
		return false, err
	}
	step.Result = cmp.Or(record.FailureText(ending.Failure), "it failed") // without a text it would look forgotten
	switch {
	case ending.Verdict == record.VerdictInDoubt:
		if !a.work.InTx {
			s.note(step)
			s.noteUnstored(step.Name)
		}
		if _, aborts := errors.AsType[*record.AbortMark](ending.Err); aborts {
			return false, fmt.Errorf("%w (Abort says nothing of a step's effect: have the step return once.Reject, and the job Abort)", ending.Err)
		}
		return false, ending.Err
	case ending.Verdict == record.VerdictNotStarted && a.inDoubt:
		s.note(step)
		return false, stillInDoubt(ending.Err)
	}
	rejected := ending.Verdict == record.VerdictRejected
	step.State, step.Spent, step.Host, step.Began = record.StepOpen, rejected, "", time.Time{}
	if step.Rejected = rejected && s.hasJob() && !a.work.Step.Independent; step.Rejected {
		step.Chain = record.ChainOf(ending.Err)
	}
	if err := s.save(&step); err != nil {
		return false, errors.Join(ending.Err, err)
	}
	switch {
	case step.Rejected && step.IsUndo():
		return false, errUndoRejected(step.Name, ending.Err)
	case !rejected && (s.run.Err() != nil || errors.Is(a.ctx.Err(), context.Canceled)): // that is no result, and the next attempt need not meet it
		return false, ending.Err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if step.Rejected {
		s.rejections = append(s.rejections, ending.Err)
	} else {
		s.retryable = append(s.retryable, ending.Err)
	}
	if !a.work.Step.Independent && !step.IsUndo() {
		step.State, step.Chain = record.StepFailed, record.ChainOf(ending.Err)
		s.lastFailed = &step
	}
	return true, ending.Err
}

func (a *StepAttempt) report(outcome string) {
	a.span.End(event.Event{Kind: event.KindStep, Outcome: outcome, Label: a.steps.work.Label, Duration: time.Since(a.began)})
}
