package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

var errStepsBesideJob = errors.New("a request that runs a job has no steps outside it")

// Enter is the event that the application has called a step. It answers Return, Skip, Replay, LookUp or Start.
func (a *Attempt) Enter(spec StepSpec, now time.Time) Next {
	switch {
	case a.phase == Claimed, !a.work.InSteps:
		return refuse(ErrNotInSteps)
	case a.phase == Ended:
		return refuse(ErrEnded)
	// Rule: no step starts once the run has stopped.
	case a.stop.err != nil:
		return refuse(fmt.Errorf("it was not started, because %w", a.stop.err))
	}
	step := a.asDeclared(spec)
	// An aborted job goes no further than its last step with an effect, and so runs on no more zero results than it must.
	if a.phase == Collecting && a.call == nil && a.hasMetAll() && (!spec.Added || !a.skips(spec, step)) {
		return refuse(a.running.Job.Abort.Err())
	}
	refused := func(err error) Next {
		a.halt(fmt.Errorf("the step %q was refused: %w", spec.Name, err), byOther)
		return refuse(err)
	}
	if err := cmp.Or(spec.Invalid, a.checkPlacement(spec), a.checkUse(spec)); err != nil {
		return refused(err)
	}
	if err := a.checkOrder(spec, step); err != nil {
		return refused(err)
	}
	return a.keepLastFailure(func(err error) Next {
		if err != nil {
			return refused(err)
		}
		a.steps.met[step.Name] = true
		return a.admit(spec, step, now)
	})
}

// checkPlacement says why a step may not run beside the record's job, or without one.
func (a *Attempt) checkPlacement(spec StepSpec) error {
	switch {
	case a.running.Job == nil && spec.Undo == record.HasUndo:
		return errors.New("it has Undo, which works only in a job of once.Define")
	case a.running.Job == nil && spec.Timeout > 0:
		return errors.New("it has WithTimeout, which works only in a job of once.Define; give its context a deadline instead")
	case a.running.Job == nil:
	case a.phase == Working, a.phase == Answering:
		return errStepsBesideJob
	case a.phase != Undoing && strings.HasPrefix(spec.StoredName, record.UndoPrefix):
		return fmt.Errorf("names that start with %q are those of undos", record.UndoPrefix)
	}
	return nil
}

// checkUse refuses a step that breaks a limit of Step.
func (a *Attempt) checkUse(spec StepSpec) error {
	switch {
	case a.call != nil:
		return errors.New("another step is running; steps cannot be nested or parallel")
	case a.steps.met[spec.StoredName]:
		return fmt.Errorf("the name %q was used before in this run", spec.StoredName)
	case len(a.steps.met) >= record.MaxSteps && a.phase != Undoing:
		return fmt.Errorf("work may have %d steps", record.MaxSteps)
	case a.phase == StartingOver:
		return errors.New("it comes after StartOver")
	}
	return nil
}

// keepLastFailure is for a run that goes on past a step which had no effect.
func (a *Attempt) keepLastFailure(then func(error) Next) Next {
	step := a.pendingFailure
	a.pendingFailure = nil
	// Rule: what a run does next may rest on a failure, as a fall-back does, so every later run gets that failure.
	if step != nil {
		a.job.retryable = slices.DeleteFunc(a.job.retryable, func(f stepFailure) bool { return f.step == step.Name })
		return a.save(step, then)
	}
	return then(nil)
}

// admit decides on a step that the run may meet.
func (a *Attempt) admit(spec StepSpec, step record.Step, now time.Time) Next {
	// Rule: after the decision, no step runs but one in doubt that might escape its undo.
	if a.skips(spec, step) {
		return a.skip(spec)
	}
	step.Returns = record.Returns{Shape: spec.Shape}
	c := &call{spec: spec, step: step, inDoubt: step.State == record.StepBegun}
	if a.running.Job != nil {
		c.entered = now
	}
	a.call = c
	switch {
	// Rule: a finished step does not run again.
	case step.State == record.StepDone:
		return Next{Do: Replay, Text: step.Result}
	case step.Rejected && step.IsUndo():
		return a.leaveUncalled(errUndoRejected(step.Name, step.KeptFailure()))
	// Rule: a kept failure, and a rejection in a job, are given again.
	case step.State == record.StepFailed, step.Rejected:
		return a.replayFailure(step)
	// Rule: a step in doubt runs again only if the application allows that.
	case c.inDoubt && !spec.SettlesDoubt():
		return a.leaveUncalled(fmt.Errorf("%w: %s", record.ErrOutcomeUnknown, cmp.Or(step.Result, "it was begun, and did not end")))
	case c.inDoubt && !spec.Recovers:
		if _, err := a.rerunDeadline(now); err != nil {
			return a.leaveUncalled(err)
		}
	// Rule: a provider would replay its rejection to the same key.
	case step.Spent:
		c.step.KeyIndex, c.step.Spent = step.KeyIndex+1, false
	}
	c.step.Doubted = false
	// Rule: the look-up comes before every rerun.
	if c.inDoubt && spec.Recovers {
		return Next{Do: LookUp, Step: c.step, Owed: a.owes(c)}
	}
	return Next{Do: Start, Step: c.step, Owed: a.owes(c)}
}

// owes reports whether a job cannot end without the call, whatever its own code has decided.
func (a *Attempt) owes(c *call) bool {
	return a.phase == Collecting || a.phase == Forward && c.inDoubt
}

// skip gives a step's caller zero and nil.
func (a *Attempt) skip(spec StepSpec) Next {
	a.call, a.job.skipped = nil, spec.Name
	return Next{Do: Skip}
}

// replayFailure ends the step under way with the failure that an earlier attempt has stored.
func (a *Attempt) replayFailure(step record.Step) Next {
	failure := step.KeptFailure()
	if step.Rejected {
		a.job.rejections = append(a.job.rejections, failure)
	}
	if step.State == record.StepOpen {
		step.State = record.StepFailed
		a.pendingFailure = &step
	}
	if step.PassedInDoubt() {
		a.report("an earlier release let work go on past a step in doubt; check whether it had its effect",
			"step", step.Name, "provider_key", a.running.Provider.StepKey(a.work.ID, step))
	}
	a.call = nil
	return refuse(failure)
}
