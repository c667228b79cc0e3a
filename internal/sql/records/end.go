package records

import (
	"context"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// End retries from memory a write that the database cannot take.
func (c *claim) End(next *record.Record, over func(error)) {
	s := c.store
	c.slot.Swap(nil).Release()
	shrink := func(cause string) {
		s.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", c.name, "cause", cause)
		next = next.WithoutResult()
	}
	if next != nil && s.maxValue > 0 && len(next.Result) > s.maxValue {
		shrink("it is over half of max_allowed_packet")
	}
	var stored bool
	try := func() (err error) {
		stored, err = c.end(next)
		return err
	}
	done := func(err error) {
		if err == nil && !stored {
			err = lease.ErrTaken
		}
		c.finish(err == nil && !c.unsure)
		over(err)
	}
	s.pending.Persist(c.name, func() bool {
		err := try()
		if err == nil {
			done(nil)
		}
		return err == nil
	}, func() pending.Write {
		w := c.pendingWrite(next, c.record.DoubtRetention, try)
		w.Done = done
		if next != nil && next.Owner == c.record.Owner {
			w.Shrink = func() int {
				shrink("too many answers wait for the database")
				return len(s.rowOf(c.name, next).Value)
			}
		}
		return w
	})
}

// undo puts back what was there before a claim that may have landed.
func (c *claim) undo(previous *record.Record) {
	c.store.pending.Undo(c.pendingWrite(previous, pending.UndoRetryFor, func() error {
		_, err := c.replace(previous)
		return err
	}))
}

func (c *claim) pendingWrite(next *record.Record, retryFor time.Duration, try func() error) pending.Write {
	w := pending.Write{Key: c.name, Record: c.name, Replaces: c.record.Owner, RetryFor: retryFor, Size: len(c.store.rowOf(c.name, next).Value)}
	w.Send = func(_ bool, done func(error)) { go func() { done(try()) }() }
	return w
}

// end reports false if the record is another's.
func (c *claim) end(next *record.Record) (stored bool, err error) {
	s, ctx := c.store, context.Background()
	for stored, err = c.replace(next); !stored && err == nil; {
		found, readErr := s.find(ctx, pool.Terms{}, c.name)
		isOwn := found.record != nil && found.record.Owner == c.record.Owner
		switch {
		case readErr != nil:
			return false, readErr
		case isOwn && found.record.State == record.Running && !c.unsure: // a rival had taken it over, and has put it back
		case found.record != nil: // an earlier try may have landed
			return isOwn, nil
		case next == nil || next.Owner != c.record.Owner || c.unsure:
			return next == nil, nil
		}
		if found.exists {
			stored, err = s.change(ctx, dialect.Change{Row: s.rowOf(c.name, next), IfVersion: found.version})
		} else {
			stored, err = write(ctx, s.inserts, s.rowOf(c.name, next))
		}
	}
	return stored, err
}

// replace changes the row while it is the claim's, and has no step that the claim would forget.
func (c *claim) replace(next *record.Record) (bool, error) {
	change := c.changeTo(next)
	if c.unsure {
		change.IfOwner, change.IfVersion = nil, c.version
	}
	return c.store.change(context.Background(), change)
}

func (c *claim) changeTo(next *record.Record) dialect.Change {
	return dialect.Change{Row: c.store.rowOf(c.name, next), IfOwner: c.owner}
}

// finish is for when the claim is over. If it is its owner's last, and its record has ended, its parts can go.
// What a crash leaves behind is found by sweepParts.
func (c *claim) finish(stored bool) {
	s := c.store
	c.ended.Store(true)
	s.used.Store(true)
	if c.parts.claims.Add(-1) > 0 || !c.parts.exist.Load() {
		return
	}
	s.heldUp.Delete(c.record.Owner)
	if stored {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leftover = append(s.leftover, c.owner)
	}
}
