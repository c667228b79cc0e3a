// Package engine carries every Redis call of the library.
//
// A call is a Lua script on one key, safe to run twice (script.go, call.go). It joins a batch in one
// of its primary's lanes (lane.go), and a sender writes the batch as one pipeline (send.go, pipeline.go).
//
// Redis answers before its replicas and its disk have a write, and a primary that was replaced may
// go on answering. So a write counts only if it ran on the current primary, and the replicas and the
// append-only file have it. A watcher polls each primary's INFO (watch.go), and from that come the
// rules that a batch must meet (primary.go). Writes that must not be lost wait in memory while
// Redis is away (pending.go).
package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

// Namespaces of the keys that the library writes, after the store's prefix.
const (
	RecordSpace = "ginonce:record:"
	IndexSpace  = "ginonce:unfinished:"
	DueKey      = "ginonce:due"
	FenceKey    = "ginonce:fence"
)

// AllReplicas is the Config.Replicas that counts whichever replicas are alive.
const AllReplicas = -1

// ErrUnsafe means that the server could forget a claim, so none is made. Reading is still sound.
var ErrUnsafe = errors.New("redis: the server is not safe")

// Config holds a store's settings.
type Config struct {
	Prefix        string
	Timeout       time.Duration
	Replicas      int
	AllowEviction bool
	AllowDataLoss bool
	Sentinels     *goredis.FailoverOptions // of a failover client
	Reporter      *report.Reporter
}

// DefaultConfig returns the settings of a store that was given no options.
func DefaultConfig() Config {
	return Config{Timeout: 3 * time.Second, Replicas: AllReplicas, Reporter: report.New()}
}

// Store carries the calls to one Redis deployment.
type Store struct {
	*report.Reporter
	config     Config
	client     goredis.UniversalClient
	ownsClient bool
	cluster    *goredis.ClusterClient // nil unless client is one
	single     *node                  // nil on Cluster
	sentinels  *sentinels             // nil unless they are known
	// oneKeyScripts is set where a script's keys may live on different servers.
	oneKeyScripts atomic.Bool

	waiters  *wait.Queues
	renewals alarm.Clock
	pending  *pending.Queue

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
	s := &Store{Reporter: config.Reporter, config: config, client: client, ownsClient: ownsClient, nodes: map[*goredis.Client]*node{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.waiters, s.pending = wait.NewQueues(s.listen), pending.New(config.Reporter, report.LabelRedis, config.Timeout, maxPendingWrites)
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
	if err := s.eachPrimary(ctx, (*node).checkAtStart); err != nil {
		return err
	}
	// If a replica is dead, the primary takes claims only once it is verified (primary.go), which needs
	// a few polls. A store whose primary is still unverified then opens all the same, and refuses claims.
	ctx, cancel := context.WithTimeout(ctx, min(s.config.Timeout, replicaGrace))
	defer cancel()
	for slices.ContainsFunc(s.knownPrimaries(), (*node).isUnverified) && pause(ctx, pollSpacing) { //nolint:revive // the pause is the body
	}
	return nil
}

// adopt checks the kind of client, and makes the node of one that has a single primary.
func (s *Store) adopt() error {
	if v := reflect.ValueOf(s.client); !v.IsValid() || v.IsZero() {
		return errors.New("redis: the client is nil")
	}
	switch client := s.client.(type) {
	case *goredis.Client:
		if client.Options().Addr == failoverAddr {
			return s.adoptFailover(client)
		}
		s.single = s.addNode(client, false)
	case *goredis.ClusterClient:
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
	switch {
	case s.config.Sentinels != nil:
		s.sentinels = &sentinels{store: s, options: s.config.Sentinels, pools: map[string]*connectionPool{}}
		client = goredis.NewClient(s.sentinels.primaryOptions(client))
	case s.config.Replicas == AllReplicas:
		return errors.New("redis: a failover client hides its Sentinels, and one Sentinel's word is no majority; " +
			"pass its options to redis.WithSentinels, or set redis.WithReplicas")
	}
	s.single = s.addNode(client, s.sentinels != nil)
	return nil
}

// IsCluster reports whether the client is a ClusterClient, so that keys may live on different primaries.
func (s *Store) IsCluster() bool { return s.cluster != nil }

// Key returns the Redis key for a name.
func (s *Store) Key(name string) string { return s.config.Prefix + name }

// Waiters returns the queues in which this store's callers wait for keys.
func (s *Store) Waiters() *wait.Queues { return s.waiters }

// Renewals returns the clock of this store's leases.
func (s *Store) Renewals() *alarm.Clock { return &s.renewals }

// Ping checks that every primary answers.
func (s *Store) Ping(ctx context.Context) error { return s.eachPrimary(ctx, (*node).ping) }

// Close gives pending writes one more timeout to land, then stops the store.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.closeErr = s.pending.Close()
		s.end()
		if s.ownsClient {
			s.closeErr = errors.Join(s.closeErr, s.client.Close())
		}
	})
	return s.closeErr
}

// Closed returns a channel that is closed with the store.
func (s *Store) Closed() <-chan struct{} { return s.life.Done() }

func (s *Store) noAnswer() error { return fmt.Errorf("no answer within %v", s.config.Timeout) }

func unavailable(err error) error {
	switch {
	case err == nil, errors.Is(err, outage.ErrUnavailable):
		return err
	case errors.Is(err, goredis.ErrClosed), errors.Is(err, ErrUnsafe): // the first is not ours: a failover closes connections too
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
	}
	// The cause goes in as text, or our own timeout would pass for the end of the caller's context.
	return fmt.Errorf("%w: %s", outage.ErrUnavailable, err.Error())
}

// interrupted names the end of a context that was waiting for Redis's answer.
func interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", outage.ErrUnavailable, ctx.Err())
	}
	return ctx.Err()
}
