package redistest

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const clusterEnabled = "cluster-enabled yes"

// quickSync spares a test Redis's wait for further replicas.
var quickSync = []string{"repl-diskless-sync no"}

// StartReplica runs a replica of the primary at addr, and waits until it is in step.
func StartReplica(t T, primary *Server, addr string, config ...string) *Server {
	t.Helper()
	return site{t: t}.StartReplica(primary, addr, config...)
}

// StartReplica is the function StartReplica.
func (at site) StartReplica(primary *Server, addr string, config ...string) *Server {
	at.t.Helper()
	primary.Do("config", "set", "repl-diskless-sync", "no")
	replica := at.Start(slices.Concat(quickSync, config, []string{"replicaof " + strings.Replace(addr, ":", " ", 1)})...)
	AwaitSync(at.t, primary, replica)
	return replica
}

// AwaitSync waits until replica is online and has confirmed a write, from when on a store counts it.
func AwaitSync(t T, primary, replica *Server) {
	t.Helper()
	confirming := regexp.MustCompile(fmt.Sprintf("port=%d,state=online,offset=[1-9]", replica.Port))
	Await(t, "the replica is online", func() bool {
		primary.Client.Publish(context.Background(), "redistest", "") // a write that leaves no key
		return replica.Info("replication", "master_link_status") == "up" &&
			confirming.MatchString(primary.Client.Info(context.Background(), "replication").Val())
	})
}

// Reload restarts a replica, and returns while it loads a new copy of its primary's data, which takes about d.
func Reload(t T, primary, replica *Server, d time.Duration) {
	t.Helper()
	replica.restartWith("--masterauth", "wrong", "--loading-process-events-interval-bytes", "1024") // it waits, and answers while it loads
	keys, _ := primary.Do("dbsize").(int64)
	replica.Do("config", "set", "key-load-delay", max(d.Microseconds()/max(keys, 1), 1))
	replica.Do("config", "set", "masterauth", "")
	Await(t, "the replica loads", func() bool { return replica.Info("persistence", "loading") == "1" })
}

// IsPrimary reports whether the server answers, and as a primary.
func (s *Server) IsPrimary() bool { return s.Info("replication", "role") == "master" }

// Sentinel is a primary and one replica, watched by three Sentinels.
type Sentinel struct {
	Servers   []*Server // the first starts as the primary
	Sentinels []*Server
}

// StartSentinel runs a Sentinel deployment that no busy machine fails over. A test that wants a failover calls Hasten.
func StartSentinel(t T, config ...string) *Sentinel {
	t.Helper()
	return site{t: t}.StartSentinel(config...)
}

// StartSentinel is the function StartSentinel.
func (at site) StartSentinel(config ...string) *Sentinel {
	t := at.t
	t.Helper()
	primary := at.Start(slices.Concat(quickSync, config)...)
	d := &Sentinel{Servers: []*Server{primary, at.StartReplica(primary, primary.Addr, config...)}}
	watch := []string{
		fmt.Sprintf("sentinel monitor main %s %d 2", primary.Host, primary.Port),
		"sentinel down-after-milliseconds main 60000", "sentinel failover-timeout main 2000",
	}
	if slices.Contains(config, TLS) {
		watch = append(watch, TLS)
	}
	for range 3 {
		d.Sentinels = append(d.Sentinels, at.start([]string{"--sentinel"}, watch))
	}
	for _, sentinel := range d.Sentinels {
		Await(t, "the Sentinels know the deployment", func() bool {
			return strings.HasSuffix(sentinel.Info("sentinel", "master0"), "slaves=1,sentinels=3")
		})
	}
	return d
}

// URL is the deployment's address for redis.Open.
func (d *Sentinel) URL() string {
	return fmt.Sprintf("%s?addr=%s&addr=%s&master_name=main", d.Sentinels[0].URL(), d.Sentinels[1].Addr, d.Sentinels[2].Addr)
}

// Options returns the deployment's options for a failover client.
func (d *Sentinel) Options() *goredis.FailoverOptions {
	return &goredis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{d.Sentinels[0].Addr, d.Sentinels[1].Addr, d.Sentinels[2].Addr}}
}

// Configure sets an option of every Sentinel.
func (d *Sentinel) Configure(option string, value any) {
	for _, sentinel := range d.Sentinels {
		sentinel.Do("sentinel", "set", "main", option, value)
	}
}

// Hasten makes the deployment fail over within about two seconds of a fault.
func (d *Sentinel) Hasten() { d.Configure("down-after-milliseconds", 1000) }

// Slots is how many a Cluster has.
const Slots = 16384

// The node timeout also paces the nodes' pings, so a Cluster forms under the short one.
const (
	shortNodeTimeout = 1500 * time.Millisecond
	stockNodeTimeout = 15 * time.Second
)

// Cluster is three primaries, and perhaps a replica of each.
type Cluster struct {
	Servers []*Server // the first three start as primaries; server i+3 replicates server i
	site
	config []string
}

// StartCluster runs a Cluster that no busy machine fails over. A test that wants a failover calls Hasten.
func StartCluster(t T, withReplicas bool, config ...string) *Cluster {
	t.Helper()
	return site{t: t}.StartCluster(withReplicas, config...)
}

