package console

import (
	"time"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

// jobView is of a job of once.Define.
type jobView struct {
	Name         string           `json:"name"`
	Key          string           `json:"key,omitempty"`       // a request's job has none
	Condition    record.Condition `json:"condition,omitempty"` // until it has ended
	Failures     int              `json:"failures"`
	NextAttempt  time.Time        `json:"next_attempt,omitzero"`
	Deaths       int              `json:"deaths,omitempty"` // in a row
	WaitingSince time.Time        `json:"waiting_since,omitzero"`
	Rejected     bool             `json:"rejected,omitempty"` // and its code does not say what next
	RunFollows   bool             `json:"run_follows,omitempty"`
	AbortCause   string           `json:"abort_cause,omitempty"`
	Cancelled    bool             `json:"cancelled,omitempty"`
	NoCancel     string           `json:"why_not_cancel,omitempty"`
	CooldownEnds time.Time        `json:"cooldown_ends,omitzero"` // while a start would be dropped
	// These are known only on the record's own page, while the job waits for a worker.
	Behind   bool `json:"behind,omitempty"`
	Unserved bool `json:"unserved,omitempty"`

	Wait          time.Duration `json:"-"`
	Overlong      bool          `json:"-"` // it is not in good hands
	WaitedTooLong bool          `json:"-"`
	RunsAgain     bool          `json:"-"`
}

func jobViewOf(id string, r *record.Record) *jobView {
	stored := r.CurrentJob()
	job := &jobView{
		Name: stored.Name, Condition: operator.ConditionOf(r), Failures: stored.Failures, Deaths: stored.Deaths, WaitingSince: stored.AwaitingSince.UTC(),
		Rejected: stored.Rejected, RunFollows: r.RunFollows, Overlong: !r.InGoodHands(), WaitedTooLong: stored.AwaitedTooLong(time.Now()),
		RunsAgain: stored.Recurrence != nil,
	}
	if r.Kind == record.KindFunc {
		job.Key = record.JobKey(job.Name, id)
	}
	if r.HasOpenJob() && !r.InProgress() && !r.AwaitsOperator() {
		job.Wait = r.DueIn()
		job.NextAttempt = time.Now().Add(job.Wait).UTC()
	}
	if stored.Ended && stored.Recurrence != nil && r.IsDuplicate(&record.Record{Started: time.Now(), Job: r.Job}) {
		job.CooldownEnds = stored.EndedAt.Add(stored.Recurrence.Cooldown).UTC()
	}
	if stored.Abort != nil {
		job.AbortCause, job.Cancelled = abortCause(r), stored.Abort.Cancelled
	} else if err := r.WhyNotCancel(); err != nil && !stored.Ended {
		job.NoCancel = sentence(err)
	}
	return job
}

// abortCause says why the record's job was given up. Once a request has been answered, only the history knows.
func abortCause(r *record.Record) string {
	ending, _ := r.History.Ending()
	switch {
	case r.Job != nil && r.Job.Abort != nil && r.Job.Abort.Cause.Text != "":
		return r.Job.Abort.Cause.Text
	case r.Job == nil && ending.Text != "":
		return ending.Text
	}
	return "no cause was given"
}

// actionsOnJob adds those on a job that has not ended, and has nobody at it.
func actionsOnJob(actions []string, r *record.Record) []string {
	if (r.Job.Abort == nil || r.RunFollows) && r.WhyNotCancel() == nil {
		actions = append(actions, cancel)
	}
	if !r.AwaitsOperator() && (r.DueIn() > 0 || operator.GroupOf(r.Condition()) == record.JobFailing) {
		actions = append(actions, retry)
	}
	return actions
}

// OpenJob reports whether it has a job that has not ended.
func (v view) OpenJob() bool { return v.Job != nil && v.Job.Condition != "" }

// remarks is a job's part of view.Remarks.
func (j *jobView) remarks(attempts int) (remarks []string) {
	switch {
	case j.Rejected:
		remarks = append(remarks, "rejected")
	case j.Condition == record.JobAwaiting:
		remarks = append(remarks, "for a provider")
	case j.WaitedTooLong:
		remarks = append(remarks, "has waited "+span(time.Since(j.WaitingSince))+" for a provider")
	}
	switch {
	case j.Cancelled:
		remarks = append(remarks, "cancelled, and being undone")
	case j.AbortCause != "":
		remarks = append(remarks, "aborted, and being undone")
	}
	if j.Wait > 0 && j.Condition != record.JobNeedsPerson {
		remarks = append(remarks, map[bool]string{true: "begins in ", false: "next try in "}[attempts == 0]+span(j.Wait))
	}
	if j.RunFollows {
		remarks = append(remarks, "another run follows")
	}
	return remarks
}
