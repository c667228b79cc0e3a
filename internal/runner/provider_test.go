package runner_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

// An earlier release, which left the namespace out of provider keys, is played by a store without one.
func TestAStoredRecordKeepsItsProviderKeyInANamespace(t *testing.T) {
	open := func(m *recordtest.Memory, namespace string) once.Store {
		reporter := report.New()
		reporter.Logger = slog.New(slog.DiscardHandler)
		return runner.NewHandle(m, reporter, namespace)
	}
	keyOf := func(t *testing.T, store once.Store, failure error) (key string) {
		_, err := once.Do(t.Context(), store, id, func(ctx context.Context) (bool, error) {
			key = once.ProviderKey(ctx)
			return false, failure
		}, once.RerunOnFailure())
		require.ErrorIs(t, err, failure)
		return key
	}
	noAnswer := errors.New("no answer")

	inMemory(t, "turned away after doubt", func(t *testing.T, m *recordtest.Memory) {
		key := keyOf(t, open(m, ""), noAnswer)
		assert.Equal(t, key, keyOf(t, open(m, "north"), once.Retryable(noAnswer)))
		assert.Equal(t, key, keyOf(t, open(m, "north"), nil))
	})
	inMemory(t, "forgotten", func(t *testing.T, m *recordtest.Memory) {
		key := keyOf(t, open(m, ""), noAnswer)
		require.NoError(t, once.Forget(t.Context(), open(m, "north"), id))
		assert.Equal(t, key, keyOf(t, open(m, "north"), nil))
	})
	inMemory(t, "forgotten while its owner pauses", func(t *testing.T, m *recordtest.Memory) {
		put(t, m, record.Record{Kind: record.KindFunc, State: record.Running}, -time.Second)
		key := stored(t, m).Provider.Key(id)
		require.NoError(t, once.Forget(t.Context(), open(m, "north"), id))
		assert.Equal(t, key, keyOf(t, open(m, "north"), nil))
	})
}
