// Package worktx is the transaction of work that has the option InTx, and the work's way into it.
//
// The transaction ends by changing the work's record, on condition that this is still the claim's. A takeover changes
// the same row. So of an owner and its successor, at most one commits. Package records says what that change is.
//
// That holds only if the work's writes and the change are one transaction. The work's statements, or the database,
// could end it early. So the work never gets the connection. It gets a Querier, which shows each statement to the
// dialect's Session first. Once the session has objected, the transaction takes no statement and cannot commit.
//
// querier.go is the Querier for database/sql, and relay.go makes the statements and rows that it returns.
// pgx.go and orm.go have what packages pgxstore and gormtx need besides.
package worktx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// Tx is an open transaction. Commit or Rollback is called once.
type Tx struct {
	slot *pool.Slot
	conn pool.Conn

	mu      sync.Mutex
	session dialect.Session
	broken  error     // why it must not commit
	rows    *sql.Rows // of the work's last query; may be nil
	reader  Reader    // the same on pgx
	closers []func()  // for what the work may have left open

	rowsAreRow       bool // they are those of an sql.Row, and give way to the next statement
	mayHaveSavepoint bool
}

// Begin opens a transaction, which outlasts caller. It takes the slot over, also if it fails.
func Begin(caller context.Context, slot *pool.Slot, d dialect.Transactions, options dialect.TxOptions) (*Tx, error) {
	t, p := &Tx{slot: slot}, slot.Pool()
	ctx, cancel := p.Context(caller)
	defer cancel()
	_, err := p.Bounded(ctx, func() (any, error) {
		err := dialect.Retry(ctx, d, func() error { return t.begin(ctx, d, options) })
		if err != nil {
			slot.Release()
		}
		return nil, err
	}, func() { _ = t.Rollback() })
	if err != nil {
		return nil, p.Failure(caller, err)
	}
	return t, nil
}

func (t *Tx) begin(ctx context.Context, d dialect.Transactions, options dialect.TxOptions) (err error) {
	if t.conn, options.Begun, err = t.slot.Connect(ctx); err != nil {
		return err
	}
	if t.session, err = d.Begin(ctx, t.conn.Conn, options); err != nil {
		if !d.IsConflict(err) {
			t.conn.Drop()
		}
		t.conn.GiveBack()
	}
	return err
}

// Rollback is as on record.Tx.
func (t *Tx) Rollback() error {
	if err := t.finish(t.slot.Pool().Timeout, nil); errors.Is(err, record.ErrCommittedApart) {
		return err
	}
	return nil // a connection that fails to roll back is dropped
}

// Break keeps the transaction from committing. It returns the first cause that it was given, or has met.
func (t *Tx) Break(cause error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.broken = cmp.Or(t.broken, cause)
	return t.broken
}

// CommitWith calls first once the work has left the transaction, then writes the records, and commits.
// With an error, it reports whether it may have committed all the same.
func (t *Tx) CommitWith(timeout time.Duration, first func(dialect.DB) error, write dialect.TxWrite) (mayHave bool, err error) {
	var sent atomic.Bool
	err = t.finish(timeout, func(ctx context.Context) error {
		if err := t.session.Reclaim(ctx); err != nil {
			return err
		}
		if err := first(dialect.On(ctx, t.session.Own())); err != nil {
			return err
		}
		return t.session.Commit(ctx, write, func() { sent.Store(true) })
	})
	return sent.Load() && !errors.Is(err, lease.ErrTaken), err
}

// finish rolls back unless there is a commit, and that succeeds.
func (t *Tx) finish(timeout time.Duration, commit func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var apart atomic.Bool
	_, err := t.slot.Pool().Bounded(ctx, func() (_ any, err error) {
		defer t.slot.Release()
		defer t.conn.GiveBack()
		err = t.seal()
		apart.Store(t.session.CommittedApart()) // in case the database does not answer
		if err == nil && commit != nil {
			err = commit(ctx)
		}
		var unclean error
		if err != nil || commit == nil {
			unclean = t.session.Rollback(ctx)
		}
		apart.Store(t.session.CommittedApart())
		if unclean != nil || t.session.Reset(ctx) != nil {
			t.conn.Drop()
		}
		if err == nil && commit != nil {
			err = t.conn.Confirm(ctx)
		}
		return nil, err
	}, nil)
	switch {
	case apart.Load():
		return record.ErrCommittedApart
	case err != nil && ctx.Err() != nil:
		return pool.ErrTimeout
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
	_, refusal := t.checkRows()
	return cmp.Or(broken, refusal)
}
