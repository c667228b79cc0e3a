package records

import (
	"context"
	"errors"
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
	b := c.bulk
	b.mu.Lock()
	defer b.mu.Unlock()
	b.renewals = append(b.renewals, bulkRenewal{c.claim, done})
	if !b.renewing {
		b.renewing = true
		go func() {
			for round := b.nextRenewals(); len(round) > 0; round = b.nextRenewals() {
				b.renew(length, round)
			}
		}()
	}
}

func (b *bulk) nextRenewals() (round []bulkRenewal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	round, b.renewals, b.renewing = b.renewals, nil, len(b.renewals) > 0
	return round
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
