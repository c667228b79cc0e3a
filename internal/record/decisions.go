package record

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// These are the transitions that an operator asks for.

// OnSettle returns the record with an operator's result, or found if it has that already. An earlier
// operator's result gives way if this operator has seen it, or if an older release has marked it as unreadable.
func OnSettle(found *Record, kind Kind, result string, seen bool) (*Record, error) {
	job := found.Job
	switch {
	case found.Kind != kind:
		return nil, wrongKind(found)
	case found.State == Done && found.Result == result, job != nil && job.Abort == nil && job.Ended && job.Result == result:
		return found, nil
	case job != nil && job.Abort != nil && !job.Ended:
		return nil, errors.New("the job is being undone, so it cannot be settled as done")
	case found.hasUntriedInput():
		return nil, errors.New("the job has input that no run has tried yet, which a result would drop; let it run, or cancel it")
	case !found.TakesResult(), found.Returns.Given && found.Returns.DecodeError == "" && !seen:
		return nil, ErrSettled
	}
	r := byOperator(found, Done)
	r.Result, r.Failure, r.LastFailure, r.Steps, r.TTL = result, "", "", WithoutResults(r.Steps), max(r.TTL, found.Retention)
	if job != nil {
		r = AsEnded(*r, time.Now())
		if r.Job.Result = result; kind == KindHTTP { // that is its answer, after which the job has nothing more to say
			r.State, r.Result, r.Job = Done, result, nil
		}
	}
	var err error
	r.Returns, err = found.Returns.given(result)
	return r, err
}

// GivenResult returns the result that an operator gave the whole work, or "" if none has.
func (r *Record) GivenResult() string {
	switch {
	case !r.Returns.Given:
		return ""
	case r.Job != nil:
		return r.Job.Result
	}
	return r.Result
}

// TakesResult reports whether an operator may give the work a result, or another one.
func (r *Record) TakesResult() bool {
	if job := r.Job; job != nil {
		return job.Abort == nil && !r.hasUntriedInput() && (!job.Ended || job.Result == "" || r.Kind == KindHTTP || r.Returns.Given)
	}
	return r.Unfinished() || r.Result == r.Kind.NotKept() || r.Returns.Given
}

func (r *Record) hasUntriedInput() bool {
	return r.Recurs() && !r.Job.Ended && (r.Attempts == 0 || !r.Job.Triggered.IsZero())
}

// OnForget returns what stands in place of a forgotten record; nil for nothing.
func OnForget(found *Record, namespace string) *Record {
	r := byOperator(found, Free)
	r.Result, r.Failure, r.Notes, r.Steps, r.Job = "", "", nil, withoutOutcomes(r.Steps), nil
	r.LastFailure, r.Returns, r.Retention, r.History = "", Returns{}, 0, nil
	if found.Job != nil && found.Job.Abort != nil {
		r.Provider, r.Steps = r.Provider.forNewInput(r.Provider.Seed), nil
	}
	// An ending may be on its way a second time, and is stored if it finds no record. A paused
	// owner's first one should be: the operator did not know that the work had happened.
	derivable := isMixed(r.Provider.Seed) == (namespace != "") && !r.Provider.hasMoved() && len(r.Steps) == 0
	if found.Lapsed() && derivable {
		return nil
	}
	return r
}

