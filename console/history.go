package console

import (
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// line is an entry of a history, as the page tells it.
type line struct {
	once.HistoryEntry
	Noun     string // of its Step, which is without an undo's prefix
	Decision bool
	Ending   bool
}

// chapter is the lines of one input or run, or of all those before the latest.
type chapter struct {
	Earlier bool
	Lines   []line
}

func entriesOf(story history.History) (entries []once.HistoryEntry) {
	for _, e := range story {
		entries = append(entries, once.HistoryEntry{
			Event: e.Event.String(), At: e.At.UTC(), Until: e.Until.UTC(), Repeats: e.Repeats, Step: e.Step, Text: e.Text, By: e.By,
		})
	}
	return entries
}

func chaptersOf(story history.History) []chapter {
	var lines []line
	latest, said := 0, ""
	for i, entry := range entriesOf(story) {
		event := story[i].Event
		l := line{HistoryEntry: entry, Noun: "step", Decision: event.IsDecision(), Ending: event.IsEnding()}
		if step, isUndo := strings.CutPrefix(l.Step, record.UndoPrefix); isUndo {
			l.Noun, l.Step = "undo of", step
		}
		if event == history.Accepted {
			latest = i
		}
		passesOn := l.Text == said || event == history.Failed && said != "" && strings.HasSuffix(l.Text, ": "+said)
		if passesOn && !l.Decision && !l.Ending { // the line before has the step's error
			l.Text = ""
		}
		lines, said = append(lines, l), entry.Text
	}
	return slices.DeleteFunc([]chapter{{true, lines[:latest]}, {false, lines[latest:]}}, func(c chapter) bool { return len(c.Lines) == 0 })
}

// toldToWait reports whether the step's failure is a RetryAfter. Only the history knows, which may have cut the text.
func toldToWait(r *record.Record, step record.Step) bool {
	return step.Failure() != "" && slices.ContainsFunc(r.Story(), func(e history.Entry) bool {
		return e.Event == history.StepWaiting && e.Step == step.Name && strings.HasPrefix(step.Failure(), e.Text)
	})
}

// Took words how long a call lasted, unless that is unknown or brief.
func (l line) Took() string {
	if l.Repeats > 0 || l.Until.Sub(l.At) < time.Second {
		return ""
	}
	return span(l.Until.Sub(l.At))
}

// Times is how often it happened.
func (l line) Times() int { return l.Repeats + 1 }

// Latest returns the last entry of an event, or nil.
func (v view) Latest(event string) *once.HistoryEntry {
	for i, e := range slices.Backward(v.History) {
		if e.Event == event {
			return &v.History[i]
		}
	}
	return nil
}
