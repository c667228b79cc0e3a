package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// Voucher is what the step issue returns.
type Voucher struct {
	Code  string `json:"code"`
	Cents int    `json:"cents"`
}

// defineVoucher has a step and an undo that can neither be looked up nor run again, so a lost reply needs a person.
func (s *shop) defineVoucher() *once.Job[Order, Voucher] {
	return once.Define("voucher", func(ctx context.Context, order Order) (Voucher, error) {
		ask := s.stepsFor(order).ask
		if _, err := once.Step(ctx, "notify", func(ctx context.Context) (string, error) { return ask(ctx, "notify") }, once.NoUndo()); err != nil {
			return Voucher{}, err
		}
		voucher, err := once.Step(ctx, "issue", func(ctx context.Context) (Voucher, error) {
			code, err := ask(ctx, "issue")
			return Voucher{code, order.Cents}, err
		}, once.Undo(func(ctx context.Context, _ Voucher) error {
			_, err := ask(ctx, "revoke")
			return err
		}))
		if err == nil && order.Item == soldOut {
			return Voucher{}, once.Abort(errSoldOut)
		}
		return voucher, err
	})
}

// leaveUnfinished starts a job for each state that the console knows. The one that runs does so until ctx ends.
func leaveUnfinished(ctx context.Context, shop *shop, outside *provider, out io.Writer) error {
	outside.closedFor = map[string]bool{"A-1003": true, "A-1004": true, "A-1005": true}
	for order, action := range map[string]string{"A-1005": "ship", "V-2001": "issue", "V-2002": "revoke"} {
		outside.misbehave(order, script{action: {losesAnswer}})
	}
	shop.point = func(order Order, name string) {
		if order.ID == "A-1006" && name == "before charge" {
			<-ctx.Done()
		}
	}
	unserved := func(name string) *once.Job[Order, bool] {
		return once.Define(name, func(context.Context, Order) (bool, error) { return true, nil })
	}
	sealed, err := sqlstore.Open(ctx, shop.db.DB, sqlstore.WithSecret([]byte(rand.Text()+rand.Text())))
	if err != nil {
		return err
	}
	for _, job := range []struct {
		start           func(context.Context, once.Store, string, Order, ...once.Option) error
		store           once.Store
		name, key, item string
		state           string
	}{
		{shop.checkout.Start, shop.store, "checkout", "A-1001", inStock, "is done"},
		{shop.checkout.Start, shop.store, "checkout", "A-1002", soldOut, "is undone"},
		{shop.checkout.Start, shop.store, "checkout", "A-1003", inStock, "fails while the warehouse is closed"},
		{shop.checkout.Start, shop.store, "checkout", "A-1004", inStock, "fails too"},
		{shop.checkout.Start, shop.store, "checkout", "A-1005", inStock, "fails, may have shipped, and cannot be cancelled"},
		{shop.checkout.Start, shop.store, "checkout", "A-1006", inStock, "is running"},
		{shop.voucher.Start, shop.store, "voucher", "V-2001", inStock, "has a step in doubt"},
		{shop.voucher.Start, shop.store, "voucher", "V-2002", soldOut, "has an undo in doubt"},
		{unserved("invoice").Start, shop.store, "invoice", "I-3001", inStock, "is due, and no worker serves it"},
		{unserved("gift").Start, sealed, "gift", "G-4001", inStock, "is sealed under a secret that this server lacks"},
	} {
		err = errors.Join(err, job.start(ctx, job.store, job.key, Order{ID: job.key, Item: job.item, Cents: 2500}))
		fmt.Fprintf(out, "%-9s %s  %s\n", job.name, job.key, job.state)
	}
	fmt.Fprintf(out, `
Ask the provider what it has under a provider key, and end its warehouse's outage:

  curl '%[1]s/?key=PROVIDER_KEY'
  curl -X POST '%[1]s/?action=open'

`, shop.Provider)
	return errors.Join(err, sealed.Close())
}
