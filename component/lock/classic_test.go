package lock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// useDefault has the default store open on url at its next use.
func useDefault(t *testing.T, url string) {
	t.Setenv("REDIS_URL", url)
	redis.SetDefault(nil)
	t.Cleanup(func() {
		if store, err := engine.Default(); err == nil {
			assert.NoError(t, store.Close())
		} else {
			assert.NoError(t, redis.Client().Close())
		}
		redis.SetDefault(nil)
	})
}

func TestClassic(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...redis.Option) *testkit.Redis{"embedded": testkit.Embedded, "real": testkit.Real} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			useDefault(t, r.URL)
			lk, rival := lock.NewLock("k", 5*time.Second), lock.NewLock("k", 5*time.Second)
			assert.False(t, lk.IsLocked())
			require.True(t, lk.Get())
			require.NoError(t, lk.Err())
			assert.Len(t, redis.Client().Get(t.Context(), "k").Val(), 36)

			assert.False(t, lk.Get(), "it is not re-entrant")
			assert.False(t, rival.Get())
			require.ErrorIs(t, rival.Err(), lock.ErrHeld)
			require.NoError(t, rival.Release())
			assert.True(t, rival.IsLocked())

			require.NoError(t, lk.Release())
			assert.Empty(t, r.Keys())

			brief := lock.NewLock("k", 500*time.Millisecond)
			require.True(t, brief.Get())
			assert.LessOrEqual(t, r.TTL("k"), 500*time.Millisecond)
			redistest.Await(t, "it expires", rival.Get)
			require.ErrorIs(t, brief.Release(), lock.ErrLost)
			assert.True(t, rival.IsLocked())

			forever := lock.NewLock("other", 0)
			assert.False(t, forever.Get())
			assert.ErrorContains(t, forever.Err(), "not positive")
		})
	}
}

func TestClassicWithoutRedis(t *testing.T) {
	useDefault(t, fmt.Sprint("redis://127.0.0.1:", redistest.FreePort(), "?max_retries=-1&dialer_retries=1"))
	lk := lock.NewLock("k", time.Second)
	assert.False(t, lk.Get())
	require.ErrorIs(t, lk.Err(), redis.ErrUnavailable)
	assert.False(t, lk.IsLocked())
	assert.Error(t, redis.Client().Ping(t.Context()).Err())
}

func TestClassicWithABadURL(t *testing.T) {
	useDefault(t, "postgres://127.0.0.1")
	assert.ErrorContains(t, redis.Client().Ping(t.Context()).Err(), "invalid URL")
}
