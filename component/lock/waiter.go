package lock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	// maxOvertakings is how often others may get ahead of a waiter for several keys before it reserves them.
	maxOvertakings = 2
	// firstReserveTimeout is how long reserved keys are kept for the sake of one that is busy. It
	// doubles each time that it runs out, so holdings of any length are outlasted in the end.
	firstReserveTimeout = 500 * time.Millisecond
)

// waiter is a request that waits its turn.
//
// Keys that different callers keep busy may never be free at one moment. So a waiter that is
// overtaken again and again reserves each key as it comes free. It does so in sorted order
// and for a limited time, which rules out deadlock.
type waiter struct {
	*request
	inTheWay       obstacle
	blockedSince   time.Time // by inTheWay's key
	overtakings    int
	reserveTimeout time.Duration
	reservation    *reservation // nil while it holds nothing
}

func (r *request) wait(ctx context.Context) (l *Lease, err error) {
	r.queued = true
	w := waiter{request: r, reserveTimeout: firstReserveTimeout}
	defer func() { w.cancelReservation(ctx, err) }()

	var refusal error
	giveUp := time.Now().Add(r.settings.wait)
	terms := wait.Terms{Timeout: r.settings.wait, Max: r.settings.maxWaiters}
	err = r.store.Waiters().Wait(ctx, r.keys[0], terms, func() (wait.Busy, error) {
		got, in, err := w.tryAgain(ctx)
		if refusal != nil && errors.Is(err, outage.ErrOverloaded) { // the store has said nothing new, so the key is as busy as it was
			return wait.Busy{Key: w.inTheWay.key, Left: wait.OverloadPause, Reserving: w.reservation != nil}, nil
		}
		l, refusal = got, err
		held, ok := errors.AsType[*HeldError](refusal)
		if !ok || held.CoolingDown && r.settings.wait > 0 && held.Left > time.Until(giveUp) {
			return wait.Busy{Key: in.key}, refusal
		}
		w.note(ctx, in, refusal)
		return wait.Busy{Key: in.key, Left: held.Left, Reserving: w.reservation != nil}, nil
	})
	switch {
	case errors.Is(err, wait.ErrCrowded):
		return nil, fmt.Errorf("%w: %w", &HeldError{Key: r.store.Name(r.keys[0])}, err)
	case err != nil:
		return nil, err
	}
	return l, refusal
}

func (w *waiter) tryAgain(ctx context.Context) (*Lease, obstacle, error) {
	switch {
	case w.overtakings >= maxOvertakings:
		return w.reserveAndClaim(ctx)
	case w.inTheWay.key != "" && w.inTheWay.key != w.keys[0]:
		// A try takes the keys before the busy one for a moment, and refuses whoever comes for them.
		current, taken, err := w.store.Read(ctx, w.inTheWay.key, maxHolderBytes)
		if err != nil {
			return nil, obstacle{}, err
		}
		if taken {
			in, err := w.refusal(w.inTheWay.key, current)
			return nil, in, err
		}
	}
	return w.try(ctx)
}

func (w *waiter) reserveAndClaim(ctx context.Context) (*Lease, obstacle, error) {
	if w.reservation == nil {
		w.reservation = newReservation(w.holding)
	}
	if in, err := w.reservation.extend(ctx); err != nil {
		return nil, in, err
	}
	w.redeems = w.reservation.owner
	l, in, err := w.try(ctx)
	w.redeems = ""
	if err == nil {
		w.reservation = nil // the claim has replaced it
	}
	w.cancelReservation(ctx, err)
	return l, in, err
}

// note takes in what stopped a try.
func (w *waiter) note(ctx context.Context, in obstacle, refusal error) {
	holderOf := func(o obstacle) string { return strings.TrimPrefix(o.holder, locking.CooldownMarker) }
	// At the first key it has the same chance as any waiter.
	if in.key != w.keys[0] && w.inTheWay.key != "" && holderOf(in) != holderOf(w.inTheWay) {
		w.overtakings++
	}
	if in.key != w.inTheWay.key || w.reservation == nil {
		w.blockedSince = time.Now()
	}
	w.inTheWay = in
	if w.reservation != nil && in.key != w.keys[0] && time.Since(w.blockedSince) >= w.reserveTimeout {
		w.cancelReservation(ctx, refusal)
		w.overtakings, w.reserveTimeout = maxOvertakings-1, 2*w.reserveTimeout
	}
}

func (w *waiter) cancelReservation(ctx context.Context, cause error) {
	if w.reservation != nil {
		w.reservation.cancel(ctx, cause)
		w.reservation = nil
	}
}
