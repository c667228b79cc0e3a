package record

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ginonce/ginonce/internal/digest"
)

// Unreadable reports whether r is what a back end returns with ErrCorrupt.
func (r *Record) Unreadable() bool { return r.State == 0 }

// Status is the record's state in the operator's words.
func (r *Record) Status() string {
	switch {
	case r.Unreadable():
		return "unreadable"
	case r.Job != nil && r.Job.Ended && r.Job.Abort != nil, r.wasGivenUp():
		return "aborted"
	case r.IsInDoubt():
		return "in_doubt"
	case r.HasOpenJob() && !r.InProgress() && (r.Attempts == 0 || r.CurrentJob().Pause.Planned()):
		return "waiting"
	case r.Unfinished():
		return "interrupted"
	case r.InProgress():
		return "running"
	}
	return "done"
}

// StatusOf is Status for one of the record's steps.
func (r *Record) StatusOf(step Step) string {
	switch {
	case step.State == StepBegun && r.InProgress():
		return "running"
	case step.Blocks() && (r.NeedsOperator(step) || r.Waives(step)), step.PassedInDoubt():
		return "in_doubt"
	case step.State == StepBegun:
		return "interrupted"
	case step.State == StepDone:
		return "done"
	}
	return "failed"
}

// Doubt returns what a caller gets who finds the record Unfinished, and may not take it over. It is nil for any other.
func (r *Record) Doubt() error {
	if !r.Unfinished() {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrOutcomeUnknown, r.Cause())
}

// Condition is what a job that has not ended is waiting for.
type Condition string

// The conditions of a job.
const (
	JobNeedsPerson Condition = "needs_person"
	JobUnreadable  Condition = "unreadable"
	JobFailing     Condition = "failing"   // its latest attempt has failed, and another is to come
	JobTimedOut    Condition = "timed_out" // the same, and that attempt was given up at a time limit
	JobSetAside    Condition = "set_aside" // the same, after several deaths
	JobAwaiting    Condition = "waiting"   // it has returned RetryAfter
	JobDelayed     Condition = "delayed"
	JobDebounced   Condition = "debounced"
	JobRunning     Condition = "running"
	JobDue         Condition = "due"
)

// Condition is empty unless the record has an open job, or is Unreadable.
func (r *Record) Condition() Condition {
	switch {
	case r.Unreadable():
		return JobUnreadable
	case !r.HasOpenJob():
		return ""
	case r.InProgress() && !r.Job.TimedOut:
		return JobRunning
	case r.Job.Rejected, slices.ContainsFunc(r.Steps, func(s Step) bool { return r.NeedsOperator(s) || s.Returns.DecodeError != "" }):
		return JobNeedsPerson
	case r.Job.TimedOut:
		return JobTimedOut
	case r.DueIn() > 0:
		return conditionOfPause[r.CurrentJob().Pause]
	case r.CurrentJob().LastFailure != "":
		return JobFailing
	}
	return JobDue
}

var conditionOfPause = map[Pause]Condition{
	BackingOff: JobFailing, SetAside: JobSetAside, Awaiting: JobAwaiting, Delayed: JobDelayed, Debounced: JobDebounced,
}

// NeedsPerson reports whether no retry is likely to end the work.
func (r *Record) NeedsPerson() bool {
	return r.Unreadable() || r.IsInDoubt() || r.HasOpenJob() && r.Job.Rejected
}

// NeedsAttention reports whether an operator should hear of the record.
func (r *Record) NeedsAttention() bool {
	return r.Unreadable() || (r.Unfinished() || r.HasOpenJob()) && !r.InGoodHands()
}

// IsNewLapse reports whether the record's owner has left it in doubt, and nobody has logged that.
func IsNewLapse(r *Record) bool { return r.Lapsed() && r.IsInDoubt() && !r.Reported }

// Revision differs between two readings of a record if anything has run in between. So it guards the word that nothing has happened.
func (r *Record) Revision() string {
	parts := []string{r.Owner, string(r.State)}
	for _, step := range r.Steps {
		parts = append(parts, strconv.Itoa(step.Serial))
	}
	if r.Unreadable() {
		parts = append(parts, r.Version)
	}
	return digest.Hex(parts...)
}

// Progress is a Revision that attempts leave alone if they get no further. What has happened stays so however often it is retried.
func (r *Record) Progress() string {
	parts := []string{r.Fingerprint, r.Decision, fmt.Sprint(r.Started.UnixMilli(), r.Provider.Round, r.State.Ended(), r.Job != nil && r.Job.Abort != nil)}
	for _, step := range r.Steps {
		parts = append(parts, step.Name, string(step.State))
	}
	return digest.Hex(parts...)
}
