package lock

import (
	"context"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
)

// reservationTTL outlasts several of a waiter's polls, each of which may renew it.
const reservationTTL = 2 * time.Second

// reservation keeps the first keys of a set for a waiter. It has an owner of its own, which the
// real claim replaces, so nothing that goes wrong here can free a key that is held.
type reservation struct {
	holding
	confirmed int // keys[:confirmed] were claimed after holding.claimed
	reach     int // keys[reach:] are not reserved
}

func newReservation(h holding) *reservation {
	owner := lease.NewOwner().String()
	return &reservation{holding: holding{store: h.store, keys: h.keys, owner: owner, redeems: owner, queued: true}}
}

// extend reserves the keys up to the first that is busy.
func (r *reservation) extend(ctx context.Context) (obstacle, error) {
	if time.Since(r.claimed) >= reservationTTL/4 {
		r.confirmed, r.claimed = 0, time.Now() // claiming a key again renews it
	}
	for size := 1; r.confirmed < len(r.keys); size *= stepGrowth {
		end := min(r.confirmed+size, len(r.keys))
		r.reach = max(r.reach, end)
		if _, in, err := r.claimStep(ctx, r.keys[r.confirmed:end], reservationTTL); err != nil {
			if busy := slices.Index(r.keys, in.key); busy >= 0 {
				r.rollBack(ctx, r.keys[busy+1:r.reach], reservationTTL, err)
				r.confirmed, r.reach = busy, busy
			}
			return in, err
		}
		r.confirmed = end
	}
	return obstacle{}, nil
}

func (r *reservation) cancel(ctx context.Context, cause error) {
	r.rollBack(ctx, r.keys[:r.reach], reservationTTL, cause)
}
