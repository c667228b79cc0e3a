package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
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
	// These stand in for the Record's. An unreadable one shows no times.
	Started time.Time  `json:"started,omitzero"`
	Expires time.Time  `json:"expires,omitzero"`
	Steps   []stepView `json:"steps,omitempty"`

	Unfinished bool `json:"-"`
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

type stepView struct {
	once.StepRecord
	returns
	Actions []string `json:"actions"`
	Host    string   `json:"host,omitempty"`   // that began it, if it has not ended
	Undoes  string   `json:"undoes,omitempty"` // the name of a step
	// OnCancel is "undone" or "stands" for a job's step that has had an effect, or may have.
	OnCancel string `json:"on_cancel,omitempty"`
	// MayHaveHappened holds also if a retry has the means to find out.
	MayHaveHappened bool `json:"may_have_happened,omitempty"`
	NotKept         bool `json:"-"`

	needsPerson bool
	overruled   bool // its work has been settled as a whole
}

// jobView is of a job of once.Define.
type jobView struct {
	Name        string           `json:"name"`
	Key         string           `json:"key,omitempty"`       // a request's job has none
	Condition   record.Condition `json:"condition,omitempty"` // until it has ended
	Failures    int              `json:"failures"`
	NextAttempt time.Time        `json:"next_attempt,omitzero"`
	AbortCause  string           `json:"abort_cause,omitempty"`
	Cancelled   bool             `json:"cancelled,omitempty"`
	NoCancel    string           `json:"why_not_cancel,omitempty"`
	// These are known only on the record's own page, while the job waits for a worker.
	Behind   bool `json:"behind,omitempty"`
	Unserved bool `json:"unserved,omitempty"`

	Wait     time.Duration `json:"-"`
	Overlong bool          `json:"-"` // it is not in good hands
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
		if v.Job.Condition == record.JobDue && !r.Lapsed() {
			v.LatestFailure = "" // it has been seen to
		}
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
	if errors.Is(r.ReadErr, record.ErrSealed) || errors.Is(r.ReadErr, record.ErrNewer) || r.InProgress() {
		return actions
	}
	if !r.Unreadable() && r.TakesResult() {
		actions = append(actions, settle)
	}
	if !r.HasOpenJob() {
		return append(actions, forget)
	}
	if r.Job.Abort == nil && r.WhyNotCancel() == nil {
		actions = append(actions, cancel)
	}
	if r.Condition() == record.JobFailing {
		actions = append(actions, retry)
	}
	return actions
}

func jobViewOf(id string, r *record.Record) *jobView {
	job := &jobView{Name: r.Job.Name, Condition: r.Condition(), Failures: r.Job.Failures, Overlong: !r.InGoodHands()}
	if r.Kind == record.KindFunc {
		job.Key = record.JobKey(job.Name, id)
	}
	if job.Condition == record.JobFailing || job.Condition == record.JobDue {
		job.Wait = r.DueIn()
		job.NextAttempt = time.Now().Add(job.Wait).UTC()
	}
	if r.Job.Abort != nil {
		job.AbortCause, job.Cancelled = cmp.Or(r.Job.Abort.Cause.Text, "no cause was given"), r.Job.Abort.Cancelled
	} else if err := r.WhyNotCancel(); err != nil && !r.Job.Ended {
		job.NoCancel = sentence(err)
	}
	return job
}

