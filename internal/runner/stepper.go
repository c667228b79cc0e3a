package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Work in steps runs from the top in every attempt. A finished step gives its stored result,
// and any other is to its record what work is to a store: its start is stored, it runs, and
// its ending is stored. Each save needs the claim, so an owner that was taken over stops.
//
// The application may ignore a step's error. So any failure but a harmless one stops the run:
// no further step starts, and the work cannot end as done.

var (
	errNotInSteps = errors.New("it is outside work that has the option InSteps")
	errWorkEnded  = errors.New("its work has ended")
	// ErrSkipped is for a step that is to return zero and nil.
	ErrSkipped = errors.New("the step is skipped")
)

// stepper runs the steps of one attempt, one at a time.
type stepper struct {
	*Attempt

	mu         sync.Mutex // held during saves too, so that none crosses with the attempt's ending
	steps      []record.Step
	inherited  int            // how many of them are from earlier attempts
	places     map[string]int // in steps, by name
	met        map[string]bool
	size       int          // of the results
	changed    bool         // it has started a step, or tried to store one
	active     bool         // a step is under way
	tx         *stepTx      // of that step, while it is open
	unstored   string       // a step that may have had its effect, and whose outcome is not stored
	lastFailed *record.Step // the step before, as it is to be kept if the run goes on
	stopped    error
	startsOver bool
	refusal    error // of a StartOver that would have forgotten an unmet step
	jobRun
}

func newStepper(a *Attempt) *stepper {
	s := &stepper{Attempt: a, inherited: len(a.running.Steps), places: map[string]int{}, met: map[string]bool{}}
	for _, step := range a.running.Steps {
		s.put(step)
	}
	return s
}

// enter makes w the step under way, and returns what is known of it.
func (s *stepper) enter(w *record.Work, invalid error) (record.Step, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	step := record.Step{Name: w.StoredName(), State: record.StepOpen}
	if at, known := s.places[step.Name]; known {
		step = s.steps[at]
	}
	aborting := s.isAborting()
	step = asDeclared(w, step, aborting)
	if step.Undo = w.Step.UndoKind(); s.undoing {
		step.Undo = record.IsUndo
	}
	if _, known := s.places[step.Name]; known && (step.Blocks() || step.ReadOnly) {
		s.put(step)
	}
	waived, skipped := s.running.Waives(step), aborting && isSkipped(w, step)
	if aborting && !skipped {
		step = afterDecision(step)
	}
	invalid = cmp.Or(invalid, s.flawInJob(w))
	switch {
	case s.run.over.Load():
		return record.Step{}, errWorkEnded
	case s.stopped != nil:
		return record.Step{}, fmt.Errorf("it was not started, because %w", s.stopped)
	case aborting && !s.active && s.hasMetAll() && (!skipped || !w.Step.Added):
		return record.Step{}, s.running.Job.Abort.Err()
	case invalid != nil:
	case s.active:
		invalid = errors.New("another step is running; steps cannot be nested or parallel")
	case s.met[step.Name]:
		invalid = fmt.Errorf("the name %q was used before in this run", step.Name)
	case len(s.met) >= record.MaxSteps && !s.undoing:
		invalid = fmt.Errorf("work may have %d steps", record.MaxSteps)
	case s.startsOver:
		invalid = errors.New("it comes after StartOver")
	case s.isNew(w, step):
		invalid = s.checkNew(w)
	case aborting && !skipped && wouldStand(w, step):
		invalid = s.checkAllMet()
	}
	if invalid == nil {
		invalid = s.keepLastFailure()
	}
	if invalid != nil {
		s.stopped = fmt.Errorf("the step %q was refused: %w", w.ID, invalid)
		return record.Step{}, invalid
	}
	s.met[step.Name] = true
	switch {
	case skipped, waived && w.Step.Added:
		return record.Step{}, ErrSkipped
	case waived:
		return record.Step{}, fmt.Errorf("%w: its job is to be undone, and it may stand", record.ErrOutcomeUnknown)
	}
	s.active = true
	return step, nil
}

