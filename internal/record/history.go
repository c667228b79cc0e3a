package record

import (
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/history"
)

// A step's call is saved with the step, so the history costs no write of its own. Whoever next stores the record as a
// whole moves the calls into its History.

// Call is the latest call of a job's step, until the record's history has it.
type Call struct {
	Began, Ended time.Time // Ended is zero if it has not returned
	Waits        bool      // it has returned RetryAfter
}

// Story returns the history as an operator is to see it, with the calls that only the steps have so far.
func (r *Record) Story() history.History {
	return r.History.With(r.calls(r.InProgress())...)
}

// Note moves the steps' calls into the history, and adds entries after them. No step may be running.
func (r *Record) Note(entries ...history.Entry) {
	calls := r.calls(false)
	if calls != nil {
		r.Steps = WithoutCalls(r.Steps)
	}
	for _, e := range entries {
		e.Text = historyText(e.Text)
		calls = append(calls, e)
	}
	r.History = r.History.With(calls...)
}

// WithoutCalls is for steps whose calls a history has.
func WithoutCalls(steps []Step) []Step {
	return mapSteps(steps, func(s Step) Step {
		s.Call = Call{}
		return s
	})
}

func (r *Record) calls(inProgress bool) (entries []history.Entry) {
	for _, s := range r.Steps {
		if s.Call.Began.IsZero() {
			continue
		}
		e := history.Entry{Event: history.StepFailed, At: s.Call.Began, Until: s.Call.Ended, Step: s.Name, Text: historyText(s.Failure())}
		switch {
		case s.State == StepDone:
			e.Event = history.StepDone
		case s.State == StepBegun && inProgress:
			e.Event = history.StepRunning
		case s.State == StepBegun:
			e.Event = history.StepInDoubt
		case s.Spent:
			e.Event = history.StepRejected
		case s.Call.Waits:
			e.Event = history.StepWaiting
		}
		entries = append(entries, e)
	}
	slices.SortStableFunc(entries, func(a, b history.Entry) int { return a.At.Compare(b.At) })
	return entries
}

func historyText(text string) string { return clip(text, history.MaxText) }

// NoteEnding is for the record whose job has just ended.
func (r *Record) NoteEnding(now time.Time) {
	ending := history.Entry{Event: history.Done, At: now}
	if abort := r.Job.Abort; abort != nil {
		ending.Event, ending.Text = history.Aborted, abort.Cause.Text
	}
	r.Note(ending)
}

// WithDecision returns the record on which an operator's transition is to be made.
func (r *Record) WithDecision(decision history.Entry) *Record {
	noted := r.AfterLapse()
	decision.By = historyText(decision.By)
	noted.Note(decision)
	return &noted
}

// Absent reports whether an operator is told that there is no record. A vacant one may still tell of a job that was undone.
func (r *Record) Absent() bool { return r.Vacant() && !r.wasGivenUp() }

// wasGivenUp reports whether the latest job of a request that has been answered was aborted or withdrawn.
func (r *Record) wasGivenUp() bool {
	ending, ended := r.History.Ending()
	return ended && r.Job == nil && (r.State == Free || r.State == Rejected) && (ending.Event == history.Aborted || ending.Event == history.Withdrawn)
}
