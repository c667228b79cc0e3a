package pool

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// gate is a semaphore with two queues. Work that is under way goes first, and new work waits only
// briefly. So under overload the excess is refused before it starts, and what has started ends.
type gate struct {
	limit   func() int // it follows the pool's size, which can change
	leavers atomic.Uint64

	mu       sync.Mutex
	taken    int
	lastLeft time.Time    // while somebody waited
	queues   [2]list.List // of *waiter: for admitted work, and for new
}

type waiter struct {
	places   int
	refuseAt time.Time
	served   chan struct{}
}

// admitted is the time at which work that is under way is refused: never.
var admitted time.Time

// ErrStalled means that nobody has left the gate for a while.
var ErrStalled = errors.New("the queue stands still")

// enter takes places, which may be none if the caller only wants to wait behind the others.
// It fails with ctx's error, or at refuseAt with outage.ErrOverloaded.
func (g *gate) enter(ctx context.Context, places int, refuseAt time.Time) error {
	return g.enterUnlessStalled(ctx, places, refuseAt, 0)
}

// enterUnlessStalled also fails, with ErrStalled, if nobody leaves within the first wait, unless that is zero.
func (g *gate) enterUnlessStalled(ctx context.Context, places int, refuseAt time.Time, first time.Duration) error {
	queue := &g.queues[1]
	if refuseAt.IsZero() {
		queue = &g.queues[0]
	}
	g.mu.Lock()
	if g.queues[0].Len() == 0 && queue.Len() == 0 && g.taken+places <= g.limit() {
		g.taken += places
		g.mu.Unlock()
		return nil
	}
	if g.isOverloaded(refuseAt) {
		stalled := first > 0 && time.Since(g.lastLeft) > first
		g.mu.Unlock()
		if stalled {
			return ErrStalled
		}
		return outage.ErrOverloaded
	}
	w, leavers := &waiter{places, refuseAt, make(chan struct{})}, g.leavers.Load()
	spot := queue.PushBack(w)
	g.mu.Unlock()

	err := ErrStalled
	if first > 0 {
		err = w.await(ctx, time.Now().Add(first), ErrStalled)
	}
	if errors.Is(err, ErrStalled) && (first == 0 || g.leavers.Load() != leavers) {
		err = w.await(ctx, refuseAt, outage.ErrOverloaded)
	}
	if err == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-w.served:
		return nil
	default:
		queue.Remove(spot)
		g.serve()
		return err
	}
}

// isOverloaded reports whether the first in the queue of new work has used up half of the time that a
// newcomer has. That one is then refused at once, since letting a crowd wait in vain slows the work itself.
func (g *gate) isOverloaded(refuseAt time.Time) bool {
	if refuseAt.IsZero() || g.queues[1].Len() == 0 {
		return false
	}
	first, _ := g.queues[1].Front().Value.(*waiter)
	return time.Until(first.refuseAt) < time.Until(refuseAt)/2
}

// await fails with late at until, unless that is zero.
func (w *waiter) await(ctx context.Context, until time.Time, late error) error {
	var over <-chan time.Time
	if !until.IsZero() {
		over = time.After(time.Until(until))
	}
	select {
	case <-w.served:
		return nil
	case <-over:
		return late
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leave gives one place back.
func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.taken--
	g.leavers.Add(1)
	if g.queues[1].Len() > 0 {
		g.lastLeft = time.Now()
	}
	g.serve()
}

func (g *gate) serve() {
	for i := range g.queues {
		for queue := &g.queues[i]; queue.Len() > 0; {
			w, _ := queue.Front().Value.(*waiter)
			if g.taken+w.places > g.limit() {
				return
			}
			g.taken += w.places
			queue.Remove(queue.Front())
			close(w.served)
		}
	}
}
