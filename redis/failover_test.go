package redis_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

var partitions = map[string]redistest.Trouble{"silent": {Stall: true}, "with resets": {Reset: true}}

// cutOff chooses the connections between some hosts and the other servers. Clients reach both sides.
func cutOff(hosts ...netip.Addr) func(redistest.Route) bool {
	return func(r redistest.Route) bool { return r.Client != redistest.Local && redistest.Across(hosts...)(r) }
}

func TestTheSideThatSentinelsLeftBehindRefuses(t *testing.T) {
	t.Parallel()
	for name, trouble := range partitions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network := redistest.NewNetwork(t)
			d, elsewhere := network.StartSentinel(), network.NewHost()
			options := d.Options()
			options.Dialer = redistest.DialFrom(elsewhere)
			stranded := testkit.Open(t, d.URL())
			majority := testkit.Wrap(t, goredis.NewFailoverClient(options), redis.WithSentinels(options))
			mustRun(t, stranded, "before")
			held, err := lock.TryAcquire(t.Context(), stranded.Store, "held")
			require.NoError(t, err)

			d.Hasten()
			heal := network.Disturb(trouble, redistest.Across(redistest.Local, d.Servers[0].Host, d.Sentinels[0].Host))
			late := testkit.Open(t, d.URL(), redis.WithTimeout(6*time.Second))
			refuseUntil(t, stranded, "stranded", "no majority")
			refuseUntil(t, late, "late", "no majority")

			meanwhile := runSoon(t, majority, "meanwhile")
			mustNotRun(t, majority, "before")
			_, err = lock.Acquire(t.Context(), majority.Store, "held")
			require.NoError(t, err)
			require.ErrorIs(t, context.Cause(held.Context()), lock.ErrLost)

			heal()
			for _, store := range []*testkit.Store{stranded, late} {
				mustNotRun(t, store, meanwhile)
			}
			runSoon(t, stranded, "after")
		})
	}
}

func TestAPrimaryThatItsSentinelsCannotReachRefusesBeforeTheyAct(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	d := network.StartSentinel()
	d.Configure("down-after-milliseconds", 600_000)
	store := testkit.Open(t, d.URL())
	mustRun(t, store, "before")

	network.Disturb(redistest.Trouble{Reset: true}, cutOff(d.Servers[0].Host))
	refuseUntil(t, store, "late", "no majority")
	refuseUntil(t, testkit.Open(t, d.URL()), "opened during the fault", "no majority")

	// Sentinels promote no replica that was cut off for ten times this long before they noticed, and the refusals take 9 s.
	d.Configure("down-after-milliseconds", 6000)
	assert.EqualValues(t, 1, d.Servers[1].Do("exists", "ginonce:record:"+runSoon(t, store, "after")), "the store follows")
	mustNotRun(t, store, "before")
}

func TestSentinelServesWithoutAReplicaOrASentinel(t *testing.T) {
	t.Parallel()
	d := redistest.StartSentinel(t)
	store := testkit.Open(t, "redis://"+d.Sentinels[0].Addr+"?master_name=main") // it finds the others
	held, err := lock.TryAcquire(t.Context(), store.Store, "held")
	require.NoError(t, err)

	d.Sentinels[0].Kill()
	mustRun(t, store, "without a Sentinel")
	d.Servers[1].Kill()
	runSoon(t, store, "without a replica")
	mustRun(t, testkit.Open(t, d.URL()), "in a store opened since")
	require.NoError(t, held.Release())

	d.Sentinels[1].Kill()
	redistest.Await(t, "the word lapses", func() bool { return cycle(t.Context(), store.Store, "k") != nil })
	d.Servers[1].Restart()
	runSoon(t, store, "with a replica and no majority")
}

func TestOneSentinelUnderTwoNamesIsNoMajority(t *testing.T) {
	t.Parallel()
	d := redistest.StartSentinel(t)
	d.Sentinels[1].Kill()
	d.Sentinels[2].Kill()
	d.Servers[1].Kill()
	alias := redistest.NewProxy(t, d.Sentinels[0].Addr)
	refuseUntil(t, testkit.Open(t, d.URL()+"&addr="+alias.Addr), "k", "only 1 Sentinel")
}

