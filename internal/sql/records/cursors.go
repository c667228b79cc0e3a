package records

import (
	"context"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// While an old snapshot is open, as during a backup, the index keeps every row that has been taken. A poll from the
// start of a lane would pass over them all. So a busy worker goes on from the first row that its last poll has found.
// A row that commits late may land behind that cursor, and is found by the next sweep, which is a poll from the start.
const (
	// cursorLag keeps a cursor behind the database's clock, for writes that are under way.
	cursorLag = 200 * time.Millisecond
	// The pause after a sweep is sweepPauses times as long as that took, within these limits.
	// The shortest is less than a worker's interval, so each of an idle worker's polls is a sweep.
	minSweepPause = 400 * time.Millisecond
	maxSweepPause = 5 * time.Second
	sweepPauses   = 20
)

// cursors has a place in each lane of each name that the store has polled.
type cursors struct {
	mu     sync.Mutex
	byLane map[namedLane]cursor
}

type namedLane struct {
	job  string
	lane dialect.Lane
}

type cursor struct {
	from    int64 // as in dialect.Span
	sweepAt time.Time
}

// poll returns the due rows of each span. It sets where they start.
func (s *Store) poll(ctx context.Context, spans []dialect.Span) ([][]dialect.DueRow, error) {
	terms, began := s.pool.NewWork(), time.Now()
	terms.IsHint = true
	s.cursors.place(spans, began)
	found, now, err := s.dialect.Due(s.pool.Call(ctx, terms), spans)
	if err == nil {
		s.cursors.advance(spans, found, now, began.Add(min(max(sweepPauses*time.Since(began), minSweepPause), maxSweepPause)))
	}
	return found, err
}

func (c *cursors) place(spans []dialect.Span, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, span := range spans {
		if at := c.byLane[namedLane{span.Job, span.Lane}]; now.Before(at.sweepAt) {
			spans[i].From = at.from
		}
	}
}

func (c *cursors) advance(spans []dialect.Span, found [][]dialect.DueRow, now int64, nextSweep time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byLane == nil {
		c.byLane = map[namedLane]cursor{}
	}
	for i, span := range spans {
		key := namedLane{span.Job, span.Lane}
		at := c.byLane[key]
		if at.from = now - cursorLag.Milliseconds(); len(found[i]) > 0 {
			at.from = min(at.from, found[i][0].At)
		}
		if span.From == 0 {
			at.sweepAt = nextSweep
		}
		c.byLane[key] = at
	}
}
