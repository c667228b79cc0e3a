package redis_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestOpenNeverFallsBack(t *testing.T) {
	t.Parallel()
	addr := fmt.Sprint("127.0.0.1:", redistest.FreePort())
	for _, query := range []string{"", "?addr=" + addr, "?master_name=main"} {
		store, err := redis.Open(t.Context(), "redis://"+addr+query, redis.WithTimeout(300*time.Millisecond))
		require.ErrorIs(t, err, redis.ErrUnavailable, query)
		assert.Nil(t, store)
	}
}

func TestOptionsAreChecked(t *testing.T) {
	for name, option := range map[string]redis.Option{
		"WithTimeout": redis.WithTimeout(0), "WithReplicas": redis.WithReplicas(-1),
		"WithLogger": redis.WithLogger(nil), "WithObserver": redis.WithObserver(nil), "WithSentinels": redis.WithSentinels(nil),
	} {
		_, err := redis.Open(t.Context(), "redis://127.0.0.1:1", option)
		assert.ErrorContains(t, err, name)
	}
}

func TestNoErrorShowsAPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("acl", "setuser", "app", "on", ">right")
	for _, url := range []string{
		"redis://app:SECRET@" + server.Addr,
		"redis://app:SECRET@127.0.0.1:port",
		"redis://app:SEC/RET@127.0.0.1",
		"redis://127.0.0.1:1/SECRET@127.0.0.1",
		"redis://127.0.0.1:1?SECRET@127.0.0.1",
		"redis://127.0.0.1:1#SECRET@127.0.0.1",
		"redis://app:SEC%RET@127.0.0.1",
		"app:SECRET@127.0.0.1",
		"redis://127.0.0.1:1?master_name=m&password=a&SECRET",
		"redis://127.0.0.1:1?master_name=m&password=SECRET",
		"redis://app:SECRET@127.0.0.1:1?addr=127.0.0.1:1",
	} {
		log := &testkit.Store{}
		_, err := redis.Open(t.Context(), url, append(log.Options(), redis.WithTimeout(200*time.Millisecond))...)
		require.Error(t, err, url)
		assert.NotRegexp(t, "SEC|RET", err.Error()+log.Log())
	}
}

func TestAServerThatEvictsIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory-policy volatile-lru")
	assert.Empty(t, testkit.Open(t, server.URL()).Log(), "without a limit nothing is evicted")

	server.Do("config", "set", "maxmemory", "100mb")
	_, err := redis.Open(t.Context(), server.URL())
	require.ErrorContains(t, err, "maxmemory-policy is volatile-lru")
	require.ErrorContains(t, err, "AllowEviction()")
	_, err = redis.Wrap(t.Context(), server.Client)
	require.ErrorContains(t, err, "AllowEviction()")
	testkit.Open(t, server.URL(), redis.AllowEviction())
}

func TestAServerThatHidesINFOWorks(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("acl", "setuser", "app", "on", ">pw", "~*", "+@all", "-info")
	store := testkit.Open(t, "redis://app:pw@"+server.Addr)
	require.NoError(t, cycle(t.Context(), store.Store, "k"))
	assert.Equal(t, 1, store.Logged(`unchecked="version, eviction policy, replicas"`), store.Log())
}

func TestWrapRefusesWhatIsUnsafe(t *testing.T) {
	t.Parallel()
	ring := goredis.NewRing(&goredis.RingOptions{})
	defer func() { assert.NoError(t, ring.Close()) }()
	_, err := redis.Wrap(t.Context(), ring)
	require.ErrorContains(t, err, "Ring")
	for _, client := range []goredis.UniversalClient{nil, (*goredis.Client)(nil), (*goredis.ClusterClient)(nil)} {
		_, err = redis.Wrap(t.Context(), client)
		require.ErrorContains(t, err, "nil")
	}
	_, err = redis.Wrap(t.Context(), redistest.Start(t, "cluster-enabled yes").Client)
	assert.ErrorContains(t, err, "ClusterClient")
}

func TestCloseLeavesAWrappedClientOpen(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		store, err := redis.Wrap(t.Context(), r.Client)
		require.NoError(t, err)
		require.NoError(t, store.Ping(t.Context()))
		require.NoError(t, store.Close())
		require.NoError(t, store.Close())
		require.ErrorIs(t, store.Ping(t.Context()), redis.ErrUnavailable)
		assert.NoError(t, r.Client.Ping(t.Context()).Err())
	})
}

func TestACallThatCloseCutsOffIsNoFailureOfRedis(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	caught, release := proxy.Detain("cut off")
	defer release()
	call := testkit.Go(func() error { return cycle(t.Context(), r.Store.Store, "cut off") })
	testkit.Receive(t, caught)
	require.NoError(t, r.Close())
	require.ErrorIs(t, testkit.Receive(t, call), redis.ErrUnavailable)
	assert.Zero(t, r.Logged("a Redis call failed"))
	assert.NotContains(t, r.Outcomes(event.KindStore), "error")
}

func TestCallsEndThoughTheClientWouldWaitForEver(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer func() { assert.NoError(t, client.Close()) }()
	wrapped, err := redis.Wrap(t.Context(), client, append((&testkit.Store{}).Options(), redis.WithTimeout(time.Second))...)
	require.NoError(t, err)
	opened := testkit.Open(t, server.URL()+"?read_timeout=-1", redis.WithTimeout(time.Second))
	patient := testkit.Open(t, server.URL(), redis.WithTimeout(time.Hour))

	server.Pause()
	for _, store := range []*redis.Store{wrapped, opened.Store} {
		require.ErrorIs(t, cycle(context.Background(), store, "lone"), redis.ErrUnavailable)
		require.ErrorIs(t, store.Ping(t.Context()), redis.ErrUnavailable)
		for _, err := range testkit.Crowd(100, func(i int) error { return cycle(t.Context(), store, fmt.Sprint(i)) }) {
			require.ErrorIs(t, err, redis.ErrUnavailable)
			require.NotErrorIs(t, err, context.DeadlineExceeded, "the callers' contexts have not ended")
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // it must not end before the call begins
	defer cancel()
	err = cycle(ctx, patient.Store, "k")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, redis.ErrUnavailable)

	server.Resume()
	for _, store := range []*redis.Store{wrapped, opened.Store} {
		redistest.Await(t, "service resumes", func() bool { return cycle(t.Context(), store, "after") == nil })
	}
	require.NoError(t, errors.Join(wrapped.Close(), opened.Close(), patient.Close()))
	assert.Equal(t, 1, opened.Logged("a Redis call failed"), "an outage does not flood the log")
	assert.Equal(t, 1, opened.Logged("succeed again"))
}

func TestAClaimThatNeverLeftNeedsNoUndoing(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	r.Server.Kill()
	require.ErrorIs(t, cycle(t.Context(), r.Store.Store, "k"), redis.ErrUnavailable)
	assert.Equal(t, []string{"error"}, r.Outcomes(event.KindStore))

	r.Server.Restart()
	redistest.Await(t, "service resumes", func() bool { return cycle(t.Context(), r.Store.Store, "k") == nil })
}
