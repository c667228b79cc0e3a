package main

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// Order is the job's input.
type Order struct {
	ID    string `json:"order_id" binding:"required"`
	Item  string `json:"item" binding:"required"`
	Cents int    `json:"cents" binding:"gt=0"`
}

// whileRemembered lets a call in doubt run again for as long as the provider surely knows its key, which is a day.
var whileRemembered = once.RerunWithin(23 * time.Hour)

func (s *shop) defineCheckout() *once.Job[Order, string] {
	return once.Define("checkout", func(ctx context.Context, order Order) (parcel string, err error) {
		o := s.stepsFor(order)
		_, err = once.Step(ctx, "reserve", o.reserve, once.InTx(), once.Undo(o.release, once.InTx()))
		if err == nil {
			_, err = once.StepOrRecover(ctx, "charge", o.charge, o.find, whileRemembered, once.Undo(o.refund, whileRemembered))
		}
		if err == nil {
			parcel, err = once.StepOrRecover(ctx, "ship", o.ship, o.find, whileRemembered)
		}
		if errors.Is(err, errDeclined) || errors.Is(err, errSoldOut) {
			return "", once.Abort(err) // any charge is refunded, and then the stock is released
		}
		return parcel, err // after any other error, the job is tried again
	})
}

// steps are the effects of one order.
type steps struct {
	*shop
	order Order
}

func (s *shop) stepsFor(order Order) steps { return steps{s, order} }

func (s steps) reserve(ctx context.Context) (units int, err error) {
	defer s.effect("reserve")()
	return 1, s.moveStock(ctx, -1)
}

func (s steps) release(ctx context.Context, units int) error {
	defer s.effect("release")()
	return s.moveStock(ctx, units)
}

func (s steps) moveStock(ctx context.Context, units int) error {
	_, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO stock_moves VALUES (?, ?, ?)", s.order.ID, s.order.Item, units)
	return err
}

func (s steps) charge(ctx context.Context) (receipt string, err error) {
	defer s.effect("charge")()
	return s.ask(ctx, "charge")
}

func (s steps) refund(ctx context.Context, _ string) error {
	defer s.effect("refund")()
	_, err := s.ask(ctx, "refund")
	return err
}

func (s steps) ship(ctx context.Context) (parcel string, err error) {
	defer s.effect("ship")()
	return s.ask(ctx, "ship")
}

// find asks the provider what became of the step that is in doubt. It may find a decline, too.
func (s steps) find(ctx context.Context) (receipt string, found bool, err error) {
	defer s.effect("look-up")()
	receipt, err = s.ask(ctx, "find")
	return receipt, receipt != "", err
}

// ask calls the provider under the step's provider key, and tells ginonce how the call ended.
func (s steps) ask(ctx context.Context, action string) (receipt string, err error) {
	receipt, err = call(ctx, s.Provider, action, s.order, once.ProviderKey(ctx))
	switch {
	case errors.Is(err, errDeclined), errors.Is(err, errSoldOut):
		return "", once.Reject(err) // the provider's final no
	case errors.Is(err, errBusy):
		return "", once.Retryable(err) // this call did nothing, though an earlier one may have
	}
	return receipt, err // any other error leaves the step in doubt
}

// effect is for the demo, which has a point on either side of each.
func (s steps) effect(name string) (after func()) {
	s.point(s.order, "before "+name)
	return func() { s.point(s.order, "after "+name) }
}
