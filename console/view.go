package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/shape"
)

// view is a record without its input, answer and results. In JSON it is a once.Record, and what an operator needs besides.
type view struct {
	once.Record
	returns
	Address       string   `json:"address"` // of its page; JSON cannot carry a key that is not UTF-8
	Revision      string   `json:"revision"`
	Actions       []string `json:"actions"` // on the whole of it
	LatestFailure string   `json:"latest_failure,omitempty"`
	Job           *jobView `json:"job,omitempty"`
	// Condition is empty once it has ended. While it is Retrying, the rest is as between two retries.
	Condition record.Condition `json:"condition,omitempty"`
	Retrying  bool             `json:"retrying,omitempty"`
	// Ended is known only of a job, and of what an operator has settled. AbortCause is of a job that is undone.
	Ended      time.Time `json:"ended,omitzero"`
	AbortCause string    `json:"abort_cause,omitempty"`
	// These stand in for the Record's. An unreadable one shows no times.
	Started time.Time  `json:"started,omitzero"`
	Expires time.Time  `json:"expires,omitzero"`
	Steps   []stepView `json:"steps,omitempty"`

	Unfinished bool `json:"-"`
	Vacant     bool `json:"-"` // only its history is left, and any request may have its key
	InSteps    bool `json:"-"`
	Rejected   bool `json:"-"`
	NotKept    bool `json:"-"` // it has ended, and has no answer for a retry
	Sealed     bool `json:"-"` // it has an answer that only a retry can open
	Unopened   bool `json:"-"` // it is unreadable because its seal does not open
	NoSecret   bool `json:"-"` // and another server's secret may open it
	// TakesRejection means that an answer such as 402 would count as a rejection.
	TakesRejection bool `json:"-"`
	// Answer is what the form for a request's answer starts with: an operator's earlier one, without its body.
	Answer decision `json:"-"`
}

// returns is a record.Returns in words.
type returns struct {
	Shape       string `json:"shape,omitempty"`
	Given       bool   `json:"settled_by_operator,omitempty"`
	DecodeError string `json:"misfit,omitempty"`
	Unreadable  string `json:"-"` // an operator's own result, if the work cannot read it
}

func returnsOf(r record.Returns, result string) returns {
	v := returns{Shape: shape.Describe(r.Shape), Given: r.Given, DecodeError: r.DecodeError}
	if r.Given && r.DecodeError != "" {
		v.Unreadable = result
	}
	return v
}

func viewsOf(entries []operator.Entry) (views []view) {
	for _, e := range entries {
		views = append(views, viewOf(e.ID, e.Record))
	}
	return views
}

func viewOf(id string, stored *record.Record) view {
	r := operator.BetweenRetries(stored)
	v := view{Record: once.Record{Key: id, State: once.State(r.Status())}, Revision: revisionOf(stored), Actions: actionsOn(r)}
	v.Address, v.Condition, v.Retrying = address("record", "id", id), operator.ConditionOf(r), r != stored
	if r.Unreadable() {
		v.Failure, v.Unopened, v.NoSecret = r.Cause(), errors.Is(r.ReadErr, record.ErrSealed), errors.Is(r.ReadErr, record.ErrSecretMissing)
		v.LatestFailure = v.Failure
		return v
	}
	v.HTTP, v.Label, v.Host, v.Attempts, v.Failure = r.Kind == record.KindHTTP, r.Label, r.Host, r.Attempts, r.Cause()
	v.Started, v.Age, v.Expires = r.Started.UTC(), time.Since(r.Started), time.Now().Add(r.TTL).UTC()
	v.ProviderKey, v.Notes, v.LatestFailure, v.returns = r.Provider.Key(id), r.NotesByName(), r.LatestCause(), returnsOf(r.Returns, r.Result)
	v.Unfinished, v.InSteps, v.Rejected = r.Unfinished(), r.Mode == record.InSteps, r.State == record.Rejected
	v.NotKept, v.Sealed = r.State.Ended() && r.Result == r.Kind.NotKept(), r.HasSealedAnswer()
	v.TakesRejection, v.Answer = r.TakesRejection(), earlierAnswer(r)
	if job := r.Job; job != nil {
		v.Job, v.returns = jobViewOf(id, r), returnsOf(r.Returns, job.Result)
		v.Unfinished, v.NotKept = v.Unfinished && !job.Ended, job.Ended && job.Abort == nil && job.Result == "" && !r.InProgress()
		if r.HasOpenJob() {
			v.Failure = v.LatestFailure // as once.Inspect has it
		}
		if r.HasOpenJob() && r.CurrentJob().LastFailure == "" {
			v.LatestFailure = "" // it has been seen to
		}
		v.Due = v.Job.NextAttempt
	}
	if ending, ended := r.History.Ending(); ended && v.Condition == "" {
		v.Ended = ending.At.UTC()
	}
	if v.Vacant = r.Vacant(); v.State == once.Aborted {
		v.AbortCause = abortCause(r)
	}
	for i, step := range r.Steps {
		v.Steps = append(v.Steps, stepViewOf(id, r, step, v.Unfinished))
		if operator.IsCalling(stored, step) {
			v.Steps[i].State = once.Running
		}
	}
	return v
}

