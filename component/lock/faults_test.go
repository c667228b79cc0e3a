package lock_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestALostReplyChangesNothing(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	proxy.LoseReply("the-key", nil)
	lease := take(t, r.Store, "the-key")

	successor := func() { r.Client.Set(t.Context(), "the-key", "successor", time.Minute) }
	proxy.LoseReply("the-key", successor)
	require.NoError(t, lease.Release(), "a resent release is no loss")
	assert.Equal(t, "successor", r.Get("the-key"))

	proxy.LoseReply("successor", func() { r.Client.Set(t.Context(), "the-key", "third", time.Minute) })
	require.NoError(t, lock.ForceRelease(t.Context(), r.Store.Store, "the-key"))
	assert.Equal(t, "third", r.Get("the-key"))

	proxy.LoseReply("cooldown:", nil)
	require.NoError(t, take(t, r.Store, "cooled").ReleaseAfter(time.Minute))
	assert.Contains(t, r.Get("cooled"), "cooldown:")
}

func TestADelayedClaimIsUndone(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		_, deliver := r.Proxy.Detain(r.Claim)
		_, err := lock.TryAcquire(t.Context(), r.Locks(), "the-key", lock.WithLease(time.Hour))
		require.ErrorIs(t, err, redis.ErrUnavailable)

		r.AwaitEvent(t, event.KindStore, "write_landed") // the first undo has found nothing
		deliver()
		redistest.Await(t, "the claim is undone", func() bool { return r.Get("the-key") == "" })
	})
}

func TestACancelledAcquireLeavesNoOwnerlessLock(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		caught, deliver := r.Proxy.Detain(r.Claim)
		ctx, cancel := context.WithCancel(t.Context())
		done := testkit.Go(func() error { return acquireAndRelease(ctx, r.Store, "the-key", lock.WithLease(time.Hour)) })
		testkit.Receive(t, caught)
		cancel()
		require.ErrorIs(t, testkit.Receive(t, done), context.Canceled)
		deliver()
		require.NoError(t, r.Locks().(io.Closer).Close())
		assert.Empty(t, r.Keys())
	})
}

func TestCancellingAtAnyMomentLeavesNothing(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		keys := numbered(300)
		testkit.Crowd(len(keys), func(i int) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*20*time.Microsecond)
			defer cancel()
			lease, err := lock.AcquireAll(ctx, r.Locks(), keys[i:min(i+1+i%2, len(keys))], lock.WithLease(time.Hour))
			if err != nil {
				return err
			}
			return lease.Release()
		})
		require.NoError(t, r.Locks().(io.Closer).Close())
		assert.Empty(t, r.Keys())
	})
}

func TestTheContextEndsWhileRedisIsSilent(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t, redis.WithTimeout(time.Hour))
	lease := take(t, r.Store, "k", lock.WithLease(shortLease))
	r.Server.Pause()
	defer r.Server.Resume()
	testkit.Receive(t, lease.Context().Done())
	assert.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
}

func TestTheContextEndsBeforeTheNextHolderBegins(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		held := take(t, r.Store, "k", lock.WithLease(shortLease)).Context()
		r.Proxy.Down()
		_, err := lock.Acquire(t.Context(), r.Another(t).Locks(), "k")
		require.NoError(t, err)
		assert.Error(t, held.Err())
	})
}

func TestALeaseOutlastsAShortOutage(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k", lock.WithLease(4*time.Second))
		r.Proxy.Down()
		r.AwaitEvent(t, event.KindStore, "error")
		r.Proxy.Up()
		awaitRenewals(t, r.TTL, "k", 2)
		assert.NoError(t, lease.Release())
	})
}

func TestAFailedReleaseLandsLater(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k", lock.WithLease(time.Hour))
		r.Proxy.Down()
		require.ErrorIs(t, lease.Release(), redis.ErrUnavailable)
		r.Proxy.Up()
		var err error
		redistest.Await(t, "the pool has dropped its broken connections", func() bool {
			err = try(t, r.Store, "k")
			return !errors.Is(err, redis.ErrUnavailable)
		})
		assert.NoError(t, err, "this process's own debt goes first")
	})
}

