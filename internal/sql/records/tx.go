package records

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/worktx"
)

// Tx is a record.Tx and a record.BatchTx. Package worktx keeps the work's writes in it, and Tx adds those of the records.
type Tx struct {
	*worktx.Tx
	store *Store
	// claims has one claim, or those of a batch, or none for work without a record.
	// They commit together, so the first shows whether they have.
	claims []*claim

	// These are for txjobs.go. Only an Interlude or the commit uses jobs.
	jobs     map[string]*startedJob // by id
	jobCount atomic.Int64
	posted   ownKeys

	// These are for the mark: see txmark.go.
	step           *record.Step // nil unless the transaction is a step's
	versionAtBegin int64
}

// Begin implements record.Transactor.
func (s *Store) Begin(ctx context.Context, of record.Claim, isolation int) (record.Tx, error) {
	if of == nil {
		return s.BeginBatch(ctx, nil, isolation)
	}
	return s.BeginBatch(ctx, []record.Claim{of}, isolation)
}

// BeginBatch implements record.BatchTransactor.
func (s *Store) BeginBatch(ctx context.Context, of []record.Claim, isolation int) (record.BatchTx, error) {
	if s.pool.Life().Err() != nil {
		return nil, outage.ErrClosed
	}
	t := &Tx{store: s, claims: make([]*claim, len(of)), jobs: map[string]*startedJob{}}
	for i, c := range of {
		t.claims[i] = c.(*claim)
	}
	if len(of) > 0 {
		t.versionAtBegin = t.claims[0].version
	}
	slot, err := t.takeSlot(ctx)
	if err != nil {
		return nil, s.pool.Failure(ctx, err)
	}
	options := dialect.TxOptions{Level: cmp.Or(sql.IsolationLevel(isolation), s.Isolation), Mark: mark{t}}
	if t.Tx, err = worktx.Begin(ctx, slot, s.dialect, options); err != nil {
		return nil, err
	}
	return t, nil
}

// takeSlot lets work that has a claim wait as long as its context lasts.
func (t *Tx) takeSlot(ctx context.Context) (*pool.Slot, error) {
	p := t.store.pool
	var refuseAt time.Time
	if len(t.claims) == 0 {
		refuseAt = p.NewWork().RefuseAt
	} else if slot := t.claims[0].slot.Swap(nil); slot != nil {
		return slot, nil
	}
	if run := runner.RunOf(ctx); run.IsWorkers() {
		return p.TakeWorkersSlot(ctx, run.JobName(), refuseAt)
	}
	return p.TakeSlot(ctx, refuseAt, 0)
}

// Commit implements record.Tx.
func (t *Tx) Commit(ending *record.Record, step *record.Step) error {
	if step == nil || len(t.claims) == 0 {
		return t.CommitAll([]*record.Record{ending})
	}
	c := t.claims[0]
	// A step does not read back equal, since its times are rounded.
	isStep := func(s record.Step) bool {
		return s.Name == step.Name && s.Serial == step.Serial && s.State == record.StepDone
	}
	err := t.commit(dialect.TxWrite{Step: new(c.place(*step))}, func(r *record.Record) bool { return slices.ContainsFunc(r.Steps, isStep) })
	if err == nil {
		c.version++
	}
	return err
}

// CommitAll implements record.BatchTx.
func (t *Tx) CommitAll(endings []*record.Record) error {
	err := t.commit(t.changeAll(endings), func(r *record.Record) bool { return r.State == record.Done })
	for i := 0; i < len(t.claims) && err == nil; i++ {
		t.claims[i].finish(true)
	}
	return err
}

// changeAll takes a record for each claim.
func (t *Tx) changeAll(next []*record.Record) dialect.TxWrite {
	changes := make([]dialect.Change, len(t.claims))
	for i, c := range t.claims {
		changes[i] = c.changeTo(next[i])
	}
	slices.SortFunc(changes, func(a, b dialect.Change) int { return bytes.Compare(a.ID, b.ID) })
	return dialect.TxWrite{Changes: changes}
}

// commit takes a function that tells whether the first claim's record shows the write.
func (t *Tx) commit(write dialect.TxWrite, showsWrite func(*record.Record) bool) error {
	mayHave, err := t.CommitWith(t.commitTimeout(), t.writeJobs, write)
	if err == nil || errors.Is(err, record.ErrEndedByWork) {
		return err
	}
	var name string
	if len(t.claims) > 0 {
		if name = t.claims[0].name; mayHave && t.claims[0].hasCommitted(showsWrite) {
			return nil
		}
	}
	t.store.pool.EmitError()
	t.store.Log(report.Each, slog.LevelWarn, "a transaction did not commit", "id", name, "error", err)
	return fmt.Errorf("%w: the transaction did not commit: %w", outage.ErrUnavailable, err)
}

// hasCommitted finds out about a commit that gave an error. One that the record does not show may still be on its way.
func (c *claim) hasCommitted(showsWrite func(*record.Record) bool) bool {
	found, err := c.readOnceUnlocked(context.Background())
	shown := err == nil && found.record != nil && found.record.Owner == c.record.Owner && showsWrite(found.record)
	c.unsure = !shown
	return shown
}

// readOnceUnlocked waits for a transaction that has written the record's row to go one way or the other.
func (c *claim) readOnceUnlocked(ctx context.Context) (stored, error) {
	s := c.store
	row, err := s.dialect.ReadUnlocked(s.pool.Admitted(ctx), c.id)
	return s.decode(c.name, row), err
}
