package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
)

// A job that is to be undone runs from the top like any other, because only its code knows its undos. Its
// steps give what they have stored, and hand in their undos on the way. Those then run as steps, last first.

var (
	errStepsBesideJob = errors.New("a request that runs a job has no steps outside it")
	errStopping       = errors.New("the worker is stopping")
	errEndNotStored   = errors.New("the job's ending is not stored yet")
	errJobPanicked    = errors.New("the job panicked, or its goroutine exited")
)

// jobRun is what a stepper knows of the job that it runs.
type jobRun struct {
	ranJob   bool // Run has been called
	inJob    bool // the job's function or its undos are running
	undoing  bool
	endedJob bool  // this attempt has brought it to its end
	failure  error // of the job in this attempt

	undos      []func(context.Context) error // of the finished steps that this run has met, in that order
	leavesSome bool                          // one of those steps has neither Undo nor NoUndo
	rejections []error                       // that steps have given this run
	retryable  []error                       // the failures of steps that the next attempt would run again
	rejected   bool                          // the job has returned a rejection, and is not aborted
	ownStop    bool                          // the run was stopped by a step's own error
}

// runJob runs the job, and its undos if it is aborted. ctx gives it only its trace and its end.
func (s *stepper) runJob(caller context.Context, job *JobType) (result string, err error) {
	ctx := endingWith(context.WithValue(s.store.Detached(caller), runKey{}, &s.run), caller)
	s.mu.Lock()
	input, aborted, touched := s.running.Job.Input, s.running.Job.Abort != nil, slices.ContainsFunc(s.steps, record.Step.HasEffect)
	s.inJob = true
	s.mu.Unlock()
	failure := errJobPanicked
	defer func() {
		if panicked := recover(); panicked != nil {
			failure = fmt.Errorf("panic: %v", panicked)
			defer panic(panicked)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inJob, s.failure, s.endedJob = false, failure, s.running.Job.Ended
	}()

	switch {
	case !aborted:
		result, err = job.Run(ctx, input)
	case touched:
		err = s.collectUndos(ctx, job, input)
	}
	cause, failure := s.decide(ctx, result, err)
	if failure == nil && cause != nil {
		failure = s.undo(ctx)
	}
	switch {
	case failure != nil:
		return "", record.NotEnded(failure)
	case cause != nil:
		return "", record.AbortedBy(cause)
	}
	return s.running.Job.Result, nil
}

// collectUndos runs an aborted job. The panic that it was cancelled for must not keep it from its undos.
func (s *stepper) collectUndos(ctx context.Context, job *JobType, input string) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			s.store.logPanic(s.work.ID, job.Work.Job, panicked)
			err = fmt.Errorf("panic: %v", panicked)
		}
	}()
	_, err = job.Run(ctx, input)
	return err
}

// decide takes what the job's function has returned. Unless that is a failure, the job is done or else, for cause, to be undone.
func (s *stepper) decide(ctx context.Context, result string, err error) (cause, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mark, _ := errors.AsType[*record.AbortMark](err)
	decision := s.running.Job.Abort
	s.rejected = decision == nil && s.stopped == nil && s.isRejection(err)
	if s.rejected && mark == nil && !record.HasEffect(s.steps) {
		mark = &record.AbortMark{Cause: err}
	}
	switch {
	case s.run.over.Load():
		return nil, errWorkEnded
	case decision == nil && err == nil:
		return nil, s.endDone(result)
	case mark == nil && s.rejected:
		return nil, fmt.Errorf("a step was rejected after others had their effect, so the job must go on without it, or return once.Abort to undo them: %w", err)
	case mark == nil && err != nil && (decision == nil || !s.hasMetAll()):
		return nil, err
	case s.active:
		return nil, errors.New("a step was still running")
	case s.stopped != nil && !s.ownStop: // an outage or a shutdown is no reason to give the job up
		return nil, s.stopped
	}
	if failure = cmp.Or(ended(ctx), s.checkAllMet()); failure != nil {
		return nil, failure
	}
	if s.rejected = false; decision == nil {
		cause = mark.Cause
		s.running.ChangeJob().Abort = &record.Abort{Fingerprint: s.running.Fingerprint, Cause: record.Keep(cause)}
		failure = s.storeDecision(ctx)
	} else {
		cause = decision.Cause
	}
	return cause, cmp.Or(failure, s.doubtBeforeUndoing())
}

// isRejection reports whether the job has returned a rejection, and nothing that another attempt could mend.
func (s *stepper) isRejection(err error) bool {
	returned := func(failure error) bool { return errors.Is(err, failure) }
	return record.VerdictOf(err) == record.VerdictRejected || slices.ContainsFunc(s.rejections, returned) && !slices.ContainsFunc(s.retryable, returned)
}

