package lock_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// pair is a primary, and a replica whose link a test can cut.
func pair(t *testing.T) (primary, replica *redistest.Server, link *redistest.Proxy) {
	primary = redistest.Start(t)
	link = redistest.NewProxy(t, primary.Addr)
	return primary, redistest.StartReplica(t, primary, link.Addr), link
}

// takeSoon takes key once the store has found its way round a fault.
func takeSoon(t *testing.T, store *testkit.Store, key string) (lease *lock.Lease) {
	t.Helper()
	redistest.Await(t, "a lock can be had", func() bool {
		lease, _ = lock.TryAcquire(t.Context(), store.Store, key)
		return lease != nil
	})
	return lease
}

func TestACutLinkMakesNoSecondOwner(t *testing.T) {
	t.Parallel()
	primary, replica, link := pair(t)
	store := testkit.Open(t, primary.URL())
	takeSoon(t, store, "before")

	link.Down()
	require.ErrorIs(t, try(t, store, "after"), redis.ErrUnavailable)
	require.ErrorIs(t, try(t, store, "before"), lock.ErrHeld, "a refusal needs no replica")
	redistest.Await(t, "the claim is undone", func() bool { return primary.Client.Exists(t.Context(), "after").Val() == 0 })

	primary.Kill()
	replica.Do("replicaof", "no", "one")
	promoted := testkit.Open(t, replica.URL())
	require.ErrorIs(t, try(t, promoted, "before"), lock.ErrHeld)
	assert.NoError(t, try(t, promoted, "after"))
}

func TestAFixedCountStopsAnOldPrimary(t *testing.T) {
	t.Parallel()
	primary, replica, _ := pair(t)
	fixed, lenient := testkit.Open(t, primary.URL(), redis.WithReplicas(1)), testkit.Open(t, primary.URL())
	held := takeSoon(t, fixed, "k").Context()

	replica.Do("replicaof", "no", "one")
	takeSoon(t, lenient, "the default goes on alone")
	require.ErrorIs(t, try(t, fixed, "other"), redis.ErrUnavailable)

	_, err := lock.Acquire(t.Context(), testkit.Open(t, replica.URL()).Store, "k")
	require.NoError(t, err)
	assert.Error(t, held.Err())
}

func TestAResentClaimIsConfirmedToo(t *testing.T) {
	t.Parallel()
	primary, replica, _ := pair(t)
	proxy := redistest.NewProxy(t, primary.Addr)
	store := testkit.Open(t, proxy.URL(), redis.WithReplicas(1))
	takeSoon(t, store, "warm")
	replica.Pause()
	proxy.LoseReply("the-key", nil)
	assert.ErrorContains(t, try(t, store, "the-key"), "0 of 1 replicas")
}

func TestReplicasComeAndGoUnderAHeldLease(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*redistest.Server){"dies": (*redistest.Server).Kill, "freezes": (*redistest.Server).Pause} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := testkit.Real(t)
			replica := redistest.StartReplica(t, r.Server, r.Server.Addr)
			redistest.Await(t, "the store counts the replica", func() bool {
				_ = acquireAndRelease(t.Context(), r.Store, "probe")
				return r.Server.Info("commandstats", "cmdstat_wait") != ""
			})
			lease := takeSoon(t, r.Store, "k")
			redistest.Await(t, "a renewal is near", func() bool { return r.TTL("k") < 7800*time.Millisecond })

			lose(replica)
			redistest.Await(t, "the replica stops counting", func() bool { return r.Logged("a replica is gone") == 1 })
			require.NoError(t, try(t, r.Store, "other"))
			awaitRenewals(t, r.TTL, "k", 2)
			assert.NoError(t, lease.Release())
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	deployment := redistest.StartSentinel(t)
	store := testkit.Open(t, deployment.URL())
	lease := take(t, store, "k", lock.WithLease(time.Minute))
	fence, err := lease.Fence(t.Context())
	require.NoError(t, err)

	deployment.Hasten()
	deployment.Servers[0].Kill()
	takeSoon(t, store, "other")
	require.ErrorIs(t, try(t, store, "k"), lock.ErrHeld)
	require.NoError(t, lease.Release())
	next, err := take(t, store, "k").Fence(t.Context())
	require.NoError(t, err)
	assert.Greater(t, next, fence)
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, true)
	store := testkit.Open(t, cluster.URL())
	lease := take(t, store, "{a}k", lock.WithLease(time.Minute))
	owner := cluster.OwnerOf(cluster.SlotOf("a"))
	replica := cluster.Servers[3+slices.Index(cluster.Servers, owner)]

	cluster.Hasten()
	replica.Pause()
	require.ErrorIs(t, try(t, store, "{a}unconfirmed"), redis.ErrUnavailable)
	owner.Kill()
	replica.Resume()
	takeSoon(t, store, "{a}other")
	takeSoon(t, store, "{a}unconfirmed")
	require.ErrorIs(t, try(t, store, "{a}k"), lock.ErrHeld)
	assert.NoError(t, lease.Release())
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	store := testkit.Open(t, cluster.Servers[0].URL()) // one address is enough

	t.Run("several keys span slots", func(t *testing.T) {
		overlappingSets(t, store, testkit.Open(t, cluster.URL()))
	})

	t.Run("one of many equal sets wins", func(t *testing.T) { oneSetWins(t, numbered(20), store) })

	t.Run("a slot moves under held locks", func(t *testing.T) {
		newcomer := cluster.AddPrimary()
		keys := append(numbered(50), "{m}1", "{m}2", "}{", "{}")
		lease, err := lock.TryAcquireAll(t.Context(), store.Store, keys, lock.WithLease(3*shortLease))
		require.NoError(t, err)

		finish := cluster.BeginMove(cluster.SlotOf("m"), newcomer)
		require.ErrorIs(t, try(t, store, "{m}1"), lock.ErrHeld)
		require.NoError(t, acquireAndRelease(t.Context(), store, "{m}new"))
		_, err = lease.Fence(t.Context())
		require.NoError(t, err)
		redistest.Await(t, "a renewal follows ASK", func() bool { return newcomer.Info("commandstats", "cmdstat_pexpire") != "" })

		finish()
		awaitRenewals(t, (&testkit.Redis{Client: newcomer.Client}).TTL, "{m}1", 4)
		assert.NoError(t, lease.Release())
	})

	t.Run("a frozen node holds up no other", func(t *testing.T) {
		patient := testkit.Open(t, cluster.URL(), redis.WithTimeout(time.Hour))
		frozen := cluster.OwnerOf(cluster.SlotOf("a"))
		require.NotSame(t, frozen, cluster.OwnerOf(cluster.SlotOf("b")))
		cluster.SetNodeTimeout(time.Minute)
		frozen.Pause()
		stuck := testkit.Go(func() []error {
			return testkit.Crowd(50, func(i int) error { return try(t, patient, fmt.Sprint("{a}", i)) })
		})
		require.NoError(t, acquireAndRelease(t.Context(), patient, "b"))
		frozen.Resume()
		assert.NoError(t, errors.Join(testkit.Receive(t, stuck)...))
	})
}
