// Package pool shares out an application's connections among the stores that use them, and runs their calls.
//
// A store must not starve itself or its application. So its calls leave one connection free for renewing leases, and its
// transactions leave one more, so that handlers which also query the pool cannot deadlock. Gates count both (gate.go):
// a call takes a place for its connection, and the work's transaction first takes a Slot. A renewal passes no gate.
//
// At each gate, work that is under way goes first, and new work waits only for a quarter of the timeout. So under
// overload the excess is refused before it starts, and what has started ends.
//
// A Call runs a dialect's statements on one of these connections: within the timeout, again after a conflict,
// and until any synchronous replicas have them (replica.go). Whatever fails comes back as an outage.
package pool

import (
	"context"
	"database/sql"
	"time"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// openTimeouts leaves time for other servers that create the tables.
const openTimeouts = 10

// Lender is the driver of a database that borrows each connection from a pgxpool. The store closes that database.
type Lender interface {
	// Pool is the same for all stores that share the connections.
	Pool() any
	Size() int
	IsFull() bool
	// Spare has one connection beside the pool's.
	Spare() *sql.DB
}

// Pool is one store's way to the connections of a database.
type Pool struct {
	*report.Reporter
	Timeout time.Duration

	db     *sql.DB
	lender Lender // nil unless db borrows from a pgxpool
	*shares

	dialect     dialect.Connections
	replication replication

	life context.Context // ends with Stop
	stop context.CancelFunc
}

// Open refuses a db that is too small, or of unknown size. It learns of the database from inspect, which may take two connections.
func Open(ctx context.Context, db *sql.DB, config dialect.Config, inspect func(context.Context) (dialect.Connections, dialect.Server, error)) (*Pool, error) {
	p := &Pool{Reporter: config.Reporter, Timeout: config.Timeout, db: db}
	if err := p.join(); err != nil {
		return nil, err
	}
	p.opening.Lock() // stores that open together could each wait for a second connection
	defer p.opening.Unlock()
	ctx, cancel := context.WithTimeout(ctx, openTimeouts*p.Timeout)
	defer cancel()
	d, server, err := inspect(ctx)
	if err == nil {
		err = dialect.Retry(ctx, d, func() error { return p.divide(ctx, server) })
	}
	if err != nil {
		p.leave()
		return nil, err
	}
	p.dialect = d
	p.life, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// DB returns the application's database.
func (p *Pool) DB() *sql.DB { return p.db }

// IsLent reports whether the connections are a pgxpool's.
func (p *Pool) IsLent() bool { return p.lender != nil }

// BlocksWritesOf reports whether a transaction on p keeps every write on other waiting.
func (p *Pool) BlocksWritesOf(other *Pool) bool { return p.writer != nil && p.writer == other.writer }

// Life returns a context that ends with Stop.
func (p *Pool) Life() context.Context { return p.life }

// Closed returns a channel that Stop closes.
func (p *Pool) Closed() <-chan struct{} { return p.life.Done() }

// Sleep reports false if the pool is stopped meanwhile.
func (p *Pool) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-p.life.Done():
		return false
	}
}

// Stop has all further calls fail with outage.ErrClosed.
func (p *Pool) Stop() { p.stop() }

// Close comes after Stop. It leaves the connections to the other stores.
func (p *Pool) Close() {
	p.leave()
	if p.lender != nil {
		_ = p.db.Close() // it has no connection of its own to fail on
	}
}
