package records

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ginonce/ginonce/internal/outage"
)

// minPool has room for a transaction, for other queries, and for renewals.
const minPool = 3

// pool shares out an application's connections among the stores that use them.
//
// Their calls leave one connection free for renewing leases. Their transactions leave
// one more, so that handlers which also query the pool cannot deadlock.
type pool struct {
	db     *sql.DB
	lender Lender // nil unless db borrows from a pgxpool
	*shares
}

// shares is what the stores on one pool have in common.
type shares struct {
	stores   int // guarded by poolsMu
	opening  sync.Mutex
	resizing sync.Mutex

	// The first store to open sets the rest.
	fallbackSize  int   // for a db without a limit
	turns         *gate // a place for each transaction
	workers       *gate // for half of those, so that a backlog of jobs leaves callers the rest
	reads, writes *gate // a place for each connection; they are one gate unless there is a single writer
	// writer is nil unless the database has a single writer. A write takes it last, once it has its
	// connection. A renewal waits only for this, and so never for a write that has no connection.
	writer *semaphore.Weighted
}

var (
	poolsMu sync.Mutex
	pools   = map[any]*shares{}
)

func joinPool(db *sql.DB) (*pool, error) {
	p, cure := &pool{db: db}, "call SetMaxOpenConns with"
	if p.lender, _ = db.Driver().(Lender); p.lender != nil {
		cure = "set pool_max_conns, or MaxConns, to"
	}
	if size := p.size(); size > 0 && size < minPool {
		return nil, fmt.Errorf("the pool of %d is too small: %s at least %d, "+
			"for a transaction, for other queries, and for renewing leases", size, cure, minPool)
	}
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if pools[p.key()] == nil {
		pools[p.key()] = &shares{}
	}
	p.shares = pools[p.key()]
	p.stores++
	return p, nil
}

func (p *pool) key() any {
	if p.lender != nil {
		return p.lender.Pool()
	}
	return p.db
}

// size is zero for a pool without a limit.
func (p *pool) size() int {
	if p.lender != nil {
		return p.lender.Size()
	}
	return p.db.Stats().MaxOpenConnections
}

func (p *pool) isFull() bool {
	if p.lender != nil {
		return p.lender.IsFull()
	}
	return isFull(p.db.Stats())
}

func (p *pool) leave() {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if p.stores--; p.stores == 0 {
		delete(pools, p.key())
	}
}

// divide sets up the gates, unless another store has.
func (p *pool) divide(ctx context.Context, on server, timeout time.Duration) error {
	if p.turns != nil {
		return nil
	}
	if err := p.checkSize(ctx, timeout); err != nil {
		return err
	}
	p.fallbackSize = on.connections / 2
	allBut := func(n int) *gate {
		return &gate{limit: func() int { return max(cmp.Or(p.size(), p.fallbackSize)-n, 1) }}
	}
	p.turns, p.reads = allBut(2), allBut(1)
	p.writes, p.workers = p.reads, &gate{limit: func() int { return max(p.turns.limit()/2, 1) }}
	if on.singleWriter {
		one := func() int { return 1 }
		p.turns, p.reads, p.writes, p.writer = &gate{limit: one}, allBut(2), &gate{limit: one}, semaphore.NewWeighted(1)
	}
	return nil
}

// checkSize is for a db that keeps no idle connections. It may borrow them from another pool, whose limit it does not know.
func (p *pool) checkSize(ctx context.Context, timeout time.Duration) error {
	if p.lender != nil {
		return nil
	}
	for range 3 { // other goroutines may take the connection that this one leaves
		before := p.db.Stats()
		if err := p.db.PingContext(ctx); err != nil {
			return err
		}
		if after := p.db.Stats(); after.Idle > 0 || after.MaxIdleClosed == before.MaxIdleClosed {
			return nil
		}
	}
	const cure = "call SetMaxOpenConns with the number of connections that it can have; after stdlib.OpenDBFromPool, that is the pgxpool's MaxConns"
	size := p.db.Stats().MaxOpenConnections
	if size == 0 {
		return errors.New("the pool keeps no connections of its own, and has no limit: " + cure)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for held := 0; p.db.Stats().InUse < size && held < size; held++ {
		conn, err := p.db.Conn(ctx)
		if err != nil {
			return fmt.Errorf("the pool of %d gives no more than %d connections: %s: %w", size, held, cure, err)
		}
		defer func() { _ = conn.Close() }()
	}
	return nil
}

// access is what a call does with its connection.
type access int

const (
	reading access = iota
	writing
	renewing // it writes, and waits in no line
)

// connection is one that a call or a transaction has for now.
type connection struct {
	*sql.Conn
	gate    *gate               // may be nil
	writer  *semaphore.Weighted // may be nil
	inTx    bool                // a claim has opened the work's transaction on it
	primary string              // see primaryID
}

// take waits in line, and then takes a connection. New work's wait in line also ends with caller.
func (p *pool) take(ctx, caller context.Context, on terms) (c connection, err error) {
	if on.access == renewing {
		c.Conn, err = p.connectEvenIfFull(ctx)
	} else {
		line, refuseAt := p.reads, on.refuseAt
		if on.access == writing {
			line = p.writes
		}
		if on.hasTurn || refuseAt.IsZero() {
			caller, refuseAt = ctx, admitted
		}
		if err := line.enter(caller, 1, refuseAt); err != nil {
			return c, err
		}
		c.gate = line
		c.Conn, err = p.connectBy(ctx, on.refuseAt)
	}
	if err == nil && on.access != reading && p.writer != nil {
		if err = p.writer.Acquire(ctx, 1); err == nil {
			c.writer = p.writer
		}
	}
	if err != nil {
		c.giveBack()
	}
	return c, err
}

func isFull(pool sql.DBStats) bool {
	return pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections
}

// connectBy gives up at refuseAt if the application has taken every connection. A new one may take longer to open.
func (p *pool) connectBy(ctx context.Context, refuseAt time.Time) (*sql.Conn, error) {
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
func (p *pool) connectEvenIfFull(ctx context.Context) (*sql.Conn, error) {
	if p.lender != nil {
		return p.connectOrSpare(ctx)
	}
	p.resizing.Lock()
	defer p.resizing.Unlock()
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

// spareAfter is how long a renewal waits for a pgxpool that was not full a moment ago.
const spareAfter = 100 * time.Millisecond

func (p *pool) connectOrSpare(ctx context.Context) (*sql.Conn, error) {
	if !p.isFull() {
		brief, cancel := context.WithTimeout(ctx, spareAfter)
		defer cancel()
		if conn, err := p.db.Conn(brief); err == nil || brief.Err() == nil {
			return conn, err
		}
	}
	return p.lender.Spare().Conn(ctx)
}

func (c connection) giveBack() {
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

// drop closes the connection for good, which also rolls back whatever is open on it.
func (c connection) drop() {
	_ = c.Raw(func(driverConn any) error {
		if native, ok := pgxConn(driverConn); ok { // a pgxpool would take it back
			ctx, cancel := context.WithTimeout(context.Background(), hangUpGrace)
			defer cancel()
			_ = native.Interface().(interface{ Close(context.Context) error }).Close(ctx)
		}
		return driver.ErrBadConn
	})
}
