// Package records keeps records in a table of the application's database, where they can
// commit with its data. It imports no driver.
//
// backend.go and claim.go are the protocol, and tx.go is the work's transaction. Each of the store's own
// statements goes through call.go, which gets a connection from pool.go. All that differs between
// the databases is behind the interfaces in dialect.go, with a file for each database. Locks start at lock.go.
package records

import (
	"context"
	"database/sql"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/report"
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

// Store is a record.Backend and a record.Transactor.
type Store struct {
	Config
	*pool
	dialect       dialect
	server        server
	q             *statements
	noJobs        error // why it cannot keep jobs, if it cannot
	noLocks       error // the same for locks
	heedsContexts bool  // the driver gives up on a silent server when its context ends
	replication   replication

	queues          *wait.Queues
	pending         *pending.Queue
	claims, appends batcher
	renewals        line[renewal]
	starts, swaps   batcher
	removals        line[record.Due]
	locks           *locks
	heldUp          sync.Map    // the owners whose renewal has yet to land
	used            atomic.Bool // since the last clean-up
	partsDue        atomic.Bool // the store was opened or used, or has looked for jobs, since the last sweepParts

	life       context.Context // ends with Close
	stop       context.CancelFunc
	background sync.WaitGroup
	close      func() error

	mu       sync.Mutex
	leftover []any // owners whose parts can go
}

// Open checks the database, and creates the table if it may.
func Open(ctx context.Context, db *sql.DB, config Config) (*Store, error) {
	shared, err := joinPool(db)
	if err != nil {
		return nil, err
	}
	s := &Store{Config: config, pool: shared}
	if err := s.prepare(ctx); err != nil {
		shared.leave()
		return nil, err
	}
	s.heedsContexts = s.server.pipelines || isDriver(db, "jackc/pgx")
	s.queues = wait.NewQueues(func(string) func() { return func() {} })
	s.pending = pending.New(config.Reporter, report.LabelSQL, config.Timeout, maxPendingWrites)
	s.claims.statement, s.appends.statement = s.q.insertManyLazily, s.q.appendMany
	s.claims.send = s.server.claimMany
	s.starts.statement, s.swaps.statement = s.q.startMany, s.q.swapMany
	s.life, s.stop = context.WithCancel(context.Background())
	s.locks = newLocks(s)
	s.partsDue.Store(true)
	s.background.Go(s.cleanUp)
	s.close = sync.OnceValue(s.shutDown)
	return s, nil
}

func isDriver(db *sql.DB, path string) bool {
	return strings.Contains(reflect.Indirect(reflect.ValueOf(db.Driver())).Type().PkgPath(), path)
}

// Closed implements record.Backend.
func (s *Store) Closed() <-chan struct{} { return s.life.Done() }

// Close gives pending writes one more timeout to land.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	err := s.pending.Close()
	s.deleteLeftovers()
	s.stop()
	s.background.Wait()
	s.leave()
	if s.lender != nil {
		_ = s.db.Close() // it has no connection of its own to fail on
	}
	return err
}
