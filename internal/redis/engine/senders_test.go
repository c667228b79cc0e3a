package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/redis/records"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// These tests hold up the lanes' senders on a real server.

func TestMain(m *testing.M) { testkit.Main(m) }

func cycle(ctx context.Context, store *redis.Store, key string) error {
	lease, err := lock.TryAcquire(ctx, store, key)
	if err != nil {
		return err
	}
	return lease.Release()
}

// patient is testkit.Proxied for a store in which no timeout frees a sender, not even go-redis's own.
func patient(t *testing.T) (*testkit.Redis, *redistest.Proxy) {
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	store := testkit.Open(t, proxy.URL()+"?read_timeout=-1", redis.WithTimeout(time.Hour))
	return &testkit.Redis{Store: store, Server: server}, proxy
}

// occupySenders gives every ordinary sender a call that is not answered before the test ends.
func occupySenders(t *testing.T, store *engine.Store, proxy *redistest.Proxy) {
	for i := range 5 {
		caught, deliver := proxy.Detain(fmt.Sprint("stuck", i))
		t.Cleanup(deliver)
		store.Go(ops.Read(fmt.Sprint("stuck", i), 1), func(engine.Reply, error) {})
		testkit.Receive(t, caught)
	}
}

func TestStuckCallsHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	r, proxy := patient(t)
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
	var queued sync.WaitGroup
	t.Cleanup(queued.Wait) // on a busy machine, failing so many calls can outlast the check for leaks
	r, proxy := patient(t)
	held, err := lock.TryAcquire(t.Context(), r.Store.Store, "held", lock.WithLease(4*time.Second))
	require.NoError(t, err)
	store := runner.Of(r.Store.Store).Backend.(*records.Backend).Engine
	occupySenders(t, store, proxy)
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Timeout)
	defer cancel()
	filler := ops.Read(strings.Repeat("k", 60_000), 1)
	for range 1024 * 5 { // five fill a batch
		queued.Add(1)
		store.Go(filler, func(engine.Reply, error) { queued.Done() })
	}
	require.ErrorContains(t, cycle(ctx, r.Store.Store, "k"), "too many calls are queued")

	before := r.Server.Info("commandstats", "cmdstat_pexpire")
	redistest.Await(t, "the lease is renewed", func() bool { return r.Server.Info("commandstats", "cmdstat_pexpire") != before })
	assert.NoError(t, errors.Join(held.Context().Err(), r.Close()))
}

func TestAClosedStoreSendsNothingThatWasQueued(t *testing.T) {
	t.Parallel()
	r, proxy := patient(t)
	store := runner.Of(r.Store.Store).Backend.(*records.Backend).Engine
	occupySenders(t, store, proxy)
	ended := make(chan error)
	store.Go(ops.Read("queued", 1), func(_ engine.Reply, err error) { ended <- err })
	require.NoError(t, r.Close())
	assert.ErrorIs(t, testkit.Receive(t, ended), outage.ErrClosed)
}

func TestACallWhoseCallerHasGoneIsNeverSent(t *testing.T) {
	t.Parallel()
	r, proxy := patient(t)
	sent := proxy.Count("abandoned")
	var deliveries []func()
	for i := range 5 { // every sender of new work
		caught, deliver := proxy.Detain(fmt.Sprint("stuck", i))
		deliveries = append(deliveries, deliver)
		go func() { _, _ = once.Inspect(t.Context(), r.Store.Store, fmt.Sprint("stuck", i)) }()
		testkit.Receive(t, caught)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	for _, err := range testkit.Crowd(1000, func(i int) error { return cycle(ctx, r.Store.Store, fmt.Sprint("abandoned", i)) }) {
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	for _, deliver := range deliveries {
		deliver()
	}
	require.NoError(t, cycle(t.Context(), r.Store.Store, "after"))
	require.NoError(t, r.Close())
	assert.Zero(t, sent())
}
