package lock

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/report"
)

// holding is one owner's claim on keys in Redis. It knows nothing of renewal.
type holding struct {
	store   *engine.Store
	keys    []string // sorted, with the store's prefix
	label   string
	owner   string
	claimed time.Time // when the claim was sent
	resent  bool      // a copy of the claim may still be on its way
	redeems string    // the owner of a reservation that the claim replaces, if there is one
}

// obstacle is the key that stopped a claim. After an outage it is set only if that is the first key.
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

func (h *holding) name(key string) string { return strings.TrimPrefix(key, h.store.Key("")) }

// claim takes all the keys or none, unless that takes longer than trusted. Each try
// has a new owner, so that the undoing of one cannot touch the next.
func (h *holding) claim(ctx context.Context, ttl, trusted time.Duration) (in obstacle, err error) {
	h.owner, h.claimed = lease.NewOwner().String(), engine.Now()
	// Duplicates that claimed all at once could each get a part, and all fail. So the first key decides.
	first := h.keys[0]
	reply, err := h.store.Claim(ctx, h.claimCall(first, ttl), func() engine.Call { return releaseCall(first, h.owner, 0) })
	h.resent = reply.Resent
	if err != nil {
		return obstacle{key: first}, err
	}
	if !reply.Wrote() {
		return h.refusal(first, reply)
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

func (h *holding) claimCall(key string, ttl time.Duration) engine.Call {
	if h.redeems != "" {
		return redeemCall(key, h.owner, ttl, h.redeems)
	}
	return ops.Claim(key, h.owner, ttl)
}

// claimStep claims keys side by side, and names the first that is busy.
func (h *holding) claimStep(ctx context.Context, keys []string, ttl time.Duration) (won []string, in obstacle, err error) {
	calls := make([]engine.Call, len(keys))
	for i, key := range keys {
		calls[i] = h.claimCall(key, ttl)
	}
	owner := h.owner
	undo := func(claim engine.Call) engine.Call { return releaseCall(claim.Key, owner, 0) }

	var outage error
	for i, result := range h.store.ClaimAll(ctx, calls, undo) {
		switch {
		case result.Err != nil:
			outage = cmp.Or(outage, result.Err)
		case result.Wrote():
			won, h.resent = append(won, keys[i]), h.resent || result.Resent
		case err == nil:
			in, err = h.refusal(keys[i], result.Reply)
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
		h.releaseLater(releaseCall(key, h.owner, 0), ttl)
	}
}

// releaseLater runs a release in the background while the key could still be ours.
func (h *holding) releaseLater(call engine.Call, ttl time.Duration) {
	if h.resent && call.Script == releaseScript { // a cooldown is not to be repeated
		h.store.Undo(call)
	} else {
		h.store.Postpone(call, ttl)
	}
}

func (h *holding) refusal(key string, current engine.Reply) (obstacle, error) {
	in := obstacle{key: key, holder: current.Text[:min(len(current.Text), maxHolderBytes)]}
	return in, &HeldError{Key: h.name(key), CoolingDown: strings.HasPrefix(in.holder, cooldownMarker), Left: current.TTL()}
}

// release frees the keys, retrying in the background while they could outlive ttl.
func (h *holding) release(ctx context.Context, cooldown, ttl time.Duration) error {
	if len(h.keys) == 1 {
		call := releaseCall(h.keys[0], h.owner, cooldown)
		reply, err := h.store.Do(ctx, call)
		return h.released(call, reply, err, ttl)
	}
	calls := make([]engine.Call, len(h.keys))
	for i, key := range h.keys {
		calls[i] = releaseCall(key, h.owner, cooldown)
	}
	var failure error
	for i, result := range h.store.DoAll(ctx, calls) {
		failure = cmp.Or(failure, h.released(calls[i], result.Reply, result.Err, ttl))
	}
	return failure
}

func (h *holding) released(call engine.Call, reply engine.Reply, err error, ttl time.Duration) error {
	if err != nil {
		h.releaseLater(call, ttl)
		return err
	}
	if h.resent {
		h.store.Undo(releaseCall(call.Key, h.owner, 0))
	}
	h.store.Waiters().Wake(call.Key)
	if !reply.Wrote() && !reply.Resent {
		return lease.ErrTaken
	}
	return nil
}

// now is the time for reportTry, which costs nothing if nobody observes.
func (h *holding) now() (now time.Time) {
	if h.store.Observed() {
		now = engine.Now()
	}
	return now
}

func (h *holding) reportTry(span report.Span, began time.Time, err error) {
	if h.store.Observed() {
		took := time.Since(began)
		span.End(event.Event{Kind: event.KindLock, Outcome: outcomeOf(err), Label: h.label, Duration: took, Waited: took})
	}
}

func (h *holding) reportEnd(outcome string) {
	if h.store.Observed() {
		h.store.Emit(event.Event{Kind: event.KindLock, Outcome: outcome, Label: h.label, Duration: time.Since(h.claimed)})
	}
}
