// Package history is the bounded list of what has happened to a record. It is for people: no rule rests on it.
package history

import (
	"slices"
	"time"
)

// The bounds of a history. Past MaxEntries it keeps the first keptFirst and the last, with an Omitted between.
const (
	MaxEntries = 64
	MaxText    = 400 // bytes

	keptFirst = 16
	// keptEarlier is how many endings and decisions of earlier inputs or runs are kept.
	keptEarlier = 10
)

// Event is what has happened. Back ends store its values.
type Event byte

// The events of a job, of a step's call, and an operator's decisions.
const (
	Accepted  Event = 'a'
	Replaced  Event = 'r' // newer input has taken the place of the run's
	Failed    Event = 'f' // an attempt has
	Died      Event = 'k' // an attempt was found dead, or given up
	Waiting   Event = 'w' // an attempt has returned RetryAfter
	Woken     Event = 'n'
	Aborting  Event = 'b' // the job has decided to undo itself
	Done      Event = 'd'
	Aborted   Event = 'x'
	Withdrawn Event = 'v' // its request was refused before the job had an effect

	StepDone     Event = 'D'
	StepRejected Event = 'R'
	StepFailed   Event = 'F' // without an effect
	StepWaiting  Event = 'W' // the same, with RetryAfter
	StepInDoubt  Event = 'U'
	StepRunning  Event = 'G' // it is shown, and never stored

	Cancelled     Event = 'c'
	Settled       Event = 's'
	StepSettled   Event = 'S'
	StepForgotten Event = 'O'
	TriedNow      Event = 't'

	Omitted Event = 'o' // it stands for entries that were dropped
)

var names = map[Event]string{
	Accepted: "accepted", Replaced: "replaced", Failed: "failed", Died: "died", Waiting: "waiting", Woken: "woken",
	Aborting: "aborting", Done: "done", Aborted: "aborted", Withdrawn: "withdrawn",
	StepDone: "step_done", StepRejected: "step_rejected", StepFailed: "step_failed", StepWaiting: "step_waiting",
	StepInDoubt: "step_in_doubt", StepRunning: "step_running",
	Cancelled: "cancelled", Settled: "settled", StepSettled: "step_settled", StepForgotten: "step_forgotten", TriedNow: "tried_now",
	Omitted: "omitted",
}

// String returns the event's public name, which is empty for one of a later release.
func (e Event) String() string { return names[e] }

// IsEnding reports whether a job is over after the event.
func (e Event) IsEnding() bool { return e == Done || e == Aborted || e == Withdrawn || e == Settled }

// IsDecision reports whether the event is an operator's.
func (e Event) IsDecision() bool {
	return e == Cancelled || e == Settled || e == StepSettled || e == StepForgotten || e == TriedNow
}

// repeats reports whether the event may come again and again while a job gets no further.
func (e Event) repeats() bool {
	return slices.Contains([]Event{Replaced, Failed, Died, Waiting, Woken, StepFailed, StepWaiting, StepInDoubt}, e)
}

// Entry is one event, or several that are alike.
type Entry struct {
	Event Event
	// At is when it happened or its call began, by the clock of that server. Until is when its call ended or it
	// last happened, and may be zero.
	At, Until time.Time
	Repeats   int    // how often it happened again; for Omitted, how many entries were dropped
	Step      string // the stored name
	Text      string // a failure, a cause, or the reason for a decision
	By        string // who decided; empty for the application
}

// History is in order of time. Records share it, so its methods change only copies.
type History []Entry

// With returns the history and further entries. One that only repeats an entry since the last progress is counted there.
func (h History) With(entries ...Entry) History {
	if len(entries) == 0 {
		return h
	}
	h = append(make(History, 0, len(h)+len(entries)), h...)
	for _, e := range entries {
		if first := h.repeated(e); first != nil {
			first.Until, first.Repeats = e.last(), first.Repeats+1
		} else {
			h = append(h, e)
		}
	}
	if len(h) <= MaxEntries {
		return h
	}
	from := len(h) - (MaxEntries - keptFirst - 1)
	return slices.Replace(h, keptFirst, from, omitted(h[keptFirst:from]))
}

func (h History) repeated(e Entry) *Entry {
	for i := len(h) - 1; i >= 0 && h[i].Event.repeats(); i-- {
		if h[i].Event == e.Event && h[i].Step == e.Step && h[i].Text == e.Text {
			return &h[i]
		}
	}
	return nil
}

func (e Entry) last() time.Time {
	if e.Until.IsZero() {
		return e.At
	}
	return e.Until
}

func omitted(entries []Entry) Entry {
	gap := Entry{Event: Omitted, At: entries[0].At, Until: entries[len(entries)-1].last()}
	for _, e := range entries {
		if e.Event == Omitted {
			gap.Repeats += e.Repeats
		} else {
			gap.Repeats++
		}
	}
	return gap
}

// Anew returns the history of another input or run, which was accepted at that time. Of what came before, it keeps the
// latest endings and decisions.
func (h History) Anew(accepted time.Time) History {
	earlier := slices.DeleteFunc(slices.Clone(h), func(e Entry) bool { return !e.Event.IsEnding() && !e.Event.IsDecision() })
	return append(earlier[max(len(earlier)-keptEarlier, 0):], Entry{Event: Accepted, At: accepted})
}

// Ending returns how the latest input or run has ended, if it has.
func (h History) Ending() (ending Entry, ended bool) {
	for _, e := range slices.Backward(h) {
		if e.Event.IsEnding() || e.Event == Accepted {
			return e, e.Event != Accepted
		}
	}
	return ending, false
}
