package engine

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

const (
	// steadySenders lets Redis work on one batch while the next is put together.
	// More would only make the batches smaller.
	steadySenders = 2
	// slowBatch is how long the newest batch may be under way before another
	// sender joins, so that a far or stuck connection does not hold the queue.
	slowBatch = 500 * time.Microsecond

	maxQueuedBatches = 1024
)

var errQueueFull = errors.New("too many calls are queued")

// lane queues one kind of call for one node. There is no timer: a call leaves at
// once if a sender is free, and otherwise shares the next pipeline.
type lane struct {
	node       *node
	maxSenders int
	maxCalls   int // in a batch
	maxQueue   int // in batches
	work       chan struct{}
	solo       *solo // may be nil

	mu        sync.Mutex
	queue     []*batch
	senders   int
	lastSize  int
	lastStart time.Time
}

func newLane(n *node, maxSenders, maxCalls, maxQueue int) *lane {
	return &lane{node: n, maxSenders: maxSenders, maxCalls: maxCalls, maxQueue: maxQueue, work: make(chan struct{})}
}

// add puts t in a batch. If the caller is given and is alone, it sends the batch too.
func (l *lane) add(t *ticket, caller context.Context) error { //nolint:revive // the context is optional
	l.mu.Lock()
	b := l.openBatch(t)
	if b == nil {
		l.mu.Unlock()
		return errQueueFull
	}
	t.batch, t.index = b, b.add(t.entry)
	alone := caller != nil && l.solo != nil && l.senders == 0 && l.lastSize <= 1 && len(l.queue) == 1 && t.index == 0
	hired := l.hire(t.deadline.Add(-l.node.store.config.Timeout))
	if alone {
		l.pop()
	}
	l.mu.Unlock()

	if alone {
		l.solo.send(caller, b)
		hired = !l.retire()
	}
	if hired {
		l.dispatch()
	}
	return nil
}

func (l *lane) openBatch(t *ticket) *batch {
	if n := len(l.queue); n > 0 && l.queue[n-1].takes(t, l.maxCalls) {
		return l.queue[n-1]
	}
	for len(l.queue) > 0 && l.queue[0].ctx.Err() != nil {
		l.shift()
	}
	if len(l.queue) >= l.maxQueue {
		return nil
	}
	expected := 1
	if l.lastSize > 8 || len(l.queue) > 0 {
		expected = l.maxCalls // cheaper than growing there
	}
	b := newBatch(l.node, t.deadline, expected)
	l.queue = append(l.queue, b)
	return b
}

// hire reports whether the queue needs another sender, and counts that sender in.
func (l *lane) hire(now time.Time) bool {
	if l.senders >= l.maxSenders || l.senders >= steadySenders && now.Sub(l.lastStart) < slowBatch {
		return false
	}
	l.senders++
	l.lastStart = now
	return true
}

// nudge helps calls that queued behind stuck batches and were followed by no others.
func (l *lane) nudge() {
	l.mu.Lock()
	hired := len(l.queue) > 0 && l.hire(Now())
	l.mu.Unlock()
	if hired {
		l.dispatch()
	}
}

func (l *lane) dispatch() {
	select {
	case l.work <- struct{}{}:
	default:
		go l.sender()
	}
}

// sender parks between spells of work, since a new goroutine would have to grow its stack again.
func (l *lane) sender() {
	for {
		for b := l.next(); b != nil; b = l.next() {
			b.send(l.node.client)
			if len(b.entries) > 1 {
				runtime.Gosched() // the callers just answered are about to fill the next batch
			}
		}
		select {
		case <-l.work:
		case <-l.node.life.Done():
			return
		}
	}
}

// next returns a batch to send, or counts the sender out.
func (l *lane) next() *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		l.senders--
		return nil
	}
	return l.pop()
}

// retire counts an inline sender out, unless work has arrived for its place.
func (l *lane) retire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) > 0 {
		return false
	}
	l.senders--
	return true
}

func (l *lane) pop() *batch {
	b := l.shift()
	l.lastSize, l.lastStart = len(b.entries), Now()
	return b
}

func (l *lane) shift() *batch {
	b := l.queue[0]
	last := copy(l.queue, l.queue[1:])
	l.queue[last] = nil
	l.queue = l.queue[:last]
	return b
}
