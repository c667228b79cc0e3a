package records

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
)

// The work's transaction ends by changing its record, on condition that this is still the claim's.
// A takeover changes the same row. So of an owner and its successor, at most one commits.
//
// That holds only if the work's writes and that change are one transaction. The work's statements,
// or the database, could end it early. Each dialect's session prevents that, or else tells of it.

// Tx is a record.Tx.
type Tx struct {
	store    *Store
	ofWorker bool
	claim    *claim // may be nil
	conn     connection

	// These are for the mark: see txmark.go.
	step           *record.Step // nil unless the transaction is a step's
	bulk           []*claim     // nil unless the transaction is a bulk's
	versionAtBegin int64

	mu      sync.Mutex
	session session
	broken  error     // why it must not commit
	rows    *sql.Rows // of the work's last query; may be nil
	reader  Reader    // the same on pgx
	closers []func()  // for what the work may have left open
	names   sync.Map  // of the statements that the work has prepared on pgx

	rowsAreRow       bool                   // they are those of an sql.Row, and give way to the next statement
	jobs             map[string]*startedJob // by id
	mayHaveSavepoint bool
}

// Begin implements record.Transactor. Work that has a claim waits for its turn as long as its context lasts.
func (s *Store) Begin(caller context.Context, of record.Claim, isolation int) (record.Tx, error) {
	if s.life.Err() != nil {
		return nil, outage.ErrClosed
	}
	t, refuseAt := &Tx{store: s, jobs: map[string]*startedJob{}}, admitted
	if t.claim, _ = of.(*claim); t.claim == nil {
		refuseAt = s.refusalTime()
	} else {
		t.versionAtBegin = t.claim.version
	}
	if t.claim == nil || !t.claim.hasTurn.Swap(false) {
		if err := t.awaitTurn(caller, refuseAt); err != nil {
			return nil, s.failure(caller, err)
		}
	}
	ctx, cancel := s.callContext(caller)
	defer cancel()
	level := cmp.Or(sql.IsolationLevel(isolation), s.Isolation)
	_, err := bounded(ctx, s, func() (*Tx, error) {
		err := s.retrying(ctx, func() error { return t.begin(ctx, level) })
		if err != nil {
			t.leaveTurn()
		}
		return t, err
	}, func(t *Tx) { _ = t.Rollback() })
	if err != nil {
		return nil, s.failure(caller, err)
	}
	return t, nil
}

func (t *Tx) awaitTurn(ctx context.Context, refuseAt time.Time) (err error) {
	s := t.store
	if t.ofWorker = runner.RunOf(ctx).IsWorkers(); t.ofWorker {
		if err := s.workers.enter(ctx, 1, admitted); err != nil {
			return err
		}
	}
	if err = s.turns.enter(ctx, 1, refuseAt); err != nil && t.ofWorker {
		s.workers.leave()
	}
	return err
}

// leaveTurn serves a caller who waits before it lets the next worker ask.
func (t *Tx) leaveTurn() {
	t.store.turns.leave()
	if t.ofWorker {
		t.store.workers.leave()
	}
}

func (t *Tx) begin(ctx context.Context, level sql.IsolationLevel) (err error) {
	s := t.store
	if t.conn = t.claim.takeBegun(); t.conn.Conn == nil {
		if t.conn, err = s.connect(ctx, ctx, terms{access: writing}); err != nil {
			return err
		}
	}
	if t.session, err = s.dialect.begin(ctx, t.conn, s.q, level, t); err != nil {
		if !s.dialect.isConflict(err) {
			t.conn.drop()
		}
		t.conn.giveBack()
	}
	return err
}

// Rollback implements record.Tx.
func (t *Tx) Rollback() error {
	if err := t.finish(nil); errors.Is(err, record.ErrCommittedApart) {
		return err
	}
	return nil // a connection that fails to roll back is dropped
}

