// Package pending keeps the writes that a store must send again: the endings of work, and the
// undoing of claims that may have landed though their callers were told otherwise.
package pending

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	firstRetry = 25 * time.Millisecond
	lastRetry  = time.Second
	// An undo that has landed is repeated for repeatTime, at intervals that grow to lastRepeat.
	repeatTime = time.Minute
	lastRepeat = 5 * time.Second

	// UndoRetryFor is how long it is worth trying to undo a claim.
	UndoRetryFor = 24 * time.Hour

	// maxBytes stops only writes of more than smallWrite.
	maxBytes   = 256 << 20
	smallWrite = 4 << 10
)

// Write is a change that must reach the store sooner or later.
type Write struct {
	Key      string
	Record   string // the id of the record that it changes, for the log; empty for a lock
	Replaces string // the start of the value that it replaces
	Size     int
	RetryFor time.Duration // how long it is worth trying

	// Send makes one try without blocking, and calls done on another goroutine. A repeat has landed before.
	Send func(repeat bool, done func(error))
	// Shrink, if set, is called when memory is short. It returns the new Size.
	Shrink func() int
	// Done, if set, hears once that the write has landed, or why it was given up.
	Done func(error)
}

// entry is a Write in the queue. Its fields are guarded by Queue.mu.
type entry struct {
	Write
	ordered     bool // it waits for the key's earlier ordered writes
	repeats     bool // it is sent again after it has landed
	outstanding bool // it has yet to land
	until       time.Time
	delay       time.Duration
	alarm       alarm.Alarm
	tried       chan struct{} // closed when the current or next try ends; nil if there will be none
}

// Queue retries writes at growing intervals.
type Queue struct {
	reporter *report.Reporter
	label    string
	timeout  time.Duration
	limit    int64
	retries  alarm.Clock

	count       atomic.Int64  // of the entries
	removed     atomic.Uint64 // how many have ever left
	outstanding atomic.Int64  // writes yet to land, and calls that may leave such a write

	mu     sync.Mutex
	byKey  map[string][]*entry // oldest first
	bytes  int
	closed bool
}

// New returns a queue of up to limit writes, for a store whose calls end within timeout and whose events have label.
func New(reporter *report.Reporter, label string, timeout time.Duration, limit int64) *Queue {
	return &Queue{reporter: reporter, label: label, timeout: timeout, limit: limit, byKey: map[string][]*entry{}}
}

// Full reports whether the store must refuse new claims, so that there is room for the writes of those under way.
func (q *Queue) Full() bool { return q.count.Load() >= q.limit/2 }

// Expect makes Close wait for a call that may leave a write, until Arrived is called.
func (q *Queue) Expect() { q.outstanding.Add(1) }

// Arrived ends an Expect.
func (q *Queue) Arrived() { q.outstanding.Add(-1) }

// Persist calls try, and queues the write that later returns unless that succeeds.
// Such writes to one key keep their order. They end work that was admitted, so Full bounds their number, and the limit does not.
func (q *Queue) Persist(key string, try func() (landed bool), later func() Write) {
	q.Expect()
	defer q.Arrived()
	q.mu.Lock()
	ahead := q.firstOrdered(key)
	q.mu.Unlock()
	if ahead == nil && try() {
		return
	}
	e := &entry{Write: later(), ordered: true}
	q.enqueue(e)
	if ahead != nil {
		ctx, cancel := context.WithTimeout(context.Background(), q.timeout)
		defer cancel()
		q.flush(ctx, []*entry{ahead, e})
	}
}

// Postpone sends w in the background until it lands.
func (q *Queue) Postpone(w Write) { q.enqueue(&entry{Write: w}) }

// Undo is Postpone, and then repeats w for a while, because what it undoes may still be on its way.
func (q *Queue) Undo(w Write) { q.enqueue(&entry{Write: w, repeats: true}) }

func (q *Queue) enqueue(e *entry) {
	q.emit(report.OutcomeWriteDeferred)
	e.alarm.Ringer = alarm.Func(func() { q.retry(e) })
	kept := q.add(e)
	if !kept && e.Shrink != nil && e.Size > smallWrite {
		e.Size = e.Shrink()
		kept = q.add(e)
	}
	if !kept {
		q.conclude(e, fmt.Errorf("%w: the store is closed or holds too many pending writes", outage.ErrUnavailable))
	}
}

func (q *Queue) add(e *entry) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.count.Load() >= q.limit && !e.ordered || e.Size > smallWrite && q.bytes+e.Size > maxBytes {
		return false
	}
	e.repeats = e.repeats && q.count.Load() < q.limit/4 // one try for each beats many for some
	e.outstanding, e.until, e.tried = true, time.Now().Add(e.RetryFor), make(chan struct{})
	if !e.ordered || q.firstOrdered(e.Key) == nil {
		q.retries.Set(&e.alarm, time.Now())
	}
	q.byKey[e.Key] = append(q.byKey[e.Key], e)
	q.bytes += e.Size
	q.count.Add(1)
	q.outstanding.Add(1)
	return true
}

func (q *Queue) retry(e *entry) {
	repeat := !e.outstanding // no other try of e is under way, so its fields stand still
	e.Send(repeat, func(err error) {
		if q.reschedule(e, err) {
			q.conclude(e, err)
			q.outstanding.Add(-1)
		}
	})
}

// reschedule plans e's next try, if any. It reports whether e has just stopped being outstanding.
func (q *Queue) reschedule(e *entry, err error) (concluded bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	close(e.tried)
	e.tried = nil
	if q.closed {
		return false
	}
	now := time.Now()
	over := now.After(e.until) || errors.Is(err, outage.ErrClosed)
	concluded = e.outstanding && (err == nil || over)
	if concluded {
		e.outstanding = false
		over = over || !e.repeats
		e.until, e.delay = now.Add(repeatTime), 0
	}
	if over {
		q.remove(e)
		return concluded
	}
	longest := lastRepeat
	if e.outstanding {
		longest = lastRetry
	}
	e.delay, e.tried = min(max(2*e.delay, firstRetry), longest), make(chan struct{})
	q.retries.Set(&e.alarm, now.Add(e.delay))
	return concluded
}

func (q *Queue) remove(e *entry) {
	q.removed.Add(1)
	q.count.Add(-1)
	q.bytes -= e.Size
	q.byKey[e.Key] = slices.DeleteFunc(q.byKey[e.Key], func(other *entry) bool { return other == e })
	if len(q.byKey[e.Key]) == 0 {
		delete(q.byKey, e.Key)
	}
	if next := q.firstOrdered(e.Key); e.ordered && next != nil {
		q.retries.Set(&next.alarm, time.Now())
	}
}

func (q *Queue) firstOrdered(key string) *entry {
	for _, e := range q.byKey[key] {
		if e.ordered {
			return e
		}
	}
	return nil
}

func (q *Queue) conclude(e *entry, err error) {
	if err == nil {
		q.emit(report.OutcomeWriteLanded)
	} else {
		q.emit(report.OutcomeWriteDropped)
	}
	if err != nil && e.Record != "" {
		q.reporter.Log(report.Each, slog.LevelError, "gave up a write to a record, which may be left in doubt", "id", e.Record, "error", err)
	}
	if e.Done != nil {
		e.Done(err)
	}
}

func (q *Queue) emit(outcome string) {
	q.reporter.Emit(event.Event{Kind: event.KindStore, Outcome: outcome, Label: q.label})
}
