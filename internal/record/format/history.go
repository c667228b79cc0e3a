package format

import (
	"time"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// A history has a field for each entry, whose tag is the event. These are the fields of an entry and of a step's call,
// besides tagName for the step and tagText.
const (
	tagAt      = 'i'
	tagLasted  = 'e' // the milliseconds from tagAt until its end, plus one
	tagRepeats = 'c'
	tagBy      = 'b'
	tagWaits   = 'w'
)

func (b fields) span(from, until time.Time) fields {
	if b = b.time(tagAt, from); until.IsZero() {
		return b
	}
	return b.duration(tagLasted, time.Duration(max(until.UnixMilli()-from.UnixMilli(), 0)+1)*time.Millisecond)
}

func (d *decoder) until(from time.Time, content string) time.Time {
	return from.Add(d.duration(content) - time.Millisecond)
}

func (b fields) history(h history.History) fields {
	if h == nil {
		return b
	}
	var all [512]byte
	var one [128]byte
	entries := fields(all[:0])
	for _, e := range h {
		content := fields(one[:0]).span(e.At, e.Until).number(tagRepeats, e.Repeats)
		entries = entries.nested(byte(e.Event), content.text(tagName, e.Step).text(tagText, e.Text).text(tagBy, e.By))
	}
	return b.nested(tagHistory, entries)
}

func (d *decoder) history(entries string) (h history.History) {
	for entries != "" {
		event, rest := d.next(&entries)
		e := history.Entry{Event: history.Event(event)}
		for rest != "" {
			switch tag, content := d.next(&rest); tag {
			case tagAt:
				e.At = d.time(content)
			case tagLasted:
				e.Until = d.until(e.At, content)
			case tagRepeats:
				e.Repeats = d.number(content)
			case tagName:
				e.Step = content
			case tagText:
				e.Text = content
			case tagBy:
				e.By = content
			}
		}
		h = append(h, e)
	}
	return h
}

func (b fields) call(c record.Call) fields {
	if c.Began.IsZero() {
		return b
	}
	var room [48]byte
	return b.nested(tagCall, fields(room[:0]).span(c.Began, c.Ended).flag(tagWaits, c.Waits))
}

func (d *decoder) call(rest string) (c record.Call) {
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagAt:
			c.Began = d.time(content)
		case tagLasted:
			c.Ended = d.until(c.Began, content)
		case tagWaits:
			c.Waits = true
		}
	}
	return c
}
