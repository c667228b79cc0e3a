package record

import (
	"hash/crc32"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/history"
)

// When a job that has not ended is due, and when an operator hears of it. A record's time to live holds its wait, so
// that goes by the store's clock.

// The waits between attempts.
const (
	FirstBackOff = time.Second
	LastBackOff  = 10 * time.Minute

	// A job is reported after so many failures or deaths, at this age, or once it has awaited something for so long.
	worryingFailures = 5
	worryingDeaths   = 2
	worryingAge      = time.Hour
	worryingWait     = 7 * 24 * time.Hour
)

// waitsAfterDeaths begin with that after the second death in a row.
var waitsAfterDeaths = [...]time.Duration{time.Minute, 10 * time.Minute, time.Hour}

// Pause is why a job was last put off. Back ends store its values.
type Pause byte

// The pauses.
const (
	BackingOff Pause = 0   // after a failure or a first death; or there is no wait
	Awaiting   Pause = 'a' // RetryAfter
	Delayed    Pause = 'd' // WithDelay
	Debounced  Pause = 'b'
	SetAside   Pause = 's' // after deaths
)

// Planned reports whether the application has asked for the pause, which is then no sign of trouble.
func (p Pause) Planned() bool { return p == Awaiting || p == Delayed || p == Debounced }

// Pace is what a job's waits go by, beside its Failures.
type Pace struct {
	Pause Pause
	// Since is when the latest planned pause ends or ended. The job's age counts from then, if that is after its start.
	Since time.Time
	// Wait follows the lapse of a Running record. In a Message it is the delay.
	Wait time.Duration
	// LapseCounted means that the death of a Running record's owner is among the Failures and the Deaths.
	LapseCounted bool
	// TimedOut means that the owner was given up at a time limit, which LastFailure names.
	TimedOut bool

	// Finished is how many steps were done at the last count. The fields below count from when that changed.
	Finished      int
	Discount      int // the Failures that do not lengthen the back-off
	Deaths        int
	AwaitingSince time.Time // the first RetryAfter
}

// BackOff is the wait after so many failures.
func BackOff(failures int, owner string) time.Duration {
	wait := min(FirstBackOff<<min(max(failures-1, 0), 10), LastBackOff)
	return wait - jitter(wait/5, owner)
}

// waitAfterDeaths differs among jobs that have died together, or the one that kills their process would again take them along.
func waitAfterDeaths(deaths int, owner string) time.Duration {
	wait := waitsAfterDeaths[min(deaths-worryingDeaths, len(waitsAfterDeaths)-1)]
	return wait + jitter(wait/10, owner)
}

// jitter goes by a record's owner, so that every server comes to the same time.
func jitter(most time.Duration, owner string) time.Duration {
	return most * time.Duration(crc32.ChecksumIEEE([]byte(owner))%1000) / 1000
}

// CountSteps starts the job's waits afresh if a step has been finished since the last count. Where new input
// discards what was read, reading it again is no progress.
func (j *Job) CountSteps(steps []Step) {
	finished := 0
	for _, step := range steps {
		if step.State == StepDone && (!step.ReadOnly || !j.Recurrence.Coalesces()) {
			finished++
		}
	}
	if finished != j.Finished {
		j.Finished, j.Discount, j.Deaths, j.AwaitingSince, j.LapseCounted = finished, j.Failures, 0, time.Time{}, false
	}
}

// jobAfterLapse returns a Running record's job as it is once the owner has died, and whether that death is news.
func (r *Record) jobAfterLapse() (job Job, counted bool) {
	job = *r.Job
	if job.CountSteps(r.Steps); job.LapseCounted {
		return job, false
	}
	job.Failures, job.Deaths, job.LapseCounted = job.Failures+1, job.Deaths+1, true
	if !job.TimedOut {
		job.LastFailure = lapseCause
	}
	job.Pause, job.Wait = BackingOff, BackOff(job.Failures-job.Discount, r.Owner)
	if job.Deaths >= worryingDeaths {
		job.Pause, job.Wait = SetAside, waitAfterDeaths(job.Deaths, r.Owner)
	}
	return job, true
}

// CurrentJob returns the record's open job, with the death of its owner counted if that has died.
func (r *Record) CurrentJob() *Job {
	if !r.Lapsed() {
		return r.Job
	}
	job, _ := r.jobAfterLapse()
	return &job
}

