package manual_test

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

type jobOrder struct{ ID string }

type orderJob = *once.Job[jobOrder, string]

func runWorkers(ctx context.Context, store once.Store, checkout, email orderJob) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return once.Work(ctx, store, checkout, email)
}

func checkOutNow(ctx context.Context, store once.Store, checkout orderJob, order jobOrder) (string, error) {
	parcel, err := checkout.Do(ctx, store, order.ID, order)
	switch {
	case errors.Is(err, once.ErrAborted):
		return "not sold, and all is undone", nil
	case errors.Is(err, once.ErrInProgress):
		return "on its way", nil // the workers go on
	}
	return parcel, err
}

func saveAndEmail(ctx context.Context, store once.Store, email orderJob, order jobOrder) error {
	_, err := once.Do(ctx, store, "order:"+order.ID, func(ctx context.Context) (bool, error) {
		if _, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO orders VALUES ($1)", order.ID); err != nil {
			return false, err
		}
		return true, email.Start(ctx, store, order.ID, order)
	}, once.InTx())
	return err
}

func cancelOrder(ctx context.Context, store once.Store, checkout orderJob, order jobOrder) error {
	err := once.Cancel(ctx, store, checkout.RecordID(order.ID))
	return err
}

func TestTheCallsOfThePageOnJobs(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, 4)
	store, order, did := sqltest.Open(t, db).Records, jobOrder{"A-1"}, make(chan string, 2)
	d.Exec(t, db, "CREATE TABLE orders (id TEXT)")
	email := once.Define("email", func(context.Context, jobOrder) (string, error) { did <- "email"; return "", nil })
	checkout := once.Define("checkout", func(ctx context.Context, _ jobOrder) (string, error) {
		_, err := once.Step(ctx, "charge", func(context.Context) (string, error) { return "receipt", nil },
			once.Undo(func(context.Context, string) error { did <- "refund"; return nil }))
		return "", errors.Join(err, errNotSent)
	})

	answer, err := checkOutNow(t.Context(), store, checkout, order)
	require.NoError(t, err)
	assert.Equal(t, "on its way", answer)
	require.NoError(t, cancelOrder(t.Context(), store, checkout, order))
	require.NoError(t, saveAndEmail(t.Context(), store, email, order))

	ctx, stop := context.WithCancel(t.Context())
	stopped := testkit.Go(func() error { return runWorkers(ctx, store, checkout, email) })
	assert.ElementsMatch(t, []string{"email", "refund"}, []string{testkit.Receive(t, did), testkit.Receive(t, did)})
	stop()
	require.NoError(t, testkit.Receive(t, stopped))

	answer, err = checkOutNow(t.Context(), store, checkout, order)
	require.NoError(t, err)
	assert.Equal(t, "not sold, and all is undone", answer)
}
