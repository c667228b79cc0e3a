package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ginonce/ginonce/internal/outage"
)

// How work in steps may end.

// StartOver has the steps of ctx's work forgotten when its attempt ends.
func StartOver(ctx context.Context) error {
	run := RunOf(ctx)
	if run == nil || run.attempt.steps == nil {
		return errNotInSteps
	}
	s := run.attempt.steps
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active || s.run.over.Load() {
		return errors.New("it is inside a step, or after its work")
	}
	err := cmp.Or(s.doubt(), s.stopped)
	s.startsOver = err == nil
	return err
}

func (s *stepper) doubt() error {
	if at := slices.IndexFunc(s.steps, Step.Doubtful); at >= 0 {
		return fmt.Errorf("%w: the step %q is in doubt", ErrOutcomeUnknown, s.steps[at].Name)
	}
	return nil
}

// conclude puts the steps into the attempt's record, and returns the state that they allow in place of wanted.
func (s *stepper) conclude(ending *Ending, wanted State) (State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.running
	r.Mode, r.Steps = InSteps, slices.Clone(s.steps) // a step that was left running may yet change its own
	if err := s.objection(ending.Effect); err != nil {
		ending.Effect, ending.Failure = Unknown, err.Error()
		return InDoubt, err
	}
	var refusal error
	if s.stopped != nil {
		ending.Failure = s.stopped.Error()
	}
	if ending.Effect == Declined && errors.Is(s.stopped, outage.ErrUnavailable) { // a step may have committed unseen
		ending.Effect, wanted, refusal = Unknown, Free, s.stopped
	}
	switch {
	case s.startsOver && wanted != Done:
		r.Steps, r.Provider.Round, r.Provider.Spent = nil, r.Provider.Round+1, !s.work.FixedProviderKey
	case slices.ContainsFunc(r.Steps, Step.NeedsOperator):
		return InDoubt, refusal
	case wanted == Free && hasEffect(r.Steps):
		return Interrupted, refusal
	}
	return wanted, refusal
}

// objection says why the work cannot have had an effect, if it cannot.
func (s *stepper) objection(effect Effect) error {
	if effect != Happened && effect != Declined {
		return nil
	}
	if err := s.doubt(); err != nil || effect == Declined {
		return err
	}
	skipped := slices.IndexFunc(s.steps, func(step Step) bool { return step.State == StepDone && !s.met[step.Name] })
	switch {
	case s.stopped != nil:
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, s.stopped)
	case s.active:
		return fmt.Errorf("%w: a step was still running", ErrOutcomeUnknown)
	case skipped >= 0:
		return fmt.Errorf("%w: the run skipped the finished step %q", ErrOutcomeUnknown, s.steps[skipped].Name)
	}
	return nil
}
