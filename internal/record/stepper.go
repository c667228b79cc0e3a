package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ginonce/ginonce/event"
)

// Work in steps runs from the top in every attempt. A finished step gives its stored result,
// and any other is to its record what work is to a store: its start is stored, it runs, and
// its ending is stored. Each save needs the claim, so an owner that was taken over stops.
//
// The application may ignore a step's error. So any failure but a harmless one stops the run:
// no further step starts, and the work cannot end as done.

var errNotInSteps = errors.New("it is outside work that has the option InSteps")

// KeptFailure is the text of an error with which a step failed in an earlier attempt.
type KeptFailure string

func (f KeptFailure) Error() string { return string(f) }

// StepPerformer is the application's side of a step.
type StepPerformer interface {
	Performer
	// Accept takes the result of the finished step, whichever attempt has finished it.
	Accept(result string) error
	// Failure returns the error with which Run ended.
	Failure() error
}

// stepper runs the steps of one attempt, one at a time.
type stepper struct {
	*Attempt

	mu         sync.Mutex // held during saves too, so that none crosses with the attempt's ending
	steps      []Step
	places     map[string]int // in steps, by name
	met        map[string]bool
	size       int    // of the results
	active     bool   // a step is under way
	lastOpen   string // the step before, if it failed without effect
	stopped    error
	startsOver bool

	way string // how the step under way has come by its result, for its event
}

func newStepper(a *Attempt) *stepper {
	s := &stepper{Attempt: a, places: map[string]int{}, met: map[string]bool{}}
	for _, step := range a.running.Steps {
		s.put(step)
	}
	return s
}

// RunStep performs w, whose ID is the step's name, as a step of ctx's work. If the caller has found a flaw in it, it is refused.
func RunStep(ctx context.Context, w *Work, p StepPerformer, flaw error) error {
	run := RunOf(ctx)
	if run == nil || run.attempt.steps == nil {
		return errNotInSteps
	}
	s := run.attempt.steps
	ctx, span := s.store.Start(run.Within(ctx), event.KindStep, w.ID)
	e, began := event.Event{Kind: event.KindStep, Outcome: "failed", Label: s.work.Label}, time.Now()
	defer func() {
		e.Duration = time.Since(began)
		span.End(e)
	}()

	step, err := s.enter(w.ID, cmp.Or(flaw, w.Check(s.store)))
	if err != nil {
		e.Outcome = OutcomeOf(err, "")
		return err
	}
	// A panic stops the run too.
	failure := fmt.Errorf("the step %q panicked", w.ID)
	defer func() { s.leave(failure) }()
	harmless, err := s.perform(ctx, w, step, p)
	failure = nil
	if p.Failure() == nil {
		e.Outcome = OutcomeOf(err, s.way)
	}
	if harmless && step.State == StepFailed {
		e.Outcome = s.way
	}
	if err != nil && !harmless {
		failure = fmt.Errorf("the step %q failed: %w", w.ID, err)
	}
	return err
}

// enter makes name the step under way, and returns what is known of it.
func (s *stepper) enter(name string, flaw error) (Step, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.run.over.Load():
		return Step{}, errors.New("its work has ended")
	case s.stopped != nil:
		return Step{}, fmt.Errorf("it was not started, because %w", s.stopped)
	case flaw != nil:
	case s.active:
		flaw = errors.New("another step is running; steps cannot be nested or parallel")
	case s.met[name]:
		flaw = errors.New("its name was used before in this run")
	case len(s.met) >= MaxSteps:
		flaw = fmt.Errorf("work may have %d steps", MaxSteps)
	case s.startsOver:
		flaw = errors.New("it comes after StartOver")
	default:
		flaw = s.keepLastFailure()
	}
	if flaw != nil {
		s.stopped = fmt.Errorf("the step %q was refused: %w", name, flaw)
		return Step{}, flaw
	}
	s.active, s.met[name] = true, true
	if at, known := s.places[name]; known {
		return s.steps[at], nil
	}
	return Step{Name: name, State: StepOpen}, nil
}

// keepLastFailure is for a run that goes on after a harmless failure. What it does next may
// rest on that failure, as a refund does, so a resumed run must meet it again.
func (s *stepper) keepLastFailure() error {
	if s.lastOpen == "" {
		return nil
	}
	step := s.steps[s.places[s.lastOpen]]
	step.State, s.lastOpen = StepFailed, ""
	return s.saveLocked(&step, nil)
}

func (s *stepper) leave(failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.stopped = false, cmp.Or(s.stopped, failure)
}

