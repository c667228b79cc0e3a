package record

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The limits on steps. Results count as JSON.
const (
	MaxSteps       = 1000
	MaxStepName    = 255
	MaxStepResult  = 1 << 20
	MaxStepResults = 8 << 20 // of one record
)

// ErrResultTooLarge is for a result past the limits.
var ErrResultTooLarge = fmt.Errorf("a step's result may have %d MiB of JSON, and those of all steps %d MiB", MaxStepResult>>20, MaxStepResults>>20)

// StepState is how far a step has come. Back ends store its values.
type StepState byte

// The states of a step.
const (
	StepBegun  StepState = 'b' // in doubt, unless its owner is at it
	StepDone   StepState = 'd'
	StepOpen   StepState = 'o' // it had no effect, and may run again
	StepFailed StepState = 'x' // it had no effect, and the work went on without it
)

// UndoKind is what becomes of a step if its job is aborted. Back ends store its values.
type UndoKind byte

// The kinds of step in a job.
const (
	Stands   UndoKind = 0   // its author has said nothing
	HasUndo  UndoKind = 'u' // Undo
	MayStand UndoKind = 'n' // NoUndo
	IsUndo   UndoKind = 'i' // it is the undo of another
)

// Step is what a record holds of one step.
type Step struct {
	Name   string
	Serial int // counts its saves, so that a late copy of an earlier one changes nothing
	State  StepState
	// Result is JSON if it is StepDone, or empty if that was not kept. Otherwise it is the text of a failure.
	Result string
	// Chain has digests of the texts of a kept failure and of the errors that it wraps.
	Chain string
	// Resumable means that it was begun with a look-up, or may be rerun.
	Resumable bool
	// Bypassed means that a run which had not met it went on to a new step, which may be this one under another name.
	Bypassed bool
	// Rejected means that a provider gave its final no to a job's step, which therefore does not run again.
	Rejected bool
	// ReadOnly means that it has no effect, even when it is StepDone.
	ReadOnly bool
	// Began is when the first call that is still in doubt began, if it is StepBegun. Earlier releases stored none.
	Began time.Time
	Call  Call

	Undo    UndoKind
	Returns Returns
	// Host began it, if it is StepBegun and a later attempt has had the record since.
	Host string

	// Its provider key moves as its record's does.
	KeyIndex int
	Spent    bool
	// Doubted means that its provider key may have been used. A StepOpen with it was forgotten by an operator.
	// A StepFailed with it is of an earlier release, which let the work go on past a step in doubt.
	Doubted bool
}

// Blocks reports whether the work cannot go past the step without knowing more.
func (s Step) Blocks() bool { return s.State == StepBegun || s.State == StepDone && s.Result == "" }

// NeedsOperator reports whether no retry will get past one of the record's steps.
func (r *Record) NeedsOperator(s Step) bool {
	switch {
	case r.Waives(s):
		return false
	case s.Blocks():
		return s.State != StepBegun || !s.Resumable
	case s.PassedInDoubt():
		return r.isAborted()
	}
	return s.Rejected && s.IsUndo()
}

// Waives reports whether a step in doubt holds nothing up. The job is to be undone, and the step stands either way.
func (r *Record) Waives(s Step) bool {
	return (s.Blocks() || s.PassedInDoubt()) && s.Undo == MayStand && r.isAborted()
}

func (r *Record) isAborted() bool { return r.Job != nil && r.Job.Abort != nil }

// PassedInDoubt reports whether an earlier release let the work go on, though the step may have had its effect.
func (s Step) PassedInDoubt() bool { return s.State == StepFailed && s.Doubted }

// HasEffect reports whether the step has had one or may have, and no operator has said otherwise.
func (s Step) HasEffect() bool {
	return s.State == StepBegun || s.State == StepDone && !s.ReadOnly || s.PassedInDoubt()
}

// HasEffect reports whether any of the steps has.
func HasEffect(steps []Step) bool { return slices.ContainsFunc(steps, Step.HasEffect) }

// WithoutOutcome returns a step that will run again, under a key that cannot repeat an effect.
func (s Step) WithoutOutcome() Step {
	s.Doubted = s.Doubted || s.HasEffect()
	s.State, s.Result, s.Chain, s.Rejected, s.Began = StepOpen, "", "", false, time.Time{}
	s.Returns, s.Host = Returns{Shape: s.Returns.Shape}, ""
	return s
}

func withoutOutcomes(steps []Step) []Step { return mapSteps(steps, Step.WithoutOutcome) }

// WithoutResults is for steps that will not be resumed.
func WithoutResults(steps []Step) []Step {
	return mapSteps(steps, func(s Step) Step {
		if s.State == StepDone && s.Result != "" {
			s.Result = "null"
		}
		s.Chain, s.Returns, s.Host = "", Returns{}, ""
		return s
	})
}

// stepsWithHosts returns the steps for an attempt that follows the record's, and that may be on another host.
func (r *Record) stepsWithHosts() []Step {
	return mapSteps(r.Steps, func(s Step) Step {
		if s.State == StepBegun {
			s.Host = cmp.Or(s.Host, r.Host)
		}
		return s
	})
}

func mapSteps(steps []Step, change func(Step) Step) []Step {
	changed := slices.Clone(steps)
	for i, step := range changed {
		changed[i] = change(step)
	}
	return changed
}

// KeptFailure returns the step's error as a later attempt gets it.
func (s Step) KeptFailure() KeptFailure { return KeptFailure{s.Result, s.Chain} }

// Failure returns the text of the step's error. It is never a result, which operators are not shown.
func (s Step) Failure() string {
	if s.State == StepDone {
		return ""
	}
	return s.Result
}

// UndoPrefix starts the name of an undo, and the step's name follows.
const UndoPrefix = "undo:"

// IsUndo reports whether the step takes another back.
func (s Step) IsUndo() bool { return s.Undo == IsUndo }

// UndoHasBegun reports whether the undo of one of the record's steps has had an effect, or may have.
func (r *Record) UndoHasBegun(step Step) bool {
	return slices.ContainsFunc(r.Steps, func(s Step) bool { return s.IsUndo() && s.Name == UndoPrefix+step.Name && s.HasEffect() })
}
