package lock

import (
	"cmp"
	"context"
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
}

func (h *holding) name(key string) string { return strings.TrimPrefix(key, h.store.Key("")) }

// claim takes all the keys or none. Each try has a new owner, so that the undoing
// of one cannot touch the next.
func (h *holding) claim(ctx context.Context, ttl time.Duration) error {
	h.owner, h.claimed = lease.NewOwner().String(), time.Now()
	rest := h.keys
	// One server runs our claims in a row. On Cluster two callers could each get a
	// part and both fail, so the first key decides between them.
	if len(h.keys) == 1 || h.store.Sharded() {
		first := h.keys[0]
		reply, err := h.store.Claim(ctx, lease.Claim(first, h.owner, ttl), func() engine.Call {
			return releaseCall(first, h.owner, 0)
		})
		if err = h.refusal(first, reply, err); err != nil || len(h.keys) == 1 {
			return err
		}
		rest = h.keys[1:]
	}
	return h.claimRest(ctx, rest, ttl)
}

func (h *holding) claimRest(ctx context.Context, rest []string, ttl time.Duration) error {
	calls := make([]engine.Call, len(rest))
	for i, key := range rest {
		calls[i] = lease.Claim(key, h.owner, ttl)
	}
	undo := func(claim engine.Call) engine.Call { return releaseCall(claim.Key, h.owner, 0) }

	var outage, held error
	part := *h
	part.keys = append([]string(nil), h.keys[:len(h.keys)-len(rest)]...)
	for i, result := range h.store.ClaimAll(ctx, calls, undo) {
		if outage = cmp.Or(outage, result.Err); result.Wrote() {
			part.keys = append(part.keys, rest[i])
		} else if result.Err == nil && held == nil {
			held = h.refusal(rest[i], result.Reply, nil)
		}
	}
	switch {
	case outage != nil: // the caller's time is up
		for _, key := range part.keys {
			h.store.Postpone(engine.Write{Call: releaseCall(key, h.owner, 0), Patience: ttl})
		}
	case held != nil:
		_ = part.release(0, ttl) // retried in the background if it fails
	}
	return cmp.Or(outage, held)
}

func (h *holding) refusal(key string, reply engine.Reply, err error) error {
	if err != nil || reply.Wrote() {
		return err
	}
	return &HeldError{Key: h.name(key), CoolingDown: strings.HasPrefix(reply.Text, cooldownMarker), Left: reply.TTL()}
}

// release frees the keys, retrying in the background while they could outlive ttl.
func (h *holding) release(cooldown, ttl time.Duration) error {
	if len(h.keys) == 1 {
		call := releaseCall(h.keys[0], h.owner, cooldown)
		reply, err := h.store.Do(context.Background(), call)
		return h.released(call, reply, err, ttl)
	}
	calls := make([]engine.Call, len(h.keys))
	for i, key := range h.keys {
		calls[i] = releaseCall(key, h.owner, cooldown)
	}
	var failure error
	for i, result := range h.store.DoAll(context.Background(), calls) {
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
	if !reply.Wrote() && !reply.Resent {
		return lease.ErrTaken
	}
	return nil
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
