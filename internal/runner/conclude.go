package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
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
	if s.running.Job != nil {
		return errors.New("a job is undone with once.Abort")
	}
	if err := cmp.Or(s.doubt(), s.stopped); err != nil {
		return err
	}
	s.refusal = s.checkAllMet()
	s.stopped, s.startsOver = s.refusal, s.refusal == nil
	return s.refusal
}

func (s *stepper) doubt() error {
	if at := slices.IndexFunc(s.steps, record.Step.Blocks); at >= 0 {
		return fmt.Errorf("%w: the step %q is in doubt", record.ErrOutcomeUnknown, s.steps[at].Name)
	}
	return nil
}

// conclude puts the steps into the attempt's record, and returns the state that they allow in place of wanted.
func (s *stepper) conclude(ending *record.Ending, wanted record.State) (record.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = cmp.Or(s.rollBackLocked("its work ended before it"), s.stopped)
	// No retry will mend work that succeeds without one of its steps, so that is for an operator.
	escalates := s.resuming() && s.previous.State == record.Interrupted && (ending.Verdict == record.VerdictDone && s.stopped == nil || s.previous.AwaitsOperator())
	state, err := s.stateAllowed(ending, wanted)
	if s.resuming() && !s.changed && !state.Ended() && !escalates {
		ending.Verdict = record.NoVerdict // the record goes back as it was, to an owner that may only have paused
	}
	return state, err
}

func (s *stepper) stateAllowed(ending *record.Ending, wanted record.State) (record.State, error) {
	r := s.running
	r.Mode, r.Steps = record.InSteps, slices.Clone(s.steps) // a step that was left running may yet change its own
	if err := s.objection(ending.Verdict); err != nil {
		ending.Verdict, ending.Failure = record.VerdictInDoubt, err.Error()
		return record.InDoubt, err
	}
	var refusal error
	if ending.Verdict == record.VerdictNotStarted && s.doubt() != nil {
		refusal = stillInDoubt(ending.Err)
	}
	if s.stopped != nil {
		ending.Failure = s.stopped.Error()
	}
	// The store's failure is no reason to refuse the work for good, and a step may have committed unseen.
	if ending.Verdict == record.VerdictRejected && (errors.Is(s.stopped, outage.ErrUnavailable) || errors.Is(s.stopped, lease.ErrLost)) {
		ending.Verdict, wanted, refusal = record.VerdictInDoubt, record.Free, s.stopped
	}
	switch {
	case s.startsOver && wanted != record.Done:
		r.Steps, r.Provider.Round, r.Provider.Spent = nil, r.Provider.Round+1, !s.work.FixedProviderKey
	case slices.ContainsFunc(r.Steps, r.NeedsOperator):
		return record.InDoubt, refusal
	case wanted == record.Free && record.HasEffect(r.Steps):
		return record.Interrupted, refusal
	}
	return wanted, refusal
}

// objection says why the steps do not bear out the work's word on its effect, if they do not.
func (s *stepper) objection(effect record.Verdict) error {
	if s.refusal != nil || effect != record.VerdictDone && effect != record.VerdictRejected {
		return s.refusal
	}
	switch doubt := s.doubt(); {
	case errors.Is(s.stopped, errUnmet):
		return s.stopped
	case doubt != nil:
		return doubt
	case effect == record.VerdictRejected:
	case s.stopped != nil:
		return fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, s.stopped)
	case s.active:
		return fmt.Errorf("%w: a step was still running", record.ErrOutcomeUnknown)
	}
	return s.checkAllMet()
}