// StartCluster is the function StartCluster.
func (at site) StartCluster(withReplicas bool, config ...string) *Cluster {
	t := at.t
	t.Helper()
	c := &Cluster{site: at, config: slices.Concat(quickSync, config, []string{
		clusterEnabled, fmt.Sprint("cluster-node-timeout ", shortNodeTimeout.Milliseconds()),
		"cluster-replica-validity-factor 0", "cluster-allow-replica-migration no", "repl-ping-replica-period 1",
	})}
	for i := range 3 {
		primary := c.Start(c.config...)
		slots := []any{"cluster", "addslots"}
		for slot := i * Slots / 3; slot < (i+1)*Slots/3; slot++ {
			slots = append(slots, slot)
		}
		primary.Do(slots...)
		primary.Do("cluster", "set-config-epoch", i+1)
		c.meet(primary)
	}
	if withReplicas {
		for range 3 {
			c.meet(c.Start(c.config...))
		}
	}
	c.AwaitAgreement()
	for i, replica := range c.Servers[3:] {
		replica.Do("cluster", "replicate", c.Servers[i].ID())
	}
	for i, replica := range c.Servers[3:] {
		AwaitSync(t, c.Servers[i], replica)
	}
	for _, s := range c.Servers {
		Await(t, "all nodes know the replicas", func() bool { return strings.Count(s.nodes(), "slave") == len(c.Servers)-3 })
	}
	c.SetNodeTimeout(stockNodeTimeout)
	return c
}

// SetNodeTimeout sets how long a node may be silent before the others take it for failed.
func (c *Cluster) SetNodeTimeout(d time.Duration) {
	for _, s := range c.Servers {
		s.Do("config", "set", "cluster-node-timeout", d.Milliseconds())
	}
}

// Hasten makes the Cluster fail over within about three seconds of a fault.
func (c *Cluster) Hasten() { c.SetNodeTimeout(shortNodeTimeout) }

// AddPrimary adds a primary that has no slots.
func (c *Cluster) AddPrimary() *Server {
	c.t.Helper()
	s := c.Start(c.config...)
	c.meet(s)
	c.AwaitAgreement()
	s.Do("config", "set", "cluster-node-timeout", stockNodeTimeout.Milliseconds())
	return s
}

func (c *Cluster) meet(s *Server) {
	for _, known := range c.Servers {
		s.Do("cluster", "meet", known.Host.String(), known.Port)
	}
	c.Servers = append(c.Servers, s)
}

// AwaitAgreement waits until every node knows every other, and takes none for failed.
func (c *Cluster) AwaitAgreement() {
	c.t.Helper()
	for _, s := range c.Servers {
		Await(c.t, "the Cluster is whole", func() bool {
			nodes := s.nodes()
			return strings.Count(nodes, " connected") == len(c.Servers) &&
				!strings.Contains(nodes, "handshake") && !strings.Contains(nodes, "fail") &&
				strings.Contains(s.Client.ClusterInfo(context.Background()).Val(), "cluster_state:ok")
		})
	}
}

// URL is the deployment's address for redis.Open.
func (c *Cluster) URL() string {
	return fmt.Sprintf("%s?addr=%s&addr=%s", c.Servers[0].URL(), c.Servers[1].Addr, c.Servers[2].Addr)
}

// ID returns a Cluster node's id.
func (s *Server) ID() string { return fmt.Sprint(s.Do("cluster", "myid")) }

func (s *Server) nodes() string { return s.Client.ClusterNodes(context.Background()).Val() }

// SlotMap returns a Cluster node's view of who owns what.
func (s *Server) SlotMap() []goredis.ClusterSlot {
	return s.Client.ClusterSlots(context.Background()).Val() //nolint:staticcheck // 6.2 has no CLUSTER SHARDS
}

// SlotOf returns a key's slot.
func (c *Cluster) SlotOf(key string) int {
	slot, _ := strconv.Atoi(fmt.Sprint(c.Servers[0].Do("cluster", "keyslot", key)))
	return slot
}

// OwnerOf returns the primary that takes a slot for its own.
func (c *Cluster) OwnerOf(slot int) *Server {
	c.t.Helper()
	for _, s := range c.Servers {
		for _, r := range s.SlotMap() {
			if r.Start <= slot && slot <= r.End && strings.HasSuffix(r.Nodes[0].Addr, fmt.Sprint(":", s.Port)) {
				return s
			}
		}
	}
	c.t.Fatalf("no node owns slot %d", slot)
	return nil
}

// BeginMove moves a slot's keys to another primary, and leaves clients to follow ASK
// redirects until finish is called.
func (c *Cluster) BeginMove(slot int, to *Server) (finish func()) {
	c.t.Helper()
	from := c.OwnerOf(slot)
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())
	moveKeys := func() {
		for {
			keys := from.Client.ClusterGetKeysInSlot(context.Background(), slot, 100).Val()
			if len(keys) == 0 {
				return
			}
			args := []any{"migrate", to.Host.String(), to.Port, "", 0, 5000, "keys"}
			for _, key := range keys {
				args = append(args, key)
			}
			from.Do(args...)
		}
	}
	moveKeys()
	return func() {
		moveKeys()
		owner := to.ID()
		to.Do("cluster", "setslot", slot, "node", owner)
		for _, s := range c.Servers {
			if s != to && s.IsPrimary() {
				s.Do("cluster", "setslot", slot, "node", owner)
			}
		}
	}
}
