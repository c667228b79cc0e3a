package machine

import (
	"fmt"
	"slices"

	"github.com/ginonce/ginonce/internal/record"
)

// A job that is to be undone runs from the top like any other, because only its code knows its undos. Its steps give
// what they have stored, and hand in their undos on the way. The undos then run as steps, last first.

// undos has those of the finished steps that the run has met.
type undos struct {
	pending    []undo // in the order of their steps
	deferred   []undo // Independent ones in doubt. One that has hung or killed its process would do so again, so they come last.
	current    undo
	leavesSome bool // one of the steps has neither Undo nor NoUndo
}

type undo struct {
	step, result string
	independent  bool
	missing      error // the step had an undo when it ran, and the code no longer has that
}

// collectUndo takes in the undo of the step under way, whose result the job gets.
func (a *Attempt) collectUndo(result string) {
	spec, u := a.call.spec, &a.job.undos
	stored, _ := a.steps.get(spec.StoredName)
	switch {
	case a.phase == Undoing, spec.Undo == record.MayStand:
	case spec.Undo == record.HasUndo:
		u.pending = append(u.pending, undo{step: spec.StoredName, result: result, independent: spec.IndependentUndo})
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
		return a.failJob(fmt.Errorf("%w: the step %q is in doubt, and nothing is undone until it has a result, "+
			"returns once.Reject, or is settled by an operator: %s", record.ErrOutcomeUnknown, step.Name, step.Failure()))
	}
	a.phase, a.stop, a.pendingFailure, a.job.retryable = Undoing, stop{}, nil, nil
	return a.nextUndo()
}

// Undone is the event that an undo has returned. It answers as Returned does.
func (a *Attempt) Undone(err error) Next {
	if a.phase != Undoing {
		return refuse(record.NotEnded(a.outOfOrder().Err))
	}
	if err == nil {
		return a.nextUndo()
	}
	a.holdUp(err)
	// Rule: an undo that has failed holds up the earlier ones.
	if !a.job.undos.current.independent {
		a.job.undos.pending = nil
	}
	if a.call != nil || record.IsStoreFailure(a.stop.err) { // no other undo could be stored either
		return a.leaveJob()
	}
	a.stop, a.job.retryable, a.job.rejections = stop{}, nil, nil
	return a.nextUndo()
}

func (a *Attempt) nextUndo() Next {
	u := &a.job.undos
	for _, next := range slices.Backward(u.pending) {
		u.pending = u.pending[:len(u.pending)-1]
		if next.missing != nil {
			a.job.retry.fail(next.missing)
			u.pending = nil
			break
		}
		if stored, _ := a.steps.get(record.UndoPrefix + next.step); !next.independent || stored.State != record.StepBegun {
			return u.call(next)
		}
		u.deferred = append(u.deferred, next)
	}
	if len(u.deferred) > 0 {
		next := u.deferred[0]
		u.deferred = u.deferred[1:]
		return u.call(next)
	}
	// Rule: an undo that has not succeeded holds up the job's end.
	if a.job.retry.err() != nil {
		return a.leaveJob()
	}
	if err := a.checkAllMet(); err != nil {
		return a.failJob(err)
	}
	job := a.running.ChangeJob()
	job.Ended, job.Reusable = true, !u.leavesSome && !job.Abort.Cancelled && len(job.Earlier)+1 < record.MaxInputs
	a.phase, a.job.ended = Answering, true
	return refuse(record.AbortedBy(a.job.cause))
}

func (u *undos) call(next undo) Next {
	u.current = next
	return Next{Do: CallUndo, Name: next.step, Text: next.result, Independent: next.independent}
}
