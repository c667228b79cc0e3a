package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// concludeJob returns what the attempt leaves of a record that has a job. The ending is that of the
// request's answer, or VerdictInDoubt if there is none. An error means that this answer must not be sent.
func (s *stepper) concludeJob(ending record.Ending) (left *record.Record, withdrawn bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = cmp.Or(s.rollBackLocked("its work ended before it"), s.stopped)
	r, job, w := *s.running, s.running.Job, s.work
	r.Steps = slices.Clone(s.steps)
	done, undone := job.Ended && job.Abort == nil, job.Ended && job.Abort != nil
	unseen := s.active || errors.Is(s.stopped, outage.ErrUnavailable) || errors.Is(s.stopped, lease.ErrLost) // a step may yet have an effect
	answered := func() *record.Record { return w.OnEnd(r, s.previous, ending, w.StateAfter(ending.Verdict)) }
	switch {
	case ending.Verdict == record.VerdictInDoubt:
	case ending.Verdict == record.VerdictDone && done && s.stopped == nil:
		r.Job = nil
		return answered(), false, nil
	case ending.Verdict == record.VerdictDone:
		err = fmt.Errorf("%w: the answer is a success, but the job %q is not done", record.ErrOutcomeUnknown, job.Name)
	case undone && job.Reusable:
		r.Job, r.Steps, r.Provider.Round = nil, nil, r.Provider.Round+1
		return answered(), false, nil
	case undone && w.StateAfter(ending.Verdict) == record.Rejected:
		r.Job = record.AsEnded(r).Job
		return answered(), false, nil
	case undone:
	case job.Abort == nil && !record.HasEffect(r.Steps) && !unseen:
		r.Job = nil
		return answered(), !job.Ended, nil
	default:
		err = fmt.Errorf("%w: the answer says that nothing happened, but the job %q is not undone", record.ErrOutcomeUnknown, job.Name)
	}
	if job.Ended {
		return record.AsEnded(r), false, err
	}
	return s.leaveJobOpen(r), false, err
}

func (s *stepper) leaveJobOpen(r record.Record) *record.Record {
	var wait time.Duration
	if s.failure != nil && !s.stopping() && s.claim != nil {
		job := r.ChangeJob()
		job.Failures, job.LastFailure = job.Failures+1, record.FailureText(s.failure.Error())
		wait = record.BackOff(job.Failures, r.Owner)
		r.Failure = cmp.Or(r.Failure, job.LastFailure)
		isNews := s.rejected && !job.Rejected
		switch job.Rejected = s.rejected; {
		case errors.Is(s.stopped, lease.ErrTaken): // the job is another's, and may have ended
		case isNews:
			s.store.Log(report.Each, slog.LevelError, "a job was rejected, and needs its author or an operator", "id", s.work.ID, "job", job.Name, "error", s.failure)
		default:
			s.store.Log(report.Each, slog.LevelWarn, "a job failed, and will be tried again", "id", s.work.ID, "job", job.Name, "failures", job.Failures, "error", s.failure)
		}
	}
	r.Owner = record.NewOwner() // or End would bring back a job that has since ended and gone
	if !s.changed && s.previous != nil {
		job, failure, attempts := r.Job, r.Failure, r.Attempts
		r = *record.AsReported(s.previous) // back to an owner that may only have paused, and to an operator who has read it
		r.Job, r.Failure, r.Attempts = job, failure, attempts
		if r.State == record.Running {
			r.TTL = r.DoubtRetention // its back-off counts from now
			return &r
		}
	}
	left := record.AsWaiting(r)
	left.TTL += wait
	return left
}

// stopping reports whether the attempt is a worker's that is to stop. What fails then is not held against the job.
func (a *Attempt) stopping() bool { return a.work.Stop != nil && a.work.Stop.Err() != nil }

// finishJob is Finish for a record that has a job. It also sees to the job's entry among the due.
func (a *Attempt) finishJob(ending record.Ending) error {
	s, name, ctx := a.store, a.running.Job.Name, context.Background()
	left, withdrawn, err := a.steps.concludeJob(ending)
	stored, open := a.end(left, ending.Verdict), left != nil && left.HasOpenJob()
	switch { // if any of these writes fails, the entry is due within a lease
	case !open && stored && a.due.ID != "":
		s.Remove(a.due)
	case open && stored:
		_, _ = s.Schedule(ctx, name, a.work.ID, left.DueIn())
	case open && a.claim == nil && left.State != record.Running: // it waits for an operator, and has no owner that could wake
		_ = s.Postpone(ctx, a.due, record.LastBackOff)
	}
	switch {
	case stored:
	case withdrawn:
		return fmt.Errorf("%w: the job %q could not be withdrawn, and may yet run", record.ErrOutcomeUnknown, name)
	case a.steps.endedJob: // it may yet be cancelled, or meet an added step
		return fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, errEndNotStored)
	}
	return err
}
