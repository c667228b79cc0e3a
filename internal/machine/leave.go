package machine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Outcome is what became of the step under way. Its verdict is that of the step's function or its look-up. It is
// NoVerdict for a replay, a look-up that failed, and a step that could not start.
type Outcome struct {
	record.Ending
	Now time.Time
	// LeaseLost means that the lease had lapsed. Cancelled means that the step's context was cancelled.
	LeaseLost, Cancelled bool
	// TooLate, with NoVerdict, means that the step did not start because the context that it was given had ended.
	TooLate bool
}

// Leave is the event that the step under way is over. It answers Return, with the error for the step's caller, or Skip.
//
// Only evidence ends a step's doubt: a result, in succeed, or a rejection, in failWithoutEffect.
func (a *Attempt) Leave(o Outcome) Next {
	c := a.call
	if a.phase == Ended || c == nil {
		return refuse(errors.Join(o.Err, a.outOfOrder().Err))
	}
	if o.RetryAfter != nil && c.inDoubt {
		a.job.retry.asked = max(a.job.retry.asked, *o.RetryAfter)
	}
	switch o.Verdict {
	case record.NoVerdict:
		if o.TooLate { // if that is the attempt's end and not the job's own doing, Returned is told
			a.haltAtStep(o.Err, byStep)
		}
		return a.leaveUncalled(o.Err)
	case record.VerdictDone:
		return a.succeed(o)
	}
	return a.rollBackStep(o.Failure, func() Next { return a.fail(o) })
}

// leaveUncalled ends a step whose function this attempt has not called. Without an error, the step has replayed.
func (a *Attempt) leaveUncalled(err error) Next {
	c := a.call
	if c.stage == starting && c.begun.Serial > c.step.Serial { // it has not begun, whatever was stored
		c.step.Serial = c.begun.Serial
		a.steps.put(c.step)
	}
	a.noteReturns(err)
	if err != nil {
		return a.stopAtStep(err, byOther)
	}
	return a.goOn(c.step.Result)
}

// noteReturns keeps what an operator needs to give a step its result. The step's type may have changed since it was stored.
func (a *Attempt) noteReturns(readErr error) {
	step, known := a.steps.get(a.call.step.Name)
	if !known {
		return
	}
	if step.Returns.DecodeError = ""; step.State == record.StepDone && step.Result != "" && readErr != nil {
		step.Returns.DecodeError = record.FailureText(readErr.Error())
	}
	if step.Returns.Shape = ""; step.TakesResult() {
		step.Returns.Shape = a.call.spec.Shape
	}
	a.steps.put(step)
}

// succeed stores a result. One that cannot be kept rolls a transaction back. Otherwise the step is done without it, so
// that the effect does not happen again.
func (a *Attempt) succeed(o Outcome) Next {
	c, resultErr := a.call, o.Err
	if len(o.Result) > a.steps.room() {
		resultErr = fmt.Errorf("%w: %w", record.ErrResultUnreadable, record.ErrResultTooLarge)
	}
	step := c.after(o)
	step.State, step.Result, step.Host, step.Began = record.StepDone, o.Result, "", time.Time{}
	if resultErr == nil && step.Result != "" {
		step.Returns = record.Returns{}
	}
	switch {
	case c.hasOpenTx() && resultErr == nil:
		return a.commitStep(step)
	case c.hasOpenTx():
		return a.rollBackStep(resultErr.Error(), func() Next {
			return a.stopAtStep(fmt.Errorf("it was rolled back, or else %v", resultErr), byOther) //nolint:errorlint // the step is not done
		})
	case resultErr != nil && step.ReadOnly:
		return a.stopAtStep(fmt.Errorf("its result cannot be kept: %v", resultErr), byOther) //nolint:errorlint // the step is not done
	case resultErr != nil:
		step.Result = ""
	}
	return a.save(&step, func(err error) Next {
		if err != nil && c.stage == calling && !step.ReadOnly {
			a.steps.unstored = step.Name
		}
		switch {
		case err != nil:
			return a.stopAtStep(fmt.Errorf("it has run, but its result is not stored yet: %w", err), byOther)
		case resultErr != nil:
			return a.stopAtStep(resultErr, byOther)
		}
		return a.goOn(step.Result)
	})
}

