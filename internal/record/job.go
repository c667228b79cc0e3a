package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/history"
)

// A job is work in steps whose name and input are stored before its first step, so that any server can
// go on with it. Its record never expires before it has ended, and has an entry among the due: see Scheduler.

// The limits and defaults of jobs.
const (
	MaxJobInput  = 1 << 20
	JobRetention = 30 * 24 * time.Hour
	// MaxInputs is how many a key may have had, one after another was aborted.
	MaxInputs = 100
)

var (
	// ErrAborted means that a job was given up, and all of it that can be is undone.
	ErrAborted = errors.New("the job was aborted")

	errCancelled = errors.New("it was cancelled")
)

// Job is what a record holds of a job. Records share it, so it is copied before a change.
type Job struct {
	Name      string
	Input     string        // JSON, until it has ended
	Trace     string        // of the caller that started it
	Retention time.Duration // of its ending

	Pace
	Failures    int // of its attempts, since the last that returned RetryAfter
	LastFailure string
	Rejected    bool // its latest attempt returned a rejection after an effect, and only its author knows what next

	Abort    *Abort // the decision to undo it; may be nil
	Ended    bool   // it is done, or with Abort undone
	Result   string // JSON, or empty if that could not be kept
	Reusable bool   // it is undone so fully that its key may have other input

	Earlier []Abort // of the inputs that its key has had before

	// These are of a job that runs again.
	Recurrence *Recurrence // nil for any other
	Triggered  time.Time   // the first start whose input it has, until an attempt begins
	EndedAt    time.Time
}

// Abort is the decision to undo a job. It is final.
type Abort struct {
	Fingerprint string
	Cause       KeptFailure
	Cancelled   bool // it came from outside the job
}

// Err returns what the callers of an undone job get.
func (a *Abort) Err() error { return AbortedBy(a.Cause) }

// AbortedBy returns the error of a job that is undone.
func AbortedBy(cause error) error { return fmt.Errorf("%w: %w", ErrAborted, unmarked{cause}) }

// Outcome returns how an ended job has ended.
func (j *Job) Outcome() (result string, err error) {
	if j.Abort != nil {
		return "", j.Abort.Err()
	}
	return j.Result, nil
}

// abortOf returns the decision against an earlier input, or nil.
func (j *Job) abortOf(fingerprint string) *Abort {
	if at := slices.IndexFunc(j.Earlier, func(a Abort) bool { return a.Fingerprint == fingerprint }); at >= 0 {
		return &j.Earlier[at]
	}
	return nil
}

// HasOpenJob reports whether the record has a job that has not ended.
func (r *Record) HasOpenJob() bool { return r.Job != nil && !r.Job.Ended }

// Recurs reports whether the record has a job that runs again.
func (r *Record) Recurs() bool { return r.Job != nil && r.Job.Recurrence != nil }

// CheckHadJob fails with ErrNotFound unless the record has a job, or is of a request whose job has ended.
func (r *Record) CheckHadJob() error {
	if r.Job == nil && !slices.ContainsFunc(r.History, func(e history.Entry) bool { return e.Event == history.Accepted }) {
		return fmt.Errorf("%w with a job", ErrNotFound)
	}
	return nil
}

// ChangeJob gives the record a copy of its job, to change.
func (r *Record) ChangeJob() *Job {
	r.Job = new(*r.Job)
	return r.Job
}

// AsEnded returns r with its job ended, and without what that no longer needs.
func AsEnded(r Record, now time.Time) *Record {
	job := r.ChangeJob()
	if job.Pace, job.Triggered = (Pace{}), (time.Time{}); job.Recurrence != nil {
		job.EndedAt = now
	}
	job.Ended, job.Input, job.Trace, job.Rejected = true, "", "", false
	r.State, r.Result, r.Failure, r.Reported = JobEnded, "", "", false
	r.Steps, r.TTL, r.DoubtRetention = WithoutResults(r.Steps), job.Retention, 0
	if job.Result != "" || job.Abort != nil {
		r.Returns = Returns{}
	}
	return &r
}

// forNewInput returns the provider keys that follow those of an undone job. A provider would replay its old answers to the same.
func (p Provider) forNewInput(seed string) Provider {
	return Provider{Seed: seed, KeyIndex: p.KeyIndex + 1, Round: p.Round + 1}
}

// onFoundJob is OnFound for a record that has a job.
func (w *Work) onFoundJob(found *Record, sameInput bool) (takeOver bool, err error) {
	switch job := found.Job; {
	case w.Kind == KindFunc && w.Job != job.Name:
		return false, fmt.Errorf("%w: it belongs to the job %q", ErrCorrupt, job.Name)
	case !sameInput && job.abortOf(w.Fingerprint) != nil:
		return false, job.abortOf(w.Fingerprint).Err()
	case !sameInput && w.Kind == KindHTTP && found.State == JobEnded && job.Reusable:
		return true, nil // a corrected request
	case !sameInput:
		return false, ErrMismatch
	case found.State == Rejected, found.State == JobEnded && w.Kind == KindFunc:
		return false, nil
	case found.InProgress(), !job.Ended && (!w.InSteps || !found.Wakeable()):
		return false, ErrInProgress
	case !w.InSteps: // the route no longer runs jobs, and its handler would do the work again
		return false, ErrOutcomeUnknown
	}
	return true, nil
}

// onClaimJob completes r, the record of a new attempt in place of one that has a job.
func (w *Work) onClaimJob(r, previous *Record) {
	if previous.Fingerprint != r.Fingerprint {
		r.Provider = previous.Provider.forNewInput(w.Seed)
		return
	}
	previous = new(previous.AfterLapse())
	r.Started, r.Attempts, r.Failure, r.Reported = previous.Started, previous.Attempts+1, previous.Cause(), previous.Reported
	r.History, r.Taken = previous.History, previous.Taken
	r.Provider, r.Steps, r.Job, r.Label, r.Notes = previous.Provider, previous.stepsWithHosts(), previous.Job, previous.Label, previous.Notes
	if !r.HasOpenJob() {
		return
	}
	r.TTL, r.DoubtRetention = w.Lease+MaxRetention, MaxRetention
	job := r.ChangeJob()
	job.Triggered = time.Time{}
	if job.Pause == Awaiting { // it is still no sign of trouble
		job.PauseFor(Awaiting, 0, time.Now())
	} else {
		job.PauseFor(BackingOff, 0, time.Now())
	}
}

// JobID returns the id of a job's record.
func JobID(name, key string) string { return "job:" + name + ":" + key }

// IsJobID reports whether id may be from JobID. Only such a record can have starts in its inbox.
func IsJobID(id string) bool { return strings.HasPrefix(id, "job:") }

// JobKey is the inverse of JobID.
func JobKey(name, id string) string { return strings.TrimPrefix(id, JobID(name, "")) }

// MayGainJob reports whether the record, which may be nil, has an owner whose write of a job could still land.
func (r *Record) MayGainJob() bool { return r != nil && r.State == Running && r.Job == nil }
