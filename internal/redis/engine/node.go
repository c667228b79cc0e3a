package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/report"
)

// node holds the queues, connections and state for one primary. Outside a Cluster there is one node,
// which follows whichever server is the primary now.
type node struct {
	store *Store
	// client serves the subscription, and gives the pool its options.
	client     *goredis.Client
	ownsClient bool
	life       context.Context
	end        context.CancelFunc

	lanes
	pool     *connectionPool
	primary  primary
	watcher  watcher
	listener listener
	scripts  sync.Map // the *Script values that the server should have cached

	used      atomic.Bool  // it has had a call since needed last ran
	failing   atomic.Bool  // its last call failed
	colocated atomic.Int32 // what Colocated last found
}

// addNode needs s.mu once the store is open. ownsClient is for a client that was made for the node.
func (s *Store) addNode(client *goredis.Client, ownsClient bool) *node {
	n := &node{store: s, client: client, ownsClient: ownsClient}
	n.life, n.end = context.WithCancel(s.life)
	n.lanes = newLanes(n)
	n.pool = &connectionPool{life: n.life, options: optionsLike(client)}
	if !s.ownsClient && !ownsClient {
		n.pool.wrapped = client
	}
	n.primary.config = &s.config
	n.listener.changes, n.listener.work = map[string]bool{}, make(chan struct{}, 1)
	n.watcher.node, n.watcher.discovery, n.watcher.wake = n, s.discoveryOf(n), make(chan struct{}, 1)
	s.nodes[client] = n
	go n.watcher.run()
	return n
}

func (s *Store) discoveryOf(n *node) discovery {
	switch {
	case s.sentinels != nil:
		return s.sentinels
	case s.IsCluster():
		return &clusterPeers{node: n}
	}
	return plainAddress{}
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

// Colocated returns the index among keys of one that lives on key's primary, or 0 if none does.
func (s *Store) Colocated(key string, keys []string) int {
	n, _ := s.nodeFor(key) // the call on key will report the failure
	if n == nil || s.single != nil {
		return 0
	}
	for tried, at := 0, int(n.colocated.Load()); tried < len(keys); tried, at = tried+1, (at+1)%len(keys) {
		if other, _ := s.nodeFor(keys[at]); other == n {
			n.colocated.Store(int32(at))
			return at
		}
	}
	return 0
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
	n.used.Store(true)
	return n
}

// nodeAt returns the node that a redirect names. A node that is receiving its
// first slot is in no slot map, so it gets a client modelled on its sibling's.
func (s *Store) nodeAt(addr string, sibling *node) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	for client, n := range s.nodes {
		if client.Options().Addr == addr {
			n.used.Store(true)
			return n
		}
	}
	return s.addNode(goredis.NewClient(s.optionsAt(addr, sibling.pool.options)), true)
}

// needed reports whether the node is a primary, or has had a call since it was last asked.
func (n *node) needed() bool {
	return n.used.Swap(false) || slices.Contains(n.store.knownPrimaries(), n)
}

// primaries loads a Cluster's slot map anew, and goes by the old map if loading fails.
func (s *Store) primaries(ctx context.Context) (nodes []*node, err error) {
	if s.single != nil {
		return []*node{s.single}, nil
	}
	var mu sync.Mutex
	err = s.cluster.ForEachMaster(ctx, func(_ context.Context, client *goredis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, s.nodeOf(client))
		return nil
	})
	if nodes == nil {
		return nil, errors.Join(errors.New("found no Cluster primary"), err)
	}
	return nodes, nil
}

// knownPrimaries is primaries without asking Redis: given an ended context, go-redis uses the slot map that it has.
func (s *Store) knownPrimaries() []*node {
	ended, end := context.WithCancel(context.Background())
	end()
	nodes, _ := s.primaries(ended)
	return nodes
}

// eachPrimary visits the primaries at once, and returns within the timeout.
func (s *Store) eachPrimary(ctx context.Context, visit func(*node, context.Context) error) error {
	failures, err := within(ctx, s, func(ctx context.Context) ([]error, error) {
		nodes, err := s.primaries(ctx)
		if err != nil {
			return nil, err
		}
		return askAll(ctx, nodes, func(ctx context.Context, n *node) (error, error) { return visit(n, ctx), nil }, nil)
	})
	return cmp.Or(err, cmp.Or(failures...))
}

func (n *node) ping(ctx context.Context) error {
	return unavailable(n.pool.ask(ctx, func(conn *connection) error { return conn.Ping(ctx).Err() }))
}

// rules returns a batch's rules. If what is known of the server is stale it waits for a poll,
// so that nothing is sent, and has to be undone, while the server is away.
func (n *node) rules(ctx context.Context) (rules, error) {
	r, stale := n.primary.rules(Now())
	if stale {
		if err := n.watcher.refresh(ctx); err != nil {
			return r, err
		}
		r, _ = n.primary.rules(Now())
	}
	if r.replID != notPrimary {
		return r, nil
	}
	if n.store.IsCluster() {
		return rules{replID: notPrimary}, nil // it will say where the key is now
	}
	return r, errReplica
}

func (n *node) drop() {
	n.store.mu.Lock()
	delete(n.store.nodes, n.client)
	n.store.mu.Unlock()
	n.end()
	n.pool.clear()
	if n.ownsClient {
		_ = n.client.Close()
	}
}

func (n *node) noteFailure(cause error) {
	n.failing.Store(true)
	if n.store.IsCluster() && errors.Is(cause, goredis.ErrClosed) && n.pool.wrapped != nil {
		n.end() // go-redis has closed the client of a node that left
	}
}

func (n *node) noteSuccess() {
	if n.failing.Load() && n.failing.Swap(false) {
		n.store.Log(report.Rarely, slog.LevelInfo, "Redis calls succeed again")
	}
}
