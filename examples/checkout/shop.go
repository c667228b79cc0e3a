package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

type shop struct {
	settings
	db       stage.Database
	store    *sqlstore.Store
	checkout *once.Job[Order, string]
	voucher  *once.Job[Order, Voucher]
	point    func(order Order, name string) // the demo's
}

func withShop(ctx context.Context, s settings, use func(*shop) error) (err error) {
	shop := &shop{settings: s, point: func(Order, string) {}}
	shop.checkout, shop.voucher = shop.defineCheckout(), shop.defineVoucher()
	if shop.db, err = stage.OpenDatabase(s.Database); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.db.Close()) }()
	if shop.store, err = sqlstore.Open(ctx, shop.db.DB); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.store.Close()) }()
	if _, err := shop.db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS stock_moves (order_id TEXT, item TEXT, units INTEGER)"); err != nil {
		return err
	}
	return use(shop)
}

func (s *shop) router() http.Handler {
	r := gin.New()
	// The short lease only keeps the demo brief: it is how long a dead server keeps its job.
	r.POST("/checkout", idempotency.New(s.store, by.Header("X-User"), idempotency.InSteps(),
		idempotency.WithNote("order", by.JSON("order_id")), idempotency.WithLease(time.Second)), s.checkOut)
	r.Any("/console/*page", gin.WrapH(http.StripPrefix("/console", console.New(s.store, stage.LocalOperator))))
	return r
}

func (s *shop) checkOut(c *gin.Context) {
	var order Order
	if err := c.ShouldBindJSON(&order); err != nil {
		c.JSON(http.StatusBadRequest, gin.H{"error": err.Error()})
		return
	}
	defer s.point(order, "before the answer")
	parcel, err := s.checkout.Run(c, order)
	switch {
	case errors.Is(err, once.ErrAborted): // all is undone
		c.JSON(http.StatusGone, gin.H{"error": err.Error()})
	case err != nil: // the workers go on, and a retry gets their ending
		c.JSON(http.StatusBadGateway, gin.H{"error": err.Error()})
	default:
		c.JSON(http.StatusCreated, gin.H{"parcel": parcel})
	}
}

// work runs the shop's jobs until stop, which waits for the steps under way.
func (s *shop) work(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- once.Work(ctx, s.store, s.checkout, s.voucher) }()
	return func() error {
		cancel()
		return <-stopped
	}
}
