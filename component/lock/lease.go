package lock

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/report"
)

// Lease is the holding of one or more keys. It is renewed until it is released or
// lost, and is safe for concurrent use.
type Lease struct {
	holding holding
	length  time.Duration
	renewal lease.Lease
	fence   atomic.Int64

	releaseOnce sync.Once
	releaseErr  error

	mu       sync.Mutex
	ctx      context.Context // the acquirer's, for its values, until cancel is set
	cancel   context.CancelCauseFunc
	released bool
}

func newLease(ctx context.Context, h holding, s settings) *Lease {
	l := &Lease{holding: h, length: s.lease, ctx: ctx}
	terms := lease.Terms{Keys: len(h.keys), Length: s.lease, MaxHold: s.maxHold}
	l.renewal.Start(h.store.Renewals(), terms, h.claimed, (*holder)(l))
	return l
}

// Context ends when the lease is released, or with the cause [ErrLost]. It ends by
// the local clock before the store can give the key to another, even if the store is
// silent. It has the values of the context given to acquire.
func (l *Lease) Context() context.Context {
	_ = l.renewal.Err() // reading the clock ends the context if the lease has run out
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel == nil {
		l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(l.ctx))
		l.ctx = l.renewal.Bind(l.ctx, l.cancel)
		if l.released {
			l.cancel(nil)
		}
	}
	return l.ctx
}

// Fence returns a number greater than that of every earlier holder of these keys,
// and the same number each time. A database that refuses a lower fence than it
// has seen is safe from a holder that paused past its lease. The error is
// [ErrLost] once the holding has ended.
func (l *Lease) Fence(ctx context.Context) (int64, error) {
	h := &l.holding
	fence := l.fence.Load()
	if fence == 0 {
		drawn, err := h.store.Fence(ctx)
		if err != nil {
			return 0, err
		}
		fence = drawn
	}
	// To hold the keys now is to have held them when the number was drawn.
	switch holds, err := h.store.Holds(ctx, h.keys, h.owner); {
	case err != nil:
		return 0, err
	case !holds:
		l.renewal.Lose(lease.ErrTaken)
		return 0, lease.ErrTaken
	}
	if err := l.renewal.Err(); err != nil {
		return 0, err
	}
	l.fence.CompareAndSwap(0, fence)
	return l.fence.Load(), nil
}

// Release frees the keys, on a context of its own. It returns [ErrLost] if the
// lease was lost meanwhile. If the store is away it says so, and goes on trying in the
// background. Later calls return the first one's result.
func (l *Lease) Release() error { return l.ReleaseAfter(0) }

// ReleaseAfter is [Lease.Release], but others are refused for cooldown more. It
// does not wait for the cooldown.
func (l *Lease) ReleaseAfter(cooldown time.Duration) error {
	l.releaseOnce.Do(func() { l.releaseErr = l.release(cooldown) })
	return l.releaseErr
}

func (l *Lease) release(cooldown time.Duration) error {
	lost := l.renewal.Stop()
	l.mu.Lock()
	l.released = true
	if l.cancel != nil {
		l.cancel(lost)
	}
	l.mu.Unlock()

	err := l.holding.release(context.Background(), cooldown, l.length) // even after a loss, some keys may be ours
	switch {
	case lost != nil: // LeaseLost reports it
		return lost
	case errors.Is(err, ErrLost):
		l.reportLoss(err)
	default:
		l.holding.reportEnd(report.OutcomeReleased)
	}
	return err
}

func (l *Lease) reportLoss(cause error) {
	h := &l.holding
	h.reportEnd(report.OutcomeLost)
	attrs := []any{"label", h.label, "cause", cause}
	if name := h.store.Name(h.keys[0]); strings.HasPrefix(name, locking.GuardSpace) {
		attrs = append(attrs, "id", name) // a digest, unlike other keys
	}
	h.store.Reporter().Log(report.Each, slog.LevelWarn, "a lock was lost while it was held", attrs...)
}

// holder keeps the methods of lease.Holder out of Lease's public ones.
type holder Lease

func (h *holder) Renew(length time.Duration, done func(error)) {
	h.holding.store.Renew(h.holding.keys, h.holding.owner, length, done)
}

func (h *holder) LeaseLost(cause error) { (*Lease)(h).reportLoss(cause) }
