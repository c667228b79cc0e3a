package lock

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/report"
)

// holding is one owner's claim on keys in a store. It knows nothing of renewal.
type holding struct {
	store   locking.Backend
	keys    []string // sorted, with the store's prefix
	label   string
	owner   string
	claimed time.Time // when the claim was sent
	resent  bool      // a copy of the claim may still be on its way
	queued  bool      // its caller waits its turn
	redeems string    // the owner of a reservation that the claim replaces, if there is one
}

// obstacle is the key that stopped a claim. After an outage it is set only if the outage was on the first key.
type obstacle struct {
	key    string
	holder string // the start of the key's value
}

const (
	// maxHolderBytes covers an owner in a cooldown.
	maxHolderBytes = 64
	// stepGrowth is by how much each step of a claim on several keys exceeds the one before.
	stepGrowth = 16
)

// claim takes all the keys or none, unless that takes longer than trusted. Each try
// has a new owner, so that the undoing of one cannot touch the next.
func (h *holding) claim(ctx context.Context, ttl, trusted time.Duration) (in obstacle, err error) {
	h.owner, h.claimed = lease.NewOwner().String(), engine.Now()
	// Duplicates that claimed all at once could each get a part, and all fail. So the first key decides.
	first := h.keys[0]
	result := h.store.Claim(ctx, first, h.claimFor(ttl))
	h.resent = result.Resent
	if result.Err != nil {
		return obstacle{key: first}, result.Err
	}
	if !result.Done {
		return h.refusal(first, result.Holder)
	}
	// Sets that only overlap meet early, so small steps at first let one of them through.
	won := h.keys[:1:1]
	for size := stepGrowth; err == nil && len(won) < len(h.keys); size *= stepGrowth {
		var more []string
		more, in, err = h.claimStep(ctx, h.keys[len(won):min(len(won)+size, len(h.keys))], ttl)
		won = append(won, more...)
	}
	if err == nil && time.Since(h.claimed) >= trusted {
		err = lease.ErrSlow
	}
	if err != nil {
		h.rollBack(ctx, won, ttl, err)
	}
	return in, err
}

func (h *holding) claimFor(ttl time.Duration) locking.Claim {
	return locking.Claim{Owner: h.owner, TTL: ttl, Redeems: h.redeems, Queued: h.queued}
}

// claimStep claims keys side by side, and names the first that is busy.
func (h *holding) claimStep(ctx context.Context, keys []string, ttl time.Duration) (won []string, in obstacle, err error) {
	var outage error
	for i, result := range h.store.ClaimAll(ctx, keys, h.claimFor(ttl)) {
		switch {
		case result.Err != nil:
			outage = cmp.Or(outage, result.Err)
		case result.Done:
			won, h.resent = append(won, keys[i]), h.resent || result.Resent
		case err == nil:
			in, err = h.refusal(keys[i], result.Holder)
		}
	}
	if outage != nil {
		return won, obstacle{}, outage
	}
	return won, in, err
}

// rollBack frees the keys of a claim that failed; in the background if the caller's time is up.
func (h *holding) rollBack(ctx context.Context, won []string, ttl time.Duration, cause error) {
	if errors.Is(cause, ErrHeld) {
		part := *h
		part.keys = won
		_ = part.release(ctx, 0, ttl)
		return
	}
	for _, key := range won {
		h.releaseLater(key, 0, ttl)
	}
}

// releaseLater runs a release in the background while the key could still be ours.
func (h *holding) releaseLater(key string, cooldown, ttl time.Duration) {
	if h.resent && cooldown <= 0 { // a cooldown is not to be repeated
		h.store.Undo(key, h.owner)
	} else {
		h.store.ReleaseLater(key, h.owner, cooldown, ttl)
	}
}

func (h *holding) refusal(key string, current locking.Holder) (obstacle, error) {
	in := obstacle{key: key, holder: current.Value[:min(len(current.Value), maxHolderBytes)]}
	return in, &HeldError{Key: h.store.Name(key), CoolingDown: strings.HasPrefix(in.holder, locking.CooldownMarker), Left: current.Left}
}

// release frees the keys, retrying in the background while they could outlive ttl.
func (h *holding) release(ctx context.Context, cooldown, ttl time.Duration) error {
	if len(h.keys) == 1 {
		return h.released(h.keys[0], h.store.Release(ctx, h.keys[0], h.owner, cooldown), cooldown, ttl)
	}
	var failure error
	for i, result := range h.store.ReleaseAll(ctx, h.keys, h.owner, cooldown) {
		failure = cmp.Or(failure, h.released(h.keys[i], result, cooldown, ttl))
	}
	return failure
}

func (h *holding) released(key string, result locking.Result, cooldown, ttl time.Duration) error {
	if result.Err != nil {
		h.releaseLater(key, cooldown, ttl)
		return result.Err
	}
	if h.resent {
		h.store.Undo(key, h.owner)
	}
	h.store.Waiters().Wake(key)
	if !result.Done && !result.Resent {
		return lease.ErrTaken
	}
	return nil
}

// now is the time for reportTry, which costs nothing if nobody observes.
func (h *holding) now() (now time.Time) {
	if h.store.Reporter().Observed() {
		now = engine.Now()
	}
	return now
}

func (h *holding) reportTry(span report.Span, began time.Time, err error) {
	if h.store.Reporter().Observed() {
		took := time.Since(began)
		span.End(event.Event{Kind: event.KindLock, Outcome: outcomeOf(err), Label: h.label, Duration: took, Waited: took})
	}
}

func (h *holding) reportEnd(outcome string) {
	if h.store.Reporter().Observed() {
		h.store.Reporter().Emit(event.Event{Kind: event.KindLock, Outcome: outcome, Label: h.label, Duration: time.Since(h.claimed)})
	}
}
