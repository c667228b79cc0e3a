package engine

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	watchInterval = time.Second
	// idleWatches is how long a Cluster node that no longer serves us is kept.
	idleWatches = 60
)

// node is one primary. Under Sentinel it is whichever server is the primary now.
type node struct {
	store  *Store
	client *goredis.Client
	guest  bool // known from a redirect only; the client is ours to close
	life   context.Context
	end    context.CancelFunc

	ordinary, urgent, bulky *lane

	scripts  sync.Map // the *Script values that the server should have cached
	replicas replicaSet
	listener listener
	used     atomic.Bool
	failing  atomic.Bool
}

// addNode needs s.mu.
func (s *Store) addNode(client *goredis.Client, guest bool) *node {
	n := &node{store: s, client: client, guest: guest}
	n.life, n.end = context.WithCancel(s.life)
	// Together the senders fit go-redis's smallest default pool, so renewals always find a connection.
	n.ordinary = newLane(n, 5, maxBatchCalls, maxQueuedBatches)
	n.ordinary.solo = newSolo(s, client)
	n.bulky = newLane(n, 2, 1, maxQueuedBatches)
	n.urgent = newLane(n, 3, maxBatchCalls, math.MaxInt) // at most one call for each key held
	s.nodes[client] = n
	go n.watch()
	return n
}

func (n *node) laneFor(t *ticket) *lane {
	switch {
	case t.Script.traits&Urgent != 0:
		return n.urgent
	case t.bulky:
		return n.bulky
	}
	return n.ordinary
}

func (s *Store) nodeFor(key string) (*node, error) {
	if s.single != nil {
		return s.single, nil
	}
	client, err := s.cluster.MasterForKey(s.life, key) // from memory: connect loaded the slot map
	if err != nil {
		s.cluster.ReloadState(s.life)
		return nil, err
	}
	return s.nodeOf(client), nil
}

func (s *Store) nodeOf(client *goredis.Client) *node {
	s.mu.RLock()
	n := s.nodes[client]
	s.mu.RUnlock()
	if n == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if n = s.nodes[client]; n == nil {
			n = s.addNode(client, false)
		}
	}
	n.markUsed()
	return n
}

// nodeAt returns the node that a redirect names. A node that is receiving its
// first slot is in no slot map, so it gets a client modelled on its sibling's.
func (s *Store) nodeAt(addr string, sibling *node) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	for client, n := range s.nodes {
		if client.Options().Addr == addr {
			n.markUsed()
			return n
		}
	}
	options := optionsLike(sibling.client)
	options.Addr = addr
	return s.addNode(goredis.NewClient(options), true)
}

func (n *node) markUsed() {
	if !n.used.Load() {
		n.used.Store(true)
	}
}

// eachPrimary visits the primaries at once, and returns within the timeout even
// if the client does not.
func (s *Store) eachPrimary(ctx context.Context, visit func(context.Context, *node) error) error {
	return s.bounded(ctx, func(ctx context.Context) error {
		if s.single != nil {
			return visit(ctx, s.single)
		}
		var visited atomic.Bool
		err := s.cluster.ForEachMaster(ctx, func(ctx context.Context, client *goredis.Client) error {
			visited.Store(true)
			return visit(ctx, s.nodeOf(client))
		})
		if !visited.Load() {
			return unavailable(errors.Join(errors.New("found no Cluster primary"), err))
		}
		return err
	})
}

func (s *Store) bounded(caller context.Context, work func(context.Context) error) error {
	if s.life.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithTimeout(caller, s.config.Timeout)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		if err == nil || caller.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	if caller.Err() != nil {
		return interrupted(caller)
	}
	return unavailable(errors.New("no answer within " + s.config.Timeout.String()))
}

// watch keeps the replica count fresh, and drops the node once it has left the Cluster.
func (n *node) watch() {
	defer n.drop()
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for idle := 0; idle < idleWatches; idle++ {
		select {
		case <-n.life.Done():
			return
		case <-ticker.C:
		}
		for _, l := range []*lane{n.urgent, n.ordinary, n.bulky} {
			l.nudge()
		}
		ctx, cancel := context.WithTimeout(n.life, watchInterval)
		err := n.countReplicas(ctx, n.client)
		cancel()
		if !n.store.Sharded() {
			idle = 0
			continue
		}
		n.dropIfClosed(err)
		if n.used.Swap(false) || !n.guest && !errors.Is(err, ErrUnavailable) {
			idle = 0
		}
	}
}

func (n *node) drop() {
	n.store.mu.Lock()
	delete(n.store.nodes, n.client)
	n.store.mu.Unlock()
	n.end()
	if n.guest {
		_ = n.client.Close()
	}
	if n.ordinary.solo != nil {
		_ = n.ordinary.solo.client.Close()
	}
}

// dropIfClosed lets go of a Cluster node whose client go-redis has closed.
func (n *node) dropIfClosed(err error) {
	if n.store.Sharded() && errors.Is(err, goredis.ErrClosed) {
		n.end()
	}
}

func (n *node) noteFailure(err error) {
	n.failing.Store(true)
	n.dropIfClosed(err)
}

func (n *node) noteSuccess() {
	if n.failing.Load() && n.failing.Swap(false) {
		n.store.Log(Rarely, slog.LevelInfo, "Redis calls succeed again")
	}
}
