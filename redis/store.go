// Package redis connects ginonce to Redis 6.2 or later, or Valkey: a single
// server, Sentinel or Cluster. Open one [Store] and share it.
package redis

import (
	"cmp"
	"context"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
)

// ErrUnavailable is in the chain of every error that comes from Redis being down,
// slow, full, overloaded, short of replicas, unsafe or out of reach. It is once.ErrUnavailable too.
var ErrUnavailable = outage.ErrUnavailable

// Store carries the Redis calls of locks, jobs and guards. It is safe for
// concurrent use, and concurrent calls share pipelines.
type Store struct {
	engine *engine.Store
	recordHandle
	lockHandle
}

type (
	recordHandle = record.Handle
	lockHandle   = locking.Handle
)

// Open connects to the Redis at url:
//
//	redis://user:password@host:6379/0
//	rediss://host:6380                                      with TLS
//	redis://node1:6379?addr=node2:6379                      Cluster
//	redis://s1:26379?addr=s2:26379&master_name=m&password=p Sentinel
//
// It fails with [ErrUnavailable] if Redis does not answer, and refuses a server
// that may evict keys, is a replica, or has replicas that cannot confirm writes.
// Records also need an append-only file: see [AllowDataLoss]. No error shows a password.
func Open(ctx context.Context, url string, opts ...Option) (*Store, error) {
	return open(opts, func(config engine.Config) (*engine.Store, error) { return engine.Open(ctx, url, config) })
}

// Wrap is [Open] for a go-redis Client, failover Client or ClusterClient that the
// caller keeps and closes. It refuses a Ring. A failover Client needs [WithSentinels]
// or [WithReplicas].
func Wrap(ctx context.Context, client goredis.UniversalClient, opts ...Option) (*Store, error) {
	return open(opts, func(config engine.Config) (*engine.Store, error) { return engine.Wrap(ctx, client, config) })
}

// Ping checks that Redis answers; on Cluster, that every primary does.
func (s *Store) Ping(ctx context.Context) error { return s.engine.Ping(ctx) }

// Close finishes pending writes, or reports how many it could not within the
// timeout. It closes the client only if [Open] made it. Leases are no longer
// renewed, so stop the server and the workers first.
func (s *Store) Close() error { return s.engine.Close() }

// SetDefault sets the store behind [Client] and lock.NewLock. Without it, one is
// opened on first use from the variable REDIS_URL, or else on localhost:6379.
func SetDefault(store *Store) { engine.SetDefault(cmp.Or(store, &Store{}).engine) }

// Client returns the default store's client. If that store cannot be opened, it
// returns a client whose commands report why Redis is out of reach.
func Client() goredis.UniversalClient { return engine.DefaultClient() }
