package machine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// When a job that an attempt leaves open is tried again.

// retry is what an attempt has learnt for the next. An attempt that ran Independent undos may have both failed and waited.
type retry struct {
	failure   error
	rejected  bool          // only a deploy or an operator will mend the failure
	notBefore time.Duration // the least that any of the failures has asked for
	asked     time.Duration // by a provider, while a step was in doubt, since the last failure

	awaited error // from RetryAfter
	wait    time.Duration
}

func (r *retry) fail(err error) {
	if r.failure == nil {
		r.failure, r.notBefore = err, r.asked
	} else {
		r.failure, r.notBefore = errors.Join(r.failure, err), min(r.notBefore, r.asked)
	}
	r.asked = 0
}

// err returns why the job has not ended, or nil if it has not run.
func (r *retry) err() error { return cmp.Or(r.failure, r.awaited) }

func (r *retry) cause() string {
	if r.err() == nil {
		return ""
	}
	return record.FailureText(r.err().Error())
}

// stepFailure is the error of a step that had no effect.
type stepFailure struct {
	step       string
	err        error
	retryAfter *time.Duration
}

// holdUp takes the error with which the job's function or an undo has returned.
func (a *Attempt) holdUp(err error) {
	r := &a.job.retry
	_, inDoubt := a.steps.find(func(step record.Step) bool { return step.Blocks() && !step.IsUndo() && !a.running.Waives(step) })
	switch wait := a.job.waitOf(err); {
	case wait == nil:
		r.fail(err)
	// Rule: a job with a step in doubt does not wait quietly.
	case inDoubt, a.stop.err != nil:
		r.asked = max(r.asked, *wait)
		r.fail(err)
	case r.awaited == nil || *wait < r.wait:
		r.awaited, r.wait = err, *wait
	}
}

// waitOf returns the shortest wait that err asks for, or nil if err is, or holds, a step's failure that asks for none.
func (j *jobRun) waitOf(err error) *time.Duration {
	wait := record.RetryAfterOf(err)
	if wait != nil {
		return wait
	}
	if slices.ContainsFunc(j.rejections, func(rejection error) bool { return errors.Is(err, rejection) }) {
		return nil
	}
	for _, f := range j.retryable {
		switch {
		case !errors.Is(err, f.err):
		case f.retryAfter == nil:
			return nil
		case wait == nil || *f.retryAfter < *wait:
			wait = f.retryAfter
		}
	}
	return wait
}

// scheduleRetry counts the attempt in r's job and history, and returns the wait for the next.
func (a *Attempt) scheduleRetry(r *record.Record, exit Exit) (record.Pause, time.Duration) {
	retry, job := a.job.retry, r.ChangeJob()
	job.CountSteps(r.Steps)
	failed := retry.failure != nil && !exit.Stopping && exit.HasClaim
	switch {
	case failed:
		a.countFailure(r, exit)
		wait := record.BackOff(job.Failures-job.Discount, r.Owner)
		if left := a.backOffLeft(); !exit.ByWorker && left > 0 {
			wait = min(wait, left)
		}
		if wait = max(wait, retry.notBefore); retry.awaited != nil {
			wait = min(wait, retry.wait)
		}
		return record.BackingOff, wait
	case retry.awaited != nil && retry.failure == nil:
		job.Failures, job.Discount, job.LastFailure, job.Rejected, r.Failure = 0, 0, "", false, ""
		job.AwaitingSince = cmp.Or(job.AwaitingSince, exit.Now)
		r.Note(history.Entry{Event: history.Waiting, At: exit.Now, Text: retry.cause()})
		return record.Awaiting, retry.wait
	}
	return record.BackingOff, 0
}

// backOffLeft returns how much of a back-off the attempt has passed over.
func (a *Attempt) backOffLeft() time.Duration {
	if a.previous == nil || !a.previous.HasOpenJob() || a.previous.CurrentJob().Pause != record.BackingOff {
		return 0
	}
	return a.previous.DueIn()
}

// countFailure needs r to have a job of its own.
func (a *Attempt) countFailure(r *record.Record, exit Exit) {
	job, failure := r.Job, a.job.retry.failure
	wasRejected := job.Rejected
	job.Failures, job.LastFailure, job.Rejected = job.Failures+1, a.job.retry.cause(), a.job.retry.rejected
	if !exit.ByWorker { // callers who poll must not put the job off
		job.Discount++
	}
	r.Failure = cmp.Or(r.Failure, job.LastFailure)
	r.Note(history.Entry{Event: history.Failed, At: exit.Now, Text: job.LastFailure})
	switch {
	case record.IsTakeover(a.stop.err): // the job is another's, and may have ended
	case job.Rejected && !wasRejected:
		a.report("a job was rejected, and needs its author or an operator", "job", job.Name, "error", failure)
	default:
		a.warn("a job failed, and will be tried again", "job", job.Name, "failures", job.Failures, "error", failure)
	}
}
