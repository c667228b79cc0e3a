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
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func listsEveryRecord(t *testing.T, store once.Store) {
	ctx, records := t.Context(), operator.On(runner.Of(store))
	var ids []string
	for i := range 40 {
		ids = append(ids, fmt.Sprint("k", i))
		_, _ = once.Do(ctx, store, ids[i], func(context.Context) (int, error) { return 0, assert.AnError })
	}
	assert.ElementsMatch(t, ids, recordtest.Listed(t, records.Backend))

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

func TestAListingComesToEveryRecord(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) { listsEveryRecord(t, p.Records) })
	sqltest.Each(t, "^pgx$", func(t *testing.T, d sqltest.Database) { listsEveryRecord(t, sqltest.OnSQL(t, d).Records) })
	t.Run("Cluster", func(t *testing.T) {
		listsEveryRecord(t, testkit.Open(t, redistest.StartCluster(t, false).URL(), testkit.Patient).Records)
	})
	t.Run("without SSCAN", func(t *testing.T) {
		r := testkit.Real(t)
		r.Server.Do("acl", "setuser", "default", "-sscan")
		listsEveryRecord(t, r.Records)
	})
}

func TestPagesHaveEachRecordOnceWhetherIndexedOrNot(t *testing.T) {
	const unindexed, indexed = operator.PageSize + 50, operator.PageSize + 200
	ctx, r := t.Context(), testkit.Real(t)
	records := operator.On(runner.Of(r.Records))
	leaveInDoubt := func(prefix string, n int) {
		for i := range n {
			_, _ = once.Do(ctx, r.Records, fmt.Sprint(prefix, i), func(context.Context) (int, error) { return 0, assert.AnError })
		}
	}
	leaveInDoubt("unindexed", unindexed)
	require.EqualValues(t, 1, r.Client.Del(ctx, r.Client.Keys(ctx, "*"+engine.IndexSpace+"*").Val()...).Val())
	leaveInDoubt("indexed", indexed)

	doubts, err := records.InDoubt(ctx)
	require.NoError(t, err)
	assert.Equal(t, unindexed+indexed, len(doubts), "InDoubt waits for no scan in the background")

	var pages []operator.Page
	redistest.Await(t, "the scan ends", func() bool {
		pages = nil
		for page, err := range records.Pages(ctx, "") {
			require.NoError(t, err)
			pages = append(pages, page)
		}
		return !pages[len(pages)-1].Partial
	})
	total, distinct := 0, map[string]bool{}
	for _, page := range pages {
		for _, e := range page.Entries {
			total, distinct[e.ID] = total+1, true
		}
	}
	assert.Equal(t, []int{unindexed + indexed, unindexed + indexed}, []int{total, len(distinct)})
	assert.NotEmpty(t, pages[0].Next)
	assert.True(t, pages[len(pages)-2].Partial, "more of what the index lacks is to come")
}

func TestTryingNowEndsTheWaitAfterACrash(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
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