func TestAFailoverOnRequestLosesNothing(t *testing.T) {
	t.Parallel()
	d := redistest.StartSentinel(t)
	d.Configure("failover-timeout", 60_000) // a failover that is given up is not asked for again
	store := testkit.Open(t, d.URL())
	keys := []string{runSoon(t, store, "before")}
	redistest.Await(t, "the failover begins", func() bool { return d.Sentinels[1].Client.Do(t.Context(), "sentinel", "failover", "main").Err() == nil })
	redistest.Await(t, "the old primary steps down", func() bool {
		keys = append(keys, runSoon(t, store, fmt.Sprint(len(keys), "-")))
		return !d.Servers[0].IsPrimary()
	})
	for _, key := range keys {
		mustNotRun(t, store, key)
	}
}

func TestAClusterPrimaryThatIsCutOffRefusesBeforeTheOthersAct(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	cluster := network.StartCluster(true)
	cluster.SetNodeTimeout(time.Minute)
	store, owner := testkit.Open(t, cluster.URL()), cluster.OwnerOf(cluster.SlotOf("a"))
	mustRun(t, store, "{a}before")

	network.Disturb(redistest.Trouble{Stall: true}, cutOff(owner.Host))
	refuseUntil(t, store, "{a}", "only 1 of the Cluster's 3 primaries")
	mustRun(t, store, "{b}on another primary")

	cluster.Hasten()
	runSoon(t, store, "{a}after")
	mustNotRun(t, store, "{a}before")
}

func TestAClusterServesWithoutAReplica(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{"": "+@all", "for a user without CLUSTER NODES": "+@all -cluster|nodes"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, true, "user app on >pw ~* &* +@all")
			if err := cluster.Servers[0].Client.ACLSetUser(t.Context(), "app", strings.Fields(rule)...).Err(); err != nil {
				t.Skip("skipped: Redis 6.2 cannot deny a subcommand")
			}
			store := testkit.Open(t, strings.Replace(cluster.URL(), "://", "://app:pw@", 1))
			owner := cluster.OwnerOf(cluster.SlotOf("b"))
			require.Same(t, cluster.Servers[0], owner)
			mustRun(t, store, "{b}before")
			cluster.Servers[3+slices.Index(cluster.Servers, owner)].Kill()
			runSoon(t, store, "{b}after")
			assert.Equal(t, name != "", store.Logged("allow cluster|nodes") == 1)
		})
	}
}

func TestConfirmationsGoOnAfterAFailoverBehindOneAddress(t *testing.T) {
	eachWay(t, func(t *testing.T, open opener) {
		network := redistest.NewNetwork(t)
		first := network.Start()
		second, address := network.StartReplica(first, first.Addr), network.AddressOf(first)
		store := open(t, address.Addr)
		mustRun(t, store, "before")

		first.Do("failover")
		redistest.Await(t, "the roles are swapped", func() bool { return second.IsPrimary() && first.Info("replication", "master_link_status") == "up" })
		address.MoveTo(second)
		awaitCounted(t, store, second)
		confirmed := runSoon(t, store, "after")

		network.Disturb(redistest.Trouble{Stall: true}, redistest.From(first.Host))
		_, err := run(t, store, "unconfirmed")
		require.ErrorContains(t, err, "0 of 1 replicas")
		second.Kill()
		first.Do("replicaof", "no", "one")
		address.MoveTo(first)
		mustNotRun(t, store, confirmed)
	})
}

func TestAStoreFollowsItsAddressAwayFromAPrimaryThatLivesOn(t *testing.T) {
	eachWay(t, func(t *testing.T, open opener) {
		network := redistest.NewNetwork(t)
		old := network.Start()
		promoted, address := network.StartReplica(old, old.Addr), network.AddressOf(old)
		store := open(t, address.Addr)
		testkit.Crowd(300, func(i int) error { return cycle(t.Context(), store.Store, fmt.Sprint(i)) }) // opens several connections

		promoted.Do("replicaof", "no", "one")
		late := open(t, address.Addr)
		address.MoveTo(promoted)
		arrived := func(key string) bool { return promoted.Do("exists", "ginonce:record:"+key) == int64(1) }
		for i := range 20 {
			require.True(t, arrived(runSoon(t, store, fmt.Sprint(i, "-"))))
		}
		tries := 0
		redistest.Await(t, "a store that never saw the replica follows too", func() bool {
			tries++
			return arrived(runSoon(t, late, fmt.Sprint("late", tries, "-")))
		})
	})
}

