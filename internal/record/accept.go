package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/history"
)

// What a start or a wake does to a job's record. Both may come directly, or as a Message.

// RecurringRetention is how long the ending of a job that runs again is kept by default.
const RecurringRetention = 24 * time.Hour

// Recurrence says how a job runs again. It is Unique, or else later input replaces earlier.
type Recurrence struct {
	Unique   bool
	Cooldown time.Duration // if it is Unique
	// A run that is not Unique waits for Quiet after the latest start, and no more than Longest after the first.
	Quiet, Longest time.Duration
}

// Coalesces accepts nil, which is a job that runs once.
func (c *Recurrence) Coalesces() bool { return c != nil && !c.Unique }

// Starting returns the record that a start would store if there were none. job.Wait is its delay.
func (w *Work) Starting(job Job, now time.Time) *Record {
	return &Record{
		Owner: NewOwner(), State: Waiting, Kind: KindFunc, Mode: InSteps, Fingerprint: w.Fingerprint, Started: now, Host: thisHost,
		Label: w.Label, Notes: w.Notes, Provider: Provider{Seed: w.Seed}, Job: &job, Returns: Returns{Shape: w.Shape},
	}
}

// OnStart returns what is to be stored in place of found, which may be nil, for a start from Starting that was called
// age ago. It returns nil for a duplicate. A job that runs again must have no run open: see IsDuplicate and Replaceable.
func OnStart(found, start *Record, age time.Duration, now time.Time) (*Record, error) {
	r := *start
	job := r.ChangeJob()
	switch {
	case found == nil:
	case job.Recurrence != nil && (found.Vacant() || found.Job != nil && found.Job.Ended): // its seed is random
	case found.Vacant():
		r.Provider, r.Steps = found.Provider.next(r.Provider.Seed, found.Steps), withoutOutcomes(found.Steps)
	case found.Job == nil || found.Kind != KindFunc:
		return nil, fmt.Errorf("%w: it belongs to other work than the job %q", ErrCorrupt, job.Name)
	case found.Fingerprint == r.Fingerprint, found.Job.abortOf(r.Fingerprint) != nil:
		return nil, nil
	case found.State == JobEnded && found.Job.Reusable:
		r.Provider, job.Earlier = found.Provider.forNewInput(r.Provider.Seed), append(slices.Clip(found.Job.Earlier), *found.Job.Abort)
	default:
		return nil, ErrMismatch
	}
	if found != nil {
		r.History, r.Taken = found.History, found.Taken
	}
	if job.Recurrence != nil {
		job.Since = now // it may have waited long for the run before it
	}
	r.History = r.History.Anew(r.Started)
	if delay := job.Wait - age; delay > 0 {
		return AsPaused(r, Delayed, delay, now), nil
	}
	return AsWaiting(r, now), nil
}

// IsDuplicate reports whether the record, which may be nil, drops the start of a Unique job. A cancelled run drops none.
func (r *Record) IsDuplicate(start *Record) bool {
	switch {
	case r == nil, r.Job == nil, r.Job.Abort != nil && r.Job.Abort.Cancelled:
		return false
	case !r.Job.Ended:
		return true
	}
	return start.Started.Before(r.Job.EndedAt.Add(start.Job.Recurrence.Cooldown))
}

// Replaceable reports whether newer input takes the place of the record's open run.
func (r *Record) Replaceable() bool {
	return r.HasOpenJob() && r.Job.Recurrence.Coalesces() && !r.InProgress() && r.Job.Abort == nil && !HasEffect(r.Steps)
}

// OnReplace returns found's run with the input of start, its new provider keys, and the wait that it had.
func OnReplace(found, start *Record, now time.Time) *Record {
	r, wait := found.AfterLapse(), found.DueIn()
	r.Note(history.Entry{Event: history.Replaced, At: start.Started})
	r.Owner, r.Fingerprint, r.Provider, r.Steps = start.Owner, start.Fingerprint, start.Provider, nil
	r.Label, r.Notes, r.Returns = start.Label, start.Notes, start.Returns
	job := r.ChangeJob()
	job.Input, job.Trace, job.Retention, job.Recurrence = start.Job.Input, start.Job.Trace, start.Job.Retention, start.Job.Recurrence
	job.Rejected = false
	if wait == 0 {
		return AsWaiting(r, now)
	}
	return AsPaused(r, job.Pause, wait, now)
}

// OnWake returns the record of an open job after a wake, which is found itself if its wait is not a wake's to end.
// It returns nil if the wake must be kept for later, since an owner could still store an ending over it.
func OnWake(found *Record, now time.Time) *Record {
	if found.State == Running && (found.InProgress() || found.AwaitsOperator() || !found.Wakeable()) {
		return nil
	}
	if !found.Wakeable() {
		return found
	}
	r := found.AfterLapse()
	if r.State == Running { // the attempt that is to come would take it from its owner too
		r.Owner = NewOwner()
	}
	r.Note(history.Entry{Event: history.Woken, At: now})
	return AsWaiting(r, now)
}

// TakesStarts reports whether a start could change the record, or follow its run.
func (r *Record) TakesStarts() bool {
	return r.Vacant() || r.Job != nil && (r.Job.Recurrence != nil || r.Job.Reusable)
}
