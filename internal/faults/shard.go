package main

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// pastGrace is long enough for a store to give up a replica and go on, if it may.
const pastGrace = replicaGrace + 3*time.Second

// shard is a primary and its replica, in either role.
type shard [2]*redistest.Server

// replicated is what the deployments with replicas have in common.
type replicated struct {
	*rig
	shards []shard
	// promote returns once replica has taken the place of a primary that is out of reach.
	promote func(replica *redistest.Server)
	// rejoin has a former primary follow the new one, unless the deployment sees to that.
	rejoin func(former, primary *redistest.Server)
	// calm waits for the deployment's failure detectors.
	calm func()
	// stranded returns the hosts that a partition leaves with the old primary, beside a server.
	stranded func(*rand.Rand) []netip.Addr
}

func (r *rig) replicate(shards ...shard) *replicated {
	return &replicated{
		rig: r, shards: shards,
		promote: func(replica *redistest.Server) {
			redistest.Await(r.program, "the replica is promoted", replica.IsPrimary)
		},
		rejoin:   func(_, _ *redistest.Server) {},
		calm:     func() {},
		stranded: func(*rand.Rand) []netip.Addr { return nil },
	}
}

// settle waits until one is the primary and the other has confirmed a write.
func (d *replicated) settle(s shard) (primary, replica *redistest.Server) {
	redistest.Await(d.program, "a shard has a primary and a replica", func() bool {
		if primary, replica = s[0], s[1]; replica.IsPrimary() {
			primary, replica = replica, primary
		}
		listed := primary.Info("replication", "slave0")
		return primary.IsPrimary() && replica.Info("replication", "master_link_status") == "up" &&
			strings.Contains(listed, "state=online") && !strings.Contains(listed, "offset=0,")
	})
	return primary, replica
}

// onShard leaves the stores a look at the replica afterwards. Until they count it, the
// primary is alone, and its death would be the second of a pair.
func (d *replicated) onShard(name string, inject func(random *rand.Rand, primary, replica *redistest.Server)) fault {
	return fault{name, func(random *rand.Rand) {
		s := d.shards[random.IntN(len(d.shards))]
		primary, replica := d.settle(s)
		inject(random, primary, replica)
		d.settle(s)
		d.calm()
		time.Sleep(time.Second)
	}}
}

func (d *replicated) faults() []fault {
	return []fault{
		d.onShard("kill a primary, and fail over", func(_ *rand.Rand, primary, replica *redistest.Server) { d.killAndFailOver(primary, replica) }),
		d.onShard("kill a primary, and restart it at once", func(_ *rand.Rand, primary, _ *redistest.Server) { primary.Restart() }),
		d.onShard("pause a primary, fail over, and resume it", func(_ *rand.Rand, primary, replica *redistest.Server) {
			primary.Pause()
			d.promote(replica)
			primary.Resume()
			d.rejoin(primary, replica)
		}),
		d.onShard("cut replication briefly, kill the primary, and fail over", func(random *rand.Rand, primary, replica *redistest.Server) {
			cutReplication(primary, replica)
			linger(random, 300*time.Millisecond, storeTimeout)
			d.killAndFailOver(primary, replica)
		}),
		d.onShard("kill a replica until the service goes on", func(_ *rand.Rand, _, replica *redistest.Server) {
			replica.Kill()
			time.Sleep(pastGrace)
			d.load.awaitService()
			replica.Restart()
		}),
		d.onShard("have a replica load its snapshot slowly", func(_ *rand.Rand, primary, replica *redistest.Server) {
			redistest.Reload(d.program, primary, replica, pastGrace)
			time.Sleep(pastGrace / 2)
			d.load.awaitService()
			replica.Do("config", "set", "key-load-delay", 0)
		}),
		d.onShard("partition: a server stays with the old primary", func(random *rand.Rand, primary, replica *redistest.Server) {
			d.partition(random, primary, replica, redistest.Across(append(d.stranded(random), primary.Host, d.pick(random).host)...))
		}),
		d.onShard("partition: the servers reach both sides", func(random *rand.Rand, primary, replica *redistest.Server) {
			servers := []netip.Addr{d.servers[0].host, d.servers[1].host, d.servers[2].host}
			across := redistest.Across(append(d.stranded(random), primary.Host)...)
			d.partition(random, primary, replica, func(r redistest.Route) bool { return across(r) && !slices.Contains(servers, r.Client) })
		}),
	}
}

// loss is the pair of faults that leaves no copy of some writes.
func (d *replicated) loss() fault {
	return d.onShard("a pair that loses writes: a primary goes on alone, and dies", func(_ *rand.Rand, primary, replica *redistest.Server) {
		cutReplication(primary, replica)
		cut := time.Now()
		time.Sleep(pastGrace)
		primary.Kill()
		d.history.lose(cut.Add(4*time.Second), time.Now().Add(time.Second)) // an effect follows its claim
		d.killAndFailOver(primary, replica)
	})
}

func (d *replicated) killAndFailOver(primary, replica *redistest.Server) {
	primary.Kill()
	replica.Do("config", "set", "masterauth", "")
	d.promote(replica)
	primary.Restart()
	d.rejoin(primary, replica)
}

func (d *replicated) partition(random *rand.Rand, primary, replica *redistest.Server, cut func(redistest.Route) bool) {
	end := time.Now().Add(pastGrace + 2*time.Second)
	heal := d.network.Disturb([]redistest.Trouble{{Stall: true}, {Reset: true}}[random.IntN(2)], cut)
	d.promote(replica)
	time.Sleep(time.Until(end))
	heal()
	d.rejoin(primary, replica)
}

func cutReplication(primary, replica *redistest.Server) {
	replica.Do("config", "set", "masterauth", "wrong") // keeps it from reconnecting
	primary.Do("client", "kill", "type", "replica")
}
