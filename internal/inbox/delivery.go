package inbox

import (
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Delivery is what a job's messages do to its record.
//
// The record must have been read before the messages, and is swapped before any is discarded. It remembers the starts
// that it has taken, so a start counts once though a server dies in between, or two deliver it together.
type Delivery struct {
	// Record is the record afterwards, or nil. It is the one that was found unless that is to be swapped.
	Record *record.Record
	// Delivered are to be discarded, and Kept are for later.
	Delivered, Kept []record.Message
	// Merged is a wake that stands for several of Delivered, and is to be posted before they go. It may be nil.
	// None of them could stand for the rest: it may have woken the job already, and be about to be discarded for that.
	Merged *record.Message
	// Wait is how long Kept can be left alone. It is zero while the job's owner is at work.
	Wait time.Duration
	// Refusals are why starts among Delivered came to nothing, though their callers were told otherwise.
	Refusals []error
	// Unreadable is a start that cannot be read here, if there is one. No start is delivered then, lest an older come last.
	Unreadable *record.Message
}

// Occasion is why messages are delivered.
type Occasion uint8

const (
	// OnArrival leaves input in the inbox, where later input replaces it more cheaply, until a run can begin with it.
	OnArrival Occasion = iota
	// OnDemand is before an attempt, and for whoever asks about the job. Input goes into the record if it can.
	OnDemand
)

// Plan decides on the messages of found, which may be nil. They are as Inbox.Messages returns them.
func Plan(found *record.Record, messages []record.Message, occasion Occasion, now time.Time) *Delivery {
	d := &Delivery{Record: found}
	var starts, wakes []record.Message
	for _, m := range messages {
		switch {
		case m.Start == nil:
			wakes = append(wakes, m)
		case found != nil && slices.Contains(found.Taken, m.Version):
			d.Delivered = append(d.Delivered, m)
		case m.Start.Unreadable():
			d.Unreadable = &m
			fallthrough
		default:
			starts = append(starts, m)
		}
	}
	switch {
	case starts == nil:
	case d.Unreadable != nil:
		d.keep(starts, record.FirstBackOff)
	case starts[0].Start.Job.Recurrence.Coalesces():
		d.coalesce(starts, occasion, len(messages) < record.MaxMessages, now)
	default:
		for _, m := range starts {
			d.start(m, now)
		}
	}
	if wakes != nil {
		d.wake(wakes, now)
	}
	if d.Record != found {
		d.Record.Taken = versionsOfStarts(d.Delivered)
	}
	return d
}

func versionsOfStarts(messages []record.Message) (versions []string) {
	for _, m := range messages {
		if m.Start != nil {
			versions = append(versions, m.Version)
		}
	}
	return versions
}

func (d *Delivery) keep(messages []record.Message, wait time.Duration) {
	if d.Kept == nil || wait < d.Wait {
		d.Wait = wait
	}
	d.Kept = append(d.Kept, messages...)
}

// keepForOpenRun relies on the attempt that ends the run to deliver. The wait matters only if that dies first.
func (d *Delivery) keepForOpenRun(messages []record.Message) {
	if d.Record.InProgress() {
		d.keep(messages, 0)
	} else {
		d.keep(messages, min(d.Record.DueIn(), record.LastBackOff))
	}
}

// start delivers that of a job which runs once, or is Unique.
func (d *Delivery) start(m record.Message, now time.Time) {
	switch unique := m.Start.Job.Recurrence != nil; {
	case unique && (d.Record.IsDuplicate(m.Start) || d.Kept != nil):
	case unique && d.Record != nil && d.Record.HasOpenJob(): // it was cancelled, and is being undone
		d.keepForOpenRun([]record.Message{m})
		return
	default:
		d.accept(m.Start, m.Age, now)
	}
	d.Delivered = append(d.Delivered, m)
}

func (d *Delivery) accept(start *record.Record, age time.Duration, now time.Time) (accepted bool) {
	next, err := record.OnStart(d.Record, start, age, now)
	if err != nil {
		d.Refusals = append(d.Refusals, err)
	}
	if next != nil {
		d.Record = next
	}
	return next != nil
}

// coalesce delivers starts of which only the newest has input that counts, and only the oldest a time that does.
// Unless they are complete, the newest may be missing.
func (d *Delivery) coalesce(starts []record.Message, occasion Occasion, complete bool, now time.Time) {
	oldest, newest := 0, len(starts)-1
	for i, m := range starts {
		if m.FirstAge > starts[oldest].FirstAge {
			oldest = i
		}
	}
	var telling []record.Message
	var delay time.Duration
	for i, m := range starts {
		delay = max(delay, m.Start.Job.Wait)
		if i == oldest || i == newest {
			telling = append(telling, m)
		} else {
			d.Delivered = append(d.Delivered, m)
		}
	}

	start, firstAge, open := starts[newest].Start, starts[oldest].FirstAge, d.Record != nil && d.Record.HasOpenJob()
	if open && !d.Record.Job.Triggered.IsZero() {
		firstAge = max(firstAge, now.Sub(d.Record.Job.Triggered))
	}
	debounce := min(start.Job.Recurrence.Quiet-starts[newest].Age, start.Job.Recurrence.Longest-firstAge)
	// A delay goes into the record at once, since in the inbox a later start would replace it.
	if delay -= firstAge; delay > max(debounce, 0) && (!open || delay > d.Record.DueIn()) {
		occasion = OnDemand
	}
	switch {
	case !complete:
		d.keep(telling, 0)
		return
	case open && (occasion == OnArrival || !d.Record.Replaceable()):
		d.keepForOpenRun(telling)
		return
	case open:
		d.Record = record.OnReplace(d.Record, start, now)
	case occasion == OnArrival && debounce > 0:
		d.keep(telling, debounce)
		return
	case !d.accept(start, firstAge, now):
		d.Delivered = append(d.Delivered, telling...)
		return
	}
	d.Delivered, d.Record.Job.Triggered = append(d.Delivered, telling...), now.Add(-firstAge)
	if debounce > d.Record.DueIn() {
		d.Record = record.AsPaused(*d.Record, record.Debounced, debounce, now)
	}
	if delay > d.Record.DueIn() {
		d.Record = record.AsPaused(*d.Record, record.Delayed, delay, now)
	}
}

func (d *Delivery) wake(wakes []record.Message, now time.Time) {
	if d.Record == nil || !d.Record.HasOpenJob() {
		d.Delivered = append(d.Delivered, wakes...)
		return
	}
	if woken := record.OnWake(d.Record, now); woken != nil {
		d.Record, d.Delivered = woken, append(d.Delivered, wakes...)
		return
	}
	if len(wakes) == 1 {
		d.keepForOpenRun(wakes)
		return
	}
	d.Merged, d.Delivered = &record.Message{Name: wakes[0].Name, ID: wakes[0].ID}, append(d.Delivered, wakes...)
}

// View returns the record as whoever asks about the job is to see it, or nil. It may be Unreadable.
func (d *Delivery) View() *record.Record {
	switch {
	case d.Unreadable != nil && (d.Record == nil || !d.Record.HasOpenJob()):
		return d.Unreadable.Start
	case d.Record == nil || versionsOfStarts(d.Kept) == nil:
		return d.Record
	}
	r := *d.Record
	r.RunFollows = true
	return &r
}

// Decide makes next, which is nil for no record, the outcome of the delivery. It is an operator's decision on the View.
// With drops, the input that waits is discarded too.
func (d *Delivery) Decide(next *record.Record, drops bool) {
	if d.Unreadable != nil && d.View() == d.Unreadable.Start { // the decision is to forget that, and not the record
		d.Delivered, d.Kept, d.Unreadable = append(d.Delivered, *d.Unreadable), nil, nil
		return
	}
	if drops {
		d.Delivered, d.Kept = append(d.Delivered, d.Kept...), nil
	}
	if d.Record = next; next != nil {
		next.Taken, next.RunFollows = versionsOfStarts(d.Delivered), false
	}
}

// Preview is the View of what the starts among messages would do to found.
func Preview(found *record.Record, messages []record.Message, now time.Time) *record.Record {
	starts := slices.DeleteFunc(slices.Clone(messages), func(m record.Message) bool { return m.Start == nil })
	return Plan(found, starts[:min(len(starts), record.MaxMessages-1)], OnDemand, now).View()
}
