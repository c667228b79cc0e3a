package records

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// claim is a record.Claim. It knows its record by the column owner.
type claim struct {
	store     *Store
	name      string
	id, owner []byte
	record    *record.Record

	version int64        // of the row, as far as the claim knows
	unsure  bool         // a step may have committed without the claim's knowing
	saves   atomic.Int64 // how many it has tried
	room    int          // for saved steps in the record's own row
	parts   *parts
	slot    atomic.Pointer[pool.Slot] // for a transaction that has yet to begin
	ended   atomic.Bool
}

// parts stands for the rows that have an owner as their id. The claims of a batch have one owner, and so one row for their lease.
type parts struct {
	exist  atomic.Bool
	claims atomic.Int32 // that need them, and are not over
}

// batchKey is the key of a batch's parts in its context.
type batchKey struct{}

// ForBatch implements record.BatchTransactor.
func (*Store) ForBatch(ctx context.Context) context.Context {
	return context.WithValue(ctx, batchKey{}, &parts{})
}

// stallTime is how long the transactions may all go on before a claim that waits behind them looks whether it
// is a duplicate, and needs no slot. If every claim looked, a rush would take the database's time from the work.
const stallTime = 25 * time.Millisecond

// Claim implements record.Backend.
func (s *Store) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	s.used.Store(true)
	row, mark := s.rowOf(id, next), s.pending.Mark()
	row.Lazy = next.Mode != record.Plain // nothing has an effect before a later write, which takes this one to the disk with it
	c := &claim{store: s, name: id, id: row.ID, owner: row.Owner, record: next, version: row.Version, room: maxAppended - len(row.Value)}
	if c.parts, _ = ctx.Value(batchKey{}).(*parts); c.parts == nil {
		c.parts, row.BeginsTx = &parts{}, next.Mode == record.InTx
	}
	b := &bid{claim: c, row: row, previous: previous, terms: s.pool.NewWork()}
	won, found, err := b.try(ctx)
	if err == nil && !b.undoing && found != nil && found.State == record.Running && s.pending.Unblock(ctx, id, found.Owner, mark, b.terms.RefuseAt) {
		b.terms = s.pool.NewWork()
		won, found, err = b.try(ctx)
	}
	if won {
		c.parts.claims.Add(1)
		return c, nil, nil
	}
	return nil, found, err
}

// bid is a claim that has not been won yet.
type bid struct {
	*claim
	row      dialect.Row
	previous *record.Record
	terms    pool.Terms
	undoing  bool // a write has failed, and its undo would also take back a later one
}

// try returns the record that is in the way, if it does not win. Only if it wins does the claim have a slot.
func (b *bid) try(ctx context.Context) (won bool, in *record.Record, err error) {
	defer func() {
		if !won {
			b.slot.Swap(nil).Release()
		}
	}()
	isAdmitted, err := b.admit(ctx, stallTime)
	if err != nil {
		return false, nil, err
	}
	found, err := b.firstLook(ctx, isAdmitted)
	for alone := false; ; {
		if found.record != nil && found.record.Owner == b.record.Owner { // a driver has resent it, after a lost reply
			return true, nil, nil
		}
		if err != nil || !unchanged(found, b.previous) {
			return false, found.record, cmp.Or(err, found.damage)
		}
		if !isAdmitted {
			if isAdmitted, err = b.admit(ctx, 0); err != nil {
				return false, nil, err
			}
		}
		written := b.write(ctx, found, alone)
		if written.err != nil {
			in, err = b.afterFailure(ctx, written.err)
			return false, in, err
		}
		if written.value {
			return true, nil, nil
		}
		if written.shared { // the time that its set has waited for another's row does not count against it
			b.terms.RefuseAt = b.store.pool.NewWork().RefuseAt
		}
		before := found
		found, err = b.look(ctx, b.store.reads)
		// A row that is as it was has been skipped, because it is locked.
		alone = err == nil && found.exists == before.exists && found.version == before.version
		if alone && b.takesOver() && !written.shared { // its owner has a transaction open after all
			return false, found.record, nil
		}
	}
}

// takesOver reports whether the record has an owner, whose lease must have lapsed.
func (b *bid) takesOver() bool { return b.previous != nil && b.previous.State == record.Running }

// admit decides, before anything is written, whether the work can be served. Work with a transaction of its own takes
// its slot now. Work in steps or in a batch wants slots later, so it stays out while others wait for one.
// Without an error it is not admitted only if no transaction has ended within stall.
func (b *bid) admit(ctx context.Context, stall time.Duration) (isAdmitted bool, err error) {
	s := b.store
	switch {
	case s.pending.Full():
		err = outage.ErrOverloaded
	case b.row.BeginsTx:
		b.terms.Slot, err = s.pool.TakeSlot(ctx, b.terms.RefuseAt, stall)
		b.slot.Store(b.terms.Slot)
	case b.record.Mode != record.Plain:
		err = s.pool.Admit(ctx, b.terms.RefuseAt, stall)
	}
	if errors.Is(err, pool.ErrStalled) {
		return false, nil
	}
	return err == nil, s.pool.Failure(ctx, err)
}

// firstLook returns what the write is to replace. It reads no more than it must, since the write has its own condition.
func (b *bid) firstLook(ctx context.Context, isAdmitted bool) (stored, error) {
	switch {
	case !isAdmitted, b.takesOver(): // a renewal does not change the row
		return b.look(ctx, b.store.reads)
	case b.previous == nil:
		return b.look(ctx, b.store.peeks)
	}
	return asStored(b.previous), nil
}

func (b *bid) look(ctx context.Context, reads *gathered[dialect.Lookup, *dialect.Snapshot]) (stored, error) {
	return b.store.look(ctx, b.terms, reads, b.name, b.record)
}

// write stores the claim's row in place of what was found. After an error, it sees to it that this is undone.
func (b *bid) write(ctx context.Context, found stored, alone bool) (r result[bool]) {
	s := b.store
	s.pending.Expect()
	defer s.pending.Arrived()
	inserts := s.inserts
	if b.row.Lazy {
		inserts = s.lazyInserts
	}
	insert, update := inserts.do, s.updates.do
	if alone {
		insert, update = inserts.alone, s.updates.alone
	}
	if found.exists {
		r = update(ctx, b.terms, dialect.Change{Row: b.row, IfVersion: found.version, SkipLocked: b.takesOver()})
	} else {
		r = insert(ctx, b.terms, b.row)
	}
	if b.undoing = r.err != nil && r.sent; b.undoing {
		b.undo(b.previous)
	}
	if r.over != nil { // the set may write the row after that undo, and Close must wait for the next
		s.pending.Expect()
		go func() {
			defer s.pending.Arrived()
			<-r.over
			b.undo(b.previous)
		}()
	}
	return r
}

// afterFailure finds an answer, if it can, for a claim whose write has failed.
func (b *bid) afterFailure(ctx context.Context, failure error) (in *record.Record, err error) {
	switch isTimeout := errors.Is(failure, pool.ErrTimeout); {
	case isTimeout && b.takesOver(): // its owner's transaction keeps all writes waiting
		return b.previous, record.ErrInProgress
	case !isTimeout && !errors.Is(failure, outage.ErrOverloaded) && b.previous == nil: // replays go on while the database takes no writes
		if found, _ := b.look(ctx, b.store.reads); found.record != nil && found.record.Owner != b.record.Owner {
			return found.record, found.damage
		}
	}
	return nil, failure
}
