package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// These are the three ways in which a job is accepted: Start, Do, and Run in a request.

// JobType is what once.Define gives the state machine.
type JobType struct {
	Work Work // its options, and its name as Work.Job
	// Run runs the job from the top. An empty result is one that could not be kept.
	Run func(ctx context.Context, input string) (result string, err error)
	// Places has one for each job that workers run at this moment.
	Places chan struct{}
}

// CheckJobs names what keeps a job from running on the store, if anything does.
func (s *Store) CheckJobs(w *Work) error {
	return cmp.Or(w.Check(s), s.Check(), s.Backend.CheckJobs())
}

func (s *Store) newJob(ctx context.Context, w *Work, input string) Job {
	return Job{Name: w.Job, Input: input, Trace: s.TraceOf(ctx), Retention: w.Retention}
}

// StartJob stores a job for the workers, in ctx's transaction if that has one.
func (s *Store) StartJob(ctx context.Context, w *Work, input string) error {
	run := RunOf(ctx)
	if run.Tx() == nil {
		_, err := s.accept(ctx, w, input, 0)
		s.workers.wake(w.Job)
		return err
	}
	keeper, ok := run.Tx().(JobKeeper)
	if !ok || run.attempt.store != s {
		return errors.New("it is inside a transaction on another store, and could only commit apart from that")
	}
	_, _, err := s.storeJob(ctx, keeper, w, input, 0)
	return err
}

// accept stores a job unless it is there, and has it due after wait unless it has ended.
func (s *Store) accept(ctx context.Context, w *Work, input string, wait time.Duration) (Due, error) {
	due, found, err := s.storeJob(ctx, s.Backend, w, input, wait)
	if found == nil || err != nil {
		return due, err
	}
	// Whoever stored it may have failed, or died, before it was safe and before its entry was.
	if err = s.Confirm(ctx, w.ID); !found.HasOpenJob() || found.Fingerprint != w.Fingerprint {
		return Due{}, err
	}
	if err == nil {
		due, err = s.Schedule(ctx, w.Job, w.ID, wait)
	}
	if err != nil {
		return Due{}, notEnded{err}
	}
	return due, nil
}

// storeJob returns the record that it has found in place of storing one, if it has.
func (s *Store) storeJob(ctx context.Context, in JobKeeper, w *Work, input string, wait time.Duration) (due Due, found *Record, err error) {
	w.mixSeed(s.namespace)
	for range maxTakeovers {
		next, err := w.onStart(found, s.newJob(ctx, w, input))
		if next == nil {
			return due, found, err
		}
		due, swapped, err := in.SwapDue(ctx, w.ID, found, next, wait)
		if swapped && err != nil {
			return due, nil, notEnded{err}
		}
		if swapped || err != nil {
			return due, nil, err
		}
		if found, err = in.Read(ctx, w.ID); err != nil && !errors.Is(err, ErrNotFound) {
			if errors.Is(err, ErrCorrupt) {
				s.reportUnreadable(w.ID, w.Label, err)
			}
			return due, nil, err
		}
	}
	return due, nil, ErrInProgress
}

// DoJob stores a job, and runs it here unless it has ended or another is at it.
func (s *Store) DoJob(ctx context.Context, w *Work, job *JobType, input string) (result string, ran bool, err error) {
	if RunOf(ctx).Tx() != nil {
		return "", false, ErrInTransaction
	}
	due, err := s.accept(ctx, w, input, w.Lease)
	if err != nil {
		return "", false, err
	}
	var attempt *Attempt
	var found *Record
	if due.Record != nil {
		attempt, _, err = s.claimInPlaceOf(ctx, w, due.Record)
	}
	if attempt == nil && err == nil {
		attempt, found, err = s.claimOrWait(ctx, w)
	}
	switch {
	case errors.Is(err, ErrAborted), errors.Is(err, ErrMismatch), errors.Is(err, ErrCorrupt), errors.Is(err, ErrNotFound):
		return "", false, err
	case err != nil:
		return "", false, notEnded{err}
	case attempt == nil:
		result, err = found.Job.Outcome()
		return result, false, err
	}
	attempt.due = due
	result, err = attempt.doJobOrCrash(ctx, job)
	return result, true, err
}

