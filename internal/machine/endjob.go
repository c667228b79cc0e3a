package machine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// ErrEndNotStored is for a job that an attempt has ended, while the store may not have that. The job may yet be
// cancelled, or meet an added step.
var ErrEndNotStored = errors.New("the job's ending is not stored yet")

// EntryChange is what becomes of a job's entry among the due.
type EntryChange uint8

// The changes. If one is lost, the entry is due within a lease, and a worker puts it right.
const (
	KeepEntry     EntryChange = iota
	RemoveEntry               // once the ending has landed, however late
	ScheduleEntry             // likewise, for when the record says
	PostponeEntry             // at once: the job waits for an operator, and has no owner that could wake
)

// concludeJob decides the ending of a record that has a job. The verdict is that of the request's answer, or
// VerdictInDoubt if there is none. An error in the Final means that this answer must not be sent.
func (a *Attempt) concludeJob(exit Exit) Final {
	*a.running = a.withSteps()
	job := a.running.Job
	f, withdrawn := a.byAnswer(exit)
	switch open := f.Record != nil && f.Record.HasOpenJob(); {
	case !open:
		f.Entry = RemoveEntry
	case exit.HasClaim:
		f.Entry = ScheduleEntry
	case f.Record.State != record.Running:
		f.Entry = PostponeEntry
	}
	switch {
	case withdrawn:
		f.ErrUnlessStored = fmt.Errorf("%w: the job %q could not be withdrawn, and may yet run", record.ErrOutcomeUnknown, job.Name)
	// Rule: a caller hears of a job's end only once that is stored.
	case a.job.outcome == jobEnded:
		f.ErrUnlessStored = fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, ErrEndNotStored)
	}
	return f
}

// byAnswer lets the answer stand for the record only if it agrees with the job. A job that has had no effect is withdrawn.
func (a *Attempt) byAnswer(exit Exit) (f Final, withdrawn bool) {
	r, job := a.running, a.running.Job
	d := draft{Ending: exit.Ending, state: a.work.StateAfter(exit.Verdict)}
	done, undone := job.Ended && job.Abort == nil, job.Ended && job.Abort != nil
	unseen := a.call != nil || record.IsStoreFailure(a.stop.err) // a step may yet have an effect
	switch {
	case d.Verdict == record.VerdictInDoubt:
	case d.Verdict == record.VerdictDone && done && a.stop.err == nil:
		r.Job = nil
		return a.byEvidence(&d, exit.Ending), false
	case d.Verdict == record.VerdictDone:
		f.Err = fmt.Errorf("%w: the answer is a success, but the job %q is not done", record.ErrOutcomeUnknown, job.Name)
	case undone && job.Reusable: // a provider would replay its old answers to the same keys
		r.Job, r.Steps, r.Provider.Round = nil, nil, r.Provider.Round+1
		return a.byEvidence(&d, exit.Ending), false
	case undone && d.state == record.Rejected:
		r.Job = record.AsEnded(*r).Job
		return Final{Record: a.work.OnEnd(*r, a.previous, d.Ending, d.state)}, false
	case undone:
	case job.Abort == nil && !record.HasEffect(r.Steps) && !unseen:
		r.Job = nil
		return a.byEvidence(&d, exit.Ending), !job.Ended
	default:
		f.Err = fmt.Errorf("%w: the answer says that nothing happened, but the job %q is not undone", record.ErrOutcomeUnknown, job.Name)
	}
	if job.Ended {
		f.Record = record.AsEnded(*r)
	} else {
		f.Record = a.leaveJobOpen(*r, exit)
	}
	return f, false
}

func (a *Attempt) leaveJobOpen(r record.Record, exit Exit) *record.Record {
	var wait time.Duration
	if a.job.failure != nil && !exit.Stopping && exit.HasClaim {
		a.countFailure(&r)
		wait = record.BackOff(r.Job.Failures, r.Owner)
	}
	r.Owner = record.OwnerAfter(r.Owner) // or a late ending would bring back a job that has since ended and gone
	if !a.changed && a.previous != nil {
		job, failure, attempts := r.Job, r.Failure, r.Attempts
		r = *record.AsReported(a.previous) // back to an owner that may only have paused, and to an operator who has read it
		r.Job, r.Failure, r.Attempts = job, failure, attempts
		if r.State == record.Running {
			r.TTL = r.DoubtRetention // its back-off counts from now
			return &r
		}
	}
	left := record.AsWaiting(r, exit.Now)
	left.TTL += wait
	return left
}

func (a *Attempt) countFailure(r *record.Record) {
	job := r.ChangeJob()
	wasRejected := job.Rejected
	job.Failures, job.LastFailure, job.Rejected = job.Failures+1, record.FailureText(a.job.failure.Error()), a.job.outcome == jobRejected
	r.Failure = cmp.Or(r.Failure, job.LastFailure)
	switch {
	case record.IsTakeover(a.stop.err): // the job is another's, and may have ended
	case job.Rejected && !wasRejected:
		a.report("a job was rejected, and needs its author or an operator", "job", job.Name, "error", a.job.failure)
	default:
		a.warn("a job failed, and will be tried again", "job", job.Name, "failures", job.Failures, "error", a.job.failure)
	}
}
