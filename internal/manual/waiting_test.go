package manual_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func remindLater(ctx context.Context, store once.Store, reminder *once.Job[string, bool], id string) (err error) {
	_, err = once.Step(ctx, "remind", func(ctx context.Context) (bool, error) {
		return true, reminder.Start(ctx, store, id, id, once.WithDelay(24*time.Hour))
	}, once.RerunOnFailure(), once.NoUndo())
	return err
}

func TestTheReminderIsDueAfterADay(t *testing.T) {
	store := testkit.Embedded(t).Records
	reminder := once.Define("reminder", func(context.Context, string) (bool, error) { return true, nil })
	checkout := once.Define("checkout", func(ctx context.Context, payment string) (bool, error) {
		if err := remindLater(ctx, store, reminder, payment); err != nil {
			return false, err
		}
		return false, once.RetryAfter(time.Hour, errors.New("the bank has not decided"))
	})
	_, err := checkout.Do(t.Context(), store, "A-1", "pay_1")
	require.ErrorIs(t, err, once.ErrInProgress)

	found, err := once.Inspect(t.Context(), store, reminder.RecordID("pay_1"))
	require.NoError(t, err)
	assert.Equal(t, once.Waiting, found.State)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), found.Due, time.Minute)
	assert.NoError(t, once.Cancel(t.Context(), store, checkout.RecordID("A-1")), "the step keeps nobody from cancelling")
}
