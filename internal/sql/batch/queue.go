// Package batch gathers calls that come together, so that one statement can serve them all.
//
// A statement's cost is mostly its round trip and its commit, and hardly depends on how many rows it has. A Queue
// sets no timer to collect calls. A call to an idle queue yields the processor once, and then leaves, alone if need be.
// Calls that arrive meanwhile wait, and leave together as soon as the earlier ones are over. So sets grow with the load.
//
// By default sets go one after another, in the order of their calls. Two settings let them overlap. With SideBySide,
// gathering begins only once there is a crowd. With MaxWait, a set that is slow holds up no later call for long.
package batch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrWithdrawn is for a caller whose context has ended while its call still waited.
var ErrWithdrawn = errors.New("the call has not been sent, and never will be")

// AbandonedError is for a caller whose context has ended after its call's set had left.
type AbandonedError struct {
	// Over is closed once the set has its results. Until then it may not even have reached the database.
	Over <-chan struct{}
}

func (AbandonedError) Error() string { return "the call's set has left, and has no results yet" }

// Queue gathers calls of one kind. Its exported fields are set before the first call.
type Queue[Req, Res any] struct {
	// Send serves a set. It returns a result for each request that came through Do.
	// The context is the caller's if the set is one call of Do, and otherwise never ends.
	Send func(ctx context.Context, set []Req) []Res
	// Compare, if set, sorts each set. Statements that lock their rows in one order cannot deadlock.
	Compare func(a, b Req) int

	MaxCalls int // in one set
	// Size may be nil. The sizes in a set of several add up to at most MaxSize.
	Size    func(Req) int
	MaxSize int

	// SideBySide is how many calls must be under way before the next ones wait. It is at least one.
	SideBySide int
	// MaxWait, unless zero, is how long calls wait for earlier sets.
	MaxWait time.Duration
	// Grace is how long a caller whose context has ended still waits for a set that has left.
	Grace time.Duration
	// Closed ends the goroutine that the queue keeps for its next set. The queue still takes calls afterwards.
	Closed <-chan struct{}

	hasSpare atomic.Bool // a goroutine waits for a set; a new one would have to grow its stack

	mu      sync.Mutex
	waiting []*call[Req, Res]
	sending int // calls in the sets that have left in this epoch, and are not over
	epoch   int // a new one begins when calls have waited for MaxWait
	overdue *time.Timer
	toSpare chan set[Req, Res]
}

type call[Req, Res any] struct {
	request Req
	// ready is nil unless a caller waits. It is closed once result is set, or alone is.
	ready  chan struct{}
	result Res
	alone  *set[Req, Res] // the call is a set of one, which its caller must send
}

type set[Req, Res any] struct {
	calls []*call[Req, Res]
	epoch int
}

// Add queues requests whose results nobody waits for. It does not block.
func (q *Queue[Req, Res]) Add(requests ...Req) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, request := range requests {
		q.waiting = append(q.waiting, &call[Req, Res]{request: request})
	}
	q.dispatch()
}

// Do returns a request's result. It fails only with ErrWithdrawn or an AbandonedError.
func (q *Queue[Req, Res]) Do(ctx context.Context, request Req) (result Res, err error) {
	c := &call[Req, Res]{request: request, ready: make(chan struct{})}
	q.mu.Lock()
	if q.waiting = append(q.waiting, c); len(q.waiting) == 1 { // any later call leaves with this one
		q.yieldAndDispatch()
	}
	q.mu.Unlock()

	select {
	case <-c.ready:
	case <-ctx.Done():
		if err := q.leave(c); err != nil {
			return result, err
		}
	}
	if c.alone != nil {
		defer q.finish(*c.alone)
		return q.Send(ctx, []Req{request})[0], nil
	}
	return c.result, nil
}

