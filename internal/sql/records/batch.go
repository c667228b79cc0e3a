package records

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// On PostgreSQL a statement's cost is mostly its round trip and its commit. So when several callers
// make the same write at once, one statement makes it for them all. Its parameters are arrays, with
// an element for each caller, and it returns the owners whose record it has written.

const (
	maxBatch         = 256
	lockNotAvailable = "55P03"
)

// batcher gathers the writes of one statement. Without a statement it takes none.
type batcher struct {
	statement string
	underWay  atomic.Int64

	mu      sync.Mutex
	waiting []*batched
	sending bool
}

type batched struct {
	ctx   context.Context
	owner string
	args  []any
	sent  bool // needs the batcher's mutex

	done    chan struct{} // closed once the rest is set
	written bool
	err     error
}

// enter counts a write until leave, and reports whether it should join a batch because others are under way.
func (b *batcher) enter() (crowded bool) { return b.underWay.Add(1) > 1 && b.statement != "" }

func (b *batcher) leave() { b.underWay.Add(-1) }

// writeInBatch is Store.write for one caller's share of a statement. What was sent may land, even after an error.
func (s *Store) writeInBatch(caller context.Context, b *batcher, owner string, args ...any) (written, sent bool, err error) {
	ctx, cancel := context.WithTimeout(caller, s.Timeout)
	defer cancel()
	w := &batched{ctx: ctx, owner: owner, args: args, done: make(chan struct{})}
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
	case <-ctx.Done():
	}
	b.mu.Lock()
	sent = w.sent
	b.mu.Unlock()
	return false, sent, s.failure(caller, ctx.Err())
}

// next takes the writes for one statement. Those whose callers have gone are dropped.
func (b *batcher) next() (batch []*batched) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(w *batched) bool { return w.ctx.Err() != nil })
	size := min(len(b.waiting), maxBatch)
	batch, b.waiting, b.sending = b.waiting[:size:size], b.waiting[size:], size > 0
	for _, w := range batch {
		w.sent = true
	}
	return batch
}

func (s *Store) sendBatches(b *batcher) {
	for batch := b.next(); len(batch) > 0; batch = b.next() {
		args := arraysOf(batch)
		owners, err := call(context.Background(), s, false, func(ctx context.Context, conn *sql.Conn) (owners []string, err error) {
			var owner string
			err = each(ctx, conn, b.statement, args, func() { owners = append(owners, owner) }, &owner)
			if sqlState(err) == lockNotAvailable { // nothing was written, and each caller goes on alone
				return nil, nil
			}
			return owners, err
		})
		for _, w := range batch {
			w.written, w.err = err == nil && slices.Contains(owners, w.owner), err
			close(w.done)
		}
	}
}

// arraysOf gives each argument of a batch as the text of an array, which every driver can send.
func arraysOf(batch []*batched) (arrays []any) {
	for i := range batch[0].args {
		var text []byte
		for _, w := range batch {
			if bytes, isBytes := w.args[i].([]byte); isBytes {
				text = hex.AppendEncode(append(text, `,\\x`...), bytes)
			} else {
				text = fmt.Appendf(text, ",%d", w.args[i])
			}
		}
		arrays = append(arrays, "{"+string(text[1:])+"}")
	}
	return arrays
}
