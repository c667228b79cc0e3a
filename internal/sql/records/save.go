package records

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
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

func (c *claim) saveAlone(value []byte, appends bool) (saved bool, err error) {
	return c.store.write(context.Background(), func(ctx context.Context, conn *sql.Conn) (saved bool, err error) {
		if appends || c.store.dialect == PostgreSQL {
			return c.save(ctx, conn, value, appends)
		}
		err = inTransaction(ctx, conn, func(tx *sql.Tx) (err error) {
			saved, err = c.save(ctx, tx, value, false)
			return err
		})
		return saved, err
	})
}

// place encodes a step, and decides if it is appended. Once one is not, no later one is, so they stay in order.
func (c *claim) place(step record.Step) (value []byte, appends bool) {
	value = []byte(format.EncodeStep(step))
	c.room -= len(value)
	return value, c.room >= 0
}

// save needs a transaction for a step that is not appended, except on PostgreSQL.
func (c *claim) save(ctx context.Context, q querier, value []byte, appends bool) (saved bool, err error) {
	s := c.store
	if appends {
		return changed(ctx, q, s.q.appendSave, value, c.id, c.owner)
	}
	args := c.newPart(value)
	if s.dialect == PostgreSQL {
		return changed(ctx, q, s.q.save, args...)
	}
	if owned, err := changed(ctx, q, s.q.countSave, args[:2]...); !owned {
		return false, err
	}
	return changed(ctx, q, s.q.insertSave, args[2:]...)
}

// newPart returns the arguments that count a step in the record's row, and then those of its own row.
func (c *claim) newPart(value []byte) []any {
	c.hasParts.Store(true)
	return []any{c.id, c.owner, c.owner, c.saves.Add(1), []byte(c.name), millis(c.record.TTL), value}
}
