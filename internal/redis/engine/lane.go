package engine

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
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

// lanes are a node's queues, so that new work never holds up work that is under way.
type lanes struct {
	ordinary *lane
	endings  *lane // takes the results and releases while ordinary has a backlog, unless its own is longer
	renewals *lane
	bulky    *lane
}

// allSenders is how many connections a node's lanes use at most.
const allSenders = 15

func newLanes(n *node) lanes {
	return lanes{
		ordinary: newLane(n, 5, maxBatchCalls),
		endings:  newLane(n, 5, maxBatchCalls),
		renewals: newLane(n, 3, maxBatchCalls),
		bulky:    newLane(n, 2, 1),
	}
}

func (ls *lanes) laneFor(c *callState) *lane {
	switch {
	case c.Purpose == Renewal:
		return ls.renewals
	case c.Bulky:
		return ls.bulky
	case c.Purpose == Ending && ls.ordinary.backlog.Load() && ls.endings.queued.Load() <= ls.ordinary.queued.Load():
		return ls.endings
	}
	return ls.ordinary
}

// resumeLanes adds senders for calls that wait behind stuck batches. Otherwise only a further call would add one.
func (ls *lanes) resumeLanes() {
	for _, l := range []*lane{ls.renewals, ls.endings, ls.ordinary, ls.bulky} {
		l.mu.Lock()
		if len(l.queue) > 0 && l.addSender(Now()) {
			l.dispatch()
		}
		l.mu.Unlock()
	}
}

// lane queues one kind of call for one node. There is no timer: a call leaves at
// once if a sender is free, and otherwise shares the next pipeline.
type lane struct {
	node       *node
	maxSenders int
	maxCalls   int // in a batch
	work       chan struct{}
	queued     atomic.Int64              // the length of queue
	busySince  atomic.Pointer[time.Time] // when queue was last empty; only the lane of endings notes it
	trip       atomic.Int64              // the shortest of roundTrips
	backlog    atomic.Bool               // a call that joins now has to wait for a round trip or more

	mu         sync.Mutex
	queue      []*batch
	spare      [][]entry // of batches that were sent, for the next ones
	senders    int
	roundTrips []time.Duration // the last ones; zero until there have been so many
	lastSize   int
	lastStart  time.Time
	lastAnswer time.Time
}

func newLane(n *node, maxSenders, maxCalls int) *lane {
	return &lane{node: n, maxSenders: maxSenders, maxCalls: maxCalls, work: make(chan struct{}), roundTrips: make([]time.Duration, maxSenders+1)}
}

// add puts c in a batch. If the caller is given and is alone, it sends the batch too.
func (l *lane) add(c *callState, caller context.Context) error { //nolint:revive // the context is optional
	l.mu.Lock()
	b := l.openBatch(c)
	if b == nil {
		l.backlog.Store(true)
		l.mu.Unlock()
		return outage.ErrOverloaded
	}
	c.batch, c.index = b, b.add(c.entry)
	alone := caller != nil && l.isQuiet() && c.index == 0
	needsSender := l.addSender(c.deadline.Add(-l.node.store.config.Timeout))
	if alone {
		l.pop()
	}
	l.mu.Unlock()

	if alone {
		b.sendAlone(caller)
		needsSender = !l.removeSender(b)
	}
	if needsSender {
		l.dispatch()
	}
	return nil
}

// isQuiet reports whether the one queued batch may be sent by its caller, over a connection that can be aborted.
func (l *lane) isQuiet() bool {
	return l.senders == 0 && l.lastSize <= 1 && len(l.queue) == 1 && l.node.pool.wrapped == nil
}

// openBatch returns nil if c is to be refused.
func (l *lane) openBatch(c *callState) *batch {
	for len(l.queue) > 0 && l.queue[0].ctx.Err() != nil {
		l.remove(0)
	}
	n := len(l.queue)
	joins := n > 0 && l.queue[n-1].takes(c)
	if c.Purpose.isNewWork() && l.refuses(c.Purpose, joins) {
		return nil
	}
	if joins {
		return l.queue[n-1]
	}
	var entries []entry
	if last := len(l.spare) - 1; last >= 0 {
		entries, l.spare = l.spare[last], l.spare[:last]
	}
	b := newBatch(l, c.deadline, entries)
	l.queue = append(l.queue, b)
	if l.queued.Add(1) == 1 && l == l.node.endings {
		l.busySince.Store(new(Now()))
	}
	if len(l.queue) >= l.maxSenders {
		l.backlog.Store(true)
	}
	return b
}

