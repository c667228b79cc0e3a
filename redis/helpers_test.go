package redis_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func cycle(ctx context.Context, store *redis.Store, key string) error {
	lease, err := lock.TryAcquire(ctx, store, key)
	if err != nil {
		return err
	}
	return lease.Release()
}

// run reports whether the job under key ran in this call.
func run(t *testing.T, store *testkit.Store, key string) (ran bool, err error) {
	_, err = once.Do(t.Context(), store.Store, key, func(context.Context) (bool, error) {
		ran = true
		return true, nil
	})
	return ran, err
}

func mustRun(t *testing.T, store *testkit.Store, key string) {
	t.Helper()
	ran, err := run(t, store, key)
	require.NoError(t, err)
	require.True(t, ran)
}

// mustNotRun waits out an outage, and fails if the job then runs.
func mustNotRun(t *testing.T, store *testkit.Store, key string) {
	t.Helper()
	redistest.Await(t, "Redis answers", func() bool {
		ran, err := run(t, store, key)
		require.False(t, ran, "%s ran again", key)
		return !errors.Is(err, redis.ErrUnavailable)
	})
}

// runSoon tries jobs until one runs, and returns its key.
func runSoon(t *testing.T, store *testkit.Store, prefix string) (key string) {
	t.Helper()
	var (
		tries int
		ran   bool
		err   error
	)
	defer func() { assert.NoError(t, err, "the last try") }()
	redistest.Await(t, "a job runs", func() bool {
		tries++
		key = fmt.Sprint(prefix, tries)
		ran, err = run(t, store, key)
		return ran
	})
	return key
}

// refuseUntil fails if a job runs, or a lock is granted, before a try ends in an error with the given text.
func refuseUntil(t *testing.T, store *testkit.Store, prefix, text string) {
	t.Helper()
	tries := 0
	redistest.Await(t, "claims fail with: "+text, func() bool {
		tries++
		_, err := run(t, store, fmt.Sprint(prefix, "job", tries))
		require.ErrorIs(t, err, redis.ErrUnavailable)
		require.ErrorIs(t, cycle(t.Context(), store.Store, fmt.Sprint(prefix, "lock", tries)), redis.ErrUnavailable)
		return strings.Contains(err.Error(), text)
	})
}

// opener makes a store on one address.
type opener func(t *testing.T, addr string, opts ...redis.Option) *testkit.Store

// eachWay runs a test with a store that has its own connections, and with one that borrows them.
func eachWay(t *testing.T, test func(*testing.T, opener)) {
	t.Parallel()
	for name, open := range map[string]opener{
		"opened": func(t *testing.T, addr string, opts ...redis.Option) *testkit.Store {
			return testkit.Open(t, "redis://"+addr, opts...)
		},
		"wrapped": func(t *testing.T, addr string, opts ...redis.Option) *testkit.Store {
			return testkit.Wrap(t, goredis.NewClient(&goredis.Options{Addr: addr}), opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open)
		})
	}
}
