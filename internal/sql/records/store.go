// Package records keeps records in a table of the application's database, where they can
// commit with its data. It imports no driver.
package records

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

// Config is what the options of sqlstore.Open set.
type Config struct {
	*report.Reporter
	Table     string
	Timeout   time.Duration
	Isolation sql.IsolationLevel
	Migrate   bool
}

// Store is a record.Backend and a record.Transactor.
type Store struct {
	Config
	*pool
	dialect         Dialect
	q               *statements
	maxValue        int                // zero if the server has no limit worth knowing
	serverIsolation sql.IsolationLevel // PostgreSQL's default, if that is SERIALIZABLE
	heedsContexts   bool               // the driver gives up on a silent server when its context ends
	queues          *wait.Queues
	renewals        chan renewal
	claims, appends batcher
	openTxs         sync.Map // on SQLite, the owners whose transaction is open

	life       context.Context // ends with Close
	stop       context.CancelFunc
	background sync.WaitGroup
	close      func() error

	mu       sync.Mutex
	closing  bool
	pending  int   // writes in the background
	dropped  int   // endings that Close has given up
	leftover []any // owners whose parts can go
}

// Open checks the database, and creates the table if it may.
func Open(ctx context.Context, db *sql.DB, config Config) (*Store, error) {
	shared, err := joinPool(db)
	if err != nil {
		return nil, err
	}
	s := &Store{Config: config, pool: shared, renewals: make(chan renewal)}
	s.heedsContexts = strings.Contains(reflect.Indirect(reflect.ValueOf(db.Driver())).Type().PkgPath(), "jackc/pgx")
	s.queues = wait.NewQueues(func(string) func() { return func() {} })
	s.life, s.stop = context.WithCancel(context.Background())
	reserved, err := s.prepare(ctx)
	if err != nil {
		s.stop()
		shared.leave()
		return nil, err
	}
	if s.serverIsolation != sql.LevelSerializable { // there, a batch would make unrelated work conflict
		s.claims.statement, s.appends.statement = s.q.insertManyLazily, s.q.appendMany
	}
	s.background.Go(func() { s.renewLeases(reserved) })
	s.background.Go(s.cleanUp)
	s.close = sync.OnceValue(s.shutDown)
	return s, nil
}

// Closed implements record.Closable.
func (s *Store) Closed() <-chan struct{} { return s.life.Done() }

// Close gives pending writes one more try.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	s.stop()
	s.background.Wait()
	s.leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropped > 0 {
		return fmt.Errorf("%w: %d pending write(s) did not land", outage.ErrUnavailable, s.dropped)
	}
	return nil
}
