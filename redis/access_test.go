package redis_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// documentedUser returns the ACL rule of docs/redis.md as a line of configuration.
func documentedUser(t *testing.T) string {
	manual, err := os.ReadFile("../docs/redis.md")
	require.NoError(t, err)
	rule := regexp.MustCompile("(?s)ACL SETUSER (.*?)\n```").FindSubmatch(manual)
	require.NotNil(t, rule)
	return "user " + strings.Join(strings.Fields(string(rule[1])), " ")
}

// useEveryCommand leads the library through all that it ever asks of Redis.
func useEveryCommand(t *testing.T, url string, servers []*redistest.Server) {
	ctx := t.Context()
	store, other := testkit.Open(t, url, redis.WithPrefix("shop:")), testkit.Open(t, url, redis.WithPrefix("shop:"))
	require.NoError(t, store.Ping(ctx))
	lease, err := lock.TryAcquire(ctx, store.Store, "k")
	require.NoError(t, err)
	_, err = lease.Fence(ctx)
	require.NoError(t, err)
	waiter := testkit.Go(func() error {
		lease, err := lock.Acquire(ctx, other.Store, "k")
		if err != nil {
			return err
		}
		return lease.ReleaseAfter(time.Minute)
	})
	redistest.Await(t, "the waiter listens", func() bool {
		return slices.ContainsFunc(servers, func(s *redistest.Server) bool { return len(s.Client.PubSubChannels(ctx, "*:k").Val()) > 0 })
	})
	require.NoError(t, lease.Release())
	require.NoError(t, testkit.Receive(t, waiter))
	require.NoError(t, lock.ForceRelease(ctx, store.Store, "k"))

	for i := range 10 {
		_, err = once.Do(ctx, store.Store, fmt.Sprint(i), func(context.Context) (int, error) { return 0, errors.New("failed") })
		require.EqualError(t, err, "failed")
	}
	doubts, err := once.ListInDoubt(ctx, store.Store)
	require.NoError(t, err)
	assert.Len(t, doubts, 10)
	require.NoError(t, once.Settle(ctx, store.Store, "0", 7))
	require.NoError(t, once.Forget(ctx, store.Store, "1"))
	runJobs(t, store, other)

	assert.Empty(t, store.Outcomes(event.KindStore))
	for _, server := range servers {
		assert.Empty(t, server.Do("acl", "log"), "Redis denied something")
		assert.Empty(t, server.Info("commandstats", "cmdstat_keys"))
	}
}

// runJobs has a worker on another store end one job that is done, and one that fails and is then undone.
func runJobs(t *testing.T, store, other *testkit.Store) {
	var tries, undos atomic.Int32
	job := once.Define("checkout", func(ctx context.Context, card string) (string, error) {
		reserved, err := once.Step(ctx, "reserve", func(context.Context) (string, error) { return "reserved", nil },
			once.Undo(func(context.Context, string) error { undos.Add(1); return nil }))
		switch {
		case err != nil || card == "good":
			return reserved, err
		case tries.Add(1) == 1:
			return "", errors.New("the bank is away")
		}
		return "", once.Abort(errors.New("declined"))
	})
	for range 2 {
		require.NoError(t, job.Start(t.Context(), store.Store, "good", "good"))
	}
	_, err := job.Do(t.Context(), store.Store, "bad", "bad")
	require.ErrorIs(t, err, once.ErrInProgress)
	backlogs, err := runner.Of(store.Store).Backlogs(t.Context())
	require.NoError(t, err)
	require.Len(t, backlogs, 1)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	worker := testkit.Go(func() error { return once.Work(ctx, other.Store, job) })
	redistest.Await(t, "no job has an entry", func() bool {
		backlogs, err := runner.Of(store.Store).Backlogs(t.Context())
		return err == nil && len(backlogs) == 0
	})
	stop()
	require.NoError(t, testkit.Receive(t, worker))
	assert.ElementsMatch(t, []string{"ran", "aborted"}, other.Outcomes(event.KindJob))
	assert.EqualValues(t, 1, undos.Load())
	assert.Empty(t, other.Outcomes(event.KindStore))
}

func TestAUserWithoutSortedSetsIsWatchedAndStoresNoJob(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, documentedUser(t))
	server.Do("acl", "setuser", "ginonce", "-@sortedset")
	store := testkit.Open(t, "redis://ginonce:secret@"+server.Addr, redis.WithPrefix("shop:"))
	go func() { _ = once.Watch(t.Context(), store.Store, time.Hour, nil) }()
	store.AwaitEvent(t, event.KindWatch, "round")
	assert.Empty(t, server.Do("acl", "log"), "Redis denied something")

	job := once.Define("email", func(context.Context, int) (int, error) { return 0, nil })
	require.Error(t, job.Start(t.Context(), store.Store, "k", 1))
	_, err := once.Inspect(t.Context(), store.Store, job.RecordID("k"))
	assert.ErrorIs(t, err, once.ErrNotFound)
}

func TestEveryFormWithTLSAndTheDocumentedUser(t *testing.T) {
	t.Parallel()
	user := documentedUser(t)
	login := func(url string) string { return strings.Replace(url, "://", "://ginonce:secret@", 1) }

	t.Run("single", func(t *testing.T) {
		server := redistest.Start(t, redistest.TLS, user)
		useEveryCommand(t, login(server.URL())+"/3?skip_verify=true", []*redistest.Server{server})

		_, _ = x509.SystemCertPool() // reading the roots can take longer than a dial may
		_, err := redis.Open(t.Context(), login(server.URL()))
		assert.ErrorContains(t, err, "certificate", "verification is on by default")
	})
	t.Run("Sentinel", func(t *testing.T) {
		deployment := redistest.StartSentinel(t, redistest.TLS, user)
		useEveryCommand(t, deployment.URL()+"&username=ginonce&password=secret&skip_verify=true", deployment.Servers)
		assert.NotEmpty(t, deployment.Servers[0].Info("commandstats", "cmdstat_wait"))
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t, true, redistest.TLS, user)
		useEveryCommand(t, login(cluster.URL())+"&skip_verify=true", cluster.Servers)
	})
}

func TestAUserWithoutChannelsStillWaits(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, documentedUser(t))
	server.Do("acl", "setuser", "ginonce", "resetchannels", "-pubsub")
	url := "redis://ginonce:secret@" + server.Addr
	store, other := testkit.Open(t, url), testkit.Open(t, url)
	lease, err := lock.TryAcquire(t.Context(), store.Store, "shop:k", lock.WithLease(time.Hour))
	require.NoError(t, err)
	waiter := testkit.Go(func() error {
		_, err := lock.Acquire(t.Context(), other.Store, "shop:k")
		return err
	})
	redistest.Await(t, "the waiter is denied its channel", func() bool { return fmt.Sprint(server.Do("acl", "log")) != "[]" })
	require.NoError(t, lease.Release())
	assert.NoError(t, testkit.Receive(t, waiter))
}

func TestOneCallsErrorIsNotItsNeighbours(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, documentedUser(t))
	store := testkit.Open(t, "redis://ginonce:secret@"+server.Addr, testkit.Patient)
	for i, err := range testkit.Crowd(300, func(i int) error {
		return cycle(t.Context(), store.Store, fmt.Sprint([]string{"shop:", "forbidden:"}[i%2], i))
	}) {
		if i%2 == 0 {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, "NOPERM")
		}
	}
	server.Do("acl", "setuser", "ginonce", "allkeys") // or Close would wait in vain to undo the forbidden claims
}
