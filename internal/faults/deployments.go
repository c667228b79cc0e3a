package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/sqlstore"
)

// deployment is a form of store, and the faults that are particular to it. Redis's servers
// have appendonly yes, which a store asks for, and are otherwise as they come.
type deployment struct {
	url      string
	servers  []*redistest.Server
	database *sqltest.Database // set in place of those two for SQL
	faults   []fault
	losses   []fault // pairs that leave no copy of some writes
}

var deployments = map[string]func(*rig) deployment{
	"single": single, "proxy": shardingProxy, "address": movingAddress, "sentinel": sentinel, "cluster": cluster,
	"postgresql": database(sqltest.StartPostgreSQL), "mysql": database(sqltest.StartMySQL),
	"mysql80": database(sqltest.StartOldMySQL), "mariadb": database(sqltest.StartMariaDB, "--log-bin=binlog", "--sync-binlog=1"),
	"synchronous": synchronousReplica,
}

func database(start func(redistest.T, ...string) *sqltest.Server, settings ...string) func(*rig) deployment {
	return func(r *rig) deployment {
		server := start(r.program, settings...)
		d := server.NewDatabase(r.program)
		_, err := d.Connect(r.program, 1).Exec("CREATE TABLE entries (k VARCHAR(100), receipt VARCHAR(100))")
		r.program.Check(err)
		everywhere := func(name string, trouble redistest.Trouble) fault {
			return fault{name, func(random *rand.Rand) {
				defer r.network.Disturb(trouble, func(redistest.Route) bool { return true })()
				linger(random, 0, 2*storeTimeout)
			}}
		}
		return deployment{database: &d, faults: []fault{
			{"crash and restart the database", func(random *rand.Rand) {
				r.load.amidCommits(server.Kill)
				linger(random, 0, storeTimeout)
				server.Restart()
				if d.Dialect == sqlstore.MySQL {
					r.program.Check(checkNonePrepared(d.Connect(r.program, 1)))
				}
			}},
			everywhere("freeze all connections", redistest.Trouble{Stall: true}),
			everywhere("drop all replies, those to commits too", redistest.Trouble{DropReplies: true}),
		}}
	}
}

// checkNonePrepared fails if MySQL or MariaDB has a prepared transaction. The run cannot go on then: that keeps its
// rows locked, and the retries that wait for them take every connection.
func checkNonePrepared(db *sql.DB) error {
	defer func() { _ = db.Close() }()
	rows, err := db.Query("XA RECOVER")
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	if rows.Next() {
		return errors.New("VIOLATION: a crash of the database has left a transaction prepared")
	}
	return rows.Err()
}

func single(r *rig) deployment {
	s := r.network.Start()
	return deployment{url: s.URL(), servers: []*redistest.Server{s}, faults: stoppages(s)}
}

// shardingProxy has no INFO, so the store cannot wait for a file that is being synced. The manual asks for always there.
func shardingProxy(r *rig) deployment {
	var shards []*redistest.Server
	for range 3 {
		shards = append(shards, redistest.Start(r.program, "appendfsync always"))
	}
	gateway := redistest.NewGateway(r.program, redistest.HideInfo, shards...)
	return deployment{url: r.network.NewAddress(gateway.Addr).URL(), servers: shards, faults: stoppages(shards...)}
}

func stoppages(servers ...*redistest.Server) []fault {
	return []fault{
		{"kill and restart Redis", func(random *rand.Rand) {
			s := servers[random.IntN(len(servers))]
			s.Kill()
			linger(random, 0, storeTimeout)
			s.Restart()
		}},
		{"pause Redis", func(random *rand.Rand) {
			s := servers[random.IntN(len(servers))]
			s.Pause()
			linger(random, 0, 2*storeTimeout)
			s.Resume()
		}},
	}
}

func (d deployment) flushScripts() fault {
	return fault{"flush the scripts", func(*rand.Rand) {
		for _, redis := range d.servers {
			redis.Client.ScriptFlush(context.Background())
		}
	}}
}

