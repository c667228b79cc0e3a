package redis_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/proto"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func TestAStockRedisTakesLocksAndNoRecords(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Stock)
	store, key := testkit.Open(t, server.URL()), by.Const("k")
	require.NoError(t, cycle(t.Context(), store.Store, "k"))
	assert.NotPanics(t, func() { dedup.New(store.Store, key) })
	assert.Empty(t, store.Log())

	const cure = `appendonly no.*set appendonly yes.*redis\.AllowDataLoss\(\)`
	ran, err := run(t, store, "k")
	assert.False(t, ran)
	require.ErrorIs(t, err, redis.ErrUnavailable)
	assert.Regexp(t, cure, err)
	for _, guard := range []func(){func() { idempotency.New(store.Store, key) }, func() { idempotency.Webhook(store.Store, key) }} {
		func() {
			defer func() { assert.Regexp(t, cure, recover()) }()
			guard()
		}()
	}
	assert.Zero(t, server.Do("dbsize"))

	for i, option := range []redis.Option{redis.AllowDataLoss(), redis.AllowEviction()} {
		lenient := testkit.Open(t, server.URL(), option)
		assert.NotPanics(t, func() { idempotency.New(lenient.Store, key) })
		mustRun(t, lenient, fmt.Sprint(i))
	}
}

// dragonfly has no append-only file and no run id.
var dragonfly = redistest.OtherInfo(`aof_\w+|run_id`, "dragonfly_version:df-v1.27.0")

func TestAServerThatNamesNoFileTakesLocksAndNoRecords(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]redistest.Rule{"Dragonfly": dragonfly, "any other": redistest.OtherInfo(`aof_\w+`)} {
		t.Run(name, func(t *testing.T) {
			url := redistest.NewGateway(t, rule, redistest.Start(t, redistest.Stock)).URL()
			store := testkit.Open(t, url)
			require.NoError(t, cycle(t.Context(), store.Store, "lock"))
			assert.Empty(t, store.Log())
			ran, err := run(t, store, "k")
			assert.False(t, ran)
			assert.Regexp(t, `no append-only file.*redis\.AllowDataLoss\(\)`, err)
			assert.Panics(t, func() { idempotency.New(store.Store, by.Const("k")) })
			mustRun(t, testkit.Open(t, url, redis.AllowDataLoss()), "k")
		})
	}
}

func TestTheRestartOfAServerWithoutARunIDPausesLocks(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Stock)
	store := testkit.Open(t, redistest.NewGateway(t, dragonfly, server).URL())
	server.Restart()
	redistest.Await(t, "it is noticed", func() bool { return store.Logged("forgot locks and records") > 0 })
	assert.ErrorContains(t, cycle(t.Context(), store.Store, "k"), "grants no lock for 10s")
}

// elastiCacheServerless is a Cluster of one node, whose INFO has no settings.
func elastiCacheServerless(t *testing.T) *redistest.Gateway {
	var port atomic.Int64
	other := redistest.OtherInfo(`aof_\w+|maxmemory\w*|run_id|(redis|server)_mode`, "redis_mode:cluster", "run_id:0")
	gateway := redistest.NewGateway(t, func(command []string, forward func() string) string {
		if !strings.EqualFold(strings.Join(command, " "), "cluster slots") {
			return other(command, forward)
		}
		node := proto.Array(proto.String("127.0.0.1"), proto.Int(int(port.Load())), proto.String("node"))
		return proto.Array(proto.Array(proto.Int(0), proto.Int(redistest.Slots-1), node))
	}, redistest.Start(t))
	port.Store(int64(netip.MustParseAddrPort(gateway.Addr).Port()))
	return gateway
}

func TestAServerThatNamesNoPolicyIsRefused(t *testing.T) {
	t.Parallel()
	for name, gateway := range map[string]*redistest.Gateway{
		"ElastiCache Serverless": elastiCacheServerless(t),
		"any other":              redistest.NewGateway(t, redistest.OtherInfo("maxmemory_policy"), redistest.Start(t)),
	} {
		t.Run(name, func(t *testing.T) {
			store, err := redis.Open(t.Context(), gateway.URL(), redis.AllowDataLoss(), redis.WithReplicas(0))
			if !assert.Regexp(t, `may evict.*redis\.AllowEviction\(\)`, err) && err == nil {
				require.NoError(t, store.Close())
			}
			mustRun(t, testkit.Open(t, gateway.URL(), redis.AllowEviction(), redis.WithReplicas(0)), "k")
		})
	}
}

func TestOnePrimaryWithoutAFileRefusesAClustersRecords(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	cluster.Servers[2].Do("config", "set", "appendonly", "no")
	store := testkit.Open(t, cluster.URL())
	assert.Panics(t, func() { idempotency.New(store.Store, by.Const("k")) })
}

