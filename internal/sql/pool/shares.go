package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// minPool has room for a transaction, for other queries, and for renewals.
const minPool = 3

// shares is what the stores on one pool have in common.
type shares struct {
	stores   int // guarded by poolsMu
	opening  sync.Mutex
	resizing sync.Mutex

	// The first store to open sets the rest.
	fallbackSize  int       // for a db without a limit
	slots         *gate     // a place for each transaction
	workers       *fairGate // for half of those
	reads, writes *gate     // a place for each connection; they are one gate unless there is a single writer
	// writer is nil unless the database has a single writer. A write takes it last, once it has its
	// connection. A renewal waits only for this, and so never for a write that has no connection.
	writer *semaphore.Weighted
}

var (
	poolsMu sync.Mutex
	pools   = map[any]*shares{}
)

func (p *Pool) join() error {
	cure := "call SetMaxOpenConns with"
	if p.lender, _ = p.db.Driver().(Lender); p.lender != nil {
		cure = "set pool_max_conns, or MaxConns, to"
	}
	if size := p.size(); size > 0 && size < minPool {
		return fmt.Errorf("the pool of %d is too small: %s at least %d, "+
			"for a transaction, for other queries, and for renewing leases", size, cure, minPool)
	}
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if pools[p.key()] == nil {
		pools[p.key()] = &shares{}
	}
	p.shares = pools[p.key()]
	p.stores++
	return nil
}

func (p *Pool) key() any {
	if p.lender != nil {
		return p.lender.Pool()
	}
	return p.db
}

// size is zero for a pool without a limit.
func (p *Pool) size() int {
	if p.lender != nil {
		return p.lender.Size()
	}
	return p.db.Stats().MaxOpenConnections
}

func (p *Pool) isFull() bool {
	if p.lender != nil {
		return p.lender.IsFull()
	}
	return isFull(p.db.Stats())
}

func (p *Pool) leave() {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if p.stores--; p.stores == 0 {
		delete(pools, p.key())
	}
}

// divide sets up the gates, unless another store has.
func (p *Pool) divide(ctx context.Context, on dialect.Server) error {
	if p.slots != nil {
		return nil
	}
	if err := p.checkSize(ctx); err != nil {
		return err
	}
	p.fallbackSize = on.Connections / 2
	allBut := func(n int) *gate {
		return &gate{limit: func() int { return max(cmp.Or(p.size(), p.fallbackSize)-n, 1) }}
	}
	p.slots, p.reads = allBut(2), allBut(1)
	p.writes, p.workers = p.reads, &fairGate{limit: func() int { return max(p.slots.limit()/2, 1) }, names: map[string]*share{}}
	if on.OneWriter {
		one := func() int { return 1 }
		p.slots, p.reads, p.writes, p.writer = &gate{limit: one}, allBut(2), &gate{limit: one}, semaphore.NewWeighted(1)
	}
	return nil
}

// checkSize is for a db that keeps no idle connections. It may borrow them from another pool, whose limit it does not know.
func (p *Pool) checkSize(ctx context.Context) error {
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
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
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