func TestNoWakeOrDecisionGoesByAPrimaryThatWasReplaced(t *testing.T) {
	t.Parallel()
	ctx, network := t.Context(), redistest.NewNetwork(t)
	old := network.Start()
	promoted := network.StartReplica(old, old.Addr)
	behind := testkit.Open(t, old.URL(), redis.WithReplicas(1))
	job := once.Define("reindex", func(context.Context, int) (int, error) { return 0, nil }, once.Unique(0))
	require.NoError(t, job.Start(ctx, behind.Store, "ran before", 1))
	require.NoError(t, once.Cancel(ctx, behind.Store, job.RecordID("ran before")))
	require.ErrorIs(t, once.Wake(ctx, behind.Store, job.RecordID("new")), once.ErrNotFound)
	assert.Zero(t, old.Do("exists", "ginonce:record:"+job.RecordID("new")))

	promoted.Do("replicaof", "no", "one")
	current := testkit.Open(t, promoted.URL())
	for _, key := range []string{"new", "ran before"} {
		require.NoError(t, job.Start(ctx, current.Store, key, 2, once.WithDelay(time.Hour)))
		assert.ErrorIs(t, once.Wake(ctx, behind.Store, job.RecordID(key)), redis.ErrUnavailable, key)
		assert.ErrorIs(t, once.Cancel(ctx, behind.Store, job.RecordID(key)), redis.ErrUnavailable, key)
	}
}

func TestReplicasWithOneAddressBothCount(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	var replicas []*redistest.Server
	for range 2 {
		replicas = append(replicas, network.Start("replica-announce-ip 127.0.0.1", "replica-announce-port 1", fmt.Sprint("replicaof ", primary.Host, " ", primary.Port)))
	}
	primary.Do("config", "set", "repl-diskless-sync-delay", 0)
	redistest.Await(t, "both confirm", func() bool {
		replies, _ := primary.Client.Pipelined(t.Context(), func(pipe goredis.Pipeliner) error {
			pipe.Set(t.Context(), "k", "v", 0)
			return pipe.Do(t.Context(), "wait", 2, 100).Err()
		})
		return strings.HasSuffix(replies[1].String(), ": 2")
	})
	store := testkit.Open(t, primary.URL())
	network.Disturb(redistest.Trouble{Stall: true}, redistest.From(replicas[1].Host))
	_, err := run(t, store, "k")
	assert.ErrorContains(t, err, "1 of 2 replicas")
}

func TestAReplicaOfPriorityZeroIsNotAmongTheFixedCount(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	promotable, standby := redistest.StartReplica(t, primary, primary.Addr), redistest.StartReplica(t, primary, primary.Addr, "replica-priority 0")
	store := testkit.Open(t, primary.URL(), redis.WithReplicas(1))
	mustRun(t, store, "before")

	promotable.Kill()
	redistest.Await(t, "the replica is given up", func() bool {
		require.ErrorContains(t, cycle(t.Context(), store.Store, rand.Text()), "1 of 2 replicas")
		return store.Logged("a replica is gone") > 0
	})
	for _, store := range []*testkit.Store{store, testkit.Open(t, primary.URL(), redis.WithReplicas(1))} {
		require.ErrorContains(t, cycle(t.Context(), store.Store, rand.Text()), "1 of 2 replicas")
	}

	promotable.Restart()
	runSoon(t, store, "with both")
	standby.Kill()
	runSoon(t, store, "without the standby")
}

func TestAStandbyNeedsToAnswerOnlyOnce(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	standby := network.StartReplica(primary, primary.Addr, "replica-priority 0")
	var questions atomic.Int32
	toStandby := func(r redistest.Route) bool {
		if r.Client != redistest.Local || r.Server != standby.Host {
			return false
		}
		questions.Add(1)
		return true
	}
	heal := network.Disturb(redistest.Trouble{Reset: true}, toStandby)
	store := testkit.Open(t, primary.URL(), redis.WithReplicas(1))
	heal()
	isRefused := func() bool {
		return strings.Contains(fmt.Sprint(cycle(t.Context(), store.Store, rand.Text())), "1 of 2 replicas")
	}
	redistest.Await(t, "the standby is asked again", isRefused)

	network.Disturb(redistest.Trouble{Reset: true}, toStandby)
	before := questions.Load()
	promotable := network.StartReplica(primary, primary.Addr)
	redistest.Await(t, "the standby fails to answer", func() bool { return questions.Load() > before })
	runSoon(t, store, "with both")
	promotable.Kill()
	redistest.Await(t, "the replica is given up", func() bool {
		require.True(t, isRefused())
		return store.Logged("a replica is gone") > 0
	})
	assert.True(t, isRefused())
}

