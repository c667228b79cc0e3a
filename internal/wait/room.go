package wait

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// Room holds the queues of one store.
type Room struct {
	listen   func(key string) (stop func())
	arrivals atomic.Uint64
	open     atomic.Int64 // len(queues), so that Wake is free while nobody waits

	mu     sync.Mutex // also guards the queues and their waiters
	queues map[string]*queue
}

type queue struct {
	key           string
	waiters       list.List // of *waiter, by arrival
	stopListening func()    // nil until the key is found busy
}

type waiter struct {
	terms   Terms
	arrival uint64
	turn    chan struct{}
	queue   *queue
	place   *list.Element
	outage  error
	alarmed bool // an outage has been spread to it since it last found its key busy
}

// NewRoom returns a room that calls listen for each key found busy. Listen must
// not block, and should lead to Wake when the key is freed elsewhere.
func NewRoom(listen func(key string) (stop func())) *Room {
	return &Room{listen: listen, queues: map[string]*queue{}}
}

// Wake tells those who wait for key that it may be free.
func (r *Room) Wake(key string) {
	if r.open.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues[key]
	if q == nil {
		return
	}
	for place := q.waiters.Front(); place != nil; place = place.Next() {
		w := waiterAt(place)
		if w.signal(); !w.terms.Shared {
			return
		}
	}
}

// Len returns how many wait.
func (r *Room) Len() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range r.queues {
		n += q.waiters.Len()
	}
	return n
}

func (r *Room) newWaiter(terms Terms) *waiter {
	return &waiter{terms: terms, arrival: r.arrivals.Add(1), turn: make(chan struct{}, 1)}
}

func (r *Room) join(w *waiter, key string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.enqueue(w, key)
}

func (r *Room) leave(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dequeue(w)
}

// stayFor keeps w waiting for key, which it has just found busy. A caller that
// wants several keys changes queues and keeps its seniority.
func (r *Room) stayFor(w *waiter, key string) (first bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.alarmed = false; w.queue.key != key {
		r.dequeue(w)
		if err := r.enqueue(w, key); err != nil {
			return false, err
		}
	}
	if w.queue.stopListening == nil {
		w.queue.stopListening = r.listen(key)
	}
	return w.queue.waiters.Front() == w.place, nil
}

func (r *Room) foundBusy(w *waiter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return w.queue.stopListening != nil
}

// spread passes on an outage that w met. If it was not on the queue's own key, the
// others may be spared, and find out for themselves.
func (r *Room) spread(w *waiter, key string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.alarmed {
		return // the queue knows
	}
	for place := w.queue.waiters.Front(); place != nil; place = place.Next() {
		other := waiterAt(place)
		if other.alarmed = true; key == w.queue.key {
			other.outage = err
		}
		other.signal()
	}
}

func (r *Room) outageOf(w *waiter) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return w.outage
}

func (r *Room) enqueue(w *waiter, key string) error {
	q := r.queues[key]
	if q == nil {
		q = &queue{key: key}
		r.queues[key] = q
		r.open.Add(1)
	} else if q.waiters.Len() >= w.terms.Max {
		return ErrCrowded
	}
	ahead := q.waiters.Back()
	for ahead != nil && waiterAt(ahead).arrival > w.arrival {
		ahead = ahead.Prev()
	}
	if w.queue = q; ahead != nil {
		w.place = q.waiters.InsertAfter(w, ahead)
		return nil
	}
	w.place = q.waiters.PushFront(w)
	w.signal()
	return nil
}

func (r *Room) dequeue(w *waiter) {
	q := w.queue
	if q == nil {
		return
	}
	wasFirst := q.waiters.Front() == w.place
	q.waiters.Remove(w.place)
	w.queue, w.place = nil, nil
	if next := q.waiters.Front(); next != nil {
		if wasFirst {
			waiterAt(next).signal()
		}
		return
	}
	delete(r.queues, q.key)
	r.open.Add(-1)
	if q.stopListening != nil {
		q.stopListening()
	}
}

func waiterAt(place *list.Element) *waiter {
	w, _ := place.Value.(*waiter)
	return w
}

func (w *waiter) signal() {
	select {
	case w.turn <- struct{}{}:
	default:
	}
}
