package records

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
)

type bulkRenewal struct {
	claim *claim
	done  func(error)
}

// Renew implements record.Claim. The claims of a bulk have one length of lease, and those that fall due together share a round.
func (c bulkClaim) Renew(length time.Duration, done func(error)) {
	if b := c.bulk; b.renewals.add(bulkRenewal{c.claim, done}) {
		go func() {
			for round := range b.renewals.batches(math.MaxInt) {
				b.renew(length, round)
			}
		}()
	}
}

// renew extends the one lease, and then sees which records it is still for.
func (b *bulk) renew(length time.Duration, round []bulkRenewal) {
	s, result := b.store, make(chan error, 1)
	b.whole.Renew(length, func(err error) { result <- err })
	err := <-result
	var owned map[string]bool
	if !errors.Is(err, outage.ErrUnavailable) { // that one record is taken says nothing of the others
		claims := make([]*claim, len(round))
		for i, one := range round {
			claims[i] = one.claim
		}
		on := terms{access: renewing}
		if s.server.singleWriter { // it would wait for the work's own transaction
			on.access = reading
		}
		owned, err = s.selectIDs(context.Background(), on, s.q.bulk.owned, claims, b.whole.owner)
	}
	for _, one := range round {
		if err == nil && !owned[string(one.claim.id)] {
			one.done(lease.ErrTaken)
		} else {
			one.done(err)
		}
	}
}