func (s *stepper) endDone(result string) error {
	if err := s.objection(record.VerdictDone); err != nil {
		return err
	}
	job := s.running.ChangeJob()
	job.Ended = true
	if len(result) <= record.MaxStepResult {
		job.Result = result
	}
	return nil
}

// storeDecision stores the whole record. If the attempt cannot even claim that, there is no decision.
func (s *stepper) storeDecision(ctx context.Context) error {
	if s.claim != nil {
		return s.replace()
	}
	decided := s.running.Job
	s.running.ChangeJob().Abort = nil
	if err := s.take(ctx); err != nil {
		return err
	}
	s.running.Job = decided
	return s.replace()
}

// doubtBeforeUndoing returns why undoing must wait, if it must: an effect might then escape its undo.
func (s *stepper) doubtBeforeUndoing() error {
	for _, step := range s.steps {
		if !step.IsUndo() && (step.Blocks() || step.PassedInDoubt()) && !s.running.Waives(step) {
			return fmt.Errorf("%w: the step %q is in doubt, and nothing is undone until it has a result, returns once.Reject, "+
				"or is settled by an operator: %s", record.ErrOutcomeUnknown, step.Name, step.Failure())
		}
	}
	return nil
}

// undo runs the undos, and ends the job once they are all done.
func (s *stepper) undo(ctx context.Context) error {
	s.mu.Lock()
	undos := s.undos
	s.undoing, s.stopped, s.lastFailed = true, nil, nil
	s.mu.Unlock()
	for _, undo := range slices.Backward(undos) {
		if err := undo(ctx); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkAllMet(); err != nil {
		return err
	}
	job := s.running.ChangeJob()
	job.Ended, job.Reusable = true, !s.leavesSome && !job.Abort.Cancelled && len(job.Earlier)+1 < record.MaxInputs
	return nil
}

// flawInJob says why a step may not start beside the record's job, or without one.
func (s *stepper) flawInJob(w *record.Work) error {
	switch {
	case s.running.Job == nil && w.Step.Undo != nil:
		return errors.New("it has Undo, which works only in a job of once.Define")
	case s.running.Job == nil:
	case !s.inJob:
		return errStepsBesideJob
	case !s.undoing && strings.HasPrefix(w.StoredName(), record.UndoPrefix):
		return fmt.Errorf("names that start with %q are those of undos", record.UndoPrefix)
	case w.Step.Undo != nil:
		return w.Step.Undo.Work.Check(s.store.Backend)
	}
	return nil
}

// isAborting reports whether the job's function runs only to hand in its undos.
func (s *stepper) isAborting() bool { return s.inJob && !s.undoing && s.running.Job.Abort != nil }

// isSkipped reports whether such a run passes a step over. The steps to be undone began without it.
func isSkipped(w *record.Work, step record.Step) bool {
	return step.State == record.StepOpen && (w.Step.Added || w.Step.ReadOnly)
}

// afterDecision returns a step as such a run meets it. What has failed without effect does not run again.
func afterDecision(step record.Step) record.Step {
	if step.State == record.StepOpen && step.Result != "" {
		step.State = record.StepFailed
	}
	return step
}

// wouldStand reports whether such a run would start the step afresh, and could not undo it.
func wouldStand(w *record.Work, step record.Step) bool {
	return step.State == record.StepOpen && !step.Rejected && w.Step.Undo == nil
}

// noteFinished takes in the undo of a step whose result the job has got.
func (s *stepper) noteFinished(w *record.Work, result string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch undo, name := w.Step.Undo, record.UndoPrefix+w.StoredName(); {
	case s.undoing:
	case undo != nil:
		s.undos = append(s.undos, func(ctx context.Context) error { return undo.Run(ctx, name, result) })
	case w.Step.NoUndo, w.Step.ReadOnly:
	case s.steps[s.places[w.StoredName()]].Undo == record.HasUndo:
		s.undos = append(s.undos, func(context.Context) error {
			return fmt.Errorf("the step %q had Undo when it ran; give it that again, or NoUndo if it may stand", w.ID)
		})
	default:
		s.leavesSome = true
	}
}

// replace stores the running record anew, with its job and all its steps. It needs the mutex.
func (s *stepper) replace() error {
	next := *s.running
	next.Steps, next.TTL, next.DoubtRetention = slices.Clone(s.steps), s.work.Lease+record.MaxRetention, record.MaxRetention
	s.changed = true
	return s.replaceClaim(&next)
}
