package main

import (
	"context"
	"errors"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// Order is the job's input.
type Order struct {
	ID    string `json:"order_id" binding:"required"`
	Item  string `json:"item" binding:"required"`
	Cents int    `json:"cents" binding:"gt=0"`
}

func (s *shop) defineCheckout() *once.Job[Order, string] {
	checkout := once.Define("checkout", func(ctx context.Context, order Order) (parcel string, err error) {
		o := s.stepsFor(order)
		if _, err := once.Step(ctx, "reserve", o.reserve, once.InTx(), once.Undo(o.release, once.InTx())); err != nil {
			return "", err // the job is tried again
		}
		if _, err := once.StepOrRecover(ctx, "charge", o.charge, o.find, once.Undo(o.refund, once.RerunOnFailure())); err != nil {
			return "", err
		}
		parcel, err = once.StepOrRecover(ctx, "ship", o.ship, o.find)
		if errors.Is(err, errSoldOut) { // ship returned once.Retryable(errSoldOut): it had no effect
			return "", once.Abort(err) // the charge is refunded, and then the stock is released
		}
		return parcel, err
	})
	return checkout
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
	return call(ctx, s.Provider, "charge", s.order, once.ProviderKey(ctx))
}

func (s steps) refund(ctx context.Context, _ string) error {
	defer s.effect("refund")()
	_, err := call(ctx, s.Provider, "refund", s.order, once.ProviderKey(ctx))
	return err
}

func (s steps) ship(ctx context.Context) (parcel string, err error) {
	defer s.effect("ship")()
	parcel, err = call(ctx, s.Provider, "ship", s.order, once.ProviderKey(ctx))
	if errors.Is(err, errSoldOut) || errors.Is(err, errClosed) {
		return "", once.Retryable(err) // nothing has left the warehouse
	}
	return parcel, err
}

// find asks the provider what became of the step that is in doubt.
func (s steps) find(ctx context.Context) (receipt string, found bool, err error) {
	defer s.effect("look-up")()
	receipt, err = call(ctx, s.Provider, "find", s.order, once.ProviderKey(ctx))
	return receipt, receipt != "", err
}

// effect is for the demo, which has a point on either side of each.
func (s steps) effect(name string) (after func()) {
	s.point(s.order, "before "+name)
	return func() { s.point(s.order, "after "+name) }
}