// AfterLapse returns a copy of the record for whoever takes it over. If a job's owner has died, that is counted and noted.
func (r *Record) AfterLapse() Record {
	next := *r
	if !r.HasOpenJob() || !r.Lapsed() {
		return next
	}
	job, counted := r.jobAfterLapse()
	next.Job, next.Failure = &job, r.Cause()
	if next.Note(); counted {
		next.Note(history.Entry{Event: history.Died, At: time.Now().Add(r.TTL - r.DoubtRetention), Text: job.LastFailure})
	}
	return next
}

// DueIn is how long workers leave an open job alone. A running one is its owner's for the lease, and then has the wait
// that follows a death. A waiting one has its wait on top of its time to live.
func (r *Record) DueIn() time.Duration {
	if r.State != Running {
		return max(r.TTL-MaxRetention, 0)
	}
	job, _ := r.jobAfterLapse()
	return max(r.TTL-r.DoubtRetention+job.Wait, 0)
}

// LookIn is when a worker should next read an open job's record. That is before the job is due if its owner may yet
// shorten the wait by finishing a step, or if it will have to be listed for an operator.
func (r *Record) LookIn(now time.Time) time.Duration {
	switch {
	case r.InProgress():
		return min(r.DueIn(), r.LeaseLeft()+FirstBackOff)
	case r.State == Waiting && r.Job.Pause == Awaiting:
		return min(r.DueIn(), max(r.Job.AwaitingSince.Add(worryingWait).Sub(now), 0))
	}
	return r.DueIn()
}

// BackOffUnclaimed is the wait after an attempt that has not claimed the record, and so could count no failure in it.
// It doubles from a lapse on, since the owner may only have paused.
func (r *Record) BackOffUnclaimed() time.Duration {
	if r.State != Running {
		return LastBackOff
	}
	return min(max(r.DoubtRetention-r.TTL, FirstBackOff), LastBackOff)
}

// Wakeable reports whether Wake and Do end the wait of an open job that has nobody at it.
func (r *Record) Wakeable() bool {
	pause := r.CurrentJob().Pause
	return pause == BackingOff || pause == Awaiting || r.DueIn() == 0
}

// InGoodHands reports whether the record is unfinished only until a worker or a retry comes by.
func (r *Record) InGoodHands() bool { return r.Job != nil && (r.Job.Ended || !r.worries(time.Now())) }

func (r *Record) worries(now time.Time) bool {
	job := r.CurrentJob()
	return job.Failures >= worryingFailures || job.Deaths >= worryingDeaths && job.Pause != Awaiting ||
		min(now.Sub(r.Started), now.Sub(job.Since)) >= worryingAge || job.AwaitedTooLong(now) ||
		r.AwaitsOperator() || job.Rejected || slices.ContainsFunc(r.Steps, Step.PassedInDoubt)
}

// AwaitedTooLong reports whether the job has returned RetryAfter for days, and has finished no step meanwhile.
func (j *Job) AwaitedTooLong(now time.Time) bool {
	return !j.AwaitingSince.IsZero() && now.Sub(j.AwaitingSince) >= worryingWait
}

// PauseFor notes why the job is put off, and for how long.
func (j *Job) PauseFor(pause Pause, wait time.Duration, now time.Time) {
	j.Pause, j.Wait, j.LapseCounted, j.TimedOut = pause, 0, false, false
	switch {
	case pause.Planned():
		j.Since = now.Add(wait)
	case j.Since.After(now): // a planned pause is cut short
		j.Since = now
	}
}

// AsWaiting returns r with nobody at its job, which is due.
func AsWaiting(r Record, now time.Time) *Record { return AsPaused(r, BackingOff, 0, now) }

// AsPaused returns r with nobody at its job, which is due after wait. Only one that worries is listed among the unfinished.
func AsPaused(r Record, pause Pause, wait time.Duration, now time.Time) *Record {
	r.ChangeJob().PauseFor(pause, wait, now)
	r.State, r.Result, r.TTL, r.DoubtRetention = Interrupted, "", MaxRetention+wait, 0
	switch {
	case r.AwaitsOperator():
		r.State = InDoubt
	case !r.worries(now):
		r.State, r.Reported = Waiting, false
	}
	return &r
}

// OnLook returns the record that lists a waiting job which has come to worry, or nil if found is right as it is.
func OnLook(found *Record, now time.Time) *Record {
	if found.State != Waiting || !found.Job.AwaitedTooLong(now) {
		return nil
	}
	return AsPaused(*found, found.Job.Pause, found.DueIn(), now)
}
