package records

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

type renewal struct {
	claim  *claim
	length time.Duration
	done   func(error)
}

// Renew implements record.Claim. Until one succeeds, this store takes the record to be in progress whatever
// its lease says: the owner is alive, and only a full pooler or SQLite's one writer may be in its way.
func (c *claim) Renew(length time.Duration, done func(error)) {
	s := c.store
	c.parts.exist.Store(true)
	s.used.Store(true)
	s.heldUp.Store(c.record.Owner, nil)
	s.renewals.Add(renewal{c, length, done})
}

// renew extends leases, and then sees whose they still are.
func (s *Store) renew(_ context.Context, set []renewal) []struct{} {
	var leases []dialect.Lease
	for _, one := range set {
		if c := one.claim; !c.ended.Load() { // its parts may have been deleted already
			leases = append(leases, dialect.Lease{ID: c.id, Owner: c.owner, Name: c.name, TTL: one.length + c.record.DoubtRetention})
		}
	}
	var owners map[string]string
	var err error
	if leases != nil {
		owners, err = s.dialect.Renew(s.pool.Call(s.pool.Life(), pool.Terms{IsRenewal: true}), leases)
	}
	if s.pool.Life().Err() != nil {
		err = outage.ErrClosed
	}
	for _, one := range set {
		owner, err := one.claim.record.Owner, err
		if err == nil && owners[string(one.claim.id)] != owner {
			err = lease.ErrTaken
		}
		if !errors.Is(err, outage.ErrUnavailable) || one.claim.parts.claims.Load() == 0 {
			s.heldUp.Delete(owner)
		}
		one.done(err)
	}
	return nil
}