func earlierAnswer(r *record.Record) decision {
	given, ok := guard.DecodeAnswer([]byte(r.GivenResult()))
	if !ok {
		return decision{Status: "200", ContentType: "application/json"}
	}
	header := http.Header{}
	guard.Apply(header, given.Header)
	return decision{Status: json.Number(strconv.Itoa(given.Status)), ContentType: header.Get("Content-Type")}
}

func actionsOn(r *record.Record) []string {
	actions := []string{}
	if errors.Is(r.ReadErr, record.ErrSealed) || errors.Is(r.ReadErr, record.ErrNewer) || r.InProgress() || r.Vacant() {
		return actions
	}
	if !r.Unreadable() && r.TakesResult() {
		actions = append(actions, settle)
	}
	if !r.HasOpenJob() {
		return append(actions, forget)
	}
	return actionsOnJob(actions, r)
}

// Can reports whether an action on the whole record is on offer.
func (v view) Can(action string) bool { return slices.Contains(v.Actions, action) }

// Noun says what the record belongs to.
func (v view) Noun() string {
	switch {
	case v.HTTP:
		return "request"
	case v.Job != nil:
		return "job"
	}
	return "work"
}

// Title is what people know the record by.
func (v view) Title() string {
	switch {
	case v.HTTP:
		return cmp.Or(v.Label, v.Key)
	case v.Job != nil:
		return v.Job.Name + " " + v.Job.Key
	}
	return v.Key
}

// Badge is the condition of unfinished work, or else how the work has ended.
func (v view) Badge() string {
	switch {
	case v.Condition != "":
		return string(v.Condition)
	case v.Job != nil && v.Job.Cancelled:
		return "cancelled"
	case v.Rejected && v.State == once.Done:
		return "rejected"
	}
	return string(v.State)
}

// Remarks say in a few words each what the badge does not.
func (v view) Remarks() (remarks []string) {
	switch step := v.Doubtful(); {
	case step != nil && (step.DecodeError != "" || step.NotKept):
		remarks = append(remarks, "a step's result is unreadable")
	case step != nil && step.State != once.Running, v.State == once.InDoubt && !v.InSteps:
		remarks = append(remarks, "in doubt")
	case v.Condition == record.JobNeedsPerson && v.RejectedStep() != nil && v.RejectedStep().Undoes != "":
		remarks = append(remarks, "an undo was rejected")
	case v.Job == nil && v.State == once.Interrupted:
		remarks = append(remarks, "waits for a retry")
	}
	if v.OpenJob() {
		remarks = append(remarks, v.Job.remarks(v.Attempts)...)
	}
	if v.Retrying {
		remarks = append(remarks, "being retried now")
	}
	return remarks
}

// Trouble is the failure for a row. A provider's rejection says more to an operator than the job's error about it.
func (v view) Trouble() string {
	if step := v.RejectedStep(); step != nil && v.OpenJob() && (v.Job.Rejected || step.Undoes != "") {
		return step.Failure
	}
	return cmp.Or(v.AbortCause, v.LatestFailure)
}

// Group is the condition that the tiles count it under.
func (v view) Group() record.Condition { return operator.GroupOf(v.Condition) }
