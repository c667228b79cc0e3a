package machine

import (
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// A resumed run may be other code than the run before it, and steps are known only by name. So a step that is new to
// the record may be an old one under another name, until the run has met all the old ones that may have had an effect.

// ErrUnmet stops a run that takes another way than the run before it.
var ErrUnmet = fmt.Errorf("%w: this run has not met all of its steps", record.ErrOutcomeUnknown)

// asDeclared returns the stored step as its options have it now, which a deploy may have changed.
func (a *Attempt) asDeclared(spec StepSpec) record.Step {
	step, known := a.steps.get(spec.StoredName)
	switch step.ReadOnly = spec.ReadOnly; {
	case spec.ReadOnly && step.Blocks():
		step = step.WithoutOutcome()
	case step.PassedInDoubt() && (spec.Independent || a.phase == Collecting && !a.steps.haveEffectAfter(step)): // no path rests on its failure
		step.State, step.Chain = record.StepBegun, ""
	case !spec.Independent:
	case a.phase == Collecting && step.State == record.StepOpen && step.Result != "" && !spec.Added: // runs have gone on from its failure
		step.State = record.StepFailed
	case a.phase != Collecting && (step.State == record.StepFailed || step.Rejected):
		step.State, step.Chain, step.Rejected = record.StepOpen, "", false
	}
	if step.Undo = spec.Undo; a.phase == Undoing {
		step.Undo = record.IsUndo
	}
	if known && (step.Blocks() || step.State == record.StepDone && step.ReadOnly || step.PassedInDoubt()) { // the options decide what such a step holds up
		a.steps.put(step)
	}
	return step
}

// checkOrder refuses a new step that comes ahead of one which the run has yet to meet.
func (a *Attempt) checkOrder(spec StepSpec, step record.Step) error {
	if !a.isNew(spec, step) {
		return nil
	}
	// Rule: a new step might repeat an unmet one.
	if unmet, found := a.unmet(); found {
		return a.reportUnmet(fmt.Errorf("%w: the new step %[2]q comes before %[3]q, which an earlier run began. "+
			"If it is that step renamed, give it once.Formerly(%[3]q); if it was added, once.Added(). "+
			"If the steps come from a map, sort its keys. If a check outside the steps has come out otherwise, such as "+
			"one of a deadline, move it into a step. If %[3]q was removed or moved, %[4]s", ErrUnmet, spec.Name, unmet.Name, cureFor(unmet)))
	}
	return nil
}

// isNew reports whether a step is about to start, and may be another under a new name.
func (a *Attempt) isNew(spec StepSpec, step record.Step) bool {
	_, known := a.steps.get(step.Name)
	return a.phase != Undoing && !spec.Added && !spec.ReadOnly && (!known || step.Bypassed && step.State == record.StepOpen)
}

// skips reports whether a run that collects undos passes a step over. The steps to be undone did not wait for it: it
// had not begun, or has failed only since, or is in doubt and may stand. A read-only step is tried, since its
// true result is the likeliest to lead to those steps.
func (a *Attempt) skips(spec StepSpec, step record.Step) bool {
	switch {
	case a.phase != Collecting:
		return false
	case step.Blocks():
		return a.running.Waives(step)
	}
	return step.State == record.StepOpen && (!spec.ReadOnly || spec.Added || step.Rejected)
}

// unmet returns a step of an earlier attempt that may have had an effect, and that this run has not come to.
func (a *Attempt) unmet() (record.Step, bool) {
	return a.steps.findUnmet(func(step record.Step) bool {
		return step.HasEffect() && !a.running.Waives(step) && (a.phase == Undoing || !step.IsUndo())
	})
}

func (a *Attempt) hasMetAll() bool {
	_, found := a.unmet()
	return !found
}

// checkAllMet refuses an ending or a decision that takes no account of an unmet step.
func (a *Attempt) checkAllMet() error {
	// Rule: a step that the run has skipped would escape its undo.
	if unmet, found := a.unmet(); found {
		return a.reportUnmet(fmt.Errorf("%w: the run skipped the finished step %q. Move checks that can come out otherwise on a retry, "+
			"such as one of a deadline, into a step, and sort the keys of a map that has a step for each entry; if the step was removed, %s", ErrUnmet, unmet.Name, cureFor(unmet)))
	}
	return nil
}

// cureFor advises on a step that the code no longer has. To forget a step is to lose its undo.
func cureFor(unmet record.Step) string {
	if unmet.Undo == record.HasUndo {
		return "put it back until its jobs have ended, since only then can it be undone"
	}
	return "put it back, or forget it with once.ForgetStep"
}

func (a *Attempt) reportUnmet(err error) error {
	a.report("a resumed run has not met an earlier step", "error", err)
	return err
}

// toBypass returns a step that must be marked before the step under way starts. If that step is new, an unmet one
// that had no effect may be its old name. Unless the record says so, old code would run the old name ahead of the new.
func (a *Attempt) toBypass() (_ record.Step, found bool) {
	if !a.isNew(a.call.spec, a.call.step) {
		return record.Step{}, false
	}
	return a.steps.findUnmet(func(step record.Step) bool { return !step.Bypassed })
}