// yieldAndDispatch first lets the goroutines that are ready to run make their calls. A worker's jobs begin together,
// and the callers of one set go on together, and their next calls would otherwise leave one by one. Its caller holds mu.
func (q *Queue[Req, Res]) yieldAndDispatch() {
	if q.hasRoom() {
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
	q.dispatch()
}

func (q *Queue[Req, Res]) hasRoom() bool { return q.sending < max(q.SideBySide, 1) }

// leave returns nil if c becomes ready after all.
func (q *Queue[Req, Res]) leave(c *call[Req, Res]) error {
	q.mu.Lock()
	at, isAlone := slices.Index(q.waiting, c), c.alone != nil
	if at >= 0 {
		q.waiting = slices.Delete(q.waiting, at, at+1)
	}
	q.mu.Unlock()
	switch {
	case at >= 0:
		return ErrWithdrawn
	case isAlone:
		return nil
	}
	select {
	case <-c.ready:
		return nil
	case <-time.After(q.Grace):
		return AbandonedError{c.ready}
	}
}

// dispatch starts the sets that may leave now. Its caller holds mu.
func (q *Queue[Req, Res]) dispatch() {
	for next, ok := q.next(); ok; next, ok = q.next() {
		if q.toSpare == nil {
			q.toSpare = make(chan set[Req, Res])
		}
		select {
		case q.toSpare <- next:
		default:
			go q.serve(next)
		}
	}
}

// next returns a set that may leave now, and needs a goroutine. Its caller holds mu.
func (q *Queue[Req, Res]) next() (_ set[Req, Res], ok bool) {
	for len(q.waiting) > 0 && q.hasRoom() {
		next := q.take()
		first := next.calls[0]
		if len(next.calls) > 1 || first.ready == nil {
			return next, true
		}
		first.alone = &next
		close(first.ready)
	}
	if len(q.waiting) > 0 && q.MaxWait > 0 && q.overdue == nil {
		q.limitWait()
	}
	return set[Req, Res]{}, false
}

// take removes as many of the oldest calls as fit in a set.
func (q *Queue[Req, Res]) take() set[Req, Res] {
	n := min(len(q.waiting), q.MaxCalls)
	for i, size := 0, 0; i < n && q.Size != nil; i++ {
		if size += q.Size(q.waiting[i].request); size > q.MaxSize {
			n = max(i, 1)
		}
	}
	calls := slices.Clone(q.waiting[:n])
	clear(q.waiting[:n])
	q.waiting, q.sending = q.waiting[n:], q.sending+n
	if q.overdue != nil {
		q.overdue.Stop()
		q.overdue = nil
	}
	return set[Req, Res]{calls, q.epoch}
}

// limitWait lets all who wait leave, and stops counting the sets that are under way, unless another leaves within MaxWait.
func (q *Queue[Req, Res]) limitWait() {
	var timer *time.Timer
	timer = time.AfterFunc(q.MaxWait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.overdue != timer {
			return
		}
		for q.overdue = nil; len(q.waiting) > 0; q.dispatch() {
			q.sending, q.epoch = 0, q.epoch+1
		}
	})
	q.overdue = timer
}

// finish lets the next set follow one that a caller has sent.
func (q *Queue[Req, Res]) finish(over set[Req, Res]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.forget(over)
	q.dispatch()
}

func (q *Queue[Req, Res]) forget(over set[Req, Res]) {
	if over.epoch == q.epoch {
		q.sending -= len(over.calls)
	}
}

// serve sends one set after another.
func (q *Queue[Req, Res]) serve(current set[Req, Res]) {
	for more := true; more; {
		q.send(current.calls)
		q.mu.Lock()
		q.forget(current)
		current, more = q.next()
		q.dispatch()
		q.mu.Unlock()
		if !more {
			current, more = q.awaitSet()
		}
	}
}

func (q *Queue[Req, Res]) send(calls []*call[Req, Res]) {
	if q.Compare != nil {
		slices.SortStableFunc(calls, func(a, b *call[Req, Res]) int { return q.Compare(a.request, b.request) })
	}
	requests := make([]Req, len(calls))
	for i, c := range calls {
		requests[i] = c.request
	}
	results := q.Send(context.Background(), requests)
	for i, c := range calls {
		if c.ready != nil {
			c.result = results[i]
			close(c.ready)
		}
	}
}

// awaitSet makes its goroutine the spare one, unless the queue has one.
func (q *Queue[Req, Res]) awaitSet() (next set[Req, Res], ok bool) {
	if q.hasSpare.Swap(true) {
		return next, false
	}
	defer q.hasSpare.Store(false)
	select {
	case next = <-q.toSpare:
		return next, true
	case <-q.Closed:
		return next, false
	}
}
