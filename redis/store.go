// Package redis connects ginonce to Redis 6.2 or later, or Valkey: a single server, Sentinel or Cluster. Open one
// [Store] and share it.
//
// # Faults
//
// A call whose reply is lost is sent again, with the same outcome. A claim that lands after its caller gave up is
// undone, until a minute after Redis is back; one that lands later leaves a record in doubt. A result that Redis
// cannot take is retried from memory, at worst without its answer. While Redis is only behind, its caller waits.
//
// Under overload the excess is refused at once, and renewals, releases and results go first. If a setting turns
// unsafe, new work is refused within a second, and renewals, results and replays go on. After Redis has restarted
// without an append-only file, a store that saw this grants no lock for 10 seconds, by when the holders know of their
// loss.
//
// A write that the replicas have not confirmed within a second is an outage. A new replica counts within a second or
// two of confirming its first write, unless it is further behind. When another server is named as the primary, the
// store follows within about 5 seconds. A service that moves its address over 5 seconds after it has lost the primary
// needs [WithReplicas].
//
// # ACLs
//
// Steps need APPEND, and jobs also need the commands for sorted sets. Without the commands for sets, each round of
// once.Watch scans all keys. Without SSCAN alone, the console reads a whole set at a time. Without the channels,
// waiters poll twice a second. Without CLUSTER NODES, the store cannot stop a primary that is cut off. Without INFO it
// cannot check the server's settings.
package redis

import (
	"cmp"
	"context"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/runner"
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
	recordHandle = runner.Handle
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
//
// A Cluster needs only one node in the URL if that answers INFO, and has only database 0. Other query options are
// go-redis's. TLS is verified against the system's roots. A service that shards behind one address works too, since
// each script then gets one key.
func Open(ctx context.Context, url string, opts ...Option) (*Store, error) {
	return open(opts, func(config engine.Config) (*engine.Store, error) { return engine.Open(ctx, url, config) })
}

// Wrap is [Open] for a go-redis Client, failover Client or ClusterClient that the caller keeps and closes. It refuses
// a Ring, which moves keys when a shard stalls.
//
// Calls end on time, whatever the client's timeouts. They use up to 15 of its connections to a server. The store
// opens one more to watch that server, and others for renewals if the client's pool is smaller. On Cluster, calls go
// to the nodes' own clients, so add hooks with OnNewNode.
//
// A failover Client hides its Sentinels, and asks only one of them. So it needs [WithSentinels], or [WithReplicas]
// with the number of replicas that can be promoted.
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