func TestALoadingReplicaCausesNoOutage(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary, primary.Addr)
	replica.Kill()
	for i := range 500 {
		primary.Do("set", fmt.Sprint("filler", i), rand.Text()+rand.Text())
	}
	early := testkit.Open(t, primary.URL())
	held, err := lock.TryAcquire(t.Context(), early.Store, "held", lock.WithLease(4*time.Second)) // shorter than the loading, and than an outage
	require.NoError(t, err)

	redistest.Reload(t, primary, replica, 7*time.Second)
	stores, jobs := []*testkit.Store{early, testkit.Open(t, primary.URL())}, 0
	redistest.Await(t, "the replica has loaded", func() bool {
		jobs++
		mustRun(t, stores[jobs%2], fmt.Sprint(jobs))
		return replica.Info("replication", "master_link_status") == "up"
	})
	require.NoError(t, held.Release())

	awaitCounted(t, early, primary)
	replica.Pause()
	assert.ErrorContains(t, cycle(t.Context(), early.Store, "k"), "0 of 1 replicas")
}

func TestAReplicaThatConfirmsTooLateIsLeftOut(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	replica := network.StartReplica(primary, primary.Addr)
	store := testkit.Open(t, primary.URL())
	mustRun(t, store, "before")
	speedUp := network.Disturb(redistest.Trouble{ReplyDelay: 2500 * time.Millisecond}, redistest.From(replica.Host))
	redistest.Await(t, "the replica is given up", func() bool {
		_ = cycle(t.Context(), store.Store, "k")
		return store.Logged("a replica is gone") > 0
	})
	runSoon(t, store, "after")
	speedUp()
	awaitCounted(t, store, primary)
}

// awaitCounted writes until the store waits for a replica each time.
func awaitCounted(t *testing.T, store *testkit.Store, primary *redistest.Server) {
	t.Helper()
	redistest.Await(t, "the replica counts", func() bool {
		waits := primary.Calls("wait")
		for range 3 {
			if cycle(t.Context(), store.Store, rand.Text()) != nil {
				return false
			}
		}
		return primary.Calls("wait") == waits+3
	})
}

func TestAFarReplicaCountsUnderSteadyWrites(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	store := testkit.Open(t, primary.URL())
	network.Disturb(redistest.Trouble{ReplyDelay: 400 * time.Millisecond}, func(r redistest.Route) bool { return r.Client != redistest.Local })
	network.StartReplica(primary, primary.Addr)
	awaitCounted(t, store, primary)
}

func TestAClusterPrimaryThatIsFirstUsedDuringAPartitionRefuses(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	cluster := network.StartCluster(true)
	store, former := testkit.Open(t, cluster.URL()), cluster.OwnerOf(cluster.SlotOf("a"))
	promoted := cluster.Servers[3+slices.Index(cluster.Servers, former)]
	promoted.Do("cluster", "failover")
	redistest.Await(t, "the roles are swapped", func() bool { return former.Info("replication", "master_link_status") == "up" })
	cluster.SetNodeTimeout(time.Minute)
	for _, s := range cluster.Servers {
		redistest.Await(t, "all know of it", func() bool { return strings.Contains(fmt.Sprint(s.Do("cluster", "nodes")), "slave "+promoted.ID()) })
	}

	network.Disturb(redistest.Trouble{Reset: true}, cutOff(promoted.Host))
	redistest.Await(t, "the replica has gone", func() bool { return promoted.Info("replication", "connected_slaves") == "0" })
	refuseUntil(t, store, "{a}", "primaries vouch")
}

func TestAFixedCountOutlastsAPassingReplica(t *testing.T) {
	t.Parallel()
	d := redistest.StartSentinel(t)
	passing := redistest.StartReplica(t, d.Servers[0], d.Servers[0].Addr)
	store := testkit.Wrap(t, goredis.NewFailoverClient(d.Options()), redis.WithReplicas(1))
	mustRun(t, store, "before")
	passing.Kill()
	runSoon(t, store, "after")
}

func TestRenewalsDoNotWaitForASmallPool(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr, PoolSize: 1})
	held, err := lock.TryAcquire(t.Context(), testkit.Wrap(t, client).Store, "k", lock.WithLease(2*time.Second))
	require.NoError(t, err)
	blocked := testkit.Go(func() error { return client.BLPop(t.Context(), 0, "list").Err() })
	redistest.Await(t, "the lease is renewed past its length", func() bool { return server.Calls("pexpire") > 5 })
	server.Do("lpush", "list", "x")
	assert.NoError(t, errors.Join(testkit.Receive(t, blocked), held.Release()))
}