// Commit implements record.Tx.
func (t *Tx) Commit(ending *record.Record, step *record.Step) error {
	s, c := t.store, t.claim
	var sent atomic.Bool
	change := func(ctx context.Context, writes *ownersWrites) (bool, error) {
		return changed(ctx, s.own(t.conn), writes.end, s.rowOf(c.name, ending).updating(c.id, c.owner)...)
	}
	switch {
	case c == nil: // this fails if the transaction has, which not every driver's commit would
		change = func(ctx context.Context, _ *ownersWrites) (bool, error) {
			return true, execAll(ctx, t.conn, "SELECT 1")
		}
	case step != nil:
		value, appends := c.place(*step)
		change = func(ctx context.Context, writes *ownersWrites) (bool, error) {
			return c.save(ctx, s.own(t.conn), writes, value, appends)
		}
	}
	err := t.finish(func(ctx context.Context) error {
		writes, err := t.session.reclaim(ctx)
		if err == nil {
			err = t.writeJobs(ctx)
		}
		if err != nil {
			return err
		}
		if s.server.pipelines && c != nil && step == nil {
			err := t.endAndCommit(ctx, writes, ending)
			sent.Store(!errors.Is(err, lease.ErrTaken))
			return err
		}
		if owned, err := change(ctx, writes); !owned || err != nil {
			return cmp.Or(t.session.refused(err), err, lease.ErrTaken)
		}
		sent.Store(true)
		if s.server.singleWriter { // readers may hold its commit up, and a driver would give up at once
			return s.retrying(ctx, func() error { return t.session.commit(ctx) })
		}
		return t.session.commit(ctx)
	})
	if c != nil && (err == nil || sent.Load() && c.hasCommitted(step)) {
		c.version++
		if step == nil {
			c.finish(true)
		}
		return nil
	}
	if err != nil && !errors.Is(err, record.ErrEndedByWork) {
		s.emit(report.OutcomeError)
		s.Log(report.Each, slog.LevelWarn, "a transaction did not commit", "id", c.nameOrNone(), "error", err)
		err = fmt.Errorf("%w: the transaction did not commit: %w", outage.ErrUnavailable, err)
	}
	return err
}

// finish gives the transaction its time to end in. It rolls back unless there is a commit, and that succeeds.
func (t *Tx) finish(commit func(context.Context) error) error {
	s := t.store
	ctx, cancel := context.WithTimeout(context.Background(), t.commitTimeout())
	defer cancel()
	var apart atomic.Bool
	_, err := bounded(ctx, s, func() (_ struct{}, err error) {
		defer t.leaveTurn()
		defer t.conn.giveBack()
		err = t.seal()
		apart.Store(t.session.committedApart()) // in case the database does not answer
		if err == nil && commit != nil {
			err = commit(ctx)
		}
		var unclean error
		if err != nil || commit == nil {
			unclean = t.session.rollback(ctx)
		}
		apart.Store(t.session.committedApart())
		if unclean != nil || t.session.reset(ctx) != nil {
			t.conn.drop()
		}
		if err == nil && commit != nil {
			err = s.confirm(ctx, t.conn)
		}
		return struct{}{}, err
	}, nil)
	switch {
	case apart.Load():
		return record.ErrCommittedApart
	case err != nil && ctx.Err() != nil:
		return errTimeout
	}
	return err
}

// seal ends the work's part, and returns why it must not commit.
func (t *Tx) seal() error {
	t.mu.Lock()
	broken, reader, closers := t.broken, t.reader, t.closers
	t.broken = sql.ErrTxDone
	t.mu.Unlock()
	if reader != nil {
		reader.End()
	}
	for _, closer := range slices.Backward(closers) {
		closer()
	}
	return cmp.Or(broken, t.refusedRows())
}

// readOnceUnlocked waits for a transaction that has written the record's row to go one way or the other.
func (c *claim) readOnceUnlocked(ctx context.Context) (stored, error) {
	s := c.store
	return call(ctx, s, terms{access: writing}, func(ctx context.Context, conn querier) (stored, error) {
		if _, err := conn.ExecContext(ctx, s.q.lock, c.id); err != nil {
			return stored{}, err
		}
		return s.read(ctx, conn, c.name)
	})
}

// hasCommitted finds out about a commit that gave an error.
func (c *claim) hasCommitted(step *record.Step) bool {
	found, err := c.readOnceUnlocked(context.Background())
	r := found.record
	c.unsure = err != nil || found.damage != nil
	switch {
	case r == nil || r.Owner != c.record.Owner:
		return false
	case step == nil:
		return r.State == record.Done
	}
	return slices.Contains(r.Steps, *step)
}

func (c *claim) nameOrNone() string {
	if c == nil {
		return ""
	}
	return c.name
}
