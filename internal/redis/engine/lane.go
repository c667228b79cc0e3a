package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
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

var errOverloaded = errors.New("too many calls are queued")

// lanes are a node's queues, so that new work never holds up work that is under way.
type lanes struct {
	ordinary *lane
	endings  *lane // takes the results and releases while ordinary has a backlog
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

func (l *lanes) laneFor(t *callState) *lane {
	switch {
	case t.Purpose == Renewal:
		return l.renewals
	case t.bulky:
		return l.bulky
	case t.Purpose == Ending && l.ordinary.backlog.Load():
		return l.endings
	}
	return l.ordinary
}

// resumeLanes helps calls that queued behind stuck batches and were followed by no others.
func (l *lanes) resumeLanes() {
	for _, lane := range []*lane{l.renewals, l.endings, l.ordinary, l.bulky} {
		lane.resume()
	}
}

// lane queues one kind of call for one node. There is no timer: a call leaves at
// once if a sender is free, and otherwise shares the next pipeline.
type lane struct {
	node       *node
	maxSenders int
	maxCalls   int // in a batch
	work       chan struct{}
	backlog    atomic.Bool // a call that joins now has to wait for a round trip or more

	mu          sync.Mutex
	queue       []*batch
	senders     int
	recentTrips recentTrips
	lastSize    int
	lastStart   time.Time
}

func newLane(n *node, maxSenders, maxCalls int) *lane {
	return &lane{node: n, maxSenders: maxSenders, maxCalls: maxCalls, work: make(chan struct{}), recentTrips: newRecentTrips(maxSenders)}
}

// add puts t in a batch. If the caller is given and is alone, it sends the batch too.
func (l *lane) add(t *callState, caller context.Context) error { //nolint:revive // the context is optional
	l.mu.Lock()
	b := l.openBatch(t)
	if b == nil {
		l.backlog.Store(true)
		l.mu.Unlock()
		return errOverloaded
	}
	t.batch, t.index = b, b.add(t.entry)
	alone := caller != nil && l.isQuiet() && t.index == 0
	needsSender := l.addSender(t.deadline.Add(-l.node.store.config.Timeout))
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

// isQuiet reports whether the one queued batch may be sent by its caller, over a link that can be aborted.
func (l *lane) isQuiet() bool {
	return l.senders == 0 && l.lastSize <= 1 && len(l.queue) == 1 && l.node.links.wrapped == nil
}

// openBatch returns nil if t is to be refused.
func (l *lane) openBatch(t *callState) *batch {
	if t.Purpose == Sweep && 2*len(l.queue) >= l.capacity() {
		return nil
	}
	if n := len(l.queue); n > 0 && l.queue[n-1].takes(t) {
		return l.queue[n-1]
	}
	for len(l.queue) > 0 && l.queue[0].ctx.Err() != nil {
		l.shift()
	}
	if t.Purpose.isNewWork() && len(l.queue) >= l.capacity() {
		return nil
	}
	expected := 1
	if l.lastSize > 8 || len(l.queue) > 0 {
		expected = l.maxCalls // cheaper than growing there
	}
	b := newBatch(l, t.deadline, expected)
	l.queue = append(l.queue, b)
	if len(l.queue) >= l.maxSenders {
		l.backlog.Store(true)
	}
	return b
}

// capacity is how many batches may be queued, if each is to be answered in two thirds of the timeout.
func (l *lane) capacity() int {
	trip := l.recentTrips.roundTrip()
	if trip == 0 {
		return maxQueuedBatches
	}
	// The batches under way take one round trip, and the batch itself another.
	wait := l.node.store.config.Timeout/3*2 - 2*trip
	return int(min(max(float64(l.maxSenders)*float64(wait)/float64(trip), 1), maxQueuedBatches))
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
		l.remove(slices.Index(l.queue, b))
		b.end()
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

func (l *lane) resume() {
	l.mu.Lock()
	needsSender := len(l.queue) > 0 && l.addSender(Now())
	l.mu.Unlock()
	if needsSender {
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
	if sent != nil {
		l.recentTrips.note(sent.took)
	}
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
	trip, timeout := l.recentTrips.roundTrip(), l.node.store.config.Timeout
	needs := func(place int) time.Duration {
		return trip*time.Duration(place/l.maxSenders) + min(trip+trip/2, timeout/2)
	}
	if len(l.queue) == 0 || needs(len(l.queue)) < timeout/100 {
		return
	}
	now := Now()
	for place := 0; place < len(l.queue); {
		if b := l.queue[place]; b.deadline.Sub(now) < needs(place) {
			l.remove(place)
			b.refuse(errOverloaded)
		} else {
			place++
		}
	}
}

// removeSender counts out a caller who has sent its own batch, unless work has arrived for its place.
func (l *lane) removeSender(sent *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recentTrips.note(sent.took)
	if len(l.queue) > 0 {
		return false
	}
	l.senders--
	return true
}

func (l *lane) pop() *batch {
	b := l.shift()
	l.lastSize, l.lastStart = b.calls, Now()
	return b
}

func (l *lane) shift() *batch {
	b := l.queue[0]
	l.remove(0)
	return b
}

func (l *lane) remove(place int) {
	l.queue[place].queued = false
	l.queue = slices.Delete(l.queue, place, place+1)
	if len(l.queue) == 0 && l.backlog.Load() {
		l.backlog.Store(false)
	}
}

// recentTrips is how long a lane's last round trips took.
type recentTrips struct {
	trips []time.Duration
	next  int
}

// newRecentTrips remembers one more trip than there are senders. One stall delays a batch of each, and is not taken for slowness.
func newRecentTrips(senders int) recentTrips {
	return recentTrips{trips: make([]time.Duration, senders+1)}
}

func (p *recentTrips) note(trip time.Duration) {
	if trip > 0 {
		p.trips[p.next] = trip
		p.next = (p.next + 1) % len(p.trips)
	}
}

// roundTrip is zero until enough is known.
func (p *recentTrips) roundTrip() time.Duration { return slices.Min(p.trips) }
