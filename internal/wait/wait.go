// Package wait queues the callers of one process that want a busy key. Only the
// first in a queue asks the store, so a crowd costs no more traffic than one caller.
package wait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// OverloadPause is how long a waiter leaves an overloaded store alone.
const OverloadPause = 100 * time.Millisecond

// DefaultMax is how many may wait for one key unless the user says otherwise.
const DefaultMax = 10_000

// pollInterval covers a wake-up that was missed, or never sent by a foreign holder.
const pollInterval = 500 * time.Millisecond

// ErrCrowded means that a key's queue is full.
var ErrCrowded = errors.New("too many callers wait for it")

// Busy is a try's report that a key is in the way. The zero value means that none is.
type Busy struct {
	Key  string
	Left time.Duration // until it expires; negative if it does not
	// Reserving means that the waiter keeps other keys meanwhile, so it polls even if it is not the first.
	Reserving bool
}

// Try is one attempt at what a caller waits for. An error ends the wait. With an
// outage, Busy.Key is the key that the store failed on, if the failure is everybody's.
type Try func() (Busy, error)

// Terms are the conditions of one wait.
type Terms struct {
	Timeout time.Duration // zero means until the context ends
	Max     int
	// Shared means that all waiters can be served at once, as by the result of work that ran once.
	Shared bool
}

// Wait calls try once the caller is first in key's queue, and again whenever the key in the
// way may have become free. When its time is up it tries one last time, so that
// the caller's answer is the store's and not a guess, and returns that try's error.
func (qs *Queues) Wait(ctx context.Context, key string, terms Terms, try Try) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &waiter{terms: terms, wake: make(chan struct{}, 1)}
	if err := qs.join(w, key); err != nil {
		return err
	}
	defer qs.leave(w)

	var giveUp, poll <-chan time.Time
	if terms.Timeout > 0 {
		giveUp = time.After(terms.Timeout)
	}
	for {
		last := false
		select {
		case <-w.wake:
		case <-poll:
		case <-giveUp:
			last = true
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) && !qs.foundBusy(w) {
				return fmt.Errorf("%w: %w", outage.ErrUnavailable, ctx.Err()) // those ahead are still waiting for the store
			}
			return ctx.Err()
		}
		if err := qs.outageOf(w); err != nil {
			return err
		}
		busy, err := try()
		switch {
		case err != nil && ctx.Err() != nil && qs.foundBusy(w):
			return ctx.Err() // the key was the obstacle, though the end came in mid-call
		case errors.Is(err, outage.ErrUnavailable) && ctx.Err() == nil:
			qs.spread(w, busy.Key, err)
			return err
		case err != nil, busy.Key == "", last:
			return err
		}
		first, err := qs.stayFor(w, busy.Key)
		if err != nil {
			return err
		}
		poll = nil
		if first || busy.Reserving {
			poll = time.After(busy.retryIn())
		}
	}
}

func (b Busy) retryIn() time.Duration {
	if b.Left < 0 {
		return pollInterval
	}
	return min(b.Left+time.Millisecond, pollInterval)
}
