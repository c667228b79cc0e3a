package once_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// It counts the whole process's memory, so it runs beside no other test.
func TestARefusalDoesNotFetchTheResults(t *testing.T) {
	const duplicates, steps = 50, 7
	check := func(t *testing.T, store once.Store) {
		large := func(context.Context) (string, error) { return strings.Repeat("x", 1_000_000), nil }
		refusals := func(want error, opts ...once.Option) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range duplicates {
				_, err := once.Do(t.Context(), store, "k", large, opts...)
				require.ErrorIs(t, err, want)
			}
			runtime.ReadMemStats(&after)
			assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/duplicates, uint64(200<<10))
		}
		_, err := once.Do(t.Context(), store, "k", func(ctx context.Context) (result string, err error) {
			for i := 0; i < steps && err == nil; i++ {
				result, err = once.Step(ctx, fmt.Sprint(i), large)
			}
			refusals(once.ErrInProgress, once.InSteps())
			return result, err
		}, once.InSteps())
		require.NoError(t, err)
		refusals(once.ErrMismatch, once.WithFingerprint("another"))
		replayed, err := once.Do(t.Context(), store, "k", large)
		require.NoError(t, err)
		assert.Len(t, replayed, 1_000_000)
	}
	t.Run("Redis", func(t *testing.T) { check(t, testkit.Real(t).Records) })
	for _, name := range []string{"SQLite", "PostgreSQL", "MariaDB"} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, "^"+name+"$", func(t *testing.T, d sqltest.Database) { check(t, sqltest.Open(t, d.Connect(t, 4)).Records) })
		})
	}
}
