package records

import (
	"cmp"
	"context"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// maxAppended is the size up to which steps are appended to a record's value, in one cheap statement.
// Later ones get rows of their own, or each would cost more than the last.
const maxAppended = 1500

// Save implements record.Claim.
func (c *claim) Save(step record.Step) (err error) {
	s, ctx := c.store, context.Background()
	var saved bool
	if placed := c.place(step); placed.Number == 0 {
		saved, err = write(ctx, s.appends, placed)
	} else {
		saved, err = s.dialect.InsertStep(s.pool.Admitted(ctx), placed)
	}
	if !saved || err != nil {
		return cmp.Or(err, lease.ErrTaken)
	}
	c.version++
	return nil
}

// Replace implements record.Claim. It goes by the row's version, which a late copy no longer finds.
func (c *claim) Replace(next *record.Record) (record.Claim, error) {
	s, row := c.store, c.store.rowOf(c.name, next)
	replaced, err := s.change(context.Background(), dialect.Change{Row: row, IfVersion: c.version})
	if !replaced || err != nil {
		return nil, cmp.Or(err, lease.ErrTaken)
	}
	after := &claim{store: s, name: c.name, id: c.id, owner: c.owner, parts: c.parts, record: next, version: row.Version, room: min(c.room, maxAppended-len(row.Value))}
	after.unsure = c.unsure
	after.saves.Store(c.saves.Load()) // the rows of earlier steps stay
	c.ended.Store(true)
	return after, nil
}

// place decides whether a step is appended. Once one is not, no later one is, so they stay in order.
func (c *claim) place(step record.Step) dialect.Step {
	placed := c.appended(step)
	if c.room -= len(placed.Value); c.room < 0 {
		c.parts.exist.Store(true)
		placed.Number, placed.Name, placed.TTL = c.saves.Add(1), c.name, c.record.TTL
	}
	return placed
}

func (c *claim) appended(step record.Step) dialect.Step {
	return dialect.Step{ID: c.id, Owner: c.owner, Value: []byte(c.store.Codec.EncodeStep(c.name, step))}
}
