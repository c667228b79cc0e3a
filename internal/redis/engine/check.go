package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/report"
)

// EmbeddedField is the field of INFO by which the embedded server makes itself known.
const EmbeddedField = "ginonce_embedded"

var (
	errClusterNode = errors.New("redis: the server is a Cluster node; use a ClusterClient")
	errClusterDB   = errors.New("redis: a Cluster has only database 0; drop the number, and separate applications with redis.WithPrefix")
	errNoSuchDB    = errors.New("redis: the server has no database of that number; drop it, and separate applications with redis.WithPrefix")
)

// checkAtStart refuses a server on which locks would not be safe.
func (n *node) checkAtStart(ctx context.Context) error {
	err := n.watcher.refresh(ctx)
	if err != nil && strings.Contains(err.Error(), "SELECT is not allowed in cluster mode") {
		return errClusterDB
	}
	if err != nil && strings.Contains(err.Error(), "DB index is out of range") { // a Cluster of Valkey's says so too
		return errNoSuchDB
	}
	if err != nil {
		return unavailable(err)
	}
	server := n.primary.status(Now()).server
	return cmp.Or(checkVersion(server), n.checkRole(server), checkEviction(server, &n.store.config), n.ping(ctx), n.checkWait(ctx, server))
}

func checkVersion(server info) error {
	var major, minor int
	version := server.get("redis_version")
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 6 || major == 6 && minor < 2) {
		return fmt.Errorf("redis: the server runs %s; 6.2 or later is required", version)
	}
	return nil
}

func (n *node) checkRole(server info) error {
	s := n.store
	switch {
	case server.mode() == "cluster" && !s.IsCluster():
		return errClusterNode
	case server.mode() == "sentinel":
		return errors.New("redis: the server is a Sentinel; add master_name to the URL")
	case server.mode() == "standalone" && s.hasOwnSlotMap() && s.config.Replicas == AllReplicas:
		return errors.New("redis: this ClusterClient hides who names its primaries; wrap a NewFailoverClient with redis.WithSentinels, or set redis.WithReplicas")
	case server.replID() != notPrimary, s.IsCluster():
		return nil
	case s.sentinels != nil:
		return unavailable(errReplica) // a failover is under way
	}
	return errors.New("redis: the server is a replica, and locks live on the primary; give the primary's address, and do not set ReplicaOnly")
}

// checkWait refuses a server whose replicas could never confirm a write.
func (n *node) checkWait(ctx context.Context, server info) error {
	if wanted := n.store.config.Replicas; wanted == 0 || wanted == AllReplicas && server.replicas() == nil {
		return nil
	}
	err := n.pool.ask(ctx, func(conn *connection) error { return conn.Process(ctx, goredis.NewCmd(ctx, "wait", 0, 1)) })
	if isFromRedis(err) && server.replID() != notPrimary {
		return fmt.Errorf("redis: %w", noWait(err))
	}
	return nil
}

func noWait(cause error) error {
	return fmt.Errorf("replicas cannot confirm writes, as the server refuses WAIT (%s); "+
		"allow it, or accept that a failover may lose writes with redis.WithReplicas(0)", cause.Error())
}

func noAOF(server info) error {
	fault, cure := "has appendonly no", "set appendonly yes"
	if server.get("aof_enabled") == "" {
		fault, cure = "shows no append-only file", "keep records on Redis, Valkey or SQL"
	}
	return fmt.Errorf("%w: it %s, so a restart would forget records and let work run twice; "+
		"%s, or accept that with redis.AllowDataLoss()", ErrUnsafe, fault, cure)
}

func checkEviction(server info, config *Config) error {
	policy := server.get("maxmemory_policy")
	switch {
	case config.AllowEviction, policy == "" && server.hidden():
		return nil
	case policy == "":
		return fmt.Errorf("%w: it shows no maxmemory-policy, so it may evict a live lock or record, as ElastiCache Serverless does; "+
			"use a server with noeviction, or accept double runs with redis.AllowEviction()", ErrUnsafe)
	case policy == "noeviction", server.get("maxmemory") == "0":
		return nil
	}
	return fmt.Errorf("%w: its maxmemory-policy is %s, so it may evict a live lock or record; "+
		"set that to noeviction, or accept double runs with redis.AllowEviction()", ErrUnsafe, policy)
}

// CheckRecords returns why the store would refuse every new record, as far as it last knew.
func (s *Store) CheckRecords() error {
	for _, n := range s.knownPrimaries() {
		if r, _ := n.primary.rules(Now()); r.recordRefusal != nil && r.replID != notPrimary {
			return r.recordRefusal
		}
	}
	return nil
}

func (s *Store) logUnchecked(server info) {
	var unchecked []string
	if server.hidden() {
		unchecked = append(unchecked, "version")
	}
	if server.hidden() && !s.config.AllowEviction {
		unchecked = append(unchecked, "eviction policy")
	}
	if server.get("role") == "" {
		unchecked = append(unchecked, "replicas")
	}
	if unchecked != nil {
		s.Log(report.Once, slog.LevelWarn, "the server hides INFO; see to noeviction and WithReplicas yourself",
			"unchecked", strings.Join(unchecked, ", "))
	}
	if server.hidden() && !s.config.AllowDataLoss {
		s.Log(report.Once, slog.LevelWarn, "the server does not say if it keeps its data; see to appendonly yourself")
	}
}

func (n *node) isUnverified() bool {
	r, _ := n.primary.rules(Now())
	return r.writeRefusal != nil
}
