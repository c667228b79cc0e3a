package console

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
)

// view is a record without its answer and results. In JSON it is a once.Record and a revision.
type view struct {
	once.Record
	Revision string `json:"revision"`
	// These stand in for the Record's, so that an unreadable one shows no times.
	Started time.Time `json:"started,omitzero"`
	Expires time.Time `json:"expires,omitzero"`

	Unfinished bool `json:"-"`
	InSteps    bool `json:"-"`
	Rejected   bool `json:"-"`
	NotKept    bool `json:"-"` // it has ended, and has no answer for a retry
	Sealed     bool `json:"-"` // it has an answer that only a retry can open
	Unopened   bool `json:"-"` // it is unreadable because its seal does not open
	HasJob     bool `json:"-"` // of once.Define
	OpenJob    bool `json:"-"` // that has not ended
	Undoing    bool `json:"-"` // and is to be undone

	AbortCause string `json:"-"`
}

func viewOf(id string, r *record.Record) view {
	v := view{Record: once.Record{Key: id, State: once.State(r.Status())}, Revision: r.Revision()}
	if r.Unreadable() {
		v.Failure, v.Unopened = r.Cause(), errors.Is(r.Flaw, record.ErrSealed)
		return v
	}
	v.HTTP, v.Label, v.Host, v.Attempts, v.Failure = r.Kind == record.KindHTTP, r.Label, r.Host, r.Attempts, r.Cause()
	v.Started, v.Age, v.Expires = r.Started.UTC(), time.Since(r.Started), time.Now().Add(r.TTL).UTC()
	v.ProviderKey, v.Notes = r.Provider.Key(id), r.NotesByName()
	v.Unfinished, v.InSteps, v.Rejected = r.Unfinished(), r.Mode == record.InSteps, r.State == record.Rejected
	v.NotKept, v.Sealed = r.State.Ended() && r.Payload == r.Kind.NotKept(), r.HasSealedAnswer()
	if job := r.Job; job != nil {
		v.HasJob, v.OpenJob, v.Undoing = true, !job.Ended, !job.Ended && job.Abort != nil
		v.Unfinished, v.NotKept = v.Unfinished && v.OpenJob, job.Ended && job.Abort == nil && job.Result == "" && !r.InProgress()
		if job.Abort != nil {
			v.AbortCause = job.Abort.Cause.Text
		}
	}
	for _, step := range r.Steps {
		v.Steps = append(v.Steps, once.StepRecord{Name: step.Name, State: once.State(r.StatusOf(step)), ProviderKey: r.Provider.StepKey(id, step), Failure: step.Failure()})
	}
	return v
}

// Noun says what the record belongs to.
func (v view) Noun() string {
	if v.HTTP {
		return "request"
	}
	return "job"
}

// DoubtfulStep returns the name of the first step that needs the operator, if one does.
func (v view) DoubtfulStep() string {
	for _, step := range v.Steps {
		if step.State == once.InDoubt {
			return step.Name
		}
	}
	return ""
}

func words(state once.State) string { return strings.ReplaceAll(string(state), "_", " ") }

// span words a duration in its largest unit.
func span(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprint(max(int(d.Seconds()), 0), " s")
	case d < 2*time.Hour:
		return fmt.Sprint(int(d.Minutes()), " min")
	case d < 48*time.Hour:
		return fmt.Sprint(int(d.Hours()), " h")
	}
	return fmt.Sprint(int(d.Hours()/24), " days")
}