// OnSettleStep returns the record with an operator's word on one step: its result, or none if it did not happen.
func OnSettleStep(found *Record, name, result string) (*Record, error) {
	at := slices.IndexFunc(found.Steps, func(s Step) bool { return s.Name == name })
	if at < 0 {
		return nil, fmt.Errorf("%w: it has no step %q", ErrNotFound, name)
	}
	step := found.Steps[at]
	switch {
	case !found.Unfinished(), found.Job != nil && found.Job.Ended:
		return nil, ErrSettled
	case result == "" && found.UndoHasBegun(step): // no run would meet that undo again, so the job could never end
		return nil, fmt.Errorf("the undo of the step %q has begun; decide on that, %q, first", name, UndoPrefix+name)
	case result == "" && step.PassedInDoubt(): // its failure was true after all, and the later steps rest on that
		step.Doubted = false
	case result == "" && found.isAborted() && !step.HasEffect() && !step.IsUndo(): // the way to the undos may rest on its failure
	case result == "":
		step = step.WithoutOutcome()
	case step.TakesResult():
		returns, err := step.Returns.given(result)
		if err != nil {
			return nil, err
		}
		step.State, step.Result, step.Chain, step.Returns, step.Host = StepDone, result, "", returns, ""
		step.Rejected, step.Spent, step.Began = false, false, time.Time{}
	case step.Result != result:
		return nil, fmt.Errorf("%w for the step %q", ErrSettled, name)
	}
	r := byOperator(found, Interrupted)
	r.Failure, r.Steps = found.Cause(), slices.Clone(r.Steps)
	r.Steps[at] = step
	if r.Job != nil {
		job := r.ChangeJob()
		job.LastFailure, job.Rejected = "", false // it has been seen to
		if !found.Wakeable() {
			return AsPaused(*r, job.Pause, found.DueIn(), time.Now()), nil
		}
		return AsWaiting(*r, time.Now()), nil
	}
	if r.Mode != InSteps || slices.ContainsFunc(r.Steps, r.NeedsOperator) {
		r.State = InDoubt
	}
	return r, nil
}

func byOperator(found *Record, state State) *Record {
	r := found.AfterLapse()
	r.Owner = NewOwner() // so that a first owner who wakes cannot overrule the operator
	r.State, r.DoubtRetention, r.Reported = state, 0, found.Reported && !state.Ended()
	r.TTL = max(found.TTL, DefaultRetention) // whoever would have found the doubt must find the decision
	return &r
}

// WhyNotCancel returns the error that Cancel gives for a record which has nobody at it, or nil.
func (r *Record) WhyNotCancel() error {
	_, err := OnCancel(r)
	return err
}

// OnCancel returns the record with an operator's decision to undo its job, or found if that changes nothing.
func OnCancel(found *Record) (*Record, error) {
	job := found.Job
	switch {
	case job == nil && found.State.Ended():
		return nil, fmt.Errorf("%w: the work has ended", ErrSettled)
	case job == nil:
		return nil, errors.New("it has no job that could be cancelled")
	case job.Abort != nil && job.Abort.Cancelled && !found.RunFollows:
		return found, nil
	case job.Abort == nil && job.Ended:
		return nil, fmt.Errorf("%w: the job is done", ErrSettled)
	}
	for _, step := range found.Steps {
		if job.Abort == nil && step.HasEffect() && step.Undo == Stands {
			return nil, fmt.Errorf("the step %q has neither Undo nor NoUndo, so the job cannot be stopped after it", step.Name)
		}
	}
	r := found.AfterLapse()
	r.Owner = NewOwner() // so that an owner who wakes cannot overrule the operator
	abort := Abort{Fingerprint: r.Fingerprint, Cause: Keep(errCancelled)}
	if job.Abort != nil {
		abort = *job.Abort
	}
	abort.Cancelled = true
	job = r.ChangeJob()
	job.Abort, job.Reusable = &abort, false
	if job.Ended {
		return &r, nil
	}
	job.LastFailure, job.Rejected = "", false         // it is no longer to get past that
	if job.Recurrence != nil && !HasEffect(r.Steps) { // there is nothing to undo, and the next run need not wait for a worker
		r.NoteEnding(time.Now())
		return AsEnded(r, time.Now()), nil
	}
	return AsWaiting(r, time.Now()), nil
}

// OnTryNow returns the record of a job without its wait, whatever that is for.
func OnTryNow(found *Record) (*Record, error) {
	switch {
	case !found.HasOpenJob():
		return nil, errors.New("it has no job that is still to be tried")
	case found.AwaitsOperator():
		return nil, errors.New("a step is in doubt or an undo was rejected, and no attempt gets past it")
	}
	r := found.AfterLapse()
	if r.State == Running { // its lease has lapsed, and the attempt that is to come would take it from its owner too
		r.Owner = NewOwner()
	}
	return AsWaiting(r, time.Now()), nil
}
