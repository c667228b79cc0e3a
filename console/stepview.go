package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

type stepView struct {
	once.StepRecord
	returns
	Actions []string `json:"actions"`
	Host    string   `json:"host,omitempty"`   // that began it, if it has not ended
	Undoes  string   `json:"undoes,omitempty"` // the name of a step
	// OnCancel is "undone" or "stands" for a job's step that has had an effect, or may have.
	OnCancel string `json:"on_cancel,omitempty"`
	// MayHaveHappened holds also if a retry has the means to find out.
	MayHaveHappened bool `json:"may_have_happened,omitempty"`
	Rejected        bool `json:"rejected,omitempty"`
	NotKept         bool `json:"-"`

	needsPerson bool
	undone      bool
	toldToWait  bool // by its latest call
	abandoned   bool // its work was given up or has ended, and does not call it again
	overruled   bool // its work has been settled as a whole
}

func stepViewOf(id string, r *record.Record, step record.Step, unfinished bool) stepView {
	v := stepView{
		StepRecord: once.StepRecord{Name: step.Name, State: once.State(r.StatusOf(step)), ProviderKey: r.Provider.StepKey(id, step), Failure: step.Failure()},
		returns:    returnsOf(step.Returns, step.Result), Actions: []string{}, Rejected: step.Rejected,
		needsPerson: r.NeedsOperator(step), MayHaveHappened: step.HasEffect() && step.State != record.StepDone, NotKept: step.State == record.StepDone && step.Result == "",
	}
	if step.State == record.StepBegun {
		v.Host = cmp.Or(step.Host, r.Host)
	}
	switch {
	case step.Undo == record.IsUndo:
		v.Undoes = strings.TrimPrefix(step.Name, record.UndoPrefix)
	case r.Job == nil, !step.HasEffect():
	case step.Undo == record.HasUndo:
		v.OnCancel = "undone"
	default:
		v.OnCancel = "stands"
	}
	if unfinished && step.TakesResult() && (v.Undoes == "" || step.State != record.StepDone) {
		v.Actions = append(v.Actions, settle)
	}
	if unfinished && (step.HasEffect() || step.State == record.StepFailed || step.Rejected) && !r.UndoHasBegun(step) {
		v.Actions = append(v.Actions, forget)
	}
	if v.Can(forget) && v.MayHaveHappened && r.Job != nil && r.Job.Abort == nil {
		if _, err := operator.OnCancelWithoutStep(r, step.Name); err == nil {
			v.Actions = append(v.Actions, cancel)
		}
	}
	v.toldToWait, v.abandoned = toldToWait(r, step), !unfinished || r.Job != nil && r.Job.Abort != nil && v.Undoes == ""
	v.undone = slices.ContainsFunc(r.Steps, func(s record.Step) bool { return s.State == record.StepDone && s.Name == record.UndoPrefix+step.Name })
	v.overruled = v.MayHaveHappened && r.Status() == string(once.Done)
	return v
}

// Can reports whether an action on the step is on offer.
func (s stepView) Can(action string) bool { return slices.Contains(s.Actions, action) }

// Noun says what the step is.
func (s stepView) Noun() string {
	if s.Undoes != "" {
		return "undo"
	}
	return "step"
}

// Badge is the state, unless the state would mislead.
func (s stepView) Badge() once.State {
	switch {
	case s.DecodeError != "":
		return once.Unreadable
	case s.overruled:
		return "settled_with_the_whole"
	case s.MayHaveHappened && s.State != once.Running:
		return once.InDoubt
	case s.undone:
		return "undone"
	case s.Rejected:
		return "rejected"
	case s.toldToWait && s.abandoned:
		return "no_longer_awaited"
	case s.toldToWait:
		return once.Waiting
	case s.State == once.Failed && s.Failure == "":
		return "forgotten"
	}
	return s.State
}

// NeedsPerson reports whether no retry gets past the step.
func (s stepView) NeedsPerson() bool {
	return s.needsPerson && s.State == once.InDoubt || s.DecodeError != ""
}

// Doubtful returns the step that the operator should look at first, or nil.
func (v view) Doubtful() *stepView {
	for _, matters := range []func(stepView) bool{stepView.NeedsPerson, func(s stepView) bool { return s.MayHaveHappened }} {
		if at := slices.IndexFunc(v.Steps, matters); at >= 0 && v.Unfinished {
			return &v.Steps[at]
		}
	}
	return nil
}

// WaitingStep returns the step or undo that the job waits at, or nil.
func (v view) WaitingStep() *stepView {
	if at := slices.IndexFunc(v.Steps, func(s stepView) bool { return s.Badge() == once.Waiting }); at >= 0 {
		return &v.Steps[at]
	}
	return nil
}

// Step returns nil if there is none of that name.
func (v view) Step(name string) *stepView {
	if at := slices.IndexFunc(v.Steps, func(s stepView) bool { return s.Name == name }); at >= 0 {
		return &v.Steps[at]
	}
	return nil
}

// OnCancel returns the steps with that fate, last first, as they are undone. It leaves out one that is to be forgotten.
func (v view) OnCancel(fate, forgotten string) []stepView {
	steps := slices.DeleteFunc(slices.Clone(v.Steps), func(s stepView) bool { return s.OnCancel != fate || s.Name == forgotten })
	slices.Reverse(steps)
	return steps
}

// RejectedStep returns the last step or undo that a provider has rejected, or nil.
func (v view) RejectedStep() *stepView {
	for i, step := range slices.Backward(v.Steps) {
		if step.Rejected {
			return &v.Steps[i]
		}
	}
	return nil
}
