package records

import (
	"bytes"
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"sync"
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

	mu      sync.Mutex
	waiting []*batched
	sending bool
}

type batched struct {
	claim *claim
	args  []any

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
	w := &batched{claim: c, args: args, done: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, w)
	if !b.sending {
		b.sending = true
		go s.sendBatches(b)
	}
	b.mu.Unlock()
	select {
	case <-w.done:
		return w.written, true, w.err
	case <-caller.Done():
	case <-timeout.C:
	}
	if b.withdraw(w) {
		return false, false, s.failure(caller, context.DeadlineExceeded)
	}
	select {
	case <-w.done:
		return w.written, true, w.err
	case <-time.After(hangUpGrace):
		return false, true, s.failure(caller, context.DeadlineExceeded)
	}
}

// withdraw reports false if the write has been sent.
func (b *batcher) withdraw(w *batched) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.waiting, w)
	if i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
	}
	return i >= 0
}

// next takes the writes for one statement.
func (b *batcher) next() (batch []*batched) {
	b.mu.Lock()
	defer b.mu.Unlock()
	size := min(len(b.waiting), maxBatch)
	batch, b.waiting, b.sending = b.waiting[:size:size], b.waiting[size:], size > 0
	return batch
}

func (s *Store) sendBatches(b *batcher) {
	for batch := b.next(); len(batch) > 0; batch = b.next() {
		slices.SortFunc(batch, func(x, y *batched) int { return bytes.Compare(x.claim.id, y.claim.id) }) // so that two cannot deadlock
		owners, err := callQuietly(context.Background(), s, terms{access: writing}, func(ctx context.Context, conn querier) (owners []string, err error) {
			if b.send != nil {
				return b.send(ctx, conn, s.q, batch)
			}
			var owner string
			err = each(ctx, conn, b.statement, arraysOf(batch), func() { owners = append(owners, owner) }, &owner)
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

// arraysOf gives each argument of a batch as the text of an array, which every driver can send.
func arraysOf(batch []*batched) []any {
	arrays, text := make([]any, len(batch[0].args)), make([]byte, 0, 512*len(batch))
	for i := range arrays {
		text = text[:0]
		for _, w := range batch {
			if number, ok := w.args[i].(int64); ok {
				text = strconv.AppendInt(append(text, ','), number, 10)
			} else {
				text = hex.AppendEncode(append(text, `,\\x`...), w.args[i].([]byte))
			}
		}
		text[0] = '{'
		arrays[i] = string(append(text, '}'))
	}
	return arrays
}

// batchesSwap reports whether a change to next may join others. Workers make many at once, and a refusal would not spare them.
func (s *Store) batchesSwap(next *record.Record) bool {
	return s.swaps.statement != "" && next != nil && next.Job != nil && len(next.Job.Input)+len(next.Job.Result) <= format.Large
}

// swapInBatch writes w in place of the row with that version. It also reports false for a row that is only locked.
func (c *claim) swapInBatch(ctx context.Context, w row, version int64) (swapped, sent bool, err error) {
	if w.owner == nil {
		w.owner = []byte{}
	}
	return c.store.writeInBatch(ctx, &c.store.swaps, c, w.updating(c.id, version, c.owner)...)
}