func TestAnEmptyScriptCacheIsNoError(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for range 3 {
		lease := take(t, r.Store, "k")
		r.Server.Do("script", "flush")
		r.Client.Del(t.Context(), "k")
		require.ErrorIs(t, lease.Release(), lock.ErrLost, "NOSCRIPT is no resend that could excuse a loss")
	}
	for _, err := range testkit.Crowd(200, func(i int) error {
		if i%20 == 0 {
			r.Client.ScriptFlush(t.Context())
		}
		return acquireAndRelease(t.Context(), r.Store, numbered(200)[i])
	}) {
		assert.NoError(t, err)
	}
}

func TestAFullRedisKeepsItsLocks(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	lease := take(t, r.Store, "k", lock.WithLease(keptLease))
	r.Server.Do("config", "set", "maxmemory", "1")
	require.ErrorIs(t, try(t, r.Store, "new"), redis.ErrUnavailable)
	require.ErrorIs(t, try(t, r.Store, "k"), lock.ErrHeld)
	awaitRenewals(t, r.TTL, "k", 2)
	assert.NoError(t, lease.Release())
}

func TestClosingTheStoreEndsItsLeases(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		lease := take(t, r.Store, "k", lock.WithLease(shortLease))
		require.NoError(t, r.Locks().(io.Closer).Close())
		testkit.Receive(t, lease.Context().Done())
		require.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
		assert.ErrorIs(t, try(t, r.Store, "other"), redis.ErrUnavailable)
	})
}

func TestAnAnswerThatOutlastsTheLeaseGrantsNothing(t *testing.T) {
	r, proxy := testkit.Proxied(t)
	redis.SetDefault(r.Store.Store)
	defer redis.SetDefault(nil)
	expiry := func() { redistest.Await(t, "the key expires", func() bool { return r.Get("the-key") == "" }) }

	proxy.DelayReply("the-key", expiry)
	classic := lock.NewLock("the-key", 100*time.Millisecond)
	require.False(t, classic.Get())
	require.ErrorIs(t, classic.Err(), redis.ErrUnavailable)

	r.AwaitEvent(t, event.KindStore, "write_landed")
	claimed := make(chan struct{})
	proxy.DelayReply("the-key", func() { close(claimed); r.AwaitWaiters(t, 2); expiry() })
	hasty := testkit.Go(func() error {
		return acquireAndRelease(t.Context(), r.Store, "the-key", lock.WithLease(100*time.Millisecond))
	})
	testkit.Receive(t, claimed)
	require.NoError(t, acquireAndRelease(t.Context(), r.Store, "the-key"), "the failure is not the next waiter's")
	assert.ErrorIs(t, testkit.Receive(t, hasty), redis.ErrUnavailable)
}

func TestTheFirstCopyOfAResentClaimLeavesNoGhost(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	store := testkit.Open(t, proxy.URL()+"?read_timeout=2s", testkit.Patient)
	_, deliver := proxy.Detain("the-key")
	require.NoError(t, take(t, store, "the-key", lock.WithLease(time.Hour)).Release())
	deliver()
	redistest.Await(t, "the late copy is undone", func() bool { return r.Get("the-key") == "" })
}

func TestAFailedHandshakeIsNoAnswerToAClaim(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	r.Server.Do("acl", "setuser", "app", "on", ">pw", "~*", "+@all")
	store := testkit.Open(t, "redis://app:pw@"+proxy.Addr)
	proxy.LoseReply("the-key", func() {
		r.Server.Do("acl", "setuser", "app", "off")
		r.Server.Do("client", "kill", "user", "app")
	})
	_, err := lock.TryAcquire(t.Context(), store.Store, "the-key", lock.WithLease(time.Hour))
	require.ErrorContains(t, err, "WRONGPASS")
	r.Server.Do("acl", "setuser", "app", "on")
	redistest.Await(t, "the claim is undone", func() bool { return r.Get("the-key") == "" })
}

func TestRollingBackEndsWithTheContext(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t, redis.WithTimeout(time.Hour))
	take(t, r.Store, "b")
	caught, deliver := proxy.Detain("redis.call('del'") // the release script's first use
	defer deliver()
	ctx, cancel := context.WithCancel(t.Context())
	done := testkit.Go(func() error {
		_, err := lock.TryAcquireAll(ctx, r.Store.Store, []string{"a", "b"})
		return err
	})
	testkit.Receive(t, caught)
	cancel()
	assert.ErrorIs(t, testkit.Receive(t, done), lock.ErrHeld)
}
