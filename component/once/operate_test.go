package once_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestAnOperatorSettlesDoubt(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx, store := t.Context(), r.Records
		_, err := once.Inspect(ctx, store, "k")
		require.ErrorIs(t, err, once.ErrNotFound)
		require.ErrorIs(t, once.Settle(ctx, store, "k", "x"), once.ErrNotFound)
		require.NoError(t, once.Forget(ctx, store, "k"))

		for range 2 {
			_, _ = do(t, r.Store, fails(errDeclined), once.RerunOnFailure(), once.WithFingerprint("input"))
		}
		found, err := once.Inspect(ctx, store, "k")
		require.NoError(t, err)
		host, _ := os.Hostname()
		assert.Equal(t, once.Record{
			Key: "k", State: once.InDoubt, Attempts: 2, Host: host[:min(len(host), 48)], Failure: errDeclined.Error(),
			ProviderKey: found.ProviderKey, Started: found.Started, Age: found.Age, Expires: found.Expires,
		}, found)
		assert.WithinDuration(t, time.Now().Add(-found.Age), found.Started, time.Minute)
		assert.WithinDuration(t, time.Now().Add(30*24*time.Hour), found.Expires, time.Minute)

		require.NoError(t, once.Settle(ctx, store, "k", "by hand"))
		require.NoError(t, once.Settle(ctx, store, "k", "by hand"))
		require.ErrorIs(t, once.Settle(ctx, store, "k", "otherwise"), once.ErrSettled)
		assert.Equal(t, "by hand", outcome(do(t, r.Store, never(t), once.WithFingerprint("input"))))

		require.NoError(t, once.Forget(ctx, store, "k"))
		assert.Equal(t, "afresh", outcome(do(t, r.Store, returns("afresh"))))
	})
}

func TestAnUnreadableResultIsCorrectedThoughItsReplayWritesNothing(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx, store := t.Context(), r.Records
		_, _ = once.Do(ctx, store, "k", doubtful[string])
		require.NoError(t, once.Settle(ctx, store, "k", "of the old type"))
		settled := r.Get(recordKey)

		// A deploy changes the result's type.
		require.ErrorIs(t, errorOf(once.Do(ctx, store, "k", doubtful[parcel])), once.ErrResultUnreadable)
		assert.Equal(t, settled, r.Get(recordKey))
		assert.Equal(t, 1, r.Logged("an operator's result cannot be read"))

		var winners []string
		for i, err := range testkit.Crowd(4, func(i int) error { return once.Settle(ctx, store, "k", parcel{ID: fmt.Sprint(i)}) }) {
			if err == nil {
				winners = append(winners, fmt.Sprint(i))
			} else {
				require.ErrorIs(t, err, once.ErrSettled)
			}
		}
		require.Len(t, winners, 1)
		corrected, err := once.Do(ctx, store, "k", doubtful[parcel])
		require.NoError(t, err)
		assert.Equal(t, winners[0], corrected.ID)

		require.NoError(t, errorOf(once.Do(ctx, store, "own", returns("by the work"))))
		require.ErrorIs(t, once.Settle(ctx, store, "own", parcel{ID: "a"}), once.ErrSettled)
	})
}

func TestAnOperatorDoesNotDisturbARunningJob(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx, store := t.Context(), r.Records
		gate, done := begin(t, r.Store)
		found, err := once.Inspect(ctx, store, "k")
		require.NoError(t, err)
		assert.Equal(t, once.Running, found.State)
		require.ErrorIs(t, once.Settle(ctx, store, "k", "x"), once.ErrInProgress)
		require.ErrorIs(t, once.Forget(ctx, store, "k"), once.ErrInProgress)
		doubts, err := once.ListInDoubt(ctx, store)
		require.NoError(t, err)
		assert.Empty(t, doubts)
		gate.Open()
		testkit.Receive(t, done)
		assert.Equal(t, "late", outcome(do(t, r.Store, never(t))))
	})
}

func TestALateOwnerDoesNotOverruleTheOperator(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		gate, done := stall(t, r)
		doubts, err := once.ListInDoubt(t.Context(), r.Records)
		require.NoError(t, err)
		require.Len(t, doubts, 1)
		assert.Contains(t, doubts[0].Failure, "lease ran out")
		require.NoError(t, once.Settle(t.Context(), r.Records, doubts[0].Key, "by hand"))
		gate.Open()
		testkit.Receive(t, done)
		assert.Equal(t, "by hand", outcome(do(t, r.Store, never(t))))
	})
}

func TestACorruptRecordIsAnErrorNeverASecondRun(t *testing.T) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		ctx, store := t.Context(), r.Store.Store
		_, _ = do(t, r.Store, returns("first"))
		sound := r.Get(recordKey)
		for _, damaged := range []string{"", "garbage", sound[:len(sound)-1], sound[:30], sound[:25] + "u" + sound[26:], "9" + sound[1:]} {
			r.Client.Set(ctx, recordKey, damaged, time.Hour)
			assert.Contains(t, outcome(do(t, r.Store, never(t), once.RerunOnFailure())), "unreadable")
			doubts, err := once.ListInDoubt(ctx, store)
			require.NoError(t, err)
			if !strings.HasPrefix(damaged, sound[:27]) { // the list reads no further than "done"
				require.Len(t, doubts, 1, damaged)
				assert.Equal(t, once.Record{Key: "k", State: once.Unreadable, Failure: doubts[0].Failure}, doubts[0], damaged)
				assert.Contains(t, doubts[0].Failure, "unreadable")
			}
			if err := once.Forget(ctx, store, "k"); damaged != "" && damaged[0] == '9' {
				require.ErrorContains(t, err, "unknown format version")
			} else {
				require.NoError(t, err)
				assert.Empty(t, r.Keys())
			}
		}
		r.Client.Del(ctx, recordKey)
		r.Client.HSet(ctx, recordKey, "not", "a string")
		assert.Contains(t, outcome(do(t, r.Store, never(t))), "unreadable")
	})
}

func TestListInDoubtOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	store := testkit.Open(t, cluster.URL(), redis.WithPrefix("a[*]:"), testkit.Patient)
	neighbour := testkit.Open(t, cluster.URL(), redis.WithPrefix("a*:"))
	_, _ = do(t, neighbour, fails(errDeclined))
	testkit.Crowd(40, func(caller int) string { // all 4,000 at once could be refused as overload
		for i := range 99 {
			_, _ = once.Do(t.Context(), store.Store, fmt.Sprint(caller, " ", i), returns("done"))
		}
		return outcome(once.Do(t.Context(), store.Store, fmt.Sprint(caller), fails(errDeclined)))
	})
	doubts, err := once.ListInDoubt(t.Context(), store.Store)
	require.NoError(t, err)
	assert.Len(t, doubts, 40)
	assert.True(t, slices.IsSortedFunc(doubts, func(a, b once.Record) int { return a.Started.Compare(b.Started) }))
}

func TestAResentResultDoesNotUndoAForget(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	operator := testkit.Open(t, r.URL)
	proxy.LoseReply("the-result", func() { assert.NoError(t, once.Forget(t.Context(), operator.Store, "k")) })
	assert.Equal(t, "the-result", outcome(do(t, r.Store, returns("the-result"))))
	_, err := once.Inspect(t.Context(), operator.Store, "k")
	require.ErrorIs(t, err, once.ErrNotFound)
	assert.Equal(t, "afresh", outcome(do(t, operator, returns("afresh"))))
	assert.Empty(t, r.Log())
}
