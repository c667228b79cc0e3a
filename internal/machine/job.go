package machine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// jobRun is what an attempt learns while it runs its job.
type jobRun struct {
	rejections []error       // that steps have given this run
	retryable  []stepFailure // of steps that the next attempt would run again
	undos      undos
	skipped    string // the latest step that has given zero and nil
	cause      error  // why the job is aborted, as its caller gets it
	ended      bool   // this attempt has done or undone it
	retry      retry  // otherwise
}

func (j *jobRun) noteFailure(step record.Step, ending record.Ending) {
	if step.Rejected {
		j.rejections = append(j.rejections, ending.Err)
	} else {
		j.retryable = append(j.retryable, stepFailure{step.Name, ending.Err, ending.RetryAfter})
	}
}

// isRejection reports whether the job has returned a rejection, and nothing that another attempt could mend.
func (j *jobRun) isRejection(err error) bool {
	returned := func(failure error) bool { return errors.Is(err, failure) }
	return record.VerdictOf(err) == record.VerdictRejected ||
		slices.ContainsFunc(j.rejections, returned) && !slices.ContainsFunc(j.retryable, func(f stepFailure) bool { return returned(f.err) })
}

// Adopt is the event that a request has called Run. Its record becomes that of the job, unless an earlier attempt has
// seen to that. Invalid is why the job cannot run on the store, if it cannot. It answers as RunJob does.
func (a *Attempt) Adopt(job record.Job, invalid error) Next {
	failed := func(err error) Next {
		a.halt(err, byOther)
		if a.phase == Working {
			a.phase = Answering
		}
		return refuse(err)
	}
	switch stored := a.running.Job; {
	case a.phase == Claimed, a.phase == Ended:
		return a.outOfOrder()
	case a.phase >= Forward:
		return failed(errors.New("the request has run a job before, and may run only one"))
	case a.phase == StartingOver, len(a.steps.met) > 0, a.stop.err != nil:
		return failed(errStepsBesideJob)
	case stored != nil && stored.Name != job.Name:
		return failed(fmt.Errorf("the request's record belongs to the job %q", stored.Name))
	case stored != nil && stored.Ended:
		a.phase = Answering
		result, err := stored.Outcome()
		return Next{Text: result, Err: err}
	case invalid != nil:
		return failed(invalid)
	}

	// The job must be due if this attempt dies. So its entry is written before its record, and again after.
	schedule := Write{Kind: Schedule, Job: job.Name}
	run := func(err error) Next {
		if err != nil {
			return failed(record.NotEnded(err))
		}
		return a.RunJob()
	}
	return a.write(schedule, func(err error) Next {
		switch {
		case err != nil:
			return failed(err)
		case a.running.Job != nil:
			return a.RunJob()
		}
		a.running.Job, a.running.History = &job, a.running.History.Anew(a.running.Started)
		return a.replace(func(err error) Next {
			if err != nil {
				return run(err)
			}
			return a.write(schedule, run)
		})
	})
}

// RunJob is the event that the record's job is to run. It answers CallJob, CollectUndos, or as Returned does.
func (a *Attempt) RunJob() Next {
	if a.phase != Working || !a.running.HasOpenJob() {
		return a.outOfOrder()
	}
	job := a.running.Job
	// Rule: the decision to abort is final.
	if job.Abort != nil {
		a.phase, a.job.cause = Collecting, job.Abort.Cause
		if !a.steps.haveEffect() {
			return a.beginUndoing()
		}
		return Next{Do: CollectUndos, Text: job.Input}
	}
	a.phase = Forward
	return Next{Do: CallJob, Text: job.Input}
}

// Returned is the event that the job's function has returned. Interruption is why its context has ended, if it has.
// It answers CallUndo, or Return with what the job's caller gets.
func (a *Attempt) Returned(result string, err, interruption error, now time.Time) Next {
	switch {
	case a.phase == Collecting:
		return a.collected(err, interruption)
	case a.phase != Forward:
		return refuse(record.NotEnded(a.outOfOrder().Err))
	case err == nil:
		return a.endDone(result)
	}
	mark, aborts := errors.AsType[*record.AbortMark](err)
	rejected := a.stop.err == nil && a.job.isRejection(err)
	switch {
	case aborts:
		return a.abort(mark.Cause, rejected, interruption, now)
	// Rule: a job that returns a rejection, and has had no effect, aborts.
	case rejected && !a.steps.haveEffect():
		return a.abort(err, rejected, interruption, now)
	// Rule: after an effect, an operator is told of a rejection that the job only passes on.
	case rejected:
		return a.rejectJob(fmt.Errorf("a step was rejected after others had their effect, "+
			"so the job must go on without it, or return once.Abort to undo them: %w", err))
	}
	a.holdUp(err)
	return a.leaveJob()
}

