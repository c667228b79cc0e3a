package records

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// gate is a semaphore with two lines. Work that is under way goes first, and new work waits only
// briefly. So under overload the excess is refused before it starts, and what has started ends.
type gate struct {
	limit   func() int // it follows the pool's size, which can change
	leavers atomic.Uint64

	mu    sync.Mutex
	taken int
	lines [2]list.List // of *waiter: for admitted work, and for new
}

type waiter struct {
	places int
	served chan struct{}
}

// admitted is the time at which work that is under way is refused: never.
var admitted time.Time

// errStalled means that nobody has left the gate for a while.
var errStalled = errors.New("the line stands still")

// enter takes places, which may be none if the caller only wants to wait its turn.
// It fails with ctx's error, or at refuseAt with outage.ErrOverloaded.
func (g *gate) enter(ctx context.Context, places int, refuseAt time.Time) error {
	return g.enterUnlessStalled(ctx, places, refuseAt, 0)
}

// enterUnlessStalled also fails, with errStalled, if nobody leaves within the first wait, unless that is zero.
func (g *gate) enterUnlessStalled(ctx context.Context, places int, refuseAt time.Time, first time.Duration) error {
	line := &g.lines[1]
	if refuseAt.IsZero() {
		line = &g.lines[0]
	}
	g.mu.Lock()
	if g.lines[0].Len() == 0 && line.Len() == 0 && g.taken+places <= g.limit() {
		g.taken += places
		g.mu.Unlock()
		return nil
	}
	w, leavers := &waiter{places, make(chan struct{})}, g.leavers.Load()
	spot := line.PushBack(w)
	g.mu.Unlock()

	err := errStalled
	if first > 0 {
		err = w.await(ctx, time.Now().Add(first), errStalled)
	}
	if errors.Is(err, errStalled) && (first == 0 || g.leavers.Load() != leavers) {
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
		line.Remove(spot)
		g.serve()
		return err
	}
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
	g.serve()
}

func (g *gate) serve() {
	for i := range g.lines {
		for line := &g.lines[i]; line.Len() > 0; {
			w, _ := line.Front().Value.(*waiter)
			if g.taken+w.places > g.limit() {
				return
			}
			g.taken += w.places
			line.Remove(line.Front())
			close(w.served)
		}
	}
}
