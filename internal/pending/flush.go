package pending

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// A write in the queue waits for its next retry. The functions here try it at once, for a caller who waits for it.

// Mark counts the writes that have left the queue. Two marks differ if one has left between them.
type Mark uint64

// Mark returns the present count. A claim takes it before it is sent.
func (q *Queue) Mark() Mark { return Mark(q.removed.Load()) }

// Unblock is for a claim that was refused because key has value. It hurries the writes that
// would replace that value, and reports whether the claim is worth making again.
func (q *Queue) Unblock(ctx context.Context, key, value string, sent Mark, deadline time.Time) bool {
	entries := q.blocking(key, value)
	if entries == nil {
		return q.Mark() != sent // one may have landed just after the refusal
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return q.flush(ctx, entries)
}

// blocking returns the writes that must land before a key's value is replaced, in their order.
func (q *Queue) blocking(key, value string) []*entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	entries := q.byKey[key]
	at := slices.IndexFunc(entries, func(e *entry) bool { return strings.HasPrefix(value, e.Replaces) })
	if at < 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e != entries[at] && !e.ordered })
}

// flush has writes tried in turn, and reports whether they landed before ctx ended.
func (q *Queue) flush(ctx context.Context, entries []*entry) bool {
	return !slices.ContainsFunc(entries, func(e *entry) bool { return !q.tryAfresh(ctx, e) })
}

// tryAfresh is tryNow with tries that begin after the call. One that is under way may date from the outage, or
// from before what it should undo arrived.
func (q *Queue) tryAfresh(ctx context.Context, entries ...*entry) bool {
	q.tryNow(ctx, entries...)
	return q.tryNow(ctx, entries...)
}

// tryNow waits for one try of each write that needs one, and reports whether all have landed.
func (q *Queue) tryNow(ctx context.Context, entries ...*entry) bool {
	var tries []chan struct{}
	q.mu.Lock()
	for _, e := range entries {
		if q.retries.Cancel(&e.alarm) {
			q.retries.Set(&e.alarm, time.Now())
		}
		if e.tried != nil && (!e.ordered || e == q.firstOrdered(e.Key)) {
			tries = append(tries, e.tried)
		}
	}
	q.mu.Unlock()
	for _, tried := range tries {
		select {
		case <-tried:
		case <-ctx.Done():
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return !slices.ContainsFunc(entries, func(e *entry) bool { return e.outstanding })
}

// Close gives every write a last try, and those that have yet to land one timeout. It reports those that it gives up.
func (q *Queue) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), q.timeout)
	defer cancel()
	q.tryAfresh(ctx, q.all(false)...)
	for q.outstanding.Load() > 0 && ctx.Err() == nil {
		time.Sleep(firstRetry)
		q.tryNow(ctx, q.all(false)...)
	}
	left, unfinished := q.all(true), q.outstanding.Load()
	for _, e := range left {
		q.retries.Cancel(&e.alarm)
		if e.outstanding { // nothing changes it once q is closed
			q.conclude(e, outage.ErrClosed)
		}
	}
	if unfinished > 0 {
		return fmt.Errorf("%w: %d pending write(s) could not be finished", outage.ErrUnavailable, unfinished)
	}
	return nil
}

// all returns every write. With closing, no other is taken or retried from then on.
func (q *Queue) all(closing bool) (entries []*entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = closing
	for _, ofKey := range q.byKey {
		entries = append(entries, ofKey...)
	}
	return entries
}
