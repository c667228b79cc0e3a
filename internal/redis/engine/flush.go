package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// Pending writes are retried at growing intervals. Here they are tried at once, for a caller who waits.

// blocking returns the pending writes that must land before a key's value is replaced, in their order.
func (p *pendingWrites) blocking(key, value string) []*write {
	p.mu.Lock()
	defer p.mu.Unlock()
	writes := p.byKey[key]
	at := slices.IndexFunc(writes, func(w *write) bool { return strings.HasPrefix(value, w.Args[0]) })
	if at < 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(writes), func(w *write) bool { return w != writes[at] && !w.ordered })
}

// flush has writes tried in turn, and reports whether they landed before ctx ended.
func (p *pendingWrites) flush(ctx context.Context, writes []*write) bool {
	return !slices.ContainsFunc(writes, func(w *write) bool {
		// A try that is under way may date from the outage, or from before what it should undo arrived.
		p.tryNow(ctx, w)
		return !p.tryNow(ctx, w)
	})
}

// tryNow waits for one try of each write that needs one, and reports whether all have landed.
func (p *pendingWrites) tryNow(ctx context.Context, writes ...*write) bool {
	var tries []chan struct{}
	p.mu.Lock()
	for _, w := range writes {
		if p.retries.Cancel(&w.alarm) {
			p.retries.Set(&w.alarm, time.Now())
		}
		if w.tried != nil && (!w.ordered || w == p.firstOrdered(w.Key)) {
			tries = append(tries, w.tried)
		}
	}
	p.mu.Unlock()
	for _, tried := range tries {
		select {
		case <-tried:
		case <-ctx.Done():
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return !slices.ContainsFunc(writes, func(w *write) bool { return w.outstanding })
}

// drainPending gives every pending write a last try, and those that have yet to land one timeout.
func (s *Store) drainPending() error {
	p := &s.pending
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Timeout)
	defer cancel()
	p.tryNow(ctx, p.all(false)...)
	for p.outstanding.Load() > 0 && pause(ctx, firstRetry) {
		p.tryNow(ctx, p.all(false)...)
	}
	left, unfinished := p.all(true), p.outstanding.Load()
	for _, w := range left {
		p.retries.Cancel(&w.alarm)
		if w.outstanding { // nothing changes it once p is closed
			s.conclude(w, Reply{}, outage.ErrClosed)
		}
	}
	if unfinished > 0 {
		return fmt.Errorf("%w: %d pending write(s) could not be finished", outage.ErrUnavailable, unfinished)
	}
	return nil
}

// all returns every pending write. With closing, no other is taken or retried from then on.
func (p *pendingWrites) all(closing bool) (writes []*write) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = closing
	for _, ofKey := range p.byKey {
		writes = append(writes, ofKey...)
	}
	return writes
}
