package records

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
)

const renewalBatch = 64

type renewal struct {
	claim  *claim
	length time.Duration
	done   func(error)
}

// Renew implements record.Claim. Until one succeeds, this store takes the record to be in progress whatever
// its lease says: the owner is alive, and only a full pooler or SQLite's one writer may be in its way.
func (c *claim) Renew(length time.Duration, done func(error)) {
	s := c.store
	c.hasParts.Store(true)
	s.used.Store(true)
	s.heldUp.Store(c.record.Owner, nil)
	if s.renewals.add(renewal{c, length, done}) {
		go func() {
			for batch := range s.renewals.batches(renewalBatch) {
				s.renew(batch)
			}
		}()
	}
}

// renew extends leases, and then sees whose they still are. It locks no record's row.
func (s *Store) renew(batch []renewal) {
	var leases, ids []any
	for _, one := range batch {
		leases = append(leases, one.claim.owner, []byte(one.claim.name), millis(one.length+one.claim.record.DoubtRetention))
		ids = append(ids, one.claim.id)
	}
	owners, err := callQuietly(s.life, s, terms{access: renewing}, func(ctx context.Context, conn querier) (map[string]bool, error) {
		if _, err := conn.ExecContext(ctx, s.q.renew(len(batch)), leases...); err != nil {
			return nil, err
		}
		var owner sql.NullString
		owners := map[string]bool{}
		return owners, each(ctx, conn, s.q.owners(len(batch)), ids, func() { owners[owner.String] = true }, &owner)
	})
	switch {
	case s.life.Err() != nil:
		err = outage.ErrClosed
	case s.server.singleWriter && errors.Is(err, context.DeadlineExceeded): // a long transaction is no failure
		err = outage.ErrUnavailable
	default:
		err = s.failure(s.life, err)
	}
	for _, one := range batch {
		owner, err := one.claim.record.Owner, err
		if err == nil && !owners[owner] {
			err = lease.ErrTaken
		}
		if !errors.Is(err, outage.ErrUnavailable) || one.claim.ended.Load() {
			s.heldUp.Delete(owner)
		}
		one.done(err)
	}
}
