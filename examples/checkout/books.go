package main

import (
	"context"

	"github.com/ginonce/ginonce/component/once"
)

// books are what an order has left behind: units out of stock, money taken and parcels sent.
type books struct{ units, cents, parcels int }

func booksOf(ctx context.Context, shop *shop, outside *provider, order Order) (b books, err error) {
	err = shop.db.QueryRowContext(ctx, "SELECT -coalesce(sum(units), 0) FROM stock_moves WHERE order_id = ?", order.ID).Scan(&b.units)
	outside.mu.Lock()
	defer outside.mu.Unlock()
	b.cents, b.parcels = outside.cents[order.ID], outside.parcels[order.ID]
	return b, err
}

// balanced returns the books that an order must leave: all or nothing.
func balanced(order Order, ending once.State) books {
	if ending == once.Aborted {
		return books{}
	}
	return books{units: 1, cents: order.Cents, parcels: 1}
}
