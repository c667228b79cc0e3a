package lock

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/lease"
)

// holding is one owner's claim on keys in Redis. It knows nothing of renewal.
type holding struct {
	store   *engine.Store
	keys    []string // sorted, with the store's prefix
	label   string
	owner   string
	claimed time.Time // when the claim was sent
	resent  bool      // a copy of the claim may still be on its way
	failed  bool      // Redis failed on the first key
}

func (h *holding) name(key string) string { return strings.TrimPrefix(key, h.store.Key("")) }

// claim takes all the keys or none, unless that takes longer than trusted. Each try
// has a new owner, so that the undoing of one cannot touch the next.
func (h *holding) claim(ctx context.Context, ttl, trusted time.Duration) error {
	h.owner, h.claimed = lease.NewOwner().String(), engine.Now()
	// Duplicates that claimed all at once could each get a part, and all fail. So the first key decides.
	first := h.keys[0]
	reply, err := h.store.Claim(ctx, lease.Claim(engine.LockClaim, first, h.owner, ttl), func() engine.Call { return releaseCall(first, h.owner, 0) })
	h.resent, h.failed = reply.Resent, err != nil
	if err = h.refusal(first, reply, err); err != nil {
		return err
	}
	won := h.keys
	if len(h.keys) > 1 {
		won, err = h.claimRest(ctx, ttl)
	}
	if err == nil && time.Since(h.claimed) >= trusted {
		err = lease.ErrSlow
	}
	if err != nil {
		h.rollBack(ctx, won, ttl, err)
	}
	return err
}

func (h *holding) claimRest(ctx context.Context, ttl time.Duration) (won []string, err error) {
	calls := make([]engine.Call, len(h.keys)-1)
	for i, key := range h.keys[1:] {
		calls[i] = lease.Claim(engine.LockClaim, key, h.owner, ttl)
	}
	owner := h.owner
	undo := func(claim engine.Call) engine.Call { return releaseCall(claim.Key, owner, 0) }

	won = []string{h.keys[0]}
	var outage, held error
	for i, result := range h.store.ClaimAll(ctx, calls, undo) {
		if outage = cmp.Or(outage, result.Err); result.Wrote() {
			won, h.resent = append(won, calls[i].Key), h.resent || result.Resent
		} else if result.Err == nil && held == nil {
			held = h.refusal(calls[i].Key, result.Reply, nil)
		}
	}
	return won, cmp.Or(outage, held)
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
		if call := releaseCall(key, h.owner, 0); h.resent {
			h.store.Undo(call)
		} else {
			h.store.Postpone(engine.Write{Call: call, Patience: ttl})
		}
	}
}

func (h *holding) refusal(key string, reply engine.Reply, err error) error {
	if err != nil || reply.Wrote() {
		return err
	}
	return &HeldError{Key: h.name(key), CoolingDown: strings.HasPrefix(reply.Text, cooldownMarker), Left: reply.TTL()}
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
		h.store.Postpone(engine.Write{Call: call, Patience: ttl})
		return err
	}
	h.store.Waiters().Wake(call.Key)
	if h.resent {
		h.store.Undo(releaseCall(call.Key, h.owner, 0))
	}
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

func (h *holding) reportTry(began time.Time, err error) {
	if h.store.Observed() {
		took := time.Since(began)
		h.store.Emit(engine.Event{Kind: engine.KindLock, Outcome: outcomeOf(err), Label: h.label, Duration: took, Waited: took})
	}
}

func (h *holding) reportEnd(outcome string) {
	if h.store.Observed() {
		h.store.Emit(engine.Event{Kind: engine.KindLock, Outcome: outcome, Label: h.label, Duration: time.Since(h.claimed)})
	}
}
