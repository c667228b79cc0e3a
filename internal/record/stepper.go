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

var (
	errNotInSteps = errors.New("it is outside work that has the option InSteps")
	errWorkEnded  = errors.New("its work has ended")
)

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
	inherited  int            // how many of them are from earlier attempts
	places     map[string]int // in steps, by name
	met        map[string]bool
	size       int     // of the results
	changed    bool    // it has started a step, or tried to store one
	active     bool    // a step is under way
	tx         *stepTx // of that step, while it is open
	lastFailed *Step   // the step before, as it is to be kept if the run goes on
	stopped    error
	startsOver bool
	refusal    error // of a StartOver that would have forgotten an unmet step

	way string // how the step under way has come by its result, for its event
}

func newStepper(a *Attempt) *stepper {
	s := &stepper{Attempt: a, inherited: len(a.running.Steps), places: map[string]int{}, met: map[string]bool{}}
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

	step, err := s.enter(w, cmp.Or(flaw, w.Check(s.store)))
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

// enter makes w the step under way, and returns what is known of it.
func (s *stepper) enter(w *Work, flaw error) (Step, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	step := Step{Name: w.StoredName(), State: StepOpen}
	if at, known := s.places[step.Name]; known {
		step = s.steps[at]
	}
	if step.State == StepFailed && w.Step.Independent { // it was kept before the step had the option
		step.State, step.Chain = StepOpen, ""
	}
	switch {
	case s.run.over.Load():
		return Step{}, errWorkEnded
	case s.stopped != nil:
		return Step{}, fmt.Errorf("it was not started, because %w", s.stopped)
	case flaw != nil:
	case s.active:
		flaw = errors.New("another step is running; steps cannot be nested or parallel")
	case s.met[step.Name]:
		flaw = fmt.Errorf("the name %q was used before in this run", step.Name)
	case len(s.met) >= MaxSteps:
		flaw = fmt.Errorf("work may have %d steps", MaxSteps)
	case s.startsOver:
		flaw = errors.New("it comes after StartOver")
	case s.isNew(w, step):
		flaw = s.checkNew(w)
	}
	if flaw == nil {
		flaw = s.keepLastFailure()
	}
	if flaw != nil {
		s.stopped = fmt.Errorf("the step %q was refused: %w", w.ID, flaw)
		return Step{}, flaw
	}
	s.active, s.met[step.Name] = true, true
	return step, nil
}

// keepLastFailure is for a run that goes on after a harmless failure. What it does next may
// rest on that failure, as a refund does, so a resumed run must meet it again.
func (s *stepper) keepLastFailure() error {
	step := s.lastFailed
	if step == nil {
		return nil
	}
	s.lastFailed = nil
	return s.saveLocked(step)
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
		return true, KeptFailure{step.Result, step.Chain}
	case step.State == StepBegun && !w.settlesDoubt():
		return false, fmt.Errorf("%w: %s", ErrOutcomeUnknown, cmp.Or(step.Result, "it was begun, and did not end"))
	case step.State == StepBegun:
		step.Doubted = true
	case step.Spent:
		step.Place, step.Spent = step.Place+1, false
	}
	ctx, cancel := p.Begin(ctx)
	defer cancel(nil)
	leased, endLeased := context.WithCancelCause(ctx)
	defer endLeased(nil)
	if leased, err = s.hold(leased, endLeased); err != nil {
		return false, err
	}
	if w.settlesDoubt() && !w.InTx { // after a lapse, another caller could run it a second time
		ctx = leased
	}

	if step.State == StepBegun && w.Recovers {
		var earlier Ending
		s.inside(leased, step, nil, func(ctx context.Context) { earlier, err = lookUp(ctx, p) })
		if err != nil {
			return false, fmt.Errorf("%w: the look-up failed: %w", ErrOutcomeUnknown, err)
		}
		if earlier.Effect == Happened {
			s.way = "recovered"
			return false, s.finish(step, earlier.Payload, p)
		}
	}

	tx, err := s.start(ctx, leased, w, &step)
	if err != nil {
		return false, err
	}
	ending := Ending{Effect: Unknown}
	s.way = "ran"
	func() {
		defer func() {
			if ending.Effect != Happened {
				err = s.rollBack(ending.Failure)
			}
		}()
		s.inside(ctx, step, tx, func(ctx context.Context) { p.Run(ctx, &ending) })
	}()
	switch {
	case err != nil:
		return false, err
	case ending.Effect != Happened:
		return s.fail(ctx, w, step, ending, p.Failure())
	case w.InTx:
		return false, s.finishTx(step, ending.Payload, p)
	}
	return false, s.finish(step, ending.Payload, p)
}

