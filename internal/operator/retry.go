package operator

import (
	"slices"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/record"
)

// A record is Running during each retry, and work whose retries wait on a slow look-up is Running nearly all the time.
// It is no nearer to its end for that, so an operator sees it as it is between the retries.

// IsRetried reports whether an attempt is under way on work that has failed before.
func IsRetried(r *record.Record) bool {
	return r.InProgress() && (r.Job == nil && r.Attempts > 1 || r.HasOpenJob() && r.Job.LastFailure != "" && !r.Job.TimedOut)
}

// IsCalling reports whether the attempt under way has itself begun the step. A step of an earlier attempt has that one's host.
func IsCalling(r *record.Record, step record.Step) bool {
	return r.InProgress() && step.State == record.StepBegun && step.Host == ""
}

// BetweenRetries returns a record as its retry would leave it by getting no further, or r if it has none under way.
func BetweenRetries(r *record.Record) *record.Record {
	if !IsRetried(r) {
		return r
	}
	left := *r
	left.State, left.Steps = record.Interrupted, slices.Clone(r.Steps)
	for i, step := range r.Steps {
		left.Steps[i].Resumable = step.Resumable || IsCalling(r, step) // a call that has not returned needs nobody yet
	}
	if r.Mode == record.Plain || left.AwaitsOperator() {
		left.State = record.InDoubt
	}
	left.TTL, left.DoubtRetention = r.DoubtRetention, 0
	return &left
}

// ConditionOf is Record.Condition for any work. It is empty if the work has ended.
func ConditionOf(r *record.Record) record.Condition {
	switch r = BetweenRetries(r); {
	case r.HasOpenJob() && r.Job.AwaitedTooLong(time.Now()) && r.Job.Pause == record.Awaiting && !r.InProgress():
		return record.JobNeedsPerson
	case r.Unreadable(), r.Job != nil:
		return r.Condition()
	case r.InProgress():
		return record.JobRunning
	case !r.Unfinished():
		return ""
	case r.IsInDoubt(), slices.ContainsFunc(r.Steps, func(s record.Step) bool { return s.Returns.DecodeError != "" }):
		return record.JobNeedsPerson
	}
	return record.JobFailing
}

// NeedsAttention is Record.NeedsAttention, and also holds while a retry is at work that it has not freed from doubt.
func NeedsAttention(r *record.Record) bool {
	inherited := func(s record.Step) bool { return s.State == record.StepBegun && !IsCalling(r, s) }
	return r.NeedsAttention() || r.Job == nil && IsRetried(r) && (r.Mode == record.Plain || slices.ContainsFunc(r.Steps, inherited))
}

// Calls stands in for Record.Revision in a reading that was made during a retry, whose Revision does not outlast it.
// It is the same after the retry only if that has called nothing which may have had an effect.
func Calls(r *record.Record) string {
	parts := []string{r.Progress()}
	for _, step := range r.Steps {
		parts = append(parts, strconv.Itoa(step.Serial), strconv.FormatBool(IsCalling(r, step)))
	}
	if attempts := r.Attempts; r.Mode != record.InSteps {
		if r.InProgress() {
			attempts-- // one that has no effect gives the record back as it was
		}
		parts = append(parts, strconv.Itoa(attempts))
	}
	return digest.Hex(parts...)
}
