// Package testkit has what the tests of several packages share.
package testkit

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m goleak.TestingM) {
	gin.SetMode(gin.TestMode)
	goleak.VerifyTestMain(m,
		// go-redis sleeps for up to a second before these notice that their client is closed.
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9.(*clusterStateHolder).LazyReload.func1"),
		// GORM never ends this one.
		goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// Store is a store that remembers its log and its events.
type Store struct {
	*redis.Store // nil for SQL
	Records      once.Store

	mu     sync.Mutex
	log    bytes.Buffer
	events []event.Event
}

// Patient keeps a busy machine from refusing work that a test wants served.
var Patient = redis.WithTimeout(redistest.Timeout)

// Open opens a store that is closed when the test ends.
func Open(t testing.TB, url string, opts ...redis.Option) *Store {
	t.Helper()
	return connect(t, opts, func(opts []redis.Option) (*redis.Store, error) { return redis.Open(context.Background(), url, opts...) })
}

// Wrap is Open for a client, which is closed too.
func Wrap(t testing.TB, client goredis.UniversalClient, opts ...redis.Option) *Store {
	t.Helper()
	t.Cleanup(func() { _ = client.Close() })
	return connect(t, opts, func(opts []redis.Option) (*redis.Store, error) {
		return redis.Wrap(context.Background(), client, opts...)
	})
}

func connect(t testing.TB, opts []redis.Option, open func([]redis.Option) (*redis.Store, error)) *Store {
	t.Helper()
	s := &Store{}
	var err error
	s.Store, err = open(append(s.Options(), opts...))
	require.NoError(t, err)
	s.Records = s.Store
	t.Cleanup(func() { _ = s.Close() }) // tests that break Redis leave writes pending
	return s
}

// On returns a store on a back end of the test's own.
func On(backend record.Backend) *Store {
	s, reporter := &Store{}, report.New()
	reporter.Logger, reporter.Observers = s.Logger(), append(reporter.Observers, s.Observe)
	s.Records = runner.NewHandle(backend, reporter, "")
	return s
}

// Locks returns the store as locks take it.
func (s *Store) Locks() lock.Store { return s.Records.(lock.Store) }

// Options makes a store report to s.
func (s *Store) Options() []redis.Option {
	return []redis.Option{redis.WithLogger(s.Logger()), redis.WithObserver(s.Observe)}
}

// Logger writes to the log of s.
func (s *Store) Logger() *slog.Logger { return slog.New(slog.NewTextHandler((*logWriter)(s), nil)) }

// Observe adds to the events of s.
func (s *Store) Observe(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

type logWriter Store

func (w *logWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

// Log returns all that the store has logged.
func (s *Store) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// Logged counts the occurrences of text in the log.
func (s *Store) Logged(text string) int { return strings.Count(s.Log(), text) }

// Events returns the events of one kind.
func (s *Store) Events(kind event.Kind) []event.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.events), func(e event.Event) bool { return e.Kind != kind })
}

// Outcomes returns the outcomes of the events of one kind.
func (s *Store) Outcomes(kind event.Kind) (outcomes []string) {
	for _, e := range s.Events(kind) {
		outcomes = append(outcomes, e.Outcome)
	}
	return outcomes
}

// AwaitEvent waits until the store has reported an outcome.
func (s *Store) AwaitEvent(t testing.TB, kind event.Kind, outcome string) {
	t.Helper()
	redistest.Await(t, "the store reports "+outcome, func() bool { return slices.Contains(s.Outcomes(kind), outcome) })
}

// AwaitWaiters waits until n callers of the store wait for keys.
func (s *Store) AwaitWaiters(t testing.TB, n int) {
	t.Helper()
	queues, _ := runner.Of(s.Records).Queue("")
	redistest.Await(t, "the callers wait", func() bool { return queues.Len() == n })
}

// AwaitLockWaiters is AwaitWaiters for locks.
func (s *Store) AwaitLockWaiters(t testing.TB, n int) {
	t.Helper()
	redistest.Await(t, "the callers wait", func() bool { return locking.Of(s.Locks()).Waiters().Len() == n })
}

// Redis is a server with a store on it.
type Redis struct {
	*Store
	URL    string
	Client *goredis.Client
	Server *redistest.Server // nil if embedded
}

// Real starts a real server.
func Real(t testing.TB, opts ...redis.Option) *Redis {
	t.Helper()
	server := redistest.Start(t)
	return &Redis{Store: Open(t, server.URL(), opts...), URL: server.URL(), Client: server.Client, Server: server}
}

// Embedded starts an embedded server.
func Embedded(t testing.TB, opts ...redis.Option) *Redis {
	t.Helper()
	url := embedded.New(t).URL()
	client := goredis.NewClient(&goredis.Options{Addr: strings.TrimPrefix(url, "redis://"), Protocol: 2})
	t.Cleanup(func() { _ = client.Close() })
	return &Redis{Store: Open(t, url, opts...), URL: url, Client: client}
}

// Proxied starts a real server whose store reaches it through a proxy. URL and
// Client go to the server directly.
func Proxied(t testing.TB, opts ...redis.Option) (*Redis, *redistest.Proxy) {
	t.Helper()
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	return &Redis{Store: Open(t, proxy.URL(), opts...), URL: server.URL(), Client: server.Client, Server: server}, proxy
}

// Both runs a test on the embedded server and on a real one.
func Both(t *testing.T, test func(t *testing.T, r *Redis)) {
	t.Helper()
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, Embedded(t)) })
	t.Run("real", func(t *testing.T) { test(t, Real(t)) })
}

// Keys lists all that the server holds, but for the index of unfinished records.
func (r *Redis) Keys() []string {
	return slices.DeleteFunc(r.Client.Keys(context.Background(), "*").Val(), func(key string) bool { return strings.Contains(key, engine.IndexSpace) })
}

// TTL returns a key's time to live.
func (r *Redis) TTL(key string) time.Duration { return r.Client.PTTL(context.Background(), key).Val() }

// Get returns a key's value, or "".
func (r *Redis) Get(key string) string { return r.Client.Get(context.Background(), key).Val() }
