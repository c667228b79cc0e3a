// Package dedup turns duplicates away while a handler runs, with a lock keyed on
// the request. It remembers nothing afterwards: to keep a later retry from running
// again, use package idempotency.
package dedup

import (
	"context"
	"errors"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
)

// New returns a guard that holds key's lock while the rest of the chain runs, and answers a duplicate with 409. A key
// with several values takes all their locks.
//
// The lock is held until the handler returns or panics, even if the client has left. Inside a guard with
// InTx, it is held until that transaction has ended. Losing it cancels
// c.Request.Context() with the cause [lock.ErrLost]. New panics if an argument is nonsense.
func New(store lock.Store, key by.Key, opts ...Option) gin.HandlerFunc {
	return configure(store, key, opts).handle
}

// Lease returns the lock that the innermost dedup guard holds for this request,
// for its Fence. It is nil if the request was skipped or let through by [FailOpen].
func Lease(c *gin.Context) *lock.Lease {
	if locks := guard.SharedOf(c).Locks; len(locks) > 0 {
		return locks[len(locks)-1].(*lock.Lease)
	}
	return nil
}

// LockKey returns the key that a guard locks for a value, so that a worker can take
// the same lock. The scope is what [WithScope] gave, or else as in "POST /orders/:id".
// To share a key of several parts, build one value of them with by.Func.
func LockKey(scope, value string) string {
	return locking.GuardSpace + digest.Hex(scope, value)
}

func (s *settings) handle(c *gin.Context) {
	r := new(guard.Request)
	admitted := s.guard.Enter(r, c)
	defer r.Leave()
	if !admitted {
		return
	}
	if r.Exempt() {
		r.Skip()
		return
	}
	if err := s.backend.Check(r.Context); err != nil {
		r.Refuse(r.Misconfigured(err))
		return
	}
	names, err := keys.Values(s.key, &r.Source)
	if err != nil {
		r.RefuseKey(err)
		return
	}
	for i, value := range names {
		names[i] = LockKey(r.Scope, value)
	}
	r.ID = names[0]

	lease, err := s.acquire(r.Context, names, r.Label)
	if err != nil {
		s.refuse(r, err)
		return
	}
	r.Shared.Locks = append(r.Shared.Locks, lease)
	ctx, _ := r.HandlerContext()
	defer s.finish(r, lease) // after a panic too
	r.Run(ctx)
}

// finish releases the lock, and then sends the answer.
func (s *settings) finish(r *guard.Request, lease *lock.Lease) {
	var ending guard.Ending
	if s.cooldown > 0 {
		ending = r.Judge()
	}
	if ending.Pending || r.AwaitsOuter() {
		r.AwaitOuter(func(final guard.Ending) *middleware.Problem {
			s.release(r, lease, final)
			return nil
		})
	} else {
		s.release(r, lease, ending)
	}
	r.Send()
}

func (s *settings) release(r *guard.Request, lease *lock.Lease, ending guard.Ending) {
	r.AfterTransaction(func(committed bool) {
		var cooldown time.Duration
		if committed && ending.Verdict == middleware.Done {
			cooldown = s.cooldown
		}
		_ = lease.ReleaseAfter(cooldown) // a failure is retried and a loss is logged; the answer stands either way
	})
}

func (s *settings) acquire(ctx context.Context, names []string, label string) (*lock.Lease, error) {
	acquire := lock.TryAcquireAll
	if s.wait > 0 {
		acquire = lock.AcquireAll
	}
	return acquire(ctx, s.store, names, lock.WithLease(s.lease), lock.WithWait(s.wait),
		lock.WithMaxHold(s.maxHold), lock.WithMaxWaiters(s.maxWaiters), lock.WithLabel(label))
}

func (s *settings) refuse(r *guard.Request, err error) {
	held, busy := errors.AsType[*lock.HeldError](err)
	switch {
	case busy && held.CoolingDown:
		r.ID = held.Key
		r.Refuse(refusal.CoolingDown(held.Key, held.Left))
	case busy:
		r.ID = held.Key
		r.Refuse(refusal.InProgress(held.Key))
	case s.failOpen && errors.Is(err, outage.ErrUnavailable) && r.Context.Err() == nil:
		r.Note(middleware.Unguarded)
	default:
		r.RefuseUnclaimed(err, s.wait > 0)
	}
}
