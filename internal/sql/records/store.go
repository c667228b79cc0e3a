// Package records keeps records in a table of the application's database, where they can
// commit with its data. It has no SQL of its own, and imports no driver.
//
// Whoever writes a record's row first has the claim (claim.go). That write commits before the work begins, so
// duplicates see it without waiting. The row names its owner, and each later write of the claim's is on condition that
// it still does: a saved step (save.go), and the ending (end.go), which may be part of the work's transaction (tx.go).
// Anybody else changes the row only on condition that its version is the one that they have read. So of an owner
// that has paused and a rival that takes over, only one has the last word.
//
// A renewal writes a row of its own, and so never waits for the work's transaction (renew.go). A job also has an entry
// in a second table (due.go), and may have messages in a third (inbox.go).
// What has expired or lost its record is deleted in the background (cleanup.go, orphans.go).
//
// Calls of one kind that come together share a statement (sets.go). That is all there is to DoBatch: its claims are
// ordinary ones, made side by side, which share an owner and a transaction.
package records

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/locks"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/schema"
	"github.com/ginonce/ginonce/internal/wait"
)

// maxPendingWrites is lower than on Redis, because each try here takes a goroutine.
const maxPendingWrites = 20_000

// Config is what the options of sqlstore.Open set.
type Config struct {
	*report.Reporter
	Table     string
	Timeout   time.Duration
	Isolation sql.IsolationLevel
	Migrate   bool
	Codec     format.Codec
}

// Store is a record.Backend, a record.Transactor and a record.BatchTransactor.
type Store struct {
	Config
	pool     *pool.Pool
	dialect  dialect.Dialect
	maxValue int   // as in dialect.Server
	noJobs   error // why it cannot keep jobs, if it cannot
	noInbox  error // the same for messages
	locks    *locks.Locks

	sets
	cursors cursors
	waiters *wait.Queues
	pending *pending.Queue
	heldUp  sync.Map // the owners whose renewal has yet to land
	joined  sync.Map // the *ownKeys of the application's transactions

	used       atomic.Bool // since the last clean-up
	partsDue   atomic.Bool // the store was opened or used, or has looked for jobs, since the last sweepParts
	background sync.WaitGroup
	close      func() error

	mu       sync.Mutex
	leftover [][]byte // owners whose parts can go
}

// Open checks the database, and creates the tables if it may.
func Open(ctx context.Context, db *sql.DB, config Config) (*Store, error) {
	var tables schema.Tables
	base := dialect.Config{Reporter: config.Reporter, Timeout: config.Timeout}
	connections, err := pool.Open(ctx, db, base, func(ctx context.Context) (_ dialect.Connections, _ dialect.Server, err error) {
		tables, err = schema.Prepare(ctx, db, schema.Config{Config: base, Table: config.Table, Migrate: config.Migrate})
		return tables.Dialect, tables.Server, err
	})
	if err != nil {
		return nil, err
	}
	s := &Store{Config: config, pool: connections, dialect: tables.Dialect, maxValue: tables.Server.MaxValue, noJobs: tables.NoJobs, noInbox: tables.NoInbox}
	s.waiters = wait.NewQueues(func(string) func() { return func() {} })
	s.pending = pending.New(config.Reporter, report.LabelSQL, config.Timeout, maxPendingWrites)
	s.locks = locks.New(s.pool, s.dialect, s.pending, tables.NoLocks)
	s.sets = newSets(s, tables.Server)
	s.partsDue.Store(true)
	s.background.Go(s.cleanUp)
	s.close = sync.OnceValue(s.shutDown)
	return s, nil
}

// Locks returns the back end of the store's locks.
func (s *Store) Locks() locking.Backend { return s.locks }

// Closed implements record.Backend.
func (s *Store) Closed() <-chan struct{} { return s.pool.Closed() }

// Close gives pending writes one more timeout to land.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	err := s.pending.Close()
	s.deleteLeftovers()
	s.pool.Stop()
	s.background.Wait()
	s.pool.Close()
	return err
}