// asDeclared returns a stored step as its options have it now, which a deploy may have changed.
func asDeclared(w *record.Work, step record.Step, aborting bool) record.Step {
	switch step.ReadOnly = w.Step.ReadOnly; {
	case step.ReadOnly && step.Blocks():
		step = step.WithoutOutcome()
	case step.PassedInDoubt() && (aborting || w.Step.Independent): // the path no longer rests on its failure
		step.State, step.Chain = record.StepBegun, ""
	case w.Step.Independent && (step.State == record.StepFailed || step.Rejected):
		step.State, step.Chain, step.Rejected = record.StepOpen, "", false
	}
	return step
}

// replayFailure ends the step under way with the failure that it has stored.
func (s *stepper) replayFailure(step record.Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := record.KeptFailure{Text: step.Result, Chain: step.Chain}
	if s.active = false; step.Rejected {
		s.rejections = append(s.rejections, failure)
	}
	if step.State == record.StepOpen {
		step.State = record.StepFailed
		s.lastFailed = &step
	}
	if step.PassedInDoubt() {
		s.store.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: s.work.Label})
		s.store.Log(report.Each, slog.LevelError, "an earlier release let work go on past a step in doubt; check whether it had its effect",
			"id", s.work.ID, "label", s.work.Label, "step", step.Name, "provider_key", s.running.Provider.StepKey(s.work.ID, step))
	}
	return failure
}

// keepLastFailure is for a run that goes on after a harmless failure. What it does next may
// rest on that failure, as a refund does, so a resumed run must meet it again.
func (s *stepper) keepLastFailure() error {
	step := s.lastFailed
	if step == nil {
		return nil
	}
	s.lastFailed = nil
	if !step.Rejected {
		s.retryable = s.retryable[:len(s.retryable)-1]
	}
	return s.saveLocked(step)
}

func (s *stepper) hasJob() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running.Job != nil
}

// leave takes the failure that stops the run, if there is one, and whether that is the step's own error.
func (s *stepper) leave(failure error, own bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped == nil {
		s.ownStop = own
	}
	s.active, s.stopped = false, cmp.Or(s.stopped, failure)
}

// hold makes sure that the attempt has the record and its lease, and has the next lapse end ctx through cancel.
func (s *stepper) hold(ctx context.Context, cancel context.CancelCauseFunc) (context.Context, error) {
	if err := ended(ctx); err != nil || !s.recorded() {
		return ctx, err
	}
	if s.stopping() {
		return ctx, errStopping
	}
	if err := s.claimIfNeeded(ctx); err != nil {
		return ctx, err
	}
	if err := s.lease.Regain(ctx); err != nil {
		return ctx, err
	}
	return s.lease.Bind(ctx, cancel), nil
}

func (s *stepper) claimIfNeeded(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.run.over.Load():
		return errWorkEnded
	case s.claim != nil:
		return nil
	}
	return s.take(ctx)
}

func (s *stepper) makeWayFor(w *record.Work, step *record.Step) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isNew(w, *step) {
		err = s.markBypassed()
	}
	step.Bypassed = false
	return err
}

// room returns how large the next result may be.
func (s *stepper) room() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return min(record.MaxStepResult, record.MaxStepResults-s.size)
}

func (s *stepper) save(step *record.Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saveLocked(step)
}

// saveLocked remembers a step even if it cannot store it, for the attempt's ending.
func (s *stepper) saveLocked(step *record.Step) error {
	step.Serial++
	s.changed = true
	s.put(*step)
	switch {
	case s.run.over.Load():
		return errWorkEnded
	case !s.recorded():
		return nil
	}
	return s.claim.Save(*step)
}

// note changes a step in memory only.
func (s *stepper) note(step record.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(step)
}

func (s *stepper) noteUnstored(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unstored = name
}

// unstoredStep accepts a nil stepper.
func (s *stepper) unstoredStep() string {
	if s == nil {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unstored
}

func (s *stepper) put(step record.Step) {
	at, known := s.places[step.Name]
	if !known {
		at, s.steps = len(s.steps), append(s.steps, record.Step{})
		s.places[step.Name] = at
	}
	s.size += len(step.Result) - len(s.steps[at].Result)
	s.steps[at] = step
}
