package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// Order is the job's input. A repeat must give the same, so it holds no time and no request's id.
type Order struct {
	ID, Item, Method string
	Cents            int
}

// whileRemembered lets a call in doubt run again for as long as the provider surely knows its key, which is a day.
var whileRemembered = once.RerunWithin(23 * time.Hour)

// The console shows these texts, so each names its cause.
var (
	errUnpaid  = errors.New("the order was not paid")
	errOverdue = fmt.Errorf("%w in time", errUnpaid)
	errFailed  = fmt.Errorf("%w: the bank reports that the payment has failed", errUnpaid)
)

// steps has the job's dependencies and its input.
type steps struct {
	*shop
	order Order
}

func (s *shop) checkOut(ctx context.Context, order Order) (parcel string, err error) {
	o := steps{s, order}
	if _, err := once.Step(ctx, "reserve", o.reserve, once.InTx(), once.Undo(o.release, once.InTx())); err != nil {
		return "", err
	}
	id, err := once.StepOrRecover(ctx, "charge", o.charge, o.findPayment, whileRemembered,
		once.Undo(o.takeBack, once.RerunOnFailure(), once.Independent()))
	if err == nil {
		_, err = once.Step(ctx, "paid", o.decided(id), once.ReadOnly())
	}
	if err == nil {
		parcel, err = once.StepOrRecover(ctx, "ship", o.ship, o.findParcel, whileRemembered)
	}
	if errors.Is(err, errUnpaid) || errors.Is(err, errSoldOut) {
		err = once.Abort(err)
	}
	return parcel, err
}

func (o steps) reserve(ctx context.Context) (units int, err error) { return 1, o.moveStock(ctx, -1) }

func (o steps) release(ctx context.Context, units int) error { return o.moveStock(ctx, units) }

func (o steps) moveStock(ctx context.Context, units int) error {
	_, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO stock_moves VALUES (?, ?, ?)", o.order.ID, o.order.Item, units)
	return err
}

// charge is done once the bank has accepted the payment, though it may decide days later.
func (o steps) charge(ctx context.Context) (id string, err error) {
	id, err = o.bank.Charge(ctx, once.ProviderKey(ctx), o.order)
	return id, mark(err)
}

func (o steps) findPayment(ctx context.Context) (id string, found bool, err error) {
	id, found, err = o.bank.Find(ctx, once.ProviderKey(ctx))
	return id, found, mark(err)
}

func (o steps) decided(id string) func(context.Context) (Payment, error) {
	return func(ctx context.Context) (Payment, error) {
		payment, err := o.bank.Get(ctx, id)
		left := time.Until(payment.Created.Add(o.payWithin))
		switch {
		case err != nil, payment.Status == paid:
			return payment, err
		case payment.Status != pending:
			return payment, once.Reject(errFailed)
		case left <= 0:
			return payment, once.Reject(errOverdue)
		}
		return payment, once.RetryAfter(min(o.askEvery, left), nil)
	}
}

// takeBack reads the payment first, so it is safe to repeat.
func (o steps) takeBack(ctx context.Context, id string) error {
	payment, err := o.bank.Get(ctx, id)
	switch {
	case err != nil:
		return once.Retryable(err)
	case payment.Status == pending:
		err = o.bank.Withdraw(ctx, id)
	case payment.Status == paid:
		err = o.bank.Refund(ctx, once.ProviderKey(ctx), id)
	}
	if errors.Is(err, errUnderWay) { // too late to withdraw, and too early to refund
		return once.RetryAfter(o.askEvery, err)
	}
	return mark(err)
}

func (o steps) ship(ctx context.Context) (parcel string, err error) {
	parcel, err = o.warehouse.Ship(ctx, once.ProviderKey(ctx), o.order)
	return parcel, mark(err)
}

func (o steps) findParcel(ctx context.Context) (parcel string, found bool, err error) {
	parcel, found, err = o.warehouse.Find(ctx, once.ProviderKey(ctx))
	return parcel, found, mark(err)
}

// mark tells ginonce how a call to a provider ended.
func mark(err error) error {
	switch {
	case errors.Is(err, errDeclined):
		return once.Reject(fmt.Errorf("%w: %w", errUnpaid, err))
	case errors.Is(err, errSoldOut):
		return once.Reject(err)
	case errors.Is(err, errBusy):
		return once.Retryable(err) // this call did nothing, though an earlier one may have
	}
	return err // any other error leaves the step in doubt
}
