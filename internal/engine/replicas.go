package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// replicaGrace is how long a replica counts after it was last heard from. One that
// vanished gets the same time as one that froze: to the primary, a cut link looks
// like a death, and the replica behind it can still be promoted.
const replicaGrace = 5 * time.Second

// quorum is how many replicas must confirm the writes of one primary.
type quorum struct {
	replicas int
	history  string // the primary's replication id, which a failover changes
}

// replicaSet tracks a node's replicas.
type replicaSet struct {
	quorum atomic.Pointer[quorum] // nil until the first count
	hidden atomic.Bool            // the server will not say

	mu    sync.Mutex
	asOf  time.Time
	heard map[string]time.Time
}

func (n *node) quorum(ctx context.Context, client *goredis.Client) (quorum, error) {
	if fixed := n.store.config.Replicas; fixed != AllReplicas {
		return quorum{replicas: fixed}, nil
	}
	if n.replicas.quorum.Load() == nil {
		if err := n.countReplicas(ctx, client); err != nil && !errors.Is(err, errInfoHidden) {
			return quorum{}, err
		}
	}
	return *n.replicas.quorum.Load(), nil
}

// replicaTimeout stays under the client's read timeout, which would resend the pipeline.
func (n *node) replicaTimeout() time.Duration {
	timeout := min(time.Second, n.store.config.Timeout/2)
	if read := n.client.Options().ReadTimeout; read > 0 {
		timeout = min(timeout, read/2)
	}
	return timeout
}

// judgeAcks accepts a shortfall only if the same primary's missing replicas have stopped counting.
func (n *node) judgeAcks(ctx context.Context, client *goredis.Client, acks int, required quorum) error {
	if acks < required.replicas && n.store.config.Replicas == AllReplicas && n.countReplicas(ctx, client) == nil {
		if now := n.replicas.quorum.Load(); now.history == required.history {
			required = *now
		}
	}
	if acks < required.replicas {
		return fmt.Errorf("%d of %d replicas confirmed the write", acks, required.replicas)
	}
	return nil
}

// countReplicas asks through client, which for a lone caller is the one that it can interrupt.
func (n *node) countReplicas(ctx context.Context, client *goredis.Client) error {
	if n.replicas.hidden.Load() {
		return errInfoHidden
	}
	asOf := time.Now()
	replication, err := askInfo(ctx, client, "replication")
	if errors.Is(err, errInfoHidden) && n.replicas.quorum.CompareAndSwap(nil, &quorum{}) {
		n.replicas.hidden.Store(true)
	}
	if err != nil {
		return err
	}
	dropped, replaced := n.replicas.update(replication, asOf)
	if n.store.config.Replicas == AllReplicas {
		for _, replica := range dropped {
			n.store.Log(Each, slog.LevelWarn, "a replica is gone or silent, and no longer confirms writes",
				"replica", replica, "remaining", n.replicas.quorum.Load().replicas)
		}
	}
	if replaced {
		if err := n.checkEviction(ctx, client); err != nil && !errors.Is(err, ErrUnavailable) && !errors.Is(err, errInfoHidden) {
			n.store.Log(Rarely, slog.LevelError, "the new primary is unsafe", "error", err)
		}
	}
	return nil
}

func (r *replicaSet) update(replication info, asOf time.Time) (dropped []string, replaced bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if asOf.Before(r.asOf) {
		return nil, false
	}
	history := replication["master_replid"]
	if r.heard == nil || history != r.quorum.Load().history {
		replaced = r.heard != nil
		r.heard = map[string]time.Time{}
	}
	r.asOf = asOf
	for i := 0; replication["slave"+strconv.Itoa(i)] != ""; i++ {
		addr, lag, online := parseReplica(replication["slave"+strconv.Itoa(i)])
		if _, counted := r.heard[addr]; online && (counted || lag < replicaGrace) {
			r.heard[addr] = asOf.Add(-lag)
		}
	}
	for addr, heard := range r.heard {
		if asOf.Sub(heard) >= replicaGrace {
			delete(r.heard, addr)
			dropped = append(dropped, addr)
		}
	}
	r.quorum.Store(&quorum{replicas: len(r.heard), history: history})
	return dropped, replaced
}

// parseReplica reads "ip=10.0.0.2,port=6379,state=online,offset=84,lag=0".
func parseReplica(line string) (addr string, lag time.Duration, online bool) {
	fields := info{}
	for field := range strings.SplitSeq(line, ",") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	seconds, _ := strconv.Atoi(fields["lag"])
	return fields["ip"] + ":" + fields["port"], time.Duration(seconds) * time.Second, fields["state"] == "online"
}
