// Package dedup turns duplicates away while a handler runs, with a lock keyed on
// the request. It remembers nothing afterwards: to keep a later retry from running
// again, use package idempotency.
package dedup

import (
	"context"
	"errors"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/guard"
	"github.com/ginonce/ginonce/internal/keys"
	"github.com/ginonce/ginonce/internal/refusal"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/redis"
)

// New returns a guard that holds key's lock while the rest of the chain runs, and
// answers a duplicate with 409. A key with several values takes all their locks.
//
// The lock is held until the handler returns or panics, even if the client has
// left. Losing it cancels c.Request.Context(). New panics if an argument is nonsense.
func New(store *redis.Store, key by.Key, opts ...Option) gin.HandlerFunc {
	return configure(store, key, opts).handle
}

// Lease returns the lock that the innermost dedup guard holds for this request,
// for its Fence. It is nil if the request was skipped or let through by [FailOpen].
func Lease(c *gin.Context) *lock.Lease {
	if shared := guard.SharedOf(c); shared != nil && len(shared.Leases) > 0 {
		return shared.Leases[len(shared.Leases)-1]
	}
	return nil
}

// LockKey returns the key that a guard locks for a value, so that a worker can take
// the same lock. The scope is what [WithScope] gave, or else as in "POST /orders/:id".
// To share a key of several parts, build one value of them with by.Func.
func LockKey(scope, value string) string {
	return engine.GuardSpace + digest.Hex(scope, value)
}

func (s *settings) handle(c *gin.Context) {
	v := s.Enter(c)
	defer v.Leave()
	if v.Skipped() {
		v.Skip()
		return
	}
	names, err := keys.Values(s.key, &v.Request)
	if err != nil {
		v.RefuseKey(err)
		return
	}
	for i, value := range names {
		names[i] = LockKey(v.Scope, value)
	}
	v.ID = names[0]

	ctx := c.Request.Context()
	lease, err := s.acquire(ctx, names, v.Label)
	if err != nil {
		s.refuse(ctx, v, err)
		return
	}
	v.Hold()
	v.Leases = append(v.Leases, lease)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer guard.EndOnLoss(v.Leases[len(v.Leases)-1:], cancel)()
	v.Serve(ctx, s.recording(), func(ending guard.Ending) {
		// A failed release is retried and a loss is logged; the answer stands either way.
		if ending.Verdict == middleware.Done {
			_ = lease.ReleaseAfter(s.cooldown)
		} else {
			_ = lease.Release()
		}
	})
}

func (s *settings) acquire(ctx context.Context, names []string, label string) (*lock.Lease, error) {
	acquire := lock.TryAcquireAll
	if s.wait > 0 {
		acquire = lock.AcquireAll
	}
	return acquire(ctx, (*redis.Store)(s.Store), names, lock.WithLease(s.lease), lock.WithWait(s.wait),
		lock.WithMaxHold(s.maxHold), lock.WithMaxWaiters(s.maxWaiters), lock.WithLabel(label))
}

func (s *settings) refuse(ctx context.Context, v *guard.Visit, err error) {
	held, busy := errors.AsType[*lock.HeldError](err)
	switch {
	case busy && held.CoolingDown:
		v.ID = held.Key
		v.Refuse(refusal.CoolingDown(held.Key, held.Left))
	case busy:
		v.ID = held.Key
		v.Refuse(refusal.InProgress(held.Key))
	case s.failOpen && errors.Is(err, redis.ErrUnavailable) && ctx.Err() == nil:
		v.Note(middleware.Unguarded)
	default:
		v.RefuseUnclaimed(err, s.wait > 0)
	}
}

// recording is nil unless a cooldown needs a verdict.
func (s *settings) recording() *guard.Recording {
	switch {
	case s.cooldown == 0:
		return nil
	case s.ReadsBodies():
		return &guard.Recording{MaxBody: guard.DefaultMaxResponse}
	}
	return &guard.Recording{}
}
