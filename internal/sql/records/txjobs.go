package records

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// A job that the work starts is stored by the work's own transaction, through the same checks as its other statements.

// Read implements record.JobKeeper.
func (t *Tx) Read(ctx context.Context, id string) (*record.Record, error) {
	s, q := t.store, QuerierOf(ctx)
	found, err := s.read(ctx, q, id)
	if err == nil && !found.exists && s.q.latest != "" { // the snapshot may lack the row that has just kept this transaction from inserting
		row := snapshot{ttl: time.Hour, whole: true}
		err = each(ctx, q, s.q.render("SELECT version, value FROM {table}"+byID+s.q.latest), []any{rowID(id)},
			func() { found = s.decode(id, &row) }, &row.version, &row.value)
	}
	if err == nil && found.record == nil {
		return nil, record.ErrNotFound
	}
	return found.record, cmp.Or(inTx(err), found.damage)
}

// SwapDue implements record.JobKeeper.
func (t *Tx) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	due := newDue(next.Job.Name, id)
	swapped, err := t.store.swapDue(ctx, QuerierOf(ctx), due, previous, next, wait)
	if err != nil { // it may have written the record and not the entry
		t.mu.Lock()
		defer t.mu.Unlock()
		t.broken = cmp.Or(t.broken, err)
	}
	return due, swapped && err == nil, inTx(err)
}

func inTx(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
}
