package wait

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// Queues are the queues of one store, one for each key that somebody waits for.
type Queues struct {
	listen func(key string) (stop func())
	open   atomic.Int64 // len(queues), so that Wake is free while nobody waits

	mu       sync.Mutex // also guards the queues and their waiters
	queues   map[string]*queue
	arrivals uint64
}

type queue struct {
	key           string
	waiters       list.List // of *waiter, by arrival
	stopListening func()    // nil until the key is found busy
}

type waiter struct {
	terms        Terms
	arrival      uint64
	wake         chan struct{}
	queue        *queue
	element      *list.Element
	outage       error
	toldOfOutage bool // an outage has been spread to it since it last found its key busy
}

// NewQueues returns queues that call listen for each key found busy. Listen must
// not block, and should lead to Wake when the key is freed elsewhere.
func NewQueues(listen func(key string) (stop func())) *Queues {
	return &Queues{listen: listen, queues: map[string]*queue{}}
}

// Wake tells those who wait for key that it may be free.
func (qs *Queues) Wake(key string) {
	if qs.open.Load() == 0 {
		return
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[key]
	if q == nil {
		return
	}
	for element := q.waiters.Front(); element != nil; element = element.Next() {
		w := waiterAt(element)
		Signal(w.wake)
		if !w.terms.Shared {
			return
		}
	}
}

// Any reports whether anybody waits.
func (qs *Queues) Any() bool { return qs.open.Load() > 0 }

// Len returns how many wait.
func (qs *Queues) Len() (n int) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, q := range qs.queues {
		n += q.waiters.Len()
	}
	return n
}

// IsWatched reports whether a waiter has found key busy.
func (qs *Queues) IsWatched(key string) bool {
	if !qs.Any() {
		return false
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[key]
	return q != nil && q.stopListening != nil
}

func (qs *Queues) join(w *waiter, key string) error {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.arrivals++
	w.arrival = qs.arrivals
	return qs.enqueue(w, key)
}

func (qs *Queues) leave(w *waiter) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.dequeue(w)
}

// stayFor keeps w waiting for key, which it has just found busy. A caller that
// wants several keys changes queues and keeps its seniority.
func (qs *Queues) stayFor(w *waiter, key string) (first bool, err error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	w.toldOfOutage = false
	if w.queue.key != key {
		qs.dequeue(w)
		if err := qs.enqueue(w, key); err != nil {
			return false, err
		}
	}
	if w.queue.stopListening == nil {
		w.queue.stopListening = qs.listen(key)
	}
	return w.queue.waiters.Front() == w.element, nil
}

func (qs *Queues) foundBusy(w *waiter) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return w.queue.stopListening != nil
}

// spread fails w's whole queue with the outage that w met, so that each need not wait for a timeout in turn.
// If it was on another of w's keys, the others are only woken, and try for themselves.
func (qs *Queues) spread(w *waiter, key string, err error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if w.toldOfOutage {
		return // the queue knows
	}
	for element := w.queue.waiters.Front(); element != nil; element = element.Next() {
		other := waiterAt(element)
		other.toldOfOutage = true
		if key == w.queue.key {
			other.outage = err
		}
		Signal(other.wake)
	}
}

func (qs *Queues) outageOf(w *waiter) error {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return w.outage
}

func (qs *Queues) enqueue(w *waiter, key string) error {
	q := qs.queues[key]
	if q == nil {
		q = &queue{key: key}
		qs.queues[key] = q
		qs.open.Add(1)
	} else if q.waiters.Len() >= w.terms.Max {
		return ErrCrowded
	}
	ahead := q.waiters.Back()
	for ahead != nil && waiterAt(ahead).arrival > w.arrival {
		ahead = ahead.Prev()
	}
	w.queue = q
	if ahead != nil {
		w.element = q.waiters.InsertAfter(w, ahead)
		return nil
	}
	w.element = q.waiters.PushFront(w)
	Signal(w.wake)
	return nil
}

func (qs *Queues) dequeue(w *waiter) {
	q := w.queue
	if q == nil {
		return
	}
	wasFirst := q.waiters.Front() == w.element
	q.waiters.Remove(w.element)
	w.queue, w.element = nil, nil
	if next := q.waiters.Front(); next != nil {
		if wasFirst {
			Signal(waiterAt(next).wake)
		}
		return
	}
	delete(qs.queues, q.key)
	qs.open.Add(-1)
	if q.stopListening != nil {
		q.stopListening()
	}
}

func waiterAt(element *list.Element) *waiter { return element.Value.(*waiter) }

// Signal wakes whoever receives from a channel with room for one, now or later. It never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
