// Package engine carries every Redis call of the library. It gives each one a
// deadline, lets concurrent calls share a pipeline, has replicas confirm what
// must survive a failover, and retries writes that Redis could not take.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/wait"
)

// Namespaces of the keys that the library writes, after the store's prefix.
const (
	RecordSpace = "ginonce:record:"
	GuardSpace  = "ginonce:dedup:"
	FenceKey    = "ginonce:fence"
)

// AllReplicas is the Config.Replicas that counts whichever replicas are alive.
const AllReplicas = -1

var (
	// ErrUnavailable wraps every failure of Redis or of the way to it.
	ErrUnavailable = errors.New("redis is unavailable")
	// ErrUnsafe means that the server could forget a claim, so none is made. Reading is still sound.
	ErrUnsafe = errors.New("redis: the server is not safe")
	// ErrClosed is the ErrUnavailable that will not pass.
	ErrClosed = fmt.Errorf("%w: the store is closed", ErrUnavailable)
)

// Config holds a store's settings.
type Config struct {
	Prefix        string
	Timeout       time.Duration
	Replicas      int
	AllowEviction bool
	AllowDataLoss bool
	Sentinels     *goredis.FailoverOptions // of a failover client
	Logger        *slog.Logger
	Observers     []func(Event)
}

// DefaultConfig returns the settings of a store that was given no options.
func DefaultConfig() Config {
	return Config{Timeout: 3 * time.Second, Replicas: AllReplicas, Logger: slog.Default()}
}

// Store is the way to one Redis deployment.
type Store struct {
	config     Config
	client     goredis.UniversalClient
	ownsClient bool
	cluster    *goredis.ClusterClient // nil unless client is one
	single     *node                  // nil on Cluster
	sentinels  *sentinels             // nil unless they are known
	// oneKeyScripts is set where a script's keys may live on different servers.
	oneKeyScripts atomic.Bool

	waiters  *wait.Room
	renewals alarm.Clock
	pending  pendingWrites
	logs     logBudget

	life      context.Context // ends when the store is closed
	end       context.CancelFunc
	closeOnce sync.Once
	closeErr  error

	mu    sync.RWMutex
	nodes map[*goredis.Client]*node
}

// Wrap returns a store on a client that the caller keeps and closes.
func Wrap(ctx context.Context, client goredis.UniversalClient, config Config) (*Store, error) {
	return start(ctx, client, false, config)
}

func start(ctx context.Context, client goredis.UniversalClient, ownsClient bool, config Config) (*Store, error) {
	s := &Store{config: config, client: client, ownsClient: ownsClient, nodes: map[*goredis.Client]*node{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.waiters = wait.NewRoom(s.listen)
	if err := s.connect(ctx); err != nil {
		_ = s.Close() // nothing is pending yet
		return nil, err
	}
	return s, nil
}

func (s *Store) connect(ctx context.Context) error {
	if err := s.adopt(); err != nil {
		return err
	}
	if err := s.eachPrimary(ctx, func(ctx context.Context, n *node) error { return n.vet(ctx) }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.config.Timeout, replicaGrace))
	defer cancel()
	for _, n := range s.knownNodes() {
		n.awaitNaming(ctx)
	}
	return nil
}

// adopt checks the kind of client, and makes the node of one that has a single primary.
func (s *Store) adopt() error {
	switch client := s.client.(type) {
	case *goredis.Client:
		if client == nil {
			return errors.New("redis: the client is nil")
		}
		if isFailover(client) {
			return s.adoptFailover(client)
		}
		s.single = s.nodeOf(client)
	case *goredis.ClusterClient:
		if client == nil {
			return errors.New("redis: the client is nil")
		}
		s.cluster = client
		s.oneKeyScripts.Store(true)
	case *goredis.Ring:
		return errors.New("redis: a Ring moves keys when a shard stalls and can give one lock to two owners; use a Client or a ClusterClient")
	default:
		return fmt.Errorf("redis: want go-redis's *Client or *ClusterClient, got %T", client)
	}
	if s.config.Sentinels != nil {
		return errNoFailover
	}
	return nil
}

func (s *Store) adoptFailover(client *goredis.Client) error {
	options := s.config.Sentinels
	switch {
	case options == nil && s.config.Replicas == AllReplicas:
		return errors.New("redis: a failover client hides its Sentinels, and one Sentinel's word is no majority; " +
			"pass its options to redis.WithSentinels, or set redis.WithReplicas")
	case options == nil:
		s.single = s.nodeOf(client)
		return nil
	}
	s.sentinels = &sentinels{store: s, options: options, links: map[string]*linkPool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.single = s.addNode(goredis.NewClient(s.sentinels.primaryOptions(client)), true)
	return nil
}

func (s *Store) knownNodes() []*node {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.nodes))
}

// Sharded reports whether two keys may live on different servers.
func (s *Store) Sharded() bool { return s.cluster != nil }

// Key returns the Redis key for a name.
func (s *Store) Key(name string) string { return s.config.Prefix + name }

// Waiters returns the room where this store's callers wait for keys.
func (s *Store) Waiters() *wait.Room { return s.waiters }

// Renewals returns the clock of this store's leases.
func (s *Store) Renewals() *alarm.Clock { return &s.renewals }

// Ping checks that every primary answers.
func (s *Store) Ping(ctx context.Context) error {
	return s.eachPrimary(ctx, func(ctx context.Context, n *node) error { return n.ping(ctx) })
}

// Close gives pending writes one more timeout to land, then stops the store.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.closeErr = s.drainPending()
		s.end()
		if s.ownsClient {
			s.closeErr = errors.Join(s.closeErr, s.client.Close())
		}
	})
	return s.closeErr
}

func (s *Store) noAnswer() error { return fmt.Errorf("no answer within %v", s.config.Timeout) }

func unavailable(err error) error {
	switch {
	case err == nil, errors.Is(err, ErrUnavailable):
		return err
	case errors.Is(err, goredis.ErrClosed):
		return fmt.Errorf("%w: %w", ErrUnavailable, err) // not ErrClosed: a failover closes connections too
	}
	// The cause goes in as text, or our own timeout would pass for the end of the caller's context.
	return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
}

// interrupted names the end of a context that was waiting for Redis's answer.
func interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	return ctx.Err()
}
