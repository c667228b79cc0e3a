package redis_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/redistest"
	"github.com/ginonce/ginonce/internal/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestCallsSharePipelinesAndOneWait(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	redistest.StartReplica(t, primary, primary.Addr)
	store := testkit.Open(t, primary.URL())
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	redistest.Await(t, "the replica confirms", func() bool { return cycle(t.Context(), store.Store, "warm") == nil })
	primary.Do("config", "resetstat")
	_, err := lock.TryAcquireAll(t.Context(), store.Store, keys)
	require.NoError(t, err)

	calls := func(command string) (n int) {
		_, err := fmt.Sscanf(primary.Info("commandstats", "cmdstat_"+command), "calls=%d", &n)
		require.NoError(t, err)
		return n
	}
	assert.Less(t, calls("evalsha"), 500)
	assert.Equal(t, calls("evalsha"), calls("wait"))
}

func TestEachCallerGetsItsOwnAnswer(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		want := func(i int) string { return strings.Repeat(fmt.Sprint(i, ","), 1+i%50/49*30_000) } // a few are bulky
		for round := range 2 {
			for i, got := range testkit.Crowd(200, func(i int) string {
				result, err := once.Do(t.Context(), r.Store.Store, fmt.Sprint(i), func(context.Context) (string, error) {
					assert.Zero(t, round)
					return want(i), nil
				})
				assert.NoError(t, err)
				return result
			}) {
				require.Equal(t, want(i), got)
			}
		}
	})
}

func TestStuckCallsHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t, redis.WithTimeout(time.Hour))
	for i := range 3 {
		key := fmt.Sprint("stuck", i)
		caught, deliver := proxy.Detain(key)
		defer deliver()
		go func() { _ = cycle(t.Context(), r.Store.Store, key) }()
		testkit.Receive(t, caught)
	}
	assert.NoError(t, testkit.Receive(t, testkit.Go(func() error { return cycle(t.Context(), r.Store.Store, "k") })))
}

func TestTheQueueIsBoundedAndRenewalsPassIt(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t, redis.WithTimeout(time.Hour))
	held, err := lock.TryAcquire(t.Context(), r.Store.Store, "held", lock.WithLease(4*time.Second))
	require.NoError(t, err)
	store := engine.Of(r.Store.Store)
	ignore := func(engine.Reply, error) {}
	for i := range 5 { // every ordinary sender
		caught, deliver := proxy.Detain(fmt.Sprint("stuck", i))
		defer deliver()
		store.Go(ops.Read(fmt.Sprint("stuck", i), 1), ignore)
		testkit.Receive(t, caught)
	}
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	filler := ops.Read(strings.Repeat("k", 60_000), 1)
	for range 1024 * 5 { // five fill a batch
		store.Go(filler, ignore)
	}
	require.ErrorContains(t, cycle(ctx, r.Store.Store, "k"), "too many calls are queued")

	before := r.Server.Info("commandstats", "cmdstat_pexpire")
	redistest.Await(t, "the lease is renewed", func() bool { return r.Server.Info("commandstats", "cmdstat_pexpire") != before })
	assert.NoError(t, errors.Join(held.Context().Err(), r.Close()))
}
