package manual_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func cronJob(store once.Store, send func(context.Context, time.Time) (int, error)) (*once.Job[time.Time, int], func(context.Context, time.Time) error) {
	report := once.Define("billing.report", func(ctx context.Context, due time.Time) (int, error) {
		return once.Step(ctx, "send", func(ctx context.Context) (int, error) { return send(ctx, due) }, once.RerunOnFailure())
	})
	onTick := func(ctx context.Context, due time.Time) error { // every host's scheduler calls this
		return report.Start(ctx, store, due.UTC().Format(time.RFC3339), due.UTC())
	}
	return report, onTick
}

func TestTheCronRecipeRunsOnOneHost(t *testing.T) {
	store, due, runs := testkit.Embedded(t).Records, time.Now().Truncate(time.Hour), make(chan time.Time, 11)
	report, onTick := cronJob(store, func(_ context.Context, due time.Time) (int, error) { runs <- due; return 0, nil })
	require.NoError(t, errors.Join(testkit.Crowd(10, func(host int) error {
		return onTick(t.Context(), due.In(time.FixedZone("", host*3600)))
	})...))

	ctx, stop := context.WithCancel(t.Context())
	stopped := testkit.Go(func() error { return once.Work(ctx, store, report) })
	assert.WithinDuration(t, due, testkit.Receive(t, runs), 0)
	stop()
	require.NoError(t, testkit.Receive(t, stopped))

	require.NoError(t, onTick(t.Context(), due), "a host that is late")
	found, err := once.Inspect(t.Context(), store, report.RecordID(due.UTC().Format(time.RFC3339)))
	require.NoError(t, err)
	assert.Equal(t, once.Done, found.State)
	assert.Empty(t, runs)
}

func TestTheCronRecipeLosesNoRunToACrash(t *testing.T) {
	store, due, sent := testkit.Embedded(t).Records, time.Unix(0, 0), map[int64]bool{}
	report, _ := cronJob(store, func(_ context.Context, due time.Time) (int, error) { sent[due.Unix()] = true; return 0, nil })
	nextRun := func(*testing.T) time.Time { due = due.Add(time.Hour); return due }
	oncetest.CrashEverywhere(t, store, report, nextRun, func(t *testing.T, due time.Time, _ int, err error) {
		require.NoError(t, err)
		assert.True(t, sent[due.Unix()])
	})
}
