package manual_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

var patiently = once.WithWait(time.Minute)

// work runs the job until the test ends.
func work(t *testing.T, store once.Store, job once.AnyJob) {
	stopped := testkit.Go(func() error { return once.Work(t.Context(), store, job) })
	t.Cleanup(func() { assert.NoError(t, testkit.Receive(t, stopped)) })
}

type jobOrder struct{ ID, Item string }

var errNotShipped = errors.New("the order was not shipped")

func awaitShipping(ctx context.Context, store once.Store, shipping *once.Job[jobOrder, string], order jobOrder) (parcel string, err error) {
	_, err = once.Step(ctx, "start shipping", func(ctx context.Context) (bool, error) {
		return true, shipping.Start(ctx, store, order.ID, order)
	}, once.RerunOnFailure())
	if err == nil {
		parcel, err = once.Step(ctx, "shipped", func(ctx context.Context) (string, error) {
			parcel, err := shipping.Result(ctx, store, order.ID, once.WithWait(time.Second))
			switch {
			case errors.Is(err, once.ErrInProgress):
				return "", once.RetryAfter(time.Minute, err)
			case errors.Is(err, once.ErrAborted):
				return "", once.Reject(errNotShipped)
			}
			return parcel, err
		}, once.ReadOnly())
	}
	if errors.Is(err, errNotShipped) {
		err = once.Abort(err)
	}
	return parcel, err
}

func TestAnOuterJobEndsAsItsInnerOneDoes(t *testing.T) {
	var afterStep func()
	store, charged := testkit.Embedded(t, redis.WithObserver(func(e event.Event) {
		if e.Kind == event.KindStep {
			afterStep()
		}
	})).Records, map[string]bool{}
	shipping := once.Define("shipping", func(_ context.Context, order jobOrder) (string, error) {
		if order.Item == "lamp" {
			return "", once.Abort(errors.New("sold out"))
		}
		return "parcel", nil
	})
	checkout := once.Define("checkout", func(ctx context.Context, order jobOrder) (string, error) {
		charge := func(context.Context) (bool, error) { charged[order.ID] = true; return true, nil }
		refund := func(context.Context, bool) error { charged[order.ID] = false; return nil }
		if _, err := once.Step(ctx, "charge", charge, once.RerunOnFailure(), once.Undo(refund, once.RerunOnFailure())); err != nil {
			return "", err
		}
		return awaitShipping(ctx, store, shipping, order)
	})
	work(t, store, shipping)
	for item, cause := range map[string]error{"book": nil, "lamp": errNotShipped} {
		t.Run(item, func(t *testing.T) {
			newOrder := func(t *testing.T) jobOrder {
				order := jobOrder{rand.Text(), item}
				// Every order must take the same path, so a slow worker may not use up the recipe's wait.
				afterStep = func() { _, _ = shipping.Result(t.Context(), store, order.ID, patiently) }
				return order
			}
			oncetest.CrashEverywhere(t, store, checkout, newOrder, func(t *testing.T, order jobOrder, parcel string, err error) {
				require.ErrorIs(t, err, cause)
				assert.Equal(t, cause == nil, charged[order.ID])
				assert.Equal(t, cause == nil, parcel == "parcel")
			})
		})
	}
}

func TestAnOuterJobWaitsForItsInnerOne(t *testing.T) {
	store := testkit.Embedded(t)
	shipping := once.Define("shipping", func(context.Context, jobOrder) (string, error) { return "parcel", nil })
	checkout := once.Define("checkout", func(ctx context.Context, order jobOrder) (string, error) {
		return awaitShipping(ctx, store.Records, shipping, order)
	})
	_, err := checkout.Do(t.Context(), store.Records, "A-1", jobOrder{ID: "A-1"})
	require.ErrorIs(t, err, once.ErrInProgress)
	found, err := once.Inspect(t.Context(), store.Records, checkout.RecordID("A-1"))
	require.NoError(t, err)
	assert.Equal(t, once.Waiting, found.State)
	assert.Empty(t, store.Log())
}
