package record

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"
)

// A job is work in steps whose name and input are stored before its first step, so that any server can
// go on with it. Its record never expires before it has ended, and has an entry among the due: see Scheduler.

// The limits and defaults of jobs.
const (
	MaxJobInput  = 1 << 20
	JobRetention = 30 * 24 * time.Hour
	// MaxInputs is how many a key may have had, one after another was aborted.
	MaxInputs = 100

	FirstBackOff = time.Second
	LastBackOff  = 10 * time.Minute

	// A job is reported after so many failures, or at this age.
	worryingFailures = 5
	worryingAge      = time.Hour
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

	Failures    int // of its attempts
	LastFailure string
	Rejected    bool // its latest attempt returned a rejection after an effect, and only its author knows what next

	Abort    *Abort // the decision to undo it; may be nil
	Ended    bool   // it is done, or with Abort undone
	Result   string // JSON, or empty if that could not be kept
	Reusable bool   // it is undone so fully that its key may have other input

	Earlier []Abort // of the inputs that its key has had before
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

// InGoodHands reports whether the record is unfinished only until a worker or a retry comes by.
func (r *Record) InGoodHands() bool { return r.Job != nil && (r.Job.Ended || !r.worries(time.Now())) }

func (r *Record) worries(now time.Time) bool {
	return r.Job.Failures >= worryingFailures || now.Sub(r.Started) >= worryingAge || r.AwaitsOperator() ||
		r.Job.Rejected || slices.ContainsFunc(r.Steps, Step.PassedInDoubt)
}

// ChangeJob gives the record a copy of its job, to change.
func (r *Record) ChangeJob() *Job {
	r.Job = new(*r.Job)
	return r.Job
}

// BackOff is the wait after so many failures. Its jitter goes by the owner, so that every server comes to the same time.
func BackOff(failures int, owner string) time.Duration {
	wait := min(FirstBackOff<<min(max(failures-1, 0), 10), LastBackOff)
	return wait - wait/5*time.Duration(crc32.ChecksumIEEE([]byte(owner))%1000)/1000
}

// DueIn is how long workers leave an open job alone, by the store's clock. A running one is its owner's for the
// lease, and then has the wait that follows a crash. A waiting one has its back-off on top of its time to live.
func (r *Record) DueIn() time.Duration {
	if r.State == Running {
		return max(r.TTL-r.DoubtRetention+BackOff(r.Job.Failures+1, r.Owner), 0)
	}
	return max(r.TTL-MaxRetention, 0)
}

// AsWaiting returns r with nobody at its job, which is due. Only one that worries is listed among the unfinished.
func AsWaiting(r Record, now time.Time) *Record {
	r.State, r.Result, r.TTL, r.DoubtRetention = Interrupted, "", MaxRetention, 0
	switch {
	case r.AwaitsOperator():
		r.State = InDoubt
	case !r.worries(now):
		r.State = Waiting
	}
	return &r
}

// AsEnded returns r with its job ended, and without what that no longer needs.
func AsEnded(r Record) *Record {
	job := r.ChangeJob()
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
	case found.InProgress(), !w.InSteps && !job.Ended:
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
	r.Started, r.Attempts, r.Failure, r.Reported = previous.Started, previous.Attempts+1, previous.Cause(), previous.Reported
	r.Provider, r.Steps, r.Job, r.Label, r.Notes = previous.Provider, previous.stepsWithHosts(), previous.Job, previous.Label, previous.Notes
	if !r.HasOpenJob() {
		return
	}
	r.TTL, r.DoubtRetention = w.Lease+MaxRetention, MaxRetention
	if previous.Lapsed() {
		job := r.ChangeJob()
		job.Failures, job.LastFailure = job.Failures+1, lapseCause
	}
}

// OnStart returns the record of a job that is to be stored in place of found, which may be nil. It returns nil if that is the job.
func (w *Work) OnStart(found *Record, job Job) (*Record, error) {
	r := Record{
		Owner: NewOwner(), Kind: KindFunc, Mode: InSteps, Fingerprint: w.Fingerprint, Started: time.Now(), Host: thisHost,
		Label: w.Label, Notes: w.Notes, Provider: Provider{Seed: w.Seed}, Job: &job, Returns: Returns{Shape: w.Shape},
	}
	switch {
	case found == nil:
	case found.Vacant():
		r.Provider, r.Steps = found.Provider.next(w.Seed, found.Steps), withoutOutcomes(found.Steps)
	case found.Job == nil || found.Kind != KindFunc:
		return nil, fmt.Errorf("%w: it belongs to other work than the job %q", ErrCorrupt, job.Name)
	case found.Fingerprint == w.Fingerprint, found.Job.abortOf(w.Fingerprint) != nil:
		return nil, nil
	case found.State == JobEnded && found.Job.Reusable:
		r.Provider, job.Earlier = found.Provider.forNewInput(w.Seed), append(slices.Clip(found.Job.Earlier), *found.Job.Abort)
	default:
		return nil, ErrMismatch
	}
	return AsWaiting(r, r.Started), nil
}

// JobID returns the id of a job's record.
func JobID(name, key string) string { return "job:" + name + ":" + key }

// JobKey is the inverse of JobID.
func JobKey(name, id string) string { return strings.TrimPrefix(id, JobID(name, "")) }

// MayGainJob reports whether the record, which may be nil, has an owner whose write of a job could still land.
func (r *Record) MayGainJob() bool { return r != nil && r.State == Running && r.Job == nil }
