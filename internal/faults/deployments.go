package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/redistest"
	"github.com/ginonce/ginonce/middleware/dedup"
)

// deployment is a form of Redis, and the faults that are particular to it.
type deployment struct {
	settings serverSettings
	servers  []*redistest.Server
	faults   []fault
}

var deployments = map[string]func(*redistest.Program) deployment{"single": single, "sentinel": sentinel, "cluster": cluster}

var durable = []string{"appendonly yes", "appendfsync always"}

func single(p *redistest.Program) deployment {
	s := redistest.Start(p, durable...)
	return deployment{settings: serverSettings{Addrs: []string{s.Addr}}, servers: []*redistest.Server{s}, faults: []fault{
		{"kill and restart Redis", func(random *rand.Rand) {
			s.Kill()
			linger(random, 0, 2*lease)
			s.Restart()
		}},
		{"pause Redis", func(random *rand.Rand) {
			s.Pause()
			linger(random, 0, 2*lease)
			s.Resume()
		}},
	}}
}

// shard is a primary and its replica, in either role.
type shard [2]*redistest.Server

// settle waits until one is the primary and the other has all of its data. One fault
// at a time is what a single replica can cover.
func (s shard) settle(p *redistest.Program) (primary, replica *redistest.Server) {
	redistest.Await(p, "a shard has one primary", func() bool {
		if primary, replica = s[0], s[1]; replica.IsPrimary() {
			primary, replica = replica, primary
		}
		return primary.IsPrimary() && replica.Info("replication", "master_link_status") == "up"
	})
	redistest.AwaitSync(p, primary, replica)
	return primary, replica
}

// failovers are the faults of any replicated deployment. calm waits for its failure detectors.
func failovers(p *redistest.Program, shards []shard, calm func()) []fault {
	onShard := func(name string, inject func(random *rand.Rand, primary, replica *redistest.Server)) fault {
		return fault{name, func(random *rand.Rand) {
			s := shards[random.IntN(len(shards))]
			primary, replica := s.settle(p)
			inject(random, primary, replica)
			s.settle(p)
			calm()
		}}
	}
	return []fault{
		onShard("kill a primary, and fail over", func(_ *rand.Rand, primary, replica *redistest.Server) {
			primary.Kill()
			redistest.Await(p, "the replica is promoted", replica.IsPrimary)
			primary.Restart()
		}),
		onShard("pause a primary, fail over, and resume it", func(_ *rand.Rand, primary, replica *redistest.Server) {
			primary.Pause()
			redistest.Await(p, "the replica is promoted", replica.IsPrimary)
			primary.Resume()
		}),
		onShard("cut replication, kill the primary, and fail over", func(random *rand.Rand, primary, replica *redistest.Server) {
			replica.Do("config", "set", "masterauth", "wrong") // keeps it from reconnecting
			primary.Do("client", "kill", "type", "replica")
			linger(random, 300*time.Millisecond, lease)
			primary.Kill()
			replica.Do("config", "set", "masterauth", "")
			redistest.Await(p, "the replica is promoted", replica.IsPrimary)
			primary.Restart()
		}),
		onShard("kill and restart a replica", func(_ *rand.Rand, _, replica *redistest.Server) { replica.Restart() }),
	}
}

func sentinel(p *redistest.Program) deployment {
	s := redistest.StartSentinel(p, durable...)
	d := deployment{servers: s.Servers, settings: serverSettings{MasterName: "main", Replicas: 1}}
	for _, sentinel := range s.Sentinels {
		d.settings.Addrs = append(d.settings.Addrs, sentinel.Addr)
	}
	pair := shard(s.Servers)
	d.faults = failovers(p, []shard{pair}, func() {
		redistest.Await(p, "the Sentinels agree", func() bool {
			primary, _ := pair.settle(p)
			return !slices.ContainsFunc(s.Sentinels, func(sentinel *redistest.Server) bool {
				view := fmt.Sprint(sentinel.Do("sentinel", "master", "main"), sentinel.Do("sentinel", "replicas", "main"))
				return !strings.Contains(view, fmt.Sprint("port ", primary.Port, " runid ", primary.Info("server", "run_id"), " flags master ")) ||
					!strings.Contains(view, "flags slave ") || !strings.Contains(view, "master-link-status ok")
			})
		})
	})
	return d
}

func cluster(p *redistest.Program) deployment {
	c := redistest.StartCluster(p, true, durable...)
	d := deployment{servers: c.Servers, settings: serverSettings{Replicas: 1}}
	var shards []shard
	for i, s := range c.Servers {
		if d.settings.Addrs = append(d.settings.Addrs, s.Addr); i < 3 {
			shards = append(shards, shard{s, c.Servers[i+3]})
		}
	}
	calm := func() {
		c.AwaitAgreement()
		redistest.Await(p, "all nodes have one slot map", func() bool {
			return !slices.ContainsFunc(c.Servers, func(s *redistest.Server) bool { return slotMap(s) != slotMap(c.Servers[0]) })
		})
	}
	d.faults = append(failovers(p, shards, calm), fault{"move the slots of the locks, the fence and some records", func(random *rand.Rand) {
		slots := []int{c.SlotOf("ginonce:fence")}
		for i := range lockKeys {
			slots = append(slots, c.SlotOf(dedup.LockKey("POST /locked", fmt.Sprint("lock-", i))), random.IntN(redistest.Slots))
		}
		for _, slot := range slots {
			to, _ := shards[random.IntN(len(shards))].settle(p)
			if to != c.OwnerOf(slot) {
				finish := c.BeginMove(slot, to)
				linger(random, 0, 200*time.Millisecond)
				finish()
			}
		}
		calm()
	}})
	return d
}

func slotMap(s *redistest.Server) string {
	var owners []string
	for _, r := range s.SlotMap() {
		owners = append(owners, fmt.Sprint(r.Start, r.End, r.Nodes[0].Addr))
	}
	slices.Sort(owners)
	return strings.Join(owners, " ")
}
