package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Conn is a connection that a call or a transaction has for now.
type Conn struct {
	*sql.Conn
	primary string // see primaryID
	pool    *Pool
	gate    *gate               // may be nil
	writer  *semaphore.Weighted // may be nil
}

// connect takes a connection. While the synchronous replicas are away, it keeps new work from writing.
func (p *Pool) connect(ctx, caller context.Context, access dialect.Access, terms Terms) (Conn, error) {
	c, writes := Conn{pool: p}, access != dialect.Reads
	err := c.open(ctx, caller, writes, terms)
	if err == nil && writes && p.writer != nil {
		if err = p.writer.Acquire(ctx, 1); err == nil {
			c.writer = p.writer
		}
	}
	if err == nil {
		c.primary, err = p.primaryID(ctx, c.Conn)
	}
	if isNew := !terms.RefuseAt.IsZero(); err == nil && isNew && writes && p.replication.isAway.Load() {
		err = c.Confirm(ctx)
	}
	if err != nil {
		c.GiveBack()
		return Conn{}, err
	}
	return c, nil
}

// open waits at a gate, and then for the connection. New work's wait at the gate also ends with caller.
func (c *Conn) open(ctx, caller context.Context, writes bool, terms Terms) (err error) {
	p := c.pool
	if terms.IsRenewal {
		c.Conn, err = p.connectEvenIfFull(ctx)
		return err
	}
	gate, refuseAt := p.reads, terms.RefuseAt
	if writes {
		gate = p.writes
	}
	if terms.Slot != nil || refuseAt.IsZero() {
		caller, refuseAt = ctx, admitted
	}
	if err := gate.enter(caller, 1, refuseAt); err != nil {
		return err
	}
	c.gate = gate
	c.Conn, err = p.connectBy(ctx, terms.RefuseAt)
	return err
}

func isFull(stats sql.DBStats) bool {
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// connectBy gives up at refuseAt if the application has taken every connection. A new one may take longer to open.
func (p *Pool) connectBy(ctx context.Context, refuseAt time.Time) (*sql.Conn, error) {
	if refuseAt.IsZero() || !p.isFull() {
		return p.db.Conn(ctx)
	}
	brief, cancel := context.WithDeadline(ctx, refuseAt)
	defer cancel()
	conn, err := p.db.Conn(brief)
	if err != nil && ctx.Err() == nil && brief.Err() != nil {
		err = outage.ErrOverloaded
	}
	return conn, err
}

// connectEvenIfFull opens one connection over the limit if the application has taken them all, since a lease cannot wait.
func (p *Pool) connectEvenIfFull(ctx context.Context) (*sql.Conn, error) {
	if p.lender != nil {
		return p.connectOrSpare(ctx)
	}
	for patience := spareAfter; ; patience *= 2 { // the application may take the room first, and keep it
		if conn, err := p.connectOverLimit(ctx, patience); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return conn, err
		}
	}
}

func (p *Pool) connectOverLimit(ctx context.Context, patience time.Duration) (*sql.Conn, error) {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if stats := p.db.Stats(); isFull(stats) {
		raised := stats.OpenConnections + 1
		p.db.SetMaxOpenConns(raised)
		defer func() {
			if p.db.Stats().MaxOpenConnections == raised { // else the application has set its own meanwhile
				p.db.SetMaxOpenConns(stats.MaxOpenConnections)
			}
		}()
	}
	return p.db.Conn(ctx)
}

// spareAfter is how long a renewal waits for a pool that was not full a moment ago.
const spareAfter = 100 * time.Millisecond

func (p *Pool) connectOrSpare(ctx context.Context) (*sql.Conn, error) {
	if !p.isFull() {
		brief, cancel := context.WithTimeout(ctx, spareAfter)
		defer cancel()
		if conn, err := p.db.Conn(brief); err == nil || brief.Err() == nil {
			return conn, err
		}
	}
	return p.lender.Spare().Conn(ctx)
}

// GiveBack returns the connection to the pool.
func (c Conn) GiveBack() {
	if c.Conn != nil {
		_ = c.Close() // it fails only if the pool has dropped the connection
	}
	if c.writer != nil {
		c.writer.Release(1)
	}
	if c.gate != nil {
		c.gate.leave()
	}
}

// Drop closes the connection for good, which also rolls back whatever is open on it.
func (c Conn) Drop() {
	_ = c.Raw(func(driverConn any) error {
		c.pool.dialect.Discard(context.Background(), driverConn)
		return driver.ErrBadConn
	})
}
