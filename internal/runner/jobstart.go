package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

// These are the three ways in which a job is accepted: Start, Do, and Run in a request.

// JobType is what once.Define gives the runner.
type JobType struct {
	Work record.Work // its options, and its name as Work.Job
	// Run runs the job from the top. An empty result is one that could not be kept.
	Run func(ctx context.Context, input string) (result string, err error)
	// Slots has one for each job that workers run at this moment.
	Slots chan struct{}
}

// CheckJobs names what keeps a job from running on the store, if anything does.
func (s *Store) CheckJobs(w *record.Work) error {
	return cmp.Or(w.Check(s.Backend), s.Check(), s.Backend.CheckJobs())
}

func (s *Store) newJob(ctx context.Context, w *record.Work, input string) record.Job {
	return record.Job{Name: w.Job, Input: input, Trace: s.TraceOf(ctx), Retention: w.Retention}
}

// StartJob stores a job for the workers, in ctx's transaction if that has one.
func (s *Store) StartJob(ctx context.Context, w *record.Work, input string) error {
	run := RunOf(ctx)
	if run.Tx() == nil {
		_, err := s.accept(ctx, w, input, 0)
		s.workers.wake(w.Job)
		return err
	}
	keeper, ok := run.Tx().(record.JobKeeper)
	if !ok || run.attempt.store != s {
		return errors.New("it is inside a transaction on another store, and could only commit apart from that")
	}
	_, _, err := s.storeJob(ctx, keeper, w, input, 0)
	return err
}

// accept stores a job unless it is there, and has it due after wait unless it has ended.
func (s *Store) accept(ctx context.Context, w *record.Work, input string, wait time.Duration) (record.Due, error) {
	due, found, err := s.storeJob(ctx, s.Backend, w, input, wait)
	if found == nil || err != nil {
		return due, err
	}
	// Whoever stored it may have failed, or died, before it was safe and before its entry was.
	if err = s.Confirm(ctx, w.ID); !found.HasOpenJob() || found.Fingerprint != w.Fingerprint {
		return record.Due{}, err
	}
	if err == nil {
		due, err = s.Schedule(ctx, w.Job, w.ID, wait)
	}
	if err != nil {
		return record.Due{}, record.NotEnded(err)
	}
	return due, nil
}

// storeJob returns the record that it has found in place of storing one, if it has.
func (s *Store) storeJob(ctx context.Context, in record.JobKeeper, w *record.Work, input string, wait time.Duration) (due record.Due, found *record.Record, err error) {
	w.MixSeed(s.Namespace)
	for range maxTakeovers {
		next, err := w.OnStart(found, s.newJob(ctx, w, input))
		if next == nil {
			return due, found, err
		}
		due, swapped, err := in.SwapDue(ctx, w.ID, found, next, wait)
		if swapped && err != nil {
			return due, nil, record.NotEnded(err)
		}
		if swapped || err != nil {
			return due, nil, err
		}
		if found, err = in.Read(ctx, w.ID); err != nil && !errors.Is(err, record.ErrNotFound) {
			if errors.Is(err, record.ErrCorrupt) {
				s.reportUnreadable(w.ID, w.Label, err)
			}
			return due, nil, err
		}
	}
	return due, nil, record.ErrInProgress
}

// DoJob stores a job, and runs it here unless it has ended or another is at it.
func (s *Store) DoJob(ctx context.Context, w *record.Work, job *JobType, input string) (result string, ran bool, err error) {
	if RunOf(ctx).Tx() != nil {
		return "", false, ErrInTransaction
	}
	due, err := s.accept(ctx, w, input, w.Lease)
	if err != nil {
		return "", false, err
	}
	var attempt *Attempt
	var found *record.Record
	if due.Record != nil {
		attempt, _, err = s.claimInPlaceOf(ctx, w, due.Record)
	}
	if attempt == nil && err == nil {
		attempt, found, err = s.claimOrWait(ctx, w)
	}
	switch {
	case errors.Is(err, record.ErrAborted), errors.Is(err, record.ErrMismatch), errors.Is(err, record.ErrCorrupt), errors.Is(err, record.ErrNotFound):
		return "", false, err
	case err != nil:
		return "", false, record.NotEnded(err)
	case attempt == nil:
		result, err = found.Job.Outcome()
		return result, false, err
	}
	attempt.due = due
	result, err = attempt.doJobOrCrash(ctx, job)
	return result, true, err
}

// RunJob runs a job as the whole of ctx's request, on its record. It fails with Unrecorded if the request has none.
func RunJob(ctx context.Context, job *JobType, input string) (result string, err error) {
	run := RunOf(ctx)
	if run == nil || !run.attempt.work.InSteps || run.attempt.work.Kind != record.KindHTTP {
		return "", errors.New("once: Run is outside a request that has the option InSteps; use Do or Start")
	}
	a := run.attempt
	if !a.recorded() {
		return "", Unrecorded{Handle{a.store}}
	}
	ctx = run.Within(ctx)
	adopted, invalid := a.store.newJob(ctx, a.work, input), a.store.CheckJobs(&job.Work)
	adopted.Name = job.Work.Job
	return a.runJob(ctx, job, a.tell(ctx, func() machine.Next { return a.machine.Adopt(adopted, invalid) }))
}

// Unrecorded says that a request has no record, and which store it would be on.
type Unrecorded struct{ Store Source }

func (Unrecorded) Error() string { return "the request has no record" }
