package records

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// pool shares out an application's connections among the stores that use them.
//
// Each store keeps one for its renewals, so that a full pool costs no lease. Transactions
// leave one more free, so that handlers which also query the pool cannot deadlock.
//
// On SQLite every write waits for its turn, then for a connection, and then for writer.
// A renewal waits only for writer, and so never for a write that has no connection.
type pool struct {
	db     *sql.DB
	stores atomic.Int64
	turns  *semaphore.Weighted
	writer *semaphore.Weighted
}

// allTurns is divided among the transactions that may be open, whose number can change.
const allTurns = 1 << 40

var (
	poolsMu sync.Mutex
	pools   = map[*sql.DB]*pool{}
)

func joinPool(db *sql.DB) (*pool, error) {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	p := pools[db]
	if p == nil {
		p = &pool{db: db, turns: semaphore.NewWeighted(allTurns), writer: semaphore.NewWeighted(1)}
	}
	if size, least := int64(db.Stats().MaxOpenConnections), p.stores.Load()+3; size > 0 && size < least {
		return nil, fmt.Errorf("the pool of %d is too small: call SetMaxOpenConns with at least %d, "+
			"for a transaction, for other queries, and for each store's renewals", size, least)
	}
	p.stores.Add(1)
	pools[db] = p
	return p, nil
}

func (p *pool) leave() {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if p.stores.Add(-1) == 0 {
		delete(pools, p.db)
	}
}

// transactions returns how many may be open at once.
func (p *pool) transactions() int64 {
	if size := int64(p.db.Stats().MaxOpenConnections); size > 0 {
		return max(size-p.stores.Load()-1, 1)
	}
	return allTurns
}

// admit waits, in order of arrival, to be one of at most n.
func (p *pool) admit(ctx context.Context, n int64) (release func(), err error) {
	if err := p.turns.Acquire(ctx, allTurns/n); err != nil {
		return nil, err
	}
	return func() { p.turns.Release(allTurns / n) }, nil
}

// connect takes a connection from the pool. With alone, no other writes until it is given back.
func (p *pool) connect(ctx context.Context, alone bool) (*sql.Conn, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil || !alone {
		return conn, err
	}
	if err := p.writer.Acquire(ctx, 1); err != nil {
		p.giveBack(conn, false)
		return nil, err
	}
	return conn, nil
}

func (p *pool) giveBack(conn *sql.Conn, alone bool) {
	_ = conn.Close() // it fails only if the pool has dropped the connection
	if alone {
		p.writer.Release(1)
	}
}