func TestRecordsAndLocksSurviveAKill(t *testing.T) {
	eachWay(t, func(t *testing.T, open opener) {
		server := redistest.Start(t)
		store := open(t, server.Addr)
		for i := range 100 {
			mustRun(t, store, fmt.Sprint(i))
		}
		held, err := lock.TryAcquire(t.Context(), store.Store, "held")
		require.NoError(t, err)
		server.Restart()
		for i := range 100 {
			mustNotRun(t, store, fmt.Sprint(i))
		}
		require.ErrorIs(t, cycle(t.Context(), store.Store, "held"), lock.ErrHeld)
		require.NoError(t, cycle(t.Context(), store.Store, "free"))
		assert.NoError(t, held.Release())
	})
}

func TestAWriteCountsOnlyOnceItIsInTheFile(t *testing.T) {
	t.Parallel()
	var syncing atomic.Bool
	var asked atomic.Int32
	gateway := redistest.NewGateway(t, func(command []string, forward func() string) string {
		if command[0] == "info" && len(command) > 1 && command[1] == "persistence" && syncing.Load() {
			asked.Add(1)
			return proto.String("aof_enabled:1\r\naof_current_size:7\r\naof_buffer_length:99\r\naof_pending_bio_fsync:1\r\n")
		}
		return forward()
	}, redistest.Start(t))
	store := testkit.Open(t, gateway.URL(), redis.WithTimeout(time.Minute))
	syncing.Store(true)
	done := testkit.Go(func() error {
		_, err := once.Do(t.Context(), store.Store, "k", func(context.Context) (int, error) {
			assert.False(t, syncing.Load())
			return 0, nil
		})
		return err
	})
	redistest.Await(t, "the store waits for the file", func() bool { return asked.Load() > 10 })
	syncing.Store(false)
	assert.NoError(t, testkit.Receive(t, done))
}

func TestASettingThatTurnsUnsafeStopsOnlyNewClaims(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		setting, unsafe, safe string
		locksGoOn             bool
	}{
		{"maxmemory-policy", "volatile-lru", "noeviction", false},
		{"appendonly", "no", "yes", true},
	} {
		t.Run(c.setting, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "maxmemory 1gb")
			store := testkit.Open(t, server.URL())
			mustRun(t, store, "before")
			_, _ = once.Do(t.Context(), store.Store, "in doubt", func(context.Context) (int, error) { return 0, assert.AnError })

			_, err := once.Do(t.Context(), store.Store, "under way", func(context.Context) (bool, error) {
				server.Do("config", "set", c.setting, c.unsafe)
				probes := 0
				redistest.Await(t, "claims are refused", func() bool {
					probes++
					_, err := run(t, store, fmt.Sprint("probe", probes))
					return err != nil && assert.ErrorContains(t, err, c.setting)
				})
				renewals := server.Calls("pexpire")
				redistest.Await(t, "the lease is renewed", func() bool { return server.Calls("pexpire") > renewals })
				return true, nil
			}, once.WithLease(3*time.Second))
			require.NoError(t, err)

			for _, key := range []string{"before", "under way"} {
				ran, err := run(t, store, key)
				require.NoError(t, err, "a replay")
				assert.False(t, ran)
			}
			_, err = once.Do(t.Context(), store.Store, "in doubt", func(context.Context) (int, error) { return 0, nil }, once.RerunOnFailure())
			require.ErrorIs(t, err, redis.ErrUnavailable)
			assert.Equal(t, c.locksGoOn, cycle(t.Context(), store.Store, "lock") == nil)
			assert.Equal(t, 1, store.Logged(c.setting+" "+map[bool]string{true: "no,", false: "is"}[c.locksGoOn]), store.Log())

			server.Do("config", "set", c.setting, c.safe)
			runSoon(t, store, "after")
		})
	}
}

func TestANewPrimaryThatIsUnsafeTakesNoRecords(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	replica, address := network.StartReplica(primary, primary.Addr, redistest.Stock), network.AddressOf(primary)
	store := testkit.Open(t, address.URL())
	mustRun(t, store, "before")
	primary.Kill()
	replica.Do("replicaof", "no", "one")
	address.MoveTo(replica)

	mustNotRun(t, store, "before")
	_, err := run(t, store, "after")
	require.ErrorContains(t, err, "appendonly")
	assert.NoError(t, cycle(t.Context(), store.Store, "lock"), "a promotion is no restart")
}

func TestAForgottenHolderLearnsOfItBeforeTheNextBegins(t *testing.T) {
	eachWay(t, func(t *testing.T, open opener) {
		server := redistest.Start(t, redistest.Stock)
		holder, rival := open(t, server.Addr), open(t, server.Addr)
		held, err := lock.TryAcquire(t.Context(), holder.Store, "k")
		require.NoError(t, err)
		server.Restart()
		redistest.Await(t, "the rival gets the lock", func() bool {
			_, err := lock.TryAcquire(t.Context(), rival.Store, "k")
			return err == nil || !assert.ErrorIs(t, err, redis.ErrUnavailable)
		})
		require.ErrorIs(t, context.Cause(held.Context()), lock.ErrLost)
		assert.Equal(t, 1, rival.Logged("forgot locks and records"))
	})
}

