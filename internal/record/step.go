package record

import (
	"cmp"
	"fmt"
	"slices"
)

// The limits on steps. Results count as JSON.
const (
	MaxSteps       = 1000
	MaxStepName    = 255
	MaxStepResult  = 1 << 20
	MaxStepResults = 8 << 20 // of one record
)

var errResultTooLarge = fmt.Errorf("a step's result may have %d MiB of JSON, and those of all steps %d MiB", MaxStepResult>>20, MaxStepResults>>20)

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

	Undo    UndoKind
	Returns Returns
	// Host began it, if it is StepBegun and a later attempt has had the record since.
	Host string

	// Its provider key moves as its record's does.
	Place          int
	Spent, Doubted bool
}

// Blocks reports whether the work cannot go past the step without knowing more.
func (s Step) Blocks() bool { return s.State == StepBegun || s.State == StepDone && s.Result == "" }

// NeedsOperator reports whether the step Blocks, and no retry will settle it.
func (s Step) NeedsOperator() bool { return s.Blocks() && (s.State != StepBegun || !s.Resumable) }

// hasEffect reports whether the step has had one, or may have.
func (s Step) hasEffect() bool { return s.State == StepBegun || s.State == StepDone || s.Doubted }

func hasEffect(steps []Step) bool { return slices.ContainsFunc(steps, Step.hasEffect) }

// mustBeMet is hasEffect, but for a step that an operator has forgotten: only that is open without a failure.
func (s Step) mustBeMet() bool { return s.hasEffect() && (s.State != StepOpen || s.Result != "") }

// HadEffect reports whether the step has had one or may have, and no operator has said otherwise.
func (s Step) HadEffect() bool { return s.mustBeMet() }

// withoutOutcome returns a step that will run again, under a key that cannot repeat an effect.
func (s Step) withoutOutcome() Step {
	s.State, s.Result, s.Chain, s.Doubted = StepOpen, "", "", s.hasEffect()
	s.Returns, s.Host = Returns{Shape: s.Returns.Shape}, ""
	return s
}

func withoutOutcomes(steps []Step) []Step { return mapSteps(steps, Step.withoutOutcome) }

// withoutResults is for steps that will not be resumed.
func withoutResults(steps []Step) []Step {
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

// Failure returns the text of the step's error. It is never a result, which operators are not shown.
func (s Step) Failure() string {
	if s.State == StepDone {
		return ""
	}
	return s.Result
}
