package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/batch"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// request is one change to some keys, or a read of them.
type request struct {
	keys      []string
	from, to  string // the value that it replaces, and the one that it stores
	ttl       time.Duration
	takesFree bool // it also takes a key that has no value

	began time.Time
	over  atomic.Bool // set by the first to leave it: its caller, or its queue

	// Until then is called, only the queue's sender touches these.
	results []locking.Result
	fence   int64
	open    int
	then    func()
}

// call is a request's part for one key.
type call struct {
	*request
	change  dialect.LockChange
	result  *locking.Result
	written bool // a statement with its change has ended well, though perhaps without changing its row
	swapped bool // one of those was a swap
	ended   bool
}

func (c *call) end(done bool, holder locking.Holder, err error) {
	c.ended, c.result.Done, c.result.Holder, c.result.Err = true, done, holder, err
	if c.open--; c.open == 0 {
		c.then()
	}
}

// queue sends one set at a time. Calls end one by one, and not with their set.
type queue = batch.Queue[*call, struct{}]

// newQueue takes a function that ends each call, or else fails.
func (l *Locks) newQueue(send func(calls []*call) error) *queue {
	return &queue{MaxCalls: dialect.LockSetSize, Closed: l.pool.Closed(), Send: func(_ context.Context, calls []*call) []struct{} {
		if calls = l.stillWanted(calls); len(calls) == 0 {
			return nil
		}
		if err := send(calls); err != nil {
			for _, c := range calls {
				if !c.ended {
					c.end(false, locking.Holder{}, err)
				}
			}
		}
		return nil
	}}
}

// submit does not block. It calls then on the queue's goroutine, once r has its results.
func (l *Locks) submit(q *queue, r *request, then func()) {
	l.used.Store(true)
	r.began, r.results, r.open, r.then = time.Now(), make([]locking.Result, len(r.keys)), len(r.keys), then
	calls := make([]*call, len(r.keys))
	for i, key := range r.keys {
		change := dialect.LockChange{ID: dialect.ID(key), Key: key, From: r.from, To: r.to, TTL: r.ttl, Store: l.id}
		calls[i] = &call{request: r, change: change, result: &r.results[i]}
	}
	q.Add(calls...)
}

// await returns r's results, unless ctx or the timeout ends first. Either way it calls then once they are there.
func (l *Locks) await(ctx context.Context, q *queue, r *request, then func(unheard bool)) []locking.Result {
	if len(r.keys) == 0 || ctx.Err() != nil {
		return failed(r, interrupted(ctx))
	}
	done, timeout := make(chan struct{}), time.NewTimer(l.pool.Timeout)
	defer timeout.Stop()
	l.pending.Expect()
	l.submit(q, r, func() {
		then(r.over.Swap(true))
		l.pending.Arrived()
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
	return failed(r, l.pool.Failure(ctx, pool.ErrTimeout))
}

func failed(r *request, err error) []locking.Result {
	return slices.Repeat([]locking.Result{{Err: err}}, len(r.keys))
}

// interrupted names the end of a context that was waiting for the database.
func interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, ctx.Err())
	}
	return ctx.Err()
}

// stillWanted ends the calls whose caller has left or whose time is up, and returns the others that have not ended.
func (l *Locks) stillWanted(calls []*call) (wanted []*call) {
	for _, c := range calls {
		switch {
		case c.ended:
		case !c.written && c.over.Load():
			c.end(false, locking.Holder{}, context.Canceled)
		case time.Since(c.began) >= l.pool.Timeout:
			c.result.Resent = c.result.Resent || c.written
			c.end(false, locking.Holder{}, l.pool.Failure(context.Background(), pool.ErrTimeout))
		default:
			wanted = append(wanted, c)
		}
	}
	return wanted
}
