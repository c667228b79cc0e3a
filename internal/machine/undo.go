package machine

import (
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// A job that is to be undone runs from the top like any other, because only its code knows its undos. Its steps give
// what they have stored, and hand in their undos on the way. The undos then run as steps, last first.

// undos has those of the finished steps that the run has met.
type undos struct {
	pending    []undo // in the order of their steps
	leavesSome bool   // one of the steps has neither Undo nor NoUndo
}

type undo struct {
	step, result string
	missing      error // the step had an undo when it ran, and the code no longer has that
}

// collectUndo takes in the undo of the step under way, whose result the job gets.
func (a *Attempt) collectUndo(result string) {
	spec, u := a.call.spec, &a.job.undos
	stored, _ := a.steps.get(spec.StoredName)
	switch {
	case a.phase == Undoing, spec.Undo == record.MayStand:
	case spec.Undo == record.HasUndo:
		u.pending = append(u.pending, undo{step: spec.StoredName, result: result})
	// Rule: a deploy that drops an Undo does not let the effect stand unnoticed.
	case stored.Undo == record.HasUndo:
		u.pending = append(u.pending, undo{missing: fmt.Errorf("the step %q had Undo when it ran; give it that again, or NoUndo if it may stand", spec.Name)})
	default:
		u.leavesSome = true
	}
}

func (a *Attempt) beginUndoing() Next {
	inDoubt := func(step record.Step) bool {
		return !step.IsUndo() && (step.Blocks() || step.PassedInDoubt()) && !a.running.Waives(step)
	}
	// Rule: nothing is undone while a step is in doubt, since its effect might escape its undo.
	if step, found := a.steps.find(inDoubt); found {
		return a.leaveJob(jobFailed, fmt.Errorf("%w: the step %q is in doubt, and nothing is undone until it has a result, "+
			"returns once.Reject, or is settled by an operator: %s", record.ErrOutcomeUnknown, step.Name, step.Failure()))
	}
	a.phase, a.stop, a.pendingFailure = Undoing, stop{}, nil
	return a.nextUndo()
}

// Undone is the event that an undo has returned. It answers as Returned does.
func (a *Attempt) Undone(err error) Next {
	switch {
	case a.phase != Undoing:
		return refuse(record.NotEnded(a.outOfOrder().Err))
	// Rule: an undo that has failed holds up the earlier ones, and the job's end.
	case err != nil:
		return a.leaveJob(jobFailed, err)
	}
	return a.nextUndo()
}

func (a *Attempt) nextUndo() Next {
	u := &a.job.undos
	if last := len(u.pending) - 1; last >= 0 {
		next := u.pending[last]
		if u.pending = u.pending[:last]; next.missing != nil {
			return a.leaveJob(jobFailed, next.missing)
		}
		return Next{Do: CallUndo, Name: next.step, Text: next.result}
	}
	if err := a.checkAllMet(); err != nil {
		return a.leaveJob(jobFailed, err)
	}
	job := a.running.ChangeJob()
	job.Ended, job.Reusable = true, !u.leavesSome && !job.Abort.Cancelled && len(job.Earlier)+1 < record.MaxInputs
	a.phase, a.job.outcome = Answering, jobEnded
	return refuse(record.AbortedBy(a.job.cause))
}
