package machine

import (
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/history"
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
	BackOffEntry              // at once: the attempt had no claim, and the job waits for an operator
)

// concludeJob decides the ending of a record that has a job. The verdict is that of the request's answer, or
// VerdictInDoubt if there is none. An error in the Final means that this answer must not be sent.
func (a *Attempt) concludeJob(exit Exit) Final {
	*a.running = a.withSteps()
	job := a.running.Job
	if a.running.Note(); a.job.ended {
		a.running.NoteEnding(exit.Now)
	}
	f, withdrawn := a.byAnswer(exit)
	switch open := f.Record != nil && f.Record.HasOpenJob(); {
	case !open:
		f.Entry = RemoveEntry
	case exit.HasClaim:
		f.Entry = ScheduleEntry
	default:
		f.Entry = BackOffEntry
	}
	switch {
	case withdrawn:
		f.ErrUnlessStored = fmt.Errorf("%w: the job %q could not be withdrawn, and may yet run", record.ErrOutcomeUnknown, job.Name)
	// Rule: a caller hears of a job's end only once that is stored.
	case a.job.ended:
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
		r.Job = record.AsEnded(*r, exit.Now).Job
		return Final{Record: a.work.OnEnd(*r, a.previous, d.Ending, d.state)}, false
	case undone:
	case job.Abort == nil && !record.HasEffect(r.Steps) && !unseen:
		if r.Job = nil; !job.Ended {
			r.Note(history.Entry{Event: history.Withdrawn, At: exit.Now, Text: a.job.retry.cause()})
		}
		return a.byEvidence(&d, exit.Ending), !job.Ended
	default:
		f.Err = fmt.Errorf("%w: the answer says that nothing happened, but the job %q is not undone", record.ErrOutcomeUnknown, job.Name)
	}
	if job.Ended {
		f.Record = record.AsEnded(*r, exit.Now)
	} else {
		f.Record = a.leaveJobOpen(*r, exit)
	}
	return f, false
}

func (a *Attempt) leaveJobOpen(r record.Record, exit Exit) *record.Record {
	pause, wait := a.scheduleRetry(&r, exit)
	r.Owner = record.OwnerAfter(r.Owner) // or a late ending would bring back a job that has since ended and gone
	if a.changed || a.previous == nil {
		return record.AsPaused(r, pause, wait, exit.Now)
	}
	back := *record.AsReported(a.previous) // to an owner that may only have paused, and to an operator who has read it
	back.Job, back.Failure, back.Attempts = r.Job, r.Failure, r.Attempts
	back.History, back.Steps = r.History, record.WithoutCalls(back.Steps)
	if back.State != record.Running {
		return record.AsPaused(back, pause, wait, exit.Now)
	}
	back.Job.PauseFor(pause, wait, exit.Now)
	back.Job.LapseCounted, back.Job.Wait, back.TTL = true, wait, back.DoubtRetention // its wait counts from now
	return &back
}
