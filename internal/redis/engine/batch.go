package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxBatchCalls = 128
	maxBatchBytes = 256 << 10
	// bulkyBytes is the size from which a call travels alone.
	bulkyBytes = 64 << 10
	// deadlineSlack lets calls that began in one moment share a batch in any order.
	deadlineSlack = 5 * time.Millisecond
)

// entry is a call in a batch. It is zero once it has been withdrawn.
type entry struct {
	Call
	asking   bool // the key's slot is moving to this node
	unmerged bool // it must not share a script run
	uncached bool // its server lacks the script
}

// answer is what came of an entry.
type answer struct {
	reply    Reply
	err      error
	definite bool // it tells all that the batch's last copy did: Redis replied or surely refused, or the call was left out
	merged   bool // err is Redis's answer to a script run that others shared
}

// batch is the calls of one pipeline. They share one deadline, and so one timer,
// which holds whatever the client's own timeouts are.
type batch struct {
	lane     *lane
	node     *node
	deadline time.Time
	ctx      context.Context // ends when the batch is answered or out of time
	end      context.CancelFunc

	// These are guarded by the lane's mutex until the batch leaves the queue.
	queued  bool
	entries []entry
	calls   int // entries that are not withdrawn
	bytes   int

	mu        sync.Mutex
	followers []func()

	connection  atomic.Pointer[connection] // while it is in use
	copies      atomic.Int32               // how often the pipeline began to go out
	interrupted atomic.Bool                // its only caller has left

	answered      atomic.Bool   // the fields below may be read
	failure       error         // of the whole batch
	answers       []answer      // unless there is a failure
	earlierCopies int32         // those before the last try
	took          time.Duration // zero unless Redis answered
	answeredAt    time.Time
}

// newBatch fills entries, which is empty.
func newBatch(l *lane, deadline time.Time, entries []entry) *batch {
	b := &batch{lane: l, node: l.node, deadline: deadline, queued: true, entries: entries}
	b.ctx, b.end = context.WithDeadline(context.Background(), deadline)
	return b
}

// takes reports whether there is room for c, and the batch's deadline would cut c's by less than a tenth of the timeout.
func (b *batch) takes(c *callState) bool {
	cut := c.deadline.Sub(b.deadline)
	return b.calls < b.lane.maxCalls && b.bytes < maxBatchBytes &&
		cut > -deadlineSlack && cut < b.node.store.config.Timeout/10
}

func (b *batch) add(e entry) (index int) {
	b.entries = append(b.entries, e)
	b.calls, b.bytes = b.calls+1, b.bytes+e.size()
	return len(b.entries) - 1
}

func (b *batch) withdraw(index int) {
	b.calls, b.bytes = b.calls-1, b.bytes-b.entries[index].size()
	b.entries[index] = entry{}
}

// wait reports whether the batch ended before ctx did.
func (b *batch) wait(ctx context.Context) bool {
	if ctx.Done() == nil {
		<-b.ctx.Done()
		return true
	}
	select {
	case <-b.ctx.Done():
		return !b.interrupted.Load()
	case <-ctx.Done():
		return b.answered.Load() && !b.interrupted.Load()
	}
}

// then calls fn once the batch has ended. One goroutine serves all such calls.
func (b *batch) then(fn func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.followers = append(b.followers, fn)
	if len(b.followers) > 1 {
		return
	}
	context.AfterFunc(b.ctx, func() {
		b.mu.Lock()
		followers := b.followers
		b.followers = nil
		b.mu.Unlock()
		for _, fn := range followers {
			fn()
		}
	})
}

// answer returns an entry's answer once the batch has ended, and whether a copy of the entry
// went out that the answer does not account for.
func (b *batch) answer(index int) (a answer, unaccounted bool) {
	switch {
	case !b.answered.Load():
		a.err = b.node.store.noAnswer()
	case b.failure != nil:
		a.err = b.failure
	case b.answers[index].definite:
		return b.answers[index], b.earlierCopies > 0
	default:
		a = b.answers[index]
	}
	return a, b.copies.Load() > 0
}

func (b *batch) finish(failure error) {
	b.failure = failure
	b.answered.Store(true)
	b.end()
}

// sendCounter is the last argument of a batch's first command. go-redis encodes it
// each time it writes the pipeline to a connection, which is the only way to learn
// whether a failed call ever left, and whether a successful one left twice.
type sendCounter batch

func (d *sendCounter) MarshalBinary() ([]byte, error) {
	// The count rises before the context is checked. So if a caller sees the batch ended with
	// no copy counted, any later write fails here, and the call surely never leaves.
	d.copies.Add(1)
	return []byte(d.String()), d.ctx.Err()
}

// String is the argument, which no script reads.
func (*sendCounter) String() string { return "0" }