// doJob is the whole of an attempt that has nothing to do but its job.
func (a *Attempt) doJob(ctx context.Context, job *JobType) (result string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.Bind(ctx, cancel)
	defer a.Abandon()
	if _, err := a.Start(); err != nil {
		return "", notEnded{err}
	}
	defer func() {
		if errors.Is(a.Finish(Ending{Effect: Unknown}), errEndNotStored) {
			result, err = "", notEnded{errEndNotStored}
		}
	}()
	return a.steps.runJob(ctx, job)
}

// RunJob runs a job as the whole of ctx's request, on its record. It fails with Unrecorded if the request has none.
func RunJob(ctx context.Context, job *JobType, input string) (result string, err error) {
	run := RunOf(ctx)
	if run == nil || run.attempt.steps == nil || run.attempt.work.Kind != KindHTTP {
		return "", errors.New("once: Run is outside a request that has the option InSteps; use Do or Start")
	}
	s := run.attempt.steps
	if !s.recorded() {
		return "", Unrecorded{Handle{s.store}}
	}
	ctx = run.Within(ctx)
	if err := s.adopt(ctx, job, input); err != nil {
		return "", err
	}
	if s.running.Job.Ended {
		return s.running.Job.Outcome()
	}
	return s.runJob(ctx, job)
}

// Unrecorded says that a request has no record, and which store it would be on.
type Unrecorded struct{ Store Source }

func (Unrecorded) Error() string { return "the request has no record" }

// adopt makes the request's record that of a job, unless an earlier attempt has. A failure stops the run.
func (s *stepper) adopt(ctx context.Context, job *JobType, input string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name, stored := job.Work.Job, s.running.Job
	switch {
	case s.run.over.Load():
		return errWorkEnded
	case s.ranJob:
		err = errors.New("the request has run a job before, and may run only one")
	case len(s.met) > 0 || s.startsOver || s.stopped != nil:
		err = errStepsBesideJob
	case stored != nil && stored.Name != name:
		err = fmt.Errorf("the request's record belongs to the job %q", stored.Name)
	case stored != nil && stored.Ended:
	default:
		err = s.store.CheckJobs(&job.Work)
		if err == nil {
			err = s.schedule(ctx, name, input)
		}
	}
	s.ranJob, s.stopped = true, cmp.Or(s.stopped, err)
	return err
}

// schedule has the job due if this attempt dies.
func (s *stepper) schedule(ctx context.Context, name, input string) (err error) {
	isNew := s.running.Job == nil
	if isNew && s.claim == nil {
		if err := s.take(ctx); err != nil {
			return err
		}
	}
	if s.due, err = s.store.Schedule(ctx, name, s.work.ID, s.work.Lease); err != nil || !isNew {
		return err
	}
	job := s.store.newJob(ctx, s.work, input)
	job.Name, s.running.Job = name, &job
	if err = s.replace(); err == nil {
		s.due, err = s.store.Schedule(ctx, name, s.work.ID, s.work.Lease)
	}
	if err != nil {
		return notEnded{err}
	}
	return nil
}

// notEnded is the error of a job that is stored and goes on. It matches its cause, unless that would say
// that the job was aborted. Otherwise it is as unmarked.
type notEnded unmarked

func (e notEnded) Error() string {
	if errors.Is(e.cause, ErrInProgress) {
		return e.cause.Error()
	}
	return fmt.Sprintf("%v: %v", ErrInProgress, e.cause)
}

func (e notEnded) Is(target error) bool {
	return target == ErrInProgress || target != ErrAborted && errors.Is(e.cause, target)
}

func (e notEnded) As(target any) bool { return unmarked(e).As(target) }
