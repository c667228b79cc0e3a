package records

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// maxBulkWrites bounds how often a claim's row is written in vain, and then found as it was.
const maxBulkWrites = 3

// bid is a request that has no answer yet.
type bid struct {
	*record.ClaimRequest
	claim *claim
	row   row
	found stored // as it was last seen
	sent  bool   // a write for it may have landed unseen
}

func claimsOf(bids []*bid) []*claim {
	claims := make([]*claim, len(bids))
	for i, one := range bids {
		claims[i] = one.claim
	}
	return claims
}

// Claim implements record.Bulk.
func (b *bulk) Claim(ctx context.Context, requests []*record.ClaimRequest) {
	s := b.store
	s.used.Store(true)
	s.pending.Expect()
	defer s.pending.Arrived()
	newClaim := func(r *record.ClaimRequest) *claim {
		return &claim{store: s, name: r.ID, id: rowID(r.ID), owner: []byte(r.Next.Owner), record: r.Next}
	}
	if b.whole == nil {
		b.whole = newClaim(requests[0])
	}
	bids := make([]*bid, len(requests))
	for i, r := range requests {
		bids[i] = &bid{ClaimRequest: r, claim: newClaim(r), row: s.rowOf(r.ID, r.Next)}
	}
	slices.SortFunc(bids, func(x, y *bid) int { return compareIDs(x.claim, y.claim) })

	open, err := b.try(ctx, slices.Clone(bids))
	for _, one := range open {
		one.Err = err
	}
	var unknown []bulkEnding
	for _, one := range bids {
		if !one.sent || one.Claim != nil {
			continue
		}
		unknown = append(unknown, bulkEnding{claim: one.claim, next: one.Previous})
		if one.Found == nil || one.Found.State != record.Done { // it must not be claimed again, or that would be undone too
			one.Found, one.Err = nil, err
		}
	}
	if unknown != nil {
		b.undo(unknown)
	}
}

// try is claim.try for many. It returns the bids that it could not answer, and why.
func (b *bulk) try(ctx context.Context, open []*bid) (_ []*bid, err error) {
	s, refuseAt := b.store, admitted
	if !b.hasClaims {
		refuseAt = s.refusalTime()
	}
	if err := ctx.Err(); err != nil {
		return open, err
	}
	if err := b.admit(ctx, refuseAt, stallTime); err != nil && !errors.Is(err, errStalled) {
		return open, s.failure(ctx, err)
	}
	if !b.isAdmitted || !s.server.insertsFirst || slices.ContainsFunc(open, func(one *bid) bool { return one.Previous != nil }) {
		if open, err = b.look(ctx, refuseAt, open); err != nil || len(open) == 0 {
			return open, err
		}
	}
	if err := b.admit(ctx, refuseAt, 0); err != nil {
		return open, s.failure(ctx, err)
	}
	for range maxBulkWrites {
		if open, err = b.skipLocked(ctx, refuseAt, open); err == nil {
			err = b.write(ctx, refuseAt, open)
		}
		open, refuseAt = slices.DeleteFunc(open, func(one *bid) bool { return one.Claim != nil }), admitted
		if errors.Is(err, errTimeout) || errors.Is(err, outage.ErrOverloaded) || err != nil && ctx.Err() != nil {
			return open, err
		}
		// After any other error it looks too, so that replays go on while the database takes no writes.
		unwritten, lookErr := b.look(ctx, admitted, open)
		if err != nil || lookErr != nil {
			return unwritten, cmp.Or(err, lookErr)
		}
		for _, one := range open {
			one.sent = false
		}
		if open = unwritten; len(open) == 0 {
			return nil, nil
		}
	}
	return open, record.ErrInProgress
}

// admit is claim.admit, once for the bulk.
func (b *bulk) admit(ctx context.Context, refuseAt time.Time, stall time.Duration) (err error) {
	if !b.isAdmitted {
		err = b.whole.admit(ctx, refuseAt, stall)
		b.isAdmitted = err == nil
	}
	return err
}

func (b *bulk) grant(one *bid) {
	one.claim.version = one.row.version
	one.Claim, b.hasClaims = bulkClaim{one.claim, b}, true
}

// look answers the bids whose record is the bulk's, or has changed. It returns the others.
func (b *bulk) look(ctx context.Context, refuseAt time.Time, bids []*bid) (open []*bid, err error) {
	all, err := b.store.findAll(ctx, b.whole.terms(reading, refuseAt), claimsOf(bids))
	if err != nil {
		return bids, err
	}
	for i, one := range bids {
		switch one.found = all[i]; {
		case one.found.record != nil && one.found.record.Owner == one.Next.Owner:
			b.grant(one)
		case unchanged(one.found, one.Previous):
			open = append(open, one)
		default:
			one.Found, one.Err = one.found.record, one.found.damage
		}
	}
	return open, nil
}

// skipLocked refuses the takeover of a record whose owner is committing after all, since every other bid would wait behind it.
func (b *bulk) skipLocked(ctx context.Context, refuseAt time.Time, bids []*bid) ([]*bid, error) {
	s, isTakeover := b.store, func(one *bid) bool { return one.Previous != nil && one.Previous.Lapsed() }
	if s.q.bulk.unlocked == "" {
		return bids, nil
	}
	takeovers := slices.DeleteFunc(slices.Clone(bids), func(one *bid) bool { return !isTakeover(one) })
	unlocked, err := s.selectIDs(ctx, b.whole.terms(writing, refuseAt), s.q.bulk.unlocked, claimsOf(takeovers))
	if err != nil {
		return bids, err
	}
	return slices.DeleteFunc(bids, func(one *bid) bool {
		if isTakeover(one) && !unlocked[string(one.claim.id)] {
			one.Found, one.Err = one.Previous, record.ErrInProgress
		}
		return one.Err != nil
	}), nil
}

// write stores each bid's row in place of what was found. It grants those of a statement that has written them all.
func (b *bulk) write(ctx context.Context, refuseAt time.Time, bids []*bid) error {
	var absent, present []*bid
	var inserts, replacements [][]any
	for _, one := range bids {
		if one.found.exists {
			present, replacements = append(present, one), append(replacements, one.row.replacing(one.claim.id, one.found.version))
		} else {
			absent, inserts = append(absent, one), append(inserts, one.row.inserting(one.ID))
		}
	}
	q, on := &b.store.q.bulk, b.whole.terms(writing, refuseAt)
	insert := q.insert
	if b.whole.record.Mode != record.Plain { // see claim.take
		insert = q.insertLazily
	}
	if err := b.send(ctx, on, insert, absent, inserts); err != nil {
		return err
	}
	return b.send(ctx, on, q.replace, present, replacements, b.whole.owner)
}

func (b *bulk) send(ctx context.Context, on terms, statement string, bids []*bid, rows [][]any, more ...any) error {
	s := b.store
	for from, rows := range s.portions(rows) {
		var sent atomic.Bool
		all, err := call(ctx, s, on, func(ctx context.Context, conn querier) (bool, error) {
			sent.Store(true)
			if err := ctx.Err(); err != nil { // the caller has gone, perhaps before it could see sent
				return false, err
			}
			return s.changedAll(ctx, conn, statement, rows, more...)
		})
		for _, one := range bids[from : from+len(rows)] {
			if one.sent = sent.Load(); all && err == nil {
				b.grant(one)
			}
		}
		if err != nil {
			return err
		}
		on.refuseAt = admitted
	}
	return nil
}