// fail takes the error of a step's function, or the rejection that its look-up has found.
func (a *Attempt) fail(o Outcome) Next {
	c, cause, step := a.call, o.stopCause(), a.call.after(o)
	step.Result = cmp.Or(record.FailureText(o.Failure), "it failed") // a step without a text counts as forgotten
	switch {
	case a.phase == Collecting && c.spec.ReadOnly: // its failure would keep the run from the undos
		return a.skip(c.spec)
	// Rule: any error may hide an effect, unless the application says otherwise.
	case o.Verdict == record.VerdictInDoubt && !c.spec.ReadOnly:
		if !c.spec.InTx {
			a.steps.put(step)
			a.steps.unstored = step.Name
		}
		return a.stopAtStep(adviseOnAbort(o.Err), cause)
	// Rule: a call that was turned away says nothing of an earlier one.
	case o.Verdict == record.VerdictNotStarted && c.inDoubt:
		a.steps.put(step)
		return a.stopAtStep(stillInDoubt(o.Err), cause)
	}
	return a.failWithoutEffect(step, o)
}

// failWithoutEffect stores a failure that the run may go on from.
func (a *Attempt) failWithoutEffect(step record.Step, o Outcome) Next {
	c, rejected := a.call, o.Verdict == record.VerdictRejected
	step.State, step.Spent, step.Host, step.Began = record.StepOpen, rejected, "", time.Time{}
	// Rule: a job keeps a rejection.
	if rejected && a.running.Job != nil && !c.spec.Independent {
		step.Rejected, step.Chain = true, record.ChainOf(o.Err)
	}
	return a.save(&step, func(err error) Next {
		switch {
		case err != nil:
			return a.stopAtStep(errors.Join(o.Err, err), byOther)
		case step.Rejected && step.IsUndo():
			return a.stopAtStep(errUndoRejected(step.Name, o.Err), byOther)
		case o.Cancelled && !rejected: // a cancellation is no outcome, and the next attempt need not meet it
			return a.stopAtStep(o.Err, o.stopCause())
		}
		a.job.noteFailure(step, o.Ending)
		if !c.spec.Independent && !step.IsUndo() {
			step.State, step.Chain = record.StepFailed, record.ChainOf(o.Err)
			a.pendingFailure = &step
		}
		a.call = nil
		return refuse(o.Err)
	})
}

// after returns the step as it was last stored, with the times of its call.
func (c *call) after(o Outcome) record.Step {
	step := c.step
	if c.stage == calling && !c.spec.InTx && !c.spec.ReadOnly {
		step = c.begun
	}
	if !c.entered.IsZero() {
		step.Call = record.Call{Began: c.entered, Ended: o.Now, Waits: o.RetryAfter != nil}
	}
	return step
}

// goOn ends a step whose caller gets its result.
func (a *Attempt) goOn(result string) Next {
	a.collectUndo(result)
	a.call = nil
	return Next{Text: result}
}

// stopAtStep ends the step under way with an error that stops the run.
func (a *Attempt) stopAtStep(err error, cause stopCause) Next {
	a.haltAtStep(err, cause)
	a.call = nil
	return refuse(err)
}

func (a *Attempt) haltAtStep(err error, cause stopCause) {
	a.halt(fmt.Errorf("the step %q failed: %w", a.call.spec.Name, err), cause)
}

func (o Outcome) stopCause() stopCause {
	if o.LeaseLost {
		return byOther
	}
	return byStep
}

// stillInDoubt is the error of a call that had no effect, after one that may have had. The cause may be nil.
func stillInDoubt(cause error) error {
	if cause == nil {
		return record.ErrOutcomeUnknown
	}
	return fmt.Errorf("%w, and this call was turned away: %w", record.ErrOutcomeUnknown, cause)
}

func adviseOnAbort(err error) error {
	if _, aborts := errors.AsType[*record.AbortMark](err); aborts {
		return fmt.Errorf("%w (Abort says nothing of a step's effect: have the step return once.Reject, and the job Abort)", err)
	}
	return err
}

func errUndoRejected(name string, cause error) error {
	return fmt.Errorf("%q was rejected, and waits for an operator to settle or forget it: %w", name, cause)
}
