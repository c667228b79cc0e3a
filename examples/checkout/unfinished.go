package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// Voucher is what the step issue returns.
type Voucher struct {
	Code  string `json:"code"`
	Cents int    `json:"cents"`
}

// defineVoucher has a step and an undo that can neither be looked up nor run again, so a lost reply needs a person.
func defineVoucher(outside *standIn) *once.Job[Order, Voucher] {
	return once.Define("voucher", func(ctx context.Context, order Order) (Voucher, error) {
		ask := func(ctx context.Context, call string) (string, error) {
			return outside.receive(call, once.ProviderKey(ctx), func() entry { return entry{order: order, receipt: newReceipt()} })
		}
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
func leaveUnfinished(ctx context.Context, s *site, out io.Writer) error {
	s.outside.closeFor("A-1003", "A-1004")
	for order, unanswered := range map[string]string{"A-1005": "ship", "V-2001": "issue", "V-2002": "revoke"} {
		var first sync.Once
		s.outside.setHook(order, func(call string) (err error) {
			if call == unanswered {
				first.Do(func() {
					s.outside.closeFor(order)
					err = errors.New("the provider did not answer in time")
				})
			}
			return err
		})
	}
	s.outside.setHook("A-1006", func(string) error {
		<-ctx.Done()
		return nil
	})
	unserved := func(name string) *once.Job[Order, bool] {
		return once.Define(name, func(context.Context, Order) (bool, error) { return true, nil })
	}
	sealed, err := sqlstore.Open(ctx, s.db, sqlstore.WithSecret([]byte(rand.Text()+rand.Text())))
	if err != nil {
		return err
	}
	for _, job := range []struct {
		start           func(context.Context, once.Store, string, Order, ...once.Option) error
		store           once.Store
		name, key, item string
		state           string
	}{
		{s.checkout.Start, s.store, "checkout", "A-1001", inStock, "is done"},
		{s.checkout.Start, s.store, "checkout", "A-1002", soldOut, "is undone"},
		{s.checkout.Start, s.store, "checkout", "A-1003", inStock, "fails while the warehouse is closed"},
		{s.checkout.Start, s.store, "checkout", "A-1004", inStock, "fails too"},
		{s.checkout.Start, s.store, "checkout", "A-1005", inStock, "fails, may have shipped, and cannot be cancelled"},
		{s.checkout.Start, s.store, "checkout", "A-1006", inStock, "is running"},
		{s.checkout.Start, s.store, "checkout", "A-1007", inStock, "waits for the bank"},
		{s.voucher.Start, s.store, "voucher", "V-2001", inStock, "has a step in doubt"},
		{s.voucher.Start, s.store, "voucher", "V-2002", soldOut, "has an undo in doubt"},
		{unserved("invoice").Start, s.store, "invoice", "I-3001", inStock, "is due, and no worker serves it"},
		{unserved("gift").Start, sealed, "gift", "G-4001", inStock, "is sealed under a secret that this server lacks"},
	} {
		order := Order{ID: job.key, Item: job.item, Method: card, Cents: 2500}
		if job.key == "A-1007" {
			order.Method = transfer
		}
		err = errors.Join(err, job.start(ctx, job.store, job.key, order))
		fmt.Fprintf(out, "%-9s %s  %s\n", job.name, job.key, job.state)
	}
	fmt.Fprintf(out, `
Ask the provider what it has under a provider key, and end its warehouse's outage:

  curl '%[1]s/provider/find?key=PROVIDER_KEY'
  curl -X POST '%[1]s/provider/open'

`, s.url)
	return errors.Join(err, sealed.Close())
}