func TestAnEmptyServerInThePrimarysPlaceCountsAsARestart(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	old, empty := network.Start(redistest.Stock), network.Start(redistest.Stock)
	redistest.Await(t, "it is no longer new", func() bool { return empty.Info("server", "uptime_in_seconds") >= "4" })
	address := network.AddressOf(old)
	store := testkit.Open(t, address.URL())
	require.NoError(t, cycle(t.Context(), store.Store, "k"))
	address.MoveTo(empty)
	old.Kill()
	assert.ErrorContains(t, cycle(t.Context(), store.Store, "k"), "grants no lock for 10s")
}

func TestOpenRefusesWhatCouldNeverWork(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, `rename-command WAIT ""`)
	replica := redistest.StartReplica(t, primary, primary.Addr)
	node := redistest.Start(t, "cluster-enabled yes")
	for url, cure := range map[string]string{
		primary.URL():                          "redis.WithReplicas(0)",
		primary.URL() + "/99":                  "redis.WithPrefix",
		replica.URL():                          "give the primary's address",
		node.URL() + "/3":                      "redis.WithPrefix",
		node.URL() + "/3?addr=" + node.Addr:    "redis.WithPrefix",
		"redis://app:pw@127.0.0.1:1/3?addr=:1": "redis.WithPrefix",
		"redis://127.0.0.1:1?master_name=m&replica_only=true&password=pw": "drop ReplicaOnly",
	} {
		_, err := redis.Open(t.Context(), url)
		require.ErrorContains(t, err, cure, url)
		assert.NotErrorIs(t, err, redis.ErrUnavailable, "trying again is no cure")
	}
	mustRun(t, testkit.Open(t, primary.URL(), redis.WithReplicas(0)), "k")
}

func TestAFailoverClientMustShowItsSentinels(t *testing.T) {
	t.Parallel()
	d := redistest.StartSentinel(t)
	wrap := func(client goredis.UniversalClient, opts ...redis.Option) error {
		store, err := redis.Wrap(t.Context(), client, opts...)
		if err == nil {
			err = errors.Join(cycle(t.Context(), store, "k"), store.Close())
		}
		return errors.Join(err, client.Close())
	}
	replicaOnly := d.Options()
	replicaOnly.ReplicaOnly = true
	sentinels := redis.WithSentinels(d.Options())

	require.NoError(t, wrap(goredis.NewFailoverClient(d.Options()), sentinels))
	require.NoError(t, wrap(goredis.NewFailoverClient(d.Options()), redis.WithReplicas(1)))
	require.NoError(t, wrap(goredis.NewFailoverClusterClient(d.Options()), redis.WithReplicas(1)))
	assert.Regexp(t, "WithSentinels.*WithReplicas", wrap(goredis.NewFailoverClient(d.Options())))
	assert.Regexp(t, "WithSentinels.*WithReplicas", wrap(goredis.NewFailoverClusterClient(d.Options())))
	assert.Regexp(t, "ReplicaOnly", wrap(goredis.NewFailoverClient(replicaOnly), redis.WithReplicas(1)))
	assert.Regexp(t, "ReplicaOnly", wrap(goredis.NewFailoverClient(replicaOnly), redis.WithSentinels(replicaOnly)))
	assert.Regexp(t, "NewFailoverClient", wrap(goredis.NewClient(&goredis.Options{Addr: d.Servers[0].Addr}), sentinels))
}

func TestAProxyThatShardsByTheFirstKey(t *testing.T) {
	eachWay(t, func(t *testing.T, open opener) {
		shards := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
		store := open(t, redistest.NewGateway(t, redistest.HideInfo, shards...).Addr, testkit.Patient)
		for round := range 2 {
			testkit.Crowd(200, func(i int) bool {
				ran, err := run(t, store, fmt.Sprint((i+round*37)%200))
				return assert.NoError(t, err) && assert.Equal(t, round == 0, ran)
			})
		}
		assert.Equal(t, 1, store.Logged("see to appendonly yourself"))
		assert.Equal(t, 1, store.Logged("the server hides INFO"))
	})
}

func TestAServerThatAnswersCrossSlotCostsNoMoreThanACluster(t *testing.T) {
	t.Parallel()
	const callers, rounds = 200, 3
	var scripts atomic.Int32
	gateway := redistest.NewGateway(t, func(command []string, forward func() string) string {
		if strings.HasPrefix(command[0], "eval") {
			scripts.Add(1)
		}
		return redistest.RefuseCrossSlot(command, forward)
	}, redistest.Start(t))
	store := testkit.Open(t, gateway.URL()+"?read_timeout=-1", testkit.Patient) // nothing is sent again
	require.NoError(t, cycle(t.Context(), store.Store, "loads the scripts"))
	scripts.Store(0)
	for round := range rounds {
		require.NoError(t, errors.Join(testkit.Crowd(callers, func(i int) error { return cycle(t.Context(), store.Store, fmt.Sprint(round, "-", i)) })...))
	}
	require.NoError(t, store.Close())
	assert.InDelta(t, 2*callers*rounds, scripts.Load(), 20)
	assert.Empty(t, store.Outcomes(event.KindStore), "nothing is left to undo")
}
