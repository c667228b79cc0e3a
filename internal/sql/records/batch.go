package records

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
)

// On PostgreSQL a statement's cost is mostly its round trip and its commit. So when several callers
// make the same write at once, one statement makes it for them all. Its parameters are arrays, with
// an element for each caller, and it returns the owners whose record it has written.

const maxBatch = 256

// batcher gathers the writes of one statement. Without a statement it takes none.
type batcher struct {
	statement string
	send      func(ctx context.Context, conn querier, q *statements, batch []*batched) (owners []string, err error) // in place of a statement
	underWay  atomic.Int64
	line[*batched]
}

type batched struct {
	claim *claim
	args  []any
	since time.Time

	done    chan struct{} // closed once the rest is set
	written bool
	err     error
}

// enter counts a write until leave, and reports whether it should join a batch because others are under way.
func (b *batcher) enter() (crowded bool) {
	return b.underWay.Add(1) > 1 && (b.statement != "" || b.send != nil)
}

func (b *batcher) leave() { b.underWay.Add(-1) }

// writeInBatch is Store.write for one caller's share of a statement. What was sent may land, even after an error.
func (s *Store) writeInBatch(caller context.Context, b *batcher, c *claim, args ...any) (written, sent bool, err error) {
	timeout := time.NewTimer(s.Timeout)
	defer timeout.Stop()
	w := &batched{claim: c, args: args, since: time.Now(), done: make(chan struct{})}
	if b.add(w) {
		go s.sendBatches(b)
	}
	select {
	case <-w.done:
		return w.written, true, w.err
	case <-caller.Done():
	case <-timeout.C:
	}
	if b.withdraw(func(other *batched) bool { return other == w }) {
		return false, false, s.failure(caller, context.DeadlineExceeded)
	}
	select {
	case <-w.done:
		return w.written, true, w.err
	case <-time.After(hangUpGrace):
		return false, true, s.failure(caller, context.DeadlineExceeded)
	}
}

func (s *Store) sendBatches(b *batcher) {
	for batch := range b.batches(maxBatch) {
		slices.SortFunc(batch, func(x, y *batched) int { return bytes.Compare(x.claim.id, y.claim.id) }) // so that two cannot deadlock
		owners, err := callQuietly(context.Background(), s, terms{access: writing}, func(ctx context.Context, conn querier) (owners []string, err error) {
			if b.send != nil {
				return b.send(ctx, conn, s.q, batch)
			}
			rows := make([][]any, len(batch))
			for i, w := range batch {
				rows[i] = w.args
			}
			var owner string
			err = each(ctx, conn, b.statement, s.q.bulk.encode(rows), func() { owners = append(owners, owner) }, &owner)
			return owners, err
		})
		if sqlState(err) == lockNotAvailable { // nothing was written, and each caller goes on alone
			owners, err = nil, nil
		}
		err = s.failure(context.Background(), err)
		for _, w := range batch {
			w.written, w.err = err == nil && slices.Contains(owners, w.claim.record.Owner), err
			close(w.done)
		}
	}
}

// batchesJob reports whether the write of a record may join others, if its row is small. Jobs come many at once.
func (s *Store) batchesJob(r *record.Record) bool {
	return s.swaps.statement != "" && r != nil && r.Job != nil
}

func (w row) isSmall() bool { return len(w.value) <= format.Large }

// swapInBatch writes w in place of the row with that version. It also reports false for a row that is only locked.
func (c *claim) swapInBatch(ctx context.Context, w row, version int64) (swapped, sent bool, err error) {
	return c.store.writeInBatch(ctx, &c.store.swaps, c, append(w.replacing(c.id, version), c.owner)...)
}
