package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/wait"
)

// lockBatch is how many keys share a statement.
const lockBatch = 128

// lockRequest is one change to some keys, or a read of them.
type lockRequest struct {
	keys      []string
	from, to  string // the value that it replaces, and the one that it stores
	ttl       time.Duration
	takesFree bool // it also takes a key that has no value

	began time.Time
	over  atomic.Bool // set by the first to leave it: its caller, or its line

	// Until then is called, only the line's sender touches these.
	results []locking.Result
	fence   int64
	open    int
	then    func()
}

// lockCall is a request's part for one key.
type lockCall struct {
	*lockRequest
	key     string
	id      []byte
	result  *locking.Result
	written bool // a statement with its change has ended well, though perhaps without changing its row
	swapped bool // one of those was a swap
	ended   bool
}

func (c *lockCall) end(done bool, holder locking.Holder, err error) {
	c.ended, c.result.Done, c.result.Holder, c.result.Err = true, done, holder, err
	if c.open--; c.open == 0 {
		c.then()
	}
}

// lockLine gathers calls while one goroutine sends those before them.
type lockLine struct {
	// send ends each call, or else fails.
	send func(calls []*lockCall) error
	work chan struct{}

	mu      sync.Mutex
	waiting []*lockCall
	served  bool // it has its goroutine
}

// submit does not block. It calls then on the line's goroutine, once r has its results.
func (l *locks) submit(line *lockLine, r *lockRequest, then func()) {
	l.used.Store(true)
	l.store.used.Store(true)
	r.began, r.results, r.open, r.then = time.Now(), make([]locking.Result, len(r.keys)), len(r.keys), then
	calls := make([]*lockCall, len(r.keys))
	for i, key := range r.keys {
		calls[i] = &lockCall{lockRequest: r, key: key, id: rowID(key), result: &r.results[i]}
	}
	line.mu.Lock()
	defer line.mu.Unlock()
	if line.waiting = append(line.waiting, calls...); !line.served {
		line.served, line.work = true, make(chan struct{}, 1)
		go l.serve(line)
	}
	wait.Signal(line.work)
}

// await returns r's results, unless ctx or the timeout ends first. Either way it calls then once they are there.
func (l *locks) await(ctx context.Context, line *lockLine, r *lockRequest, then func(unheard bool)) []locking.Result {
	s := l.store
	if len(r.keys) == 0 || ctx.Err() != nil {
		return failed(r, interrupted(ctx))
	}
	done, timeout := make(chan struct{}), time.NewTimer(s.Timeout)
	defer timeout.Stop()
	s.pending.Expect()
	l.submit(line, r, func() {
		then(r.over.Swap(true))
		s.pending.Arrived()
		close(done)
	})
	select {
	case <-done:
		return r.results
	case <-ctx.Done():
	case <-timeout.C:
	}
	if r.over.Swap(true) {
		<-done
		return r.results
	}
	if ctx.Err() != nil {
		return failed(r, interrupted(ctx))
	}
	return failed(r, s.failure(ctx, errTimeout))
}

func failed(r *lockRequest, err error) []locking.Result {
	return slices.Repeat([]locking.Result{{Err: err}}, len(r.keys))
}

// interrupted names the end of a context that was waiting for the database.
func interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, ctx.Err())
	}
	return ctx.Err()
}

// next waits for calls, and returns none only once closed is. A new goroutine for each would have to grow its stack.
func (line *lockLine) next(closed <-chan struct{}) []*lockCall {
	for last := false; ; {
		line.mu.Lock()
		size := min(len(line.waiting), lockBatch)
		batch := slices.Clone(line.waiting[:size])
		clear(line.waiting[:size])
		line.waiting, line.served = line.waiting[size:], size > 0 || !last
		line.mu.Unlock()
		if size > 0 || last {
			return batch
		}
		select {
		case <-line.work:
		case <-closed:
			last = true
		}
	}
}

func (l *locks) serve(line *lockLine) {
	for batch := line.next(l.store.Closed()); len(batch) > 0; batch = line.next(l.store.Closed()) {
		if batch = l.stillWanted(batch); len(batch) == 0 {
			continue
		}
		if err := line.send(batch); err != nil {
			for _, c := range batch {
				if !c.ended {
					c.end(false, locking.Holder{}, err)
				}
			}
		}
	}
}

// stillWanted ends the calls whose caller has left or whose time is up, and returns the others that have not ended.
func (l *locks) stillWanted(calls []*lockCall) (wanted []*lockCall) {
	for _, c := range calls {
		switch {
		case c.ended:
		case !c.written && c.over.Load():
			c.end(false, locking.Holder{}, context.Canceled)
		case time.Since(c.began) >= l.store.Timeout:
			c.result.Resent = c.result.Resent || c.written
			c.end(false, locking.Holder{}, l.store.failure(context.Background(), errTimeout))
		default:
			wanted = append(wanted, c)
		}
	}
	return wanted
}
