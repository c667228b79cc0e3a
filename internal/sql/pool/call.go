package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// HangUpGrace is how long a statement may go on after its caller has left. Cancelling it would cost
// the connection, and leave unknown whether it has landed.
const HangUpGrace = 100 * time.Millisecond

// ErrTimeout stands in for a deadline that is the store's own, and not the caller's.
var ErrTimeout = errors.New("the database gave no connection or no answer in time")

// Terms say how a call gets its connection. The zero value is for work that was admitted.
type Terms struct {
	// RefuseAt is when new work has waited long enough.
	RefuseAt time.Time
	// Slot may be nil. Its holder waits with the admitted work for the store's own calls, though not for the application's.
	Slot *Slot
	// IsRenewal has the call wait in no queue, and take a connection though the pool is full.
	IsRenewal bool
	// IsHint means that nothing rests on what the call finds, so no replica need confirm that.
	IsHint bool
}

// NewWork returns the terms of new work that arrives now.
func (p *Pool) NewWork() Terms { return Terms{RefuseAt: time.Now().Add(p.Timeout / 4)} }

// Call is a dialect.DB for one caller. It gives each Op the pool's timeout, and turns a failure into an outage.
type Call struct {
	pool   *Pool
	caller context.Context
	terms  Terms
	writes atomic.Int32
}

// Call returns a DB on some terms.
func (p *Pool) Call(caller context.Context, terms Terms) *Call {
	return &Call{pool: p, caller: caller, terms: terms}
}

// Admitted returns a DB for work that was admitted.
func (p *Pool) Admitted(caller context.Context) *Call { return p.Call(caller, Terms{}) }

// Writes counts the Ops that have begun to write and were not refused for a conflict.
// After an error, these may have landed, or may yet.
func (c *Call) Writes() int { return int(c.writes.Load()) }

// Run implements dialect.DB.
func (c *Call) Run(access dialect.Access, op dialect.Op) (any, error) {
	p := c.pool
	if p.life.Err() != nil {
		return nil, outage.ErrClosed
	}
	ctx, cancel := p.Context(c.caller)
	defer cancel()
	result, err := p.Bounded(ctx, func() (result any, err error) {
		err = dialect.Retry(ctx, p.dialect, func() (err error) {
			result, err = c.try(ctx, access, op)
			return err
		})
		return result, err
	}, nil)
	switch {
	case errors.Is(err, dialect.ErrLocked):
		return nil, err
	case c.terms.IsRenewal && p.writer != nil && errors.Is(err, context.DeadlineExceeded): // a long transaction is no failure
		return nil, fmt.Errorf("%w: %w", outage.ErrUnavailable, ErrTimeout)
	}
	return result, p.Failure(c.caller, err)
}

func (c *Call) try(ctx context.Context, access dialect.Access, op dialect.Op) (any, error) {
	p := c.pool
	conn, err := p.connect(ctx, c.caller, access, c.terms)
	if err != nil {
		return nil, err
	}
	defer func() { conn.GiveBack() }()
	if err := c.caller.Err(); err != nil {
		return nil, err
	}
	var writes int32
	if access != dialect.Reads {
		writes = 1
	}
	c.writes.Add(writes)
	if err := ctx.Err(); err != nil { // the caller has gone, perhaps before it could see the count
		return nil, err
	}
	result, err := p.dialect.Run(ctx, conn.Conn, access, op)
	switch {
	case err == nil && result == dialect.Begun(true): // the commit of that transaction is confirmed
		c.terms.Slot.begun, conn = conn, Conn{}
	case err == nil && !c.terms.IsHint:
		err = conn.Confirm(ctx)
	case err == nil:
	case p.dialect.IsConflict(err):
		c.writes.Add(-writes)
	case c.terms.IsRenewal: // it may lead to a primary that no longer is one
		conn.Drop()
	}
	return result, err
}

// Context ends after the timeout, or a moment after the caller's.
func (p *Pool) Context(caller context.Context) (context.Context, context.CancelFunc) {
	if caller.Done() == nil {
		return context.WithTimeout(caller, p.Timeout)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), p.Timeout)
	stop := context.AfterFunc(caller, func() { time.AfterFunc(HangUpGrace, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// Bounded is as on dialect.Connections.
func (p *Pool) Bounded(ctx context.Context, fn func() (any, error), late func()) (any, error) {
	return p.dialect.Bounded(ctx, fn, late)
}

// Failure turns a driver's error into an outage, and reports it.
func (p *Pool) Failure(caller context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, outage.ErrClosed):
		return err
	case errors.Is(caller.Err(), context.Canceled):
		return caller.Err()
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		err = cmp.Or(caller.Err(), ErrTimeout)
	}
	p.EmitError()
	p.Log(report.Rarely, slog.LevelError, "a database call failed", "error", err)
	if errors.Is(err, outage.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
}

// EmitError tells observers of a failure of the store.
func (p *Pool) EmitError() {
	p.Emit(event.Event{Kind: event.KindStore, Outcome: report.OutcomeError, Label: report.LabelSQL})
}
