package records

import (
	"cmp"
	"context"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// maxAppended is the size up to which steps are appended to a record's value, in one cheap statement.
// Later ones get rows of their own, or each would cost more than the last.
const maxAppended = 1500

// Save implements record.Claim.
func (c *claim) Save(step record.Step) (err error) {
	s, saved := c.store, false
	value, appends := c.place(step)
	defer s.appends.leave()
	if s.appends.enter() && appends {
		saved, _, err = s.writeInBatch(context.Background(), &s.appends, c, value, c.id, c.owner)
	}
	if !saved && err == nil { // a batch also skips a row that is only locked
		saved, err = c.saveAlone(value, appends)
	}
	if err != nil {
		return err
	}
	if !saved {
		return lease.ErrTaken
	}
	c.version++
	return nil
}

// Replace implements record.Claim. It goes by the row's version, which a late copy no longer finds.
func (c *claim) Replace(next *record.Record) (record.Claim, error) {
	s, w := c.store, c.store.rowOf(c.name, next)
	replaced, err := s.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) {
		return changed(ctx, conn, s.q.swap, w.updating(c.id, c.version)...)
	})
	if !replaced || err != nil {
		return nil, cmp.Or(err, lease.ErrTaken)
	}
	after := &claim{store: s, name: c.name, id: c.id, owner: c.owner, record: next, version: w.version, room: min(c.room, maxAppended-len(w.value))}
	after.saves.Store(c.saves.Load()) // the rows of earlier steps stay
	after.hasParts.Store(c.hasParts.Load())
	c.ended.Store(true)
	return after, nil
}

func (c *claim) saveAlone(value []byte, appends bool) (saved bool, err error) {
	writes := &c.store.q.alone
	on := terms{access: writing, atomic: !appends && writes.insertSave != ""}
	return call(context.Background(), c.store, on, func(ctx context.Context, conn querier) (bool, error) {
		return c.save(ctx, conn, writes, value, appends)
	})
}

// place encodes a step, and decides if it is appended. Once one is not, no later one is, so they stay in order.
func (c *claim) place(step record.Step) (value []byte, appends bool) {
	value = []byte(c.store.Codec.EncodeStep(c.name, step))
	c.room -= len(value)
	return value, c.room >= 0
}

// save needs a transaction if it takes two statements.
func (c *claim) save(ctx context.Context, q querier, writes *ownersWrites, value []byte, appends bool) (saved bool, err error) {
	if appends {
		return changed(ctx, q, writes.appendSave, value, c.id, c.owner)
	}
	c.hasParts.Store(true)
	args := []any{c.id, c.owner, c.owner, c.saves.Add(1), []byte(c.name), millis(c.record.TTL), value}
	if writes.insertSave == "" {
		return changed(ctx, q, writes.countSave, args...)
	}
	if owned, err := changed(ctx, q, writes.countSave, args[:2]...); !owned {
		return false, err
	}
	return changed(ctx, q, writes.insertSave, args[2:]...)
}