// GiveUp is the event that the job or a step has not returned at its time limit. The attempt is then as one whose
// server has paused, but first tells operators why.
func (a *Attempt) GiveUp(cause error) Next {
	if a.phase < Forward || a.phase > Undoing {
		return a.outOfOrder()
	}
	job := a.running.ChangeJob()
	job.TimedOut, job.LastFailure = true, record.FailureText(cause.Error())
	return a.replace(refuse)
}

// Panicked is the event that the job's function or an undo has panicked, or ended its goroutine.
func (a *Attempt) Panicked(err error) Next {
	if a.phase < Forward || a.phase > Undoing {
		return a.outOfOrder()
	}
	return a.failJob(err)
}

func (a *Attempt) endDone(result string) Next {
	// Rule: a job is done only if its steps bear that out.
	if err := a.objection(record.VerdictDone); err != nil {
		return a.failJob(err)
	}
	job := a.running.ChangeJob()
	if job.Ended = true; len(result) <= record.MaxStepResult {
		job.Result = result
	}
	a.phase, a.job.ended = Answering, true
	return Next{Text: job.Result}
}

// abort makes the decision, unless the run is in no position to.
func (a *Attempt) abort(cause error, rejected bool, interruption error, now time.Time) Next {
	if err := a.checkAtRest(interruption); err != nil {
		return a.failJob(err)
	}
	switch err := a.checkAllMet(); {
	case err != nil && rejected: // a step that a deploy has put ahead says no, and only Cancel gets past that step
		return a.rejectJob(fmt.Errorf("%w; or else cancel the job, since it aborts for: %w", err, cause))
	case err != nil:
		return a.failJob(err)
	}
	a.job.cause = cause
	job := a.running.ChangeJob()
	job.Abort, job.Rejected = &record.Abort{Fingerprint: a.running.Fingerprint, Cause: record.Keep(cause)}, false
	*a.running = a.withSteps()
	a.running.Note(history.Entry{Event: history.Aborting, At: now, Text: job.Abort.Cause.Text})
	copy(a.steps.list, a.running.Steps) // without their calls
	return a.replace(func(err error) Next {
		// Rule: nothing is undone until the decision is stored.
		if err != nil {
			return a.failJob(err)
		}
		return a.beginUndoing()
	})
}

// checkAtRest refuses to undo after a run that did not come to its own end. An outage or a shutdown is no reason to give a job up.
func (a *Attempt) checkAtRest(interruption error) error {
	switch {
	case a.call != nil:
		return errors.New("a step was still running")
	case a.stop.err != nil && a.stop.cause != byStep:
		return a.stop.err
	}
	return interruption
}

// collected takes the end of a run that was to hand in the undos. Once the run has met every step, its error does not matter.
func (a *Attempt) collected(err, interruption error) Next {
	_, aborts := errors.AsType[*record.AbortMark](err)
	switch unmet, found := a.unmet(); {
	case found && a.job.skipped != "" && a.stop.err == nil:
		return a.failJob(errors.Join(fmt.Errorf("the job is aborted, so its step %q gave zero and nil; "+
			"the job must go on from that to the step %q, which is to be undone", a.job.skipped, unmet.Name), err))
	case found && err != nil && !aborts:
		return a.failJob(err)
	}
	if err = a.checkAtRest(interruption); err == nil {
		err = a.checkAllMet()
	}
	if err != nil {
		return a.failJob(err)
	}
	return a.beginUndoing()
}

// leaveJob ends the attempt's run of a job that has not ended.
func (a *Attempt) leaveJob() Next {
	a.phase = Answering
	if retry := &a.job.retry; retry.failure == nil {
		return refuse(record.StillAwaiting(retry.awaited))
	}
	return refuse(record.NotEnded(a.job.retry.failure))
}

func (a *Attempt) failJob(failure error) Next {
	a.job.retry.fail(failure)
	return a.leaveJob()
}

func (a *Attempt) rejectJob(failure error) Next {
	a.job.retry.rejected = true
	return a.failJob(failure)
}

// replace stores the running record anew, with its job and all its steps.
func (a *Attempt) replace(then func(error) Next) Next {
	next := a.withSteps()
	next.TTL, next.DoubtRetention = a.work.Lease+record.MaxRetention, record.MaxRetention
	a.changed = true
	return a.write(Write{Kind: Replace, Record: &next}, then)
}

// withSteps returns the running record as the attempt knows it.
func (a *Attempt) withSteps() record.Record {
	r := *a.running
	r.Steps = slices.Clone(a.steps.list)
	return r
}