func stepViewOf(id string, r *record.Record, step record.Step, unfinished bool) stepView {
	v := stepView{
		StepRecord: once.StepRecord{Name: step.Name, State: once.State(r.StatusOf(step)), ProviderKey: r.Provider.StepKey(id, step), Failure: step.Failure()},
		returns:    returnsOf(step.Returns, step.Result), Actions: []string{},
		needsPerson: r.NeedsOperator(step), MayHaveHappened: step.HasEffect() && step.State != record.StepDone, NotKept: step.State == record.StepDone && step.Result == "",
	}
	if step.State == record.StepBegun {
		v.Host = cmp.Or(step.Host, r.Host)
	}
	switch {
	case step.Undo == record.IsUndo:
		v.Undoes = strings.TrimPrefix(step.Name, record.UndoPrefix)
	case r.Job == nil, !step.HasEffect():
	case step.Undo == record.HasUndo:
		v.OnCancel = "undone"
	default:
		v.OnCancel = "stands"
	}
	if unfinished && step.TakesResult() && (v.Undoes == "" || step.State != record.StepDone) {
		v.Actions = append(v.Actions, settle)
	}
	if unfinished && (step.HasEffect() || step.State == record.StepFailed || step.Rejected) && !r.UndoHasBegun(step) {
		v.Actions = append(v.Actions, forget)
	}
	if v.Can(forget) && v.MayHaveHappened && r.Job != nil && r.Job.Abort == nil {
		if _, err := operator.OnCancelWithoutStep(r, step.Name); err == nil {
			v.Actions = append(v.Actions, cancel)
		}
	}
	v.overruled = v.MayHaveHappened && r.Status() == string(once.Done)
	return v
}

// Can reports whether an action on the whole record is on offer.
func (v view) Can(action string) bool { return slices.Contains(v.Actions, action) }

// Can is as on a view.
func (s stepView) Can(action string) bool { return slices.Contains(s.Actions, action) }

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

// Noun is as on a view.
func (s stepView) Noun() string {
	if s.Undoes != "" {
		return "undo"
	}
	return "step"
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

// Badge is the condition of unfinished work, as the tiles count it, or else how the work has ended.
func (v view) Badge() string {
	switch {
	case v.Condition != "":
		return string(v.Condition)
	case v.Job != nil && v.Job.Cancelled:
		return "cancelled"
	case v.Rejected && v.Job == nil:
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
	case v.Job == nil && v.State == once.Interrupted:
		remarks = append(remarks, "waits for a retry")
	}
	switch {
	case !v.OpenJob() || v.Job.AbortCause == "":
	case v.Job.Cancelled:
		remarks = append(remarks, "cancelled, and being undone")
	default:
		remarks = append(remarks, "aborted, and being undone")
	}
	if v.Retrying {
		remarks = append(remarks, "being retried now")
	}
	return remarks
}

// Badge is the state, unless the state would mislead.
func (s stepView) Badge() once.State {
	switch {
	case s.DecodeError != "":
		return once.Unreadable
	case s.overruled:
		return "settled_with_the_whole"
	case s.MayHaveHappened && s.State != once.Running:
		return once.InDoubt
	case s.State == once.Failed && s.Failure == "":
		return "forgotten"
	}
	return s.State
}

// OpenJob reports whether it has a job that has not ended.
func (v view) OpenJob() bool { return v.Job != nil && v.Job.Condition != "" }

// NeedsPerson reports whether no retry gets past the step.
func (s stepView) NeedsPerson() bool {
	return s.needsPerson && s.State == once.InDoubt || s.DecodeError != ""
}

// Doubtful returns the step that the operator should look at first, or nil.
func (v view) Doubtful() *stepView {
	for _, matters := range []func(stepView) bool{stepView.NeedsPerson, func(s stepView) bool { return s.MayHaveHappened }} {
		if at := slices.IndexFunc(v.Steps, matters); at >= 0 && v.Unfinished {
			return &v.Steps[at]
		}
	}
	return nil
}

// Step returns nil if there is none of that name.
func (v view) Step(name string) *stepView {
	if at := slices.IndexFunc(v.Steps, func(s stepView) bool { return s.Name == name }); at >= 0 {
		return &v.Steps[at]
	}
	return nil
}

// OnCancel returns the steps with that fate, last first, as they are undone. It leaves out one that is to be forgotten.
func (v view) OnCancel(fate, forgotten string) []stepView {
	steps := slices.DeleteFunc(slices.Clone(v.Steps), func(s stepView) bool { return s.OnCancel != fate || s.Name == forgotten })
	slices.Reverse(steps)
	return steps
}
