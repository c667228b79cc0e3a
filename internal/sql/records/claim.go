package records

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// claim is a record.Claim. It knows its record by the column owner.
type claim struct {
	store     *Store
	name      string
	id, owner []byte
	record    *record.Record

	version  int64        // of the row, as far as the claim knows
	unsure   bool         // a step may have committed without the claim's knowing
	saves    atomic.Int64 // how many it has tried
	room     int          // for saved steps in the record's own row
	hasParts atomic.Bool
	hasTurn  atomic.Bool // for a transaction that has yet to begin
	begun    connection  // goes with the turn, if the claim has opened that transaction already
	ended    atomic.Bool
}

// stallTime is how long the transactions may all go on before a claim that waits behind them looks whether it
// is a duplicate, and needs no turn. If every claim looked, a rush would take the database's time from the work.
const stallTime = 25 * time.Millisecond

// Claim implements record.Backend.
func (s *Store) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	s.used.Store(true)
	w, mark, refuseAt := s.rowOf(id, next), s.pending.Mark(), s.refusalTime()
	c := &claim{store: s, name: id, id: rowID(id), owner: []byte(next.Owner), record: next, version: w.version, room: maxAppended - len(w.value)}
	switch won, err := c.takeWaiting(ctx, w, previous, refuseAt); {
	case err != nil:
		return nil, nil, err
	case won:
		return c, nil, nil
	}
	won, found, err := c.try(ctx, w, previous, refuseAt)
	if err == nil && found != nil && found.State == record.Running && s.pending.Unblock(ctx, id, found.Owner, mark, refuseAt) {
		won, found, err = c.try(ctx, w, previous, s.refusalTime())
	}
	if won {
		return c, nil, nil
	}
	return nil, found, err
}

// takeWaiting claims a job that nobody is at, together with other such claims. It needs no look, since no lease is in question.
func (c *claim) takeWaiting(ctx context.Context, w row, previous *record.Record, refuseAt time.Time) (won bool, err error) {
	s := c.store
	if previous == nil || previous.State != record.Waiting || !s.batchesJob(c.record) || !w.isSmall() {
		return false, nil
	}
	if err := c.admit(ctx, refuseAt, 0); err != nil {
		return false, s.failure(ctx, err)
	}
	version, _ := strconv.ParseInt(previous.Version, 10, 64) // this store wrote it
	s.pending.Expect()
	defer s.pending.Arrived()
	won, sent, err := c.swapInBatch(ctx, w, version)
	if err != nil && sent {
		c.undo(previous)
	}
	return won, err
}

// try has the turn of the work's transaction only if it wins.
func (c *claim) try(ctx context.Context, w row, previous *record.Record, refuseAt time.Time) (won bool, in *record.Record, err error) {
	s := c.store
	defer func() {
		if !won {
			c.leaveTurn()
		}
	}()
	err = c.admit(ctx, refuseAt, stallTime)
	isAdmitted := err == nil
	if err != nil && !errors.Is(err, errStalled) {
		return false, nil, s.failure(ctx, err)
	}
	for look := !isAdmitted || previous != nil; ; look = true {
		var found stored
		if look {
			found, err = c.look(ctx, refuseAt)
			if found.record != nil && found.record.Owner == c.record.Owner { // a driver has resent it, after a lost reply
				return true, nil, nil
			}
			if err != nil || !unchanged(found, previous) {
				return false, found.record, cmp.Or(err, found.damage)
			}
		}
		if !isAdmitted {
			if err := c.admit(ctx, refuseAt, 0); err != nil {
				return false, nil, s.failure(ctx, err)
			}
			isAdmitted = true
		}
		switch won, err = c.take(ctx, w, look, found, previous, refuseAt); {
		case won:
			return true, nil, nil
		case err == nil:
			continue
		case errors.Is(err, errTimeout) && previous != nil && previous.Lapsed(): // its owner has a transaction open after all
			return false, previous, record.ErrInProgress
		case !look && !errors.Is(err, errTimeout) && !errors.Is(err, outage.ErrOverloaded): // replays go on while the database takes no writes
			if found, _ := c.look(ctx, refuseAt); found.record != nil && found.record.Owner != c.record.Owner {
				return false, found.record, found.damage
			}
		}
		return false, nil, err
	}
}

func (c *claim) terms(kind access, refuseAt time.Time) terms {
	return terms{access: kind, refuseAt: refuseAt, hasTurn: c.hasTurn.Load()}
}

func (c *claim) look(ctx context.Context, refuseAt time.Time) (stored, error) {
	return call(ctx, c.store, c.terms(reading, refuseAt), func(ctx context.Context, conn querier) (stored, error) {
		return c.store.look(ctx, conn, c.name, c.record)
	})
}

// admit decides, before anything is written, whether the work can be served. Work in a transaction takes its
// turn now. Work in steps may want turns later, so it stays out while others wait for one.
func (c *claim) admit(ctx context.Context, refuseAt time.Time, stall time.Duration) (err error) {
	switch s := c.store; {
	case s.pending.Full():
		return outage.ErrOverloaded
	case c.record.Mode == record.InSteps:
		return s.turns.enterUnlessStalled(ctx, 0, refuseAt, stall)
	case c.record.Mode == record.InTx:
		err = s.turns.enterUnlessStalled(ctx, 1, refuseAt, stall)
		c.hasTurn.Store(err == nil)
	}
	return err
}

func (c *claim) leaveTurn() {
	if c.hasTurn.Swap(false) {
		c.abandonBegun()
		c.store.turns.leave()
	}
}

// take writes the claim's row in place of what was found. Only a try that has not looked first may join a batch.
func (c *claim) take(ctx context.Context, w row, looked bool, found stored, previous *record.Record, refuseAt time.Time) (won bool, err error) {
	s := c.store
	statement, args := s.q.insert, w.inserting(c.name)
	switch {
	case found.exists:
		statement, args = s.q.swap, w.updating(c.id, found.version)
	case c.record.Mode != record.Plain: // nothing has an effect before a later write, which takes this one to the disk with it
		statement = s.q.insertLazily
	}
	s.pending.Expect()
	defer s.pending.Arrived()
	var sent bool // then it may land, though its caller hears of no success
	defer s.claims.leave()
	// Work in steps gains nothing by a batch, and a batch would wait too long for a pool that is full.
	switch newInTx := !looked && c.record.Mode == record.InTx; {
	case s.claims.enter() && newInTx && !s.isFull():
		won, sent, err = s.writeInBatch(ctx, &s.claims, c, args...)
	case !looked && !s.server.insertsFirst: // its caller looks, and tries again
	case newInTx && s.server.pipelines && s.server.ownIsolation == sql.LevelDefault: // the work inherits the claim's level
		won, sent, err = c.insertAndBegin(ctx, c.terms(writing, refuseAt), args)
	default:
		won, sent, err = s.writeAlone(ctx, c.terms(writing, refuseAt), statement, args)
	}
	if err != nil && sent {
		c.undo(previous)
	}
	return won && err == nil, err
}

func (s *Store) writeAlone(ctx context.Context, on terms, statement string, args []any) (written, sent bool, err error) {
	var begun atomic.Bool
	written, err = call(ctx, s, on, func(ctx context.Context, conn querier) (bool, error) {
		begun.Store(true)
		if err := ctx.Err(); err != nil { // the caller has gone, perhaps before it could see begun
			return false, err
		}
		return changed(ctx, conn, statement, args...)
	})
	return written, begun.Load(), err
}