// hold makes sure that the attempt has the record and its lease, and has the next lapse end ctx through cancel.
func (s *stepper) hold(ctx context.Context, cancel context.CancelCauseFunc) (context.Context, error) {
	if err := ended(ctx); err != nil || !s.recorded {
		return ctx, err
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
	if _, err := s.take(ctx); s.claim == nil {
		return cmp.Or(err, ErrInProgress) // the record has changed since this run read it
	}
	return nil
}

// start stores that a step has begun, or opens its transaction, which leaves no doubt.
//
// The lease must last from before that save until after it. A rival that has seen the lease
// lapsed has then read the record before the save, and its takeover fails.
func (s *stepper) start(ctx, leased context.Context, w *Work, step *Step) (Tx, error) {
	if err := cmp.Or(s.makeWayFor(w, step), ended(leased)); err != nil {
		return nil, err
	}
	begun := *step
	begun.State, begun.Result, begun.Resumable = StepBegun, "", w.settlesDoubt()
	if w.InTx {
		return s.beginTx(ctx, w.Isolation, begun)
	}
	err := s.save(&begun)
	if err == nil {
		err = ended(leased)
	}
	if err != nil {
		step.Serial = begun.Serial
		s.note(*step) // it has not begun, whatever was stored
		return nil, err
	}
	*step = begun
	return nil, nil
}

func (s *stepper) makeWayFor(w *Work, step *Step) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isNew(w, *step) {
		err = s.markBypassed()
	}
	step.Bypassed = false
	return err
}

// inside calls fn as a step, which the work's own context means meanwhile.
func (s *stepper) inside(ctx context.Context, step Step, tx Tx, fn func(context.Context)) {
	run := &Run{Context: ctx, attempt: s.Attempt, isStep: true, stepKey: s.running.Provider.StepKey(s.work.ID, step), tx: tx}
	s.run.step.Store(run)
	defer s.run.step.Store(nil)
	defer run.end()
	fn(run)
}

// finish stores a step's result. One that cannot be kept is left out, so that the effect does not happen again.
func (s *stepper) finish(step Step, result string, p StepPerformer) error {
	unreadable := s.accept(result, p)
	step.State, step.Result = StepDone, result
	if unreadable != nil {
		step.Result = ""
	}
	if err := s.save(&step); err != nil {
		return fmt.Errorf("it has run, but its result is not stored yet: %w", err)
	}
	return unreadable
}

// finishTx commits a step with its result, or else rolls it back.
func (s *stepper) finishTx(step Step, result string, p StepPerformer) error {
	if unreadable := s.accept(result, p); unreadable != nil {
		return cmp.Or(s.rollBack(unreadable.Error()), fmt.Errorf("it was rolled back, or else %v", unreadable)) //nolint:errorlint // the step is not done
	}
	step.State, step.Result = StepDone, result
	return s.commit(step)
}

func (s *stepper) accept(result string, p StepPerformer) error {
	s.mu.Lock()
	room := min(MaxStepResult, MaxStepResults-s.size)
	s.mu.Unlock()
	if len(result) > room {
		return fmt.Errorf("%w: %w", ErrResultUnreadable, errResultTooLarge)
	}
	return p.Accept(result)
}

func (s *stepper) fail(ctx context.Context, w *Work, step Step, ending Ending, failure error) (harmless bool, err error) {
	step.Result = cmp.Or(clip(ending.Failure, maxFailure), "it failed") // without a text it would look forgotten
	if ending.Effect == Unknown {
		if !w.InTx {
			s.note(step)
		}
		return false, failure
	}
	step.State, step.Spent = StepOpen, !step.Doubted
	if err := s.save(&step); err != nil {
		return false, errors.Join(failure, err)
	}
	if s.run.Err() != nil || errors.Is(ctx.Err(), context.Canceled) { // that is no result, and the next attempt need not meet it
		return false, failure
	}
	if !w.Step.Independent {
		step.State, step.Chain = StepFailed, chainOf(failure)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lastFailed = &step
	}
	return true, failure
}

func (s *stepper) save(step *Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saveLocked(step)
}

// saveLocked remembers a step even if it cannot store it, for the attempt's ending.
func (s *stepper) saveLocked(step *Step) error {
	step.Serial++
	s.changed = true
	s.put(*step)
	switch {
	case s.run.over.Load():
		return errWorkEnded
	case !s.recorded:
		return nil
	}
	return s.claim.Save(*step)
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
