package redis_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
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
	_, err := lock.TryAcquireAll(t.Context(), store.Store, keys, lock.WithLease(time.Hour)) // renewals would be counted too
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
		store := testkit.Open(t, r.URL, testkit.Patient)
		want := func(i int) string { return strings.Repeat(fmt.Sprint(i, ","), 1+i%50/49*30_000) } // a few are bulky
		for round := range 2 {
			for i, got := range testkit.Crowd(200, func(i int) string {
				result, err := once.Do(t.Context(), store.Store, fmt.Sprint(i), func(context.Context) (string, error) {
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
