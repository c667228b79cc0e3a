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
	db    stage.Database
	store *sqlstore.Store
}

func withShop(ctx context.Context, s settings, use func(*shop) error) (err error) {
	shop := &shop{settings: s}
	if shop.db, err = stage.OpenDatabase(s.Database); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.db.Close()) }()
	if shop.store, err = sqlstore.Open(ctx, shop.db.DB); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.store.Close()) }()
	if _, err := shop.db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (name TEXT, amount INTEGER)"); err != nil {
		return err
	}
	return use(shop)
}

func (s *shop) router() http.Handler {
	r, order := gin.New(), by.JSON("order_id")
	// The short lease only keeps the demo brief: it is how long a dead server's request gets 409.
	r.POST("/checkout", idempotency.New(s.store, by.Header("X-User"), idempotency.WithKey(order), idempotency.InSteps(),
		idempotency.WithNote("order", order), idempotency.WithLease(time.Second)), s.checkOut)
	r.Any("/console/*page", gin.WrapH(http.StripPrefix("/console", console.New(s.store, stage.LocalOperator))))
	return r
}

// checkout is one run of the handler.
type checkout struct {
	*shop   `json:"-"`
	c       *gin.Context
	OrderID string `json:"order_id" binding:"required"`
	Amount  int    `json:"amount" binding:"gt=0"`
	did     []string
}

func (s *shop) checkOut(c *gin.Context) {
	run := &checkout{shop: s, c: c}
	if err := c.ShouldBindJSON(run); err != nil {
		c.JSON(http.StatusBadRequest, gin.H{"error": err.Error()})
		return
	}
	var receipt string
	number, err := once.Step(c, "order", run.insertOrder, once.InTx())
	if err == nil {
		stage.Point(c, "between order and charge")
		receipt, err = once.StepOrRecover(c, "charge", run.charge, run.findCharge)
	}
	if err == nil {
		stage.Point(c, "between charge and email")
		_, err = once.Step(c, "email", run.sendReceipt, once.RerunOnFailure())
	}
	stage.Point(c, "before the answer")
	if err != nil {
		c.JSON(http.StatusBadGateway, gin.H{"error": err.Error()})
		return
	}
	c.JSON(http.StatusCreated, gin.H{"number": number, "receipt": receipt, "did": run.did})
}

func (r *checkout) insertOrder(ctx context.Context) (number int64, err error) {
	defer r.effect("order")()
	err = sqlstore.Tx(ctx).QueryRowContext(ctx, "INSERT INTO orders VALUES (?, ?) RETURNING rowid", r.OrderID, r.Amount).Scan(&number)
	return number, err
}

func (r *checkout) charge(ctx context.Context) (receipt string, err error) {
	defer r.effect("charge")()
	return call(ctx, r.Provider, "charge", r.OrderID, once.ProviderKey(ctx))
}

func (r *checkout) findCharge(ctx context.Context) (receipt string, found bool, err error) {
	r.did = append(r.did, "looked up charge")
	receipt, err = call(ctx, r.Provider, "find", r.OrderID, once.ProviderKey(ctx))
	return receipt, receipt != "", err
}

func (r *checkout) sendReceipt(ctx context.Context) (id string, err error) {
	defer r.effect("email")()
	return call(ctx, r.Provider, "email", r.OrderID, "")
}

// effect is for the demo: it notes that a step runs, and has a point on either side.
func (r *checkout) effect(name string) (after func()) {
	r.did = append(r.did, "ran "+name)
	stage.Point(r.c, "before the "+name)
	return func() { stage.Point(r.c, "after the "+name) }
}