// refuses reports whether new work would wait too long: it must be answered in two thirds of the timeout.
// The senders share the batches ahead of it, and take one round trip for each.
func (l *lane) refuses(purpose Purpose, joinsLast bool) bool {
	ahead, trip, timeout := len(l.queue), time.Duration(l.trip.Load()), l.node.store.config.Timeout
	wait := timeout/3*2 - 2*trip // the batches under way take one round trip, and the batch itself another
	if joinsLast {
		ahead--
	}
	switch purpose {
	case Repeat:
		ahead *= 2
	case RecordClaim: // each is followed by an ending, which must not fail, so it leaves room for those
		// Work in steps waits among the endings once for each of its writes.
		if l.node.endings.hasStandingQueue(timeout/12) || l.node.bulky.queueTime() >= timeout/3 {
			return true
		}
		ahead, wait = ahead+int(l.node.endings.queued.Load()), min(wait, timeout/6)
	}
	return ahead >= maxQueuedBatches || ahead > 0 && trip > 0 && trip*time.Duration(ahead)/time.Duration(l.maxSenders) >= wait
}

// hasStandingQueue tells more work than the senders can do from a burst, which they soon work off.
func (l *lane) hasStandingQueue(threshold time.Duration) bool {
	return int(l.queued.Load()) >= 2*l.maxSenders && Now().Sub(*l.busySince.Load()) > threshold
}

// queueTime is how long the senders need for the batches that wait.
func (l *lane) queueTime() time.Duration {
	return time.Duration(l.trip.Load() * l.queued.Load() / int64(l.maxSenders))
}

// isMoving tells a Redis that is behind from one that is away.
func (l *lane) isMoving() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastAnswer) < l.node.store.config.Timeout/2
}

// withdraw takes back a call whose caller has gone, unless it has left.
func (l *lane) withdraw(b *batch, index int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !b.queued {
		return false
	}
	b.withdraw(index)
	if b.calls == 0 {
		l.remove(slices.Index(l.queue, b)).end()
	}
	return true
}

// addSender reports whether the queue needs another sender, and counts that sender in.
func (l *lane) addSender(now time.Time) bool {
	keepingUp := l.senders >= steadySenders && now.Sub(l.lastStart) < slowBatch && len(l.queue) < l.maxSenders
	if keepingUp || l.senders >= l.maxSenders {
		return false
	}
	l.senders++
	l.lastStart = now
	return true
}

func (l *lane) dispatch() {
	select {
	case l.work <- struct{}{}:
	default:
		go l.sender()
	}
}

// sender stays when the queue is empty, since a new goroutine would have to grow its stack again.
func (l *lane) sender() {
	for {
		for b := l.next(nil); b != nil; b = l.next(b) {
			b.send()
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

// next returns the batch to send after sent, which may be nil, or counts the sender out.
func (l *lane) next(sent *batch) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteSent(sent)
	l.dropLate()
	if len(l.queue) == 0 {
		l.senders--
		return nil
	}
	return l.pop()
}

// dropLate fails the batches that would not be answered in time. Sent all the same, they
// would take the place of those that could, and leave claims behind that have to be undone.
func (l *lane) dropLate() {
	trip, timeout := time.Duration(l.trip.Load()), l.node.store.config.Timeout
	needs := func(position int) time.Duration {
		return trip*time.Duration(position/l.maxSenders) + min(trip+trip/2, timeout/2)
	}
	if len(l.queue) == 0 || needs(len(l.queue)) < timeout/100 {
		return
	}
	now := Now()
	for position := 0; position < len(l.queue); {
		if l.queue[position].deadline.Sub(now) < needs(position) {
			l.remove(position).finish(outage.ErrOverloaded)
		} else {
			position++
		}
	}
}

// removeSender counts out a caller who has sent its own batch, unless work has arrived for its place.
func (l *lane) removeSender(sent *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteSent(sent)
	if len(l.queue) > 0 {
		return false
	}
	l.senders--
	return true
}

func (l *lane) pop() *batch {
	b := l.remove(0)
	l.lastSize, l.lastStart = b.calls, Now()
	return b
}

func (l *lane) remove(position int) *batch {
	b := l.queue[position]
	b.queued = false
	l.queued.Add(-1)
	l.queue = slices.Delete(l.queue, position, position+1)
	if len(l.queue) == 0 && l.backlog.Load() {
		l.backlog.Store(false)
	}
	return b
}

// noteSent remembers one more round trip than there are senders. The lane goes by the shortest, so
// one stall, which delays a batch of each sender, is not taken for slowness.
func (l *lane) noteSent(sent *batch) {
	if sent == nil {
		return
	}
	if sent.took > 0 {
		l.roundTrips, l.lastAnswer = append(slices.Delete(l.roundTrips, 0, 1), sent.took), sent.answeredAt
		l.trip.Store(int64(slices.Min(l.roundTrips)))
	}
	if len(l.spare) <= l.maxSenders { // callers read only the batch's answers
		clear(sent.entries)
		l.spare = append(l.spare, sent.entries[:0])
	}
}
