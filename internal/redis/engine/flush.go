package engine

import (
	"context"
	"slices"
	"strings"
	"time"
)

// replacing returns the pending writes that must land before a key's value is replaced, in their order.
func (p *pendingWrites) replacing(key, value string) []*write {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.byKey[key] {
		switch {
		case !strings.HasPrefix(value, w.Args[0]):
		case w.ordered:
			return p.allOrdered(key)
		default:
			return []*write{w}
		}
	}
	return nil
}

func (p *pendingWrites) orderedFor(key string) []*write {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.allOrdered(key)
}

func (p *pendingWrites) allOrdered(key string) []*write {
	return slices.DeleteFunc(slices.Clone(p.byKey[key]), func(w *write) bool { return !w.ordered })
}

// flush has writes tried now, in turn, and reports whether they landed before ctx ended.
func (p *pendingWrites) flush(ctx context.Context, writes []*write) bool {
	for _, w := range writes {
		// A try that is under way may date from the outage, or from before what it should undo arrived.
		for range 2 {
			tried := p.expedite(w)
			if tried == nil {
				break
			}
			select {
			case <-tried:
			case <-ctx.Done():
				return false
			}
		}
		if p.isOutstanding(w) {
			return false
		}
	}
	return true
}

// expedite cuts w's wait short, and returns what is closed when its try has ended; nil if it needs none.
func (p *pendingWrites) expedite(w *write) (tried <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.removed || p.closed {
		return nil
	}
	if p.retries.Cancel(&w.alarm) {
		p.retries.Set(&w.alarm, time.Now())
	}
	if w.tried == nil {
		w.tried = make(chan struct{})
	}
	return w.tried
}

func (p *pendingWrites) isOutstanding(w *write) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return w.outstanding
}