// perform is recover, run and finish for one step. A harmless error lets the run go on.
func (s *stepper) perform(ctx context.Context, w *Work, step Step, p StepPerformer) (harmless bool, err error) {
	s.way = "replayed"
	switch {
	case step.State == StepDone:
		return false, p.Accept(step.Result)
	case step.State == StepFailed:
		return true, KeptFailure(step.Result)
	case step.State == StepBegun && !w.settlesDoubt():
		return false, fmt.Errorf("%w: %s", ErrOutcomeUnknown, cmp.Or(step.Result, "it was begun, and did not end"))
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case step.State == StepBegun:
		step.Doubted = true
	case step.Spent:
		step.Place, step.Spent = step.Place+1, false
	}
	ctx, cancel := p.Begin(ctx)
	defer cancel(nil)

	if step.State == StepBegun && w.Recovers {
		var earlier Ending
		s.inside(ctx, step, nil, func(ctx context.Context) { earlier, err = lookUp(ctx, p) })
		if err != nil {
			return false, fmt.Errorf("%w: the look-up failed: %w", ErrOutcomeUnknown, err)
		}
		if earlier.Effect == Happened {
			s.way = "recovered"
			return false, s.finish(step, earlier.Payload, nil, p)
		}
	}

	tx, err := s.start(ctx, w, &step)
	if err != nil {
		return false, err
	}
	ending := Ending{Effect: Unknown}
	s.way = "ran"
	func() {
		defer func() {
			if tx != nil && ending.Effect != Happened {
				tx.Rollback()
			}
		}()
		s.inside(ctx, step, tx, func(ctx context.Context) { p.Run(ctx, &ending) })
	}()
	if ending.Effect == Happened {
		return false, s.finish(step, ending.Payload, tx, p)
	}
	return s.fail(ctx, w, step, ending, p.Failure())
}

// start stores that a step has begun, or opens its transaction, which leaves no doubt.
func (s *stepper) start(ctx context.Context, w *Work, step *Step) (Tx, error) {
	if w.InTx {
		return s.begin(ctx, w.Isolation)
	}
	begun := *step
	begun.State, begun.Result, begun.Resumable = StepBegun, "", w.settlesDoubt()
	err := s.save(&begun, nil)
	if err == nil && ctx.Err() != nil { // the lease may have run out on the way
		err = context.Cause(ctx)
	}
	if err != nil {
		step.Serial = begun.Serial
		s.note(*step) // it has not begun, whatever was stored
		return nil, err
	}
	*step = begun
	return nil, nil
}

// inside calls fn as a step, which the work's own context means meanwhile.
func (s *stepper) inside(ctx context.Context, step Step, tx Tx, fn func(context.Context)) {
	run := &Run{Context: ctx, attempt: s.Attempt, isStep: true, stepKey: s.running.Provider.StepKey(s.work.ID, step), tx: tx}
	s.run.step.Store(run)
	defer s.run.step.Store(nil)
	defer run.over.Store(true)
	fn(run)
}

// finish stores a step's result. One that cannot be kept is left out, so that the effect does not happen again.
func (s *stepper) finish(step Step, result string, tx Tx, p StepPerformer) error {
	var unreadable error
	if len(result) > MaxStepResult || s.size+len(result) > MaxStepResults {
		unreadable = fmt.Errorf("%w: %w", ErrResultUnreadable, errResultTooLarge)
	} else {
		unreadable = p.Accept(result)
	}
	step.State, step.Result = StepDone, result
	if unreadable != nil {
		step.Result = ""
	}
	if unreadable != nil && tx != nil {
		tx.Rollback()
		return fmt.Errorf("it was rolled back, or else %v", unreadable) //nolint:errorlint // the step is not done
	}
	return cmp.Or(s.save(&step, tx), unreadable)
}

func (s *stepper) fail(ctx context.Context, w *Work, step Step, ending Ending, failure error) (harmless bool, err error) {
	step.Result = clip(ending.Failure, maxFailure)
	if ending.Effect == Unknown {
		if !w.InTx {
			s.note(step)
		}
		return false, failure
	}
	step.State, step.Spent = StepOpen, !step.Doubted
	if err := s.save(&step, nil); err != nil {
		return false, errors.Join(failure, err)
	}
	if s.run.Err() != nil || errors.Is(ctx.Err(), context.Canceled) { // that is no result, and the next attempt need not meet it
		return false, failure
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastOpen = step.Name
	return true, failure
}

func (s *stepper) save(step *Step, tx Tx) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saveLocked(step, tx)
}

// saveLocked remembers a step even if it cannot store it, for the attempt's ending. Not so one that has failed to commit.
func (s *stepper) saveLocked(step *Step, tx Tx) (err error) {
	step.Serial++
	switch over := s.run.over.Load(); {
	case over && tx != nil:
		tx.Rollback()
		fallthrough
	case over:
		return errors.New("its work has ended")
	case tx != nil:
		err = tx.Commit(nil, step)
	case s.claim != nil:
		err = s.claim.Save(*step)
	}
	if err == nil || tx == nil {
		s.put(*step)
	}
	return err
}

// note changes a step in memory only.
func (s *stepper) note(step Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(step)
}

func (s *stepper) put(step Step) {
	at, known := s.places[step.Name]
	if !known {
		at, s.steps = len(s.steps), append(s.steps, Step{})
		s.places[step.Name] = at
	}
	s.size += len(step.Result) - len(s.steps[at].Result)
	s.steps[at] = step
}
