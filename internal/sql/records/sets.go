package records

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/sql/batch"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// The most that one statement takes.
const (
	maxSetCalls = 1000
	maxSetBytes = 1 << 20
)

// maxWait is how long a set that is slow, as by waiting for a lock, holds up the next one.
const maxWait = 25 * time.Millisecond

// How many calls of a kind go side by side before further ones are gathered. A database shares its waits for
// the disk among lone writes too, and a few of those are faster than sets that wait for each other.
const (
	few   = 2
	crowd = 8
)

// sets has a queue for each kind of call.
type sets struct {
	reads, peeks         *gathered[dialect.Lookup, *dialect.Snapshot]
	inserts, lazyInserts *gathered[dialect.Row, bool]
	updates, deletes     *gathered[dialect.Change, bool]
	appends              *gathered[dialect.Step, bool]
	starts               *gathered[dialect.Job, bool]
	posts                *gathered[dialect.Message, bool]
	messageReads         *gathered[[]byte, []dialect.StoredMessage]
	discards             *gathered[[]record.Message, struct{}]
	views                *gathered[[]byte, jobView]

	// Nobody waits for these.
	renewals *batch.Queue[renewal, struct{}]
	removals *batch.Queue[record.Due, struct{}]
}

func newSets(s *Store, server dialect.Server) sets {
	d, smallestSet := s.dialect, max(server.SmallestSet, few)
	ofLookup := func(l dialect.Lookup) ([]byte, int) { return l.ID, 0 }
	ofRow := func(r dialect.Row) ([]byte, int) { return r.ID, len(r.Name) + len(r.Value) }
	ofChange := func(c dialect.Change) ([]byte, int) { return ofRow(c.Row) }
	ofID := func(id []byte) ([]byte, int) { return id, 0 }
	return sets{
		reads:        gather(s, few, d.Read, ofLookup),
		peeks:        gather(s, few, d.Peek, ofLookup),
		inserts:      gather(s, crowd, d.Insert, ofRow),
		lazyInserts:  gather(s, few, d.Insert, ofRow),
		updates:      gather(s, crowd, d.Update, ofChange),
		deletes:      gather(s, crowd, d.Delete, ofChange),
		appends:      gather(s, smallestSet, d.Append, func(step dialect.Step) ([]byte, int) { return step.ID, len(step.Value) }),
		starts:       gather(s, smallestSet, d.Start, func(j dialect.Job) ([]byte, int) { return ofRow(j.Row) }),
		posts:        gather(s, few, s.postAll, func(m dialect.Message) ([]byte, int) { return m.Key(), len(m.Name) + len(m.Value) }),
		messageReads: gather(s, few, s.readMessages, ofID),
		discards:     gather(s, few, s.discardAll, func(ms []record.Message) ([]byte, int) { return nil, len(ms) * discardWeight }),
		views:        gather(s, 1, s.viewJobs, ofID), // each set may need a connection beyond the pool's limit
		renewals: &batch.Queue[renewal, struct{}]{
			Send: s.renew, MaxCalls: maxSetCalls, Closed: s.Closed(),
			Compare: func(a, b renewal) int { return bytes.Compare(a.claim.owner, b.claim.owner) },
		},
		removals: &batch.Queue[record.Due, struct{}]{Send: s.remove, MaxCalls: dialect.PageSize, Closed: s.Closed()},
	}
}

// gathered makes one of the dialect's calls for all who want it at the same time.
type gathered[Item, Value any] struct {
	pool     *pool.Pool
	call     func(dialect.DB, []Item) ([]Value, error)
	describe func(Item) (id []byte, size int)
	queue    batch.Queue[request[Item], result[Value]]
}

type request[Item any] struct {
	item  Item
	terms pool.Terms
	id    []byte
	size  int
}

type result[Value any] struct {
	value  Value
	err    error
	sent   bool // so a write may land, though there is an error
	shared bool // its set had others, so its row may have been skipped

	over <-chan struct{} // nil unless the caller has left before its set was over
}

func gather[Item, Value any](s *Store, sideBySide int, call func(dialect.DB, []Item) ([]Value, error), describe func(Item) ([]byte, int)) *gathered[Item, Value] {
	g := &gathered[Item, Value]{pool: s.pool, call: call, describe: describe}
	q := &g.queue
	q.Send, q.MaxCalls, q.SideBySide, q.MaxWait, q.Grace, q.Closed = g.send, maxSetCalls, sideBySide, maxWait, pool.HangUpGrace, s.Closed()
	q.Compare = func(a, b request[Item]) int { return bytes.Compare(a.id, b.id) }
	q.Size, q.MaxSize = func(r request[Item]) int { return r.size }, maxSetBytes
	if s.maxValue > 0 { // a set may travel in hex
		q.MaxSize = min(maxSetBytes, s.maxValue/2)
	}
	return g
}

// do makes the call together with others, unless its item is large: that would gain nothing, and hold the others up.
func (g *gathered[Item, Value]) do(ctx context.Context, terms pool.Terms, item Item) result[Value] {
	id, size := g.describe(item)
	if size > format.Large {
		return g.alone(ctx, terms, item)
	}
	r, err := g.queue.Do(ctx, request[Item]{item, terms, id, size})
	if err != nil {
		abandoned, sent := errors.AsType[batch.AbandonedError](err)
		r.sent, r.over, r.err = sent, abandoned.Over, g.pool.Failure(ctx, ctx.Err())
	}
	return r
}

// alone makes the call as a set of one.
func (g *gathered[Item, Value]) alone(ctx context.Context, terms pool.Terms, item Item) result[Value] {
	return g.send(ctx, []request[Item]{{item: item, terms: terms}})[0]
}

func (g *gathered[Item, Value]) send(ctx context.Context, set []request[Item]) []result[Value] {
	items, terms := make([]Item, len(set)), set[0].terms
	for i, r := range set {
		items[i], terms = r.item, mostUrgent(terms, r.terms)
	}
	db := g.pool.Call(ctx, terms)
	values, err := g.call(db, items)
	results := slices.Repeat([]result[Value]{{err: err, sent: db.Writes() > 0, shared: len(set) > 1}}, len(set))
	for i := 0; i < len(set) && err == nil; i++ {
		results[i].value = values[i]
	}
	return results
}

// mostUrgent gives a set the terms that serve all its calls. It is admitted if any of them is,
// and is otherwise refused once the first has waited long enough.
func mostUrgent(a, b pool.Terms) pool.Terms {
	if b.RefuseAt.Before(a.RefuseAt) {
		a.RefuseAt = b.RefuseAt
	}
	a.Slot, a.IsHint = cmp.Or(a.Slot, b.Slot), a.IsHint && b.IsHint
	return a
}

// write is do for admitted work. If its set may have skipped the row, it tries again alone, and then waits for a lock.
func write[Item any](ctx context.Context, g *gathered[Item, bool], item Item) (written bool, err error) {
	r := g.do(ctx, pool.Terms{}, item)
	if r.err == nil && !r.value && r.shared {
		r = g.alone(ctx, pool.Terms{}, item)
	}
	return r.value, r.err
}
