package records

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// gate is a semaphore with two lines. Work that is under way goes first, and new work waits only
// briefly. So under overload the excess is refused before it starts, and what has started ends.
type gate struct {
	limit func() int // it follows the pool's size, which can change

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

// enter takes places, which may be none if the caller only wants to wait its turn.
// It fails with ctx's error, or at refuseAt with outage.ErrOverloaded.
func (g *gate) enter(ctx context.Context, places int, refuseAt time.Time) error {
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
	w := &waiter{places, make(chan struct{})}
	spot := line.PushBack(w)
	g.mu.Unlock()

	var late <-chan time.Time
	if !refuseAt.IsZero() {
		late = time.After(time.Until(refuseAt))
	}
	err := outage.ErrOverloaded
	select {
	case <-w.served:
		return nil
	case <-late:
	case <-ctx.Done():
		err = ctx.Err()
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

// leave gives one place back.
func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.taken--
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
