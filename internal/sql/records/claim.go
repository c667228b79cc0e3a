package records

import (
	"context"
	"database/sql"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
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
	hasParts atomic.Bool
	room     int // for saved steps in the record's own row
}

// take writes the claim's row in place of what was found. Only a try that has not looked first may join a batch.
func (c *claim) take(ctx context.Context, w row, looked bool, found stored, previous *record.Record) (won bool, err error) {
	s := c.store
	statement, args := s.q.insert, w.inserting(c.name)
	switch {
	case found.exists:
		statement, args = s.q.swap, w.updating(c.id, found.version)
	case c.record.Mode != record.Plain: // nothing has an effect before a later write, which takes this one to the disk with it
		statement = s.q.insertLazily
	}
	var sent bool // then it may land, though its caller hears of no success
	defer s.claims.leave()
	if s.claims.enter() && !looked && c.record.Mode == record.InTx { // work in steps gains nothing by it
		won, sent, err = s.writeInBatch(ctx, &s.claims, c, args...)
	} else {
		won, sent, err = s.writeAlone(ctx, statement, args)
	}
	if err != nil && sent {
		s.undo(func(ctx context.Context, conn *sql.Conn) (bool, error) { return c.replace(ctx, conn, previous) })
	}
	return won, err
}

func (s *Store) writeAlone(ctx context.Context, statement string, args []any) (written, sent bool, err error) {
	var begun atomic.Bool
	written, err = s.write(ctx, func(ctx context.Context, conn *sql.Conn) (bool, error) {
		begun.Store(true)
		if err := ctx.Err(); err != nil { // the caller has gone, perhaps before it could see begun
			return false, err
		}
		return changed(ctx, conn, statement, args...)
	})
	return written, begun.Load(), err
}

// End retries from memory a write that the database cannot take.
func (c *claim) End(next *record.Record, over func(error)) {
	s := c.store
	if next != nil && s.maxValue > 0 && len(next.Payload) > s.maxValue {
		s.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", c.name, "cause", "it is over half of max_allowed_packet")
		next = next.WithoutPayload()
	}
	s.persist(time.Now().Add(c.record.DoubtRetention), func(ctx context.Context, conn *sql.Conn) (bool, error) {
		return c.end(ctx, conn, next)
	}, func(stored bool, err error) {
		switch {
		case err != nil:
			s.Log(report.Each, slog.LevelError, "gave up a write to a record, which may be left in doubt", "id", c.name, "error", err)
		case !stored:
			err = lease.ErrTaken
		case !c.unsure:
			c.discardParts()
		}
		over(err)
	})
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
		case found.record != nil: // an earlier try may have landed
			return found.record.Owner == c.record.Owner, nil
		case next == nil || next.Owner != c.record.Owner || c.unsure:
			return next == nil, nil
		case found.exists:
			stored, err = s.replace(ctx, conn, c.name, found.version, next)
		default:
			stored, err = changed(ctx, conn, s.q.insert, rowOf(next).inserting(c.name)...)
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
		return changed(ctx, q, s.q.end, rowOf(next).updating(c.id, c.owner)...)
	}
}

// discardParts is for when the record has ended. What a crash leaves behind expires.
func (c *claim) discardParts() {
	if s := c.store; c.hasParts.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leftover = append(s.leftover, c.owner)
	}
}
