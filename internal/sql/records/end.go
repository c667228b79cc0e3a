package records

import (
	"context"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// End retries from memory a write that the database cannot take.
func (c *claim) End(next *record.Record, over func(error)) {
	s := c.store
	c.leaveTurn()
	shrink := func(cause string) {
		s.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", c.name, "cause", cause)
		next = next.WithoutResult()
	}
	if next != nil && s.server.maxValue > 0 && len(next.Result) > s.server.maxValue {
		shrink("it is over half of max_allowed_packet")
	}
	var stored bool
	try := func() (err error) {
		if stored, err = c.endInBatch(next); stored || err != nil {
			return err
		}
		next := next // a try that has timed out may still read it
		stored, err = s.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) { return c.end(ctx, conn, next) })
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
				return len(s.rowOf(c.name, next).value)
			}
		}
		return w
	})
}

func (c *claim) endInBatch(next *record.Record) (stored bool, err error) {
	if s := c.store; s.batchesJob(next) {
		if w := s.rowOf(c.name, next); w.isSmall() {
			stored, _, err = c.swapInBatch(context.Background(), w, c.version)
		}
	}
	return stored, err
}

// undo puts back what was there before a claim that may have landed.
func (c *claim) undo(previous *record.Record) {
	s := c.store
	s.pending.Undo(c.pendingWrite(previous, pending.UndoPatience, func() error {
		_, err := s.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) { return c.replace(ctx, conn, previous) })
		return err
	}))
}

func (c *claim) pendingWrite(next *record.Record, patience time.Duration, try func() error) pending.Write {
	w := pending.Write{Key: c.name, Record: c.name, Replaces: c.record.Owner, Patience: patience}
	w.Send = func(_ bool, done func(error)) { go func() { done(try()) }() }
	if next != nil {
		w.Size = len(c.store.rowOf(c.name, next).value)
	}
	return w
}

func (c *claim) end(ctx context.Context, conn querier, next *record.Record) (stored bool, err error) {
	s := c.store
	if replaced, err := c.replace(ctx, conn, next); replaced || err != nil {
		return replaced, err
	}
	for {
		found, err := s.read(ctx, conn, c.name)
		switch {
		case err != nil:
			return false, err
		case found.record != nil && found.record.Owner == c.record.Owner && found.record.State == record.Running && !c.unsure:
			stored, err = s.replace(ctx, conn, c.name, found.version, next) // a rival had taken it over, and has put it back
		case found.record != nil: // an earlier try may have landed
			return found.record.Owner == c.record.Owner, nil
		case next == nil || next.Owner != c.record.Owner || c.unsure:
			return next == nil, nil
		case found.exists:
			stored, err = s.replace(ctx, conn, c.name, found.version, next)
		default:
			stored, err = changed(ctx, conn, s.q.insert, s.rowOf(c.name, next).inserting(c.name)...)
		}
		if stored || err != nil {
			return stored, err
		}
	}
}

// replace changes the row while it is the claim's, and has no step that the claim would forget.
func (c *claim) replace(ctx context.Context, q querier, next *record.Record) (bool, error) {
	switch s := c.store; {
	case c.unsure:
		return s.replace(ctx, q, c.name, c.version, next)
	case next == nil:
		return changed(ctx, q, s.q.endAway, c.id, c.owner)
	default:
		return changed(ctx, q, s.q.alone.end, s.rowOf(c.name, next).updating(c.id, c.owner)...)
	}
}

// finish is for when the claim is over. If its record has ended, its parts can go. What a crash leaves behind is found by sweepParts.
func (c *claim) finish(stored bool) {
	s := c.store
	c.ended.Store(true)
	s.used.Store(true)
	if !c.hasParts.Load() {
		return
	}
	s.heldUp.Delete(c.record.Owner)
	if stored {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leftover = append(s.leftover, c.owner)
	}
}
