package pool

import (
	"cmp"
	"container/list"
	"context"
	"sync"
)

// fairGate is a semaphore that names share. A free place goes to the waiting name that has the fewest, and of those to
// the one that was served longest ago. So a name's backlog can use every place, and keeps another waiting for only one.
type fairGate struct {
	limit func() int

	mu     sync.Mutex
	taken  int
	served uint64
	names  map[string]*share // it keeps them all, since a program defines few
}

// share is one name's part of a fairGate.
type share struct {
	taken      int
	lastServed uint64
	waiting    list.List // of chan struct{}, which is closed when its waiter has a place
}

// enter takes a place. Once ctx has ended it fails, though a place may be free.
func (g *fairGate) enter(ctx context.Context, name string) (*share, error) {
	g.mu.Lock()
	if g.names[name] == nil {
		g.names[name] = &share{}
	}
	own, served := g.names[name], make(chan struct{})
	spot := own.waiting.PushBack(served)
	g.serve()
	g.mu.Unlock()

	select {
	case <-served:
	case <-ctx.Done():
	}
	if ctx.Err() == nil {
		return own, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-served:
		g.release(own)
	default:
		own.waiting.Remove(spot)
	}
	return nil, ctx.Err()
}

// leave gives back a place that enter has returned.
func (g *fairGate) leave(own *share) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(own)
}

func (g *fairGate) release(own *share) {
	g.taken--
	own.taken--
	g.serve()
}

func (g *fairGate) serve() {
	for g.taken < g.limit() {
		var next *share
		for _, s := range g.names {
			if s.waiting.Len() > 0 && (next == nil || cmp.Or(cmp.Compare(s.taken, next.taken), cmp.Compare(s.lastServed, next.lastServed)) < 0) {
				next = s
			}
		}
		if next == nil {
			return
		}
		g.taken, g.served = g.taken+1, g.served+1
		next.taken, next.lastServed = next.taken+1, g.served
		close(next.waiting.Remove(next.waiting.Front()).(chan struct{}))
	}
}