// movingAddress is a hosted service, whose part the rig plays.
func movingAddress(r *rig) deployment {
	first := r.network.Start()
	pair := shard{first, r.network.StartReplica(first, first.Addr)}
	address, d := r.network.AddressOf(first), r.replicate(pair)
	d.promote = func(replica *redistest.Server) {
		time.Sleep(time.Second)
		replica.Do("replicaof", "no", "one")
		replica.Do("config", "rewrite")
		time.Sleep(time.Second)
		address.MoveTo(replica)
	}
	d.rejoin = func(former, primary *redistest.Server) {
		former.Do("replicaof", primary.Host.String(), primary.Port)
		former.Do("config", "rewrite")
	}
	return deployment{url: address.URL(), servers: pair[:], losses: []fault{d.loss()}, faults: append(d.faults(),
		d.onShard("swap roles with FAILOVER, and move the address; old connections live", func(_ *rand.Rand, primary, replica *redistest.Server) {
			primary.Do("failover")
			redistest.Await(r.program, "the replica is promoted", replica.IsPrimary)
			d.promote(replica)
			d.rejoin(primary, replica)
		}),
		d.onShard("move the address to a promoted replica; the old primary lives", func(_ *rand.Rand, primary, replica *redistest.Server) {
			d.promote(replica)
			time.Sleep(pastGrace)
			d.rejoin(primary, replica)
		}))}
}

func sentinel(r *rig) deployment {
	s := r.network.StartSentinel()
	s.Configure("down-after-milliseconds", 2000)
	pair := shard(s.Servers)
	d := r.replicate(pair)
	d.stranded = func(random *rand.Rand) []netip.Addr { return []netip.Addr{s.Sentinels[random.IntN(3)].Host} }
	d.calm = func() {
		redistest.Await(r.program, "the Sentinels agree", func() bool {
			primary, _ := d.settle(pair)
			return !slices.ContainsFunc(s.Sentinels, func(sentinel *redistest.Server) bool {
				view := fmt.Sprint(sentinel.Do("sentinel", "master", "main"), sentinel.Do("sentinel", "replicas", "main"))
				return !strings.Contains(view, fmt.Sprint("port ", primary.Port, " runid ", primary.Info("server", "run_id"), " flags master ")) ||
					!strings.Contains(view, "flags slave ") || !strings.Contains(view, "master-link-status ok")
			})
		})
	}
	return deployment{url: s.URL(), servers: s.Servers, losses: []fault{d.loss()}, faults: append(d.faults(),
		d.onShard("fail over on request", func(random *rand.Rand, _, replica *redistest.Server) {
			s.Sentinels[random.IntN(3)].Do("sentinel", "failover", "main")
			d.promote(replica)
		}),
		d.onShard("a pair: kill a Sentinel and the primary", func(random *rand.Rand, primary, replica *redistest.Server) {
			dead := s.Sentinels[random.IntN(3)]
			dead.Kill()
			d.load.awaitService()
			d.killAndFailOver(primary, replica)
			dead.Restart()
		}))}
}

func cluster(r *rig) deployment {
	c := r.network.StartCluster(true)
	var shards []shard
	for i := range 3 {
		shards = append(shards, shard{c.Servers[i], c.Servers[i+3]})
	}
	d := r.replicate(shards...)
	// A primary that is cut off stops by itself after the node timeout. This one, like
	// the default, outlasts a store's grace for replicas.
	c.SetNodeTimeout(7 * time.Second)
	for _, s := range c.Servers {
		s.Do("config", "rewrite")
	}
	d.calm = func() {
		c.AwaitAgreement()
		redistest.Await(r.program, "all nodes have one slot map", func() bool {
			return !slices.ContainsFunc(c.Servers, func(s *redistest.Server) bool { return slotMap(s) != slotMap(c.Servers[0]) })
		})
	}
	return deployment{url: c.URL(), servers: c.Servers, losses: []fault{d.loss()}, faults: append(d.faults(),
		fault{"move the slots of the locks, the fence, the due jobs and some records", func(random *rand.Rand) { moveSlots(random, c, d) }})}
}

func moveSlots(random *rand.Rand, c *redistest.Cluster, d *replicated) {
	slots := []int{c.SlotOf("ginonce:fence"), c.SlotOf("ginonce:due")}
	for i := range lockKeys {
		slots = append(slots, c.SlotOf(dedup.LockKey("POST /locked", fmt.Sprint("lock-", i))), random.IntN(redistest.Slots))
	}
	for _, slot := range slots {
		to, _ := d.settle(d.shards[random.IntN(len(d.shards))])
		if to != c.OwnerOf(slot) {
			finish := c.BeginMove(slot, to)
			linger(random, 0, 200*time.Millisecond)
			finish()
		}
	}
	d.calm()
}

func slotMap(s *redistest.Server) string {
	var owners []string
	for _, r := range s.SlotMap() {
		owners = append(owners, fmt.Sprint(r.Start, r.End, r.Nodes[0].Addr))
	}
	slices.Sort(owners)
	return strings.Join(owners, " ")
}
