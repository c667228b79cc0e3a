package operator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func surveysEveryRecord(t *testing.T, store once.Store) {
	ctx, records := t.Context(), operator.On(runner.Of(store))
	var ids []string
	for i := range 40 {
		ids = append(ids, fmt.Sprint("k", i))
		_, _ = once.Do(ctx, store, ids[i], func(context.Context) (int, error) { return 0, assert.AnError })
	}
	var listed []string
	for from, more := "", true; more; more = from != "" {
		some, next, err := records.Backend.(record.Surveyor).ListSome(ctx, from, 7)
		require.NoError(t, err)
		listed, from = append(listed, some...), next
	}
	assert.ElementsMatch(t, ids, listed)

	// A running record has its steps apart from it, some of them large.
	_, err := once.Do(ctx, store, "steps", func(ctx context.Context) (int, error) {
		for i, size := range []int{10, 2000, 100_000} {
			_, _ = once.Step(ctx, fmt.Sprint(size), func(context.Context) (string, error) { return strings.Repeat("x", size), nil })
			found, err := records.FindAll(ctx, []string{"steps", "k1", "nothing"})
			require.NoError(t, err)
			require.Len(t, found, 2)
			at := map[bool]int{true: 0, false: 1}[found[0].ID == "steps"]
			assert.Equal(t, []any{"running", i + 1}, []any{found[at].Status(), len(found[at].Steps)})
		}
		return 0, nil
	}, once.InSteps())
	require.NoError(t, err)
}

func TestASurveyComesToEveryRecord(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Place) { surveysEveryRecord(t, p.Records) })
	sqltest.Each(t, "^pgx$", func(t *testing.T, d sqltest.Database) { surveysEveryRecord(t, sqltest.OnSQL(t, d).Records) })
	t.Run("Cluster", func(t *testing.T) {
		surveysEveryRecord(t, testkit.Open(t, redistest.StartCluster(t, false).URL(), redis.WithTimeout(redistest.Patience)).Records)
	})
	t.Run("without SSCAN", func(t *testing.T) {
		r := testkit.Real(t)
		r.Server.Do("acl", "setuser", "default", "-sscan")
		surveysEveryRecord(t, r.Records)
	})
}

func TestTryingNowEndsTheWaitAfterACrash(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Place) {
		store := operator.On(runner.Of(p.Records))
		crashed := &record.Record{
			Owner: "0294qGruSAGD0triCZwkZA", State: record.Running, Kind: record.KindFunc, Mode: record.InSteps, Started: time.Now(), Attempts: 21,
			Job: &record.Job{Name: "pay", Input: "1", Failures: 20, Retention: time.Hour}, TTL: time.Hour, DoubtRetention: time.Hour,
		}
		_, _, err := store.SwapDue(t.Context(), "job:pay:k", nil, crashed, time.Hour)
		require.NoError(t, err)
		tried, more, err := store.TryAllNow(t.Context(), "pay", time.Minute, func(string) {})
		assert.Equal(t, []any{1, false, nil}, []any{tried, more, err})
		found, err := store.Read(t.Context(), "job:pay:k")
		require.NoError(t, err)
		assert.Equal(t, []any{time.Duration(0), record.JobFailing}, []any{found.DueIn(), found.Condition()})
	})
}
