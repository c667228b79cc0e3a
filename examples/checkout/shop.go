package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
)

// The warehouse finds that it has no lamp only when it comes to ship one.
const inStock, soldOut = "book", "lamp"

var prices = map[string]int{inStock: 100, soldOut: 2500}

// terms say how long a customer has to pay, and how often the bank is asked in case its webhook is lost.
type terms struct{ payWithin, askEvery time.Duration }

var usualTerms = terms{payWithin: 6 * 24 * time.Hour, askEvery: time.Hour}

type shop struct {
	terms
	store     once.Store
	bank      Bank
	warehouse Warehouse
	checkout  *once.Job[Order, string]
}

func newShop(store once.Store, bank Bank, warehouse Warehouse, t terms) *shop {
	s := &shop{terms: t, store: store, bank: bank, warehouse: warehouse}
	s.checkout = once.Define("checkout", s.checkOut)
	return s
}

// routes lets anyone in. A real shop first checks that the order is the caller's, and the webhook's signature.
func (s *shop) routes(r gin.IRouter) {
	r.POST("/orders/:id", s.placeOrder)
	r.GET("/orders/:id", s.orderStatus)
	r.POST("/hooks/bank", s.bankWebhook)
}

func (s *shop) placeOrder(c *gin.Context) {
	var cart struct{ Item, Method string }
	if c.ShouldBindJSON(&cart) != nil || prices[cart.Item] == 0 {
		c.JSON(http.StatusBadRequest, gin.H{"error": "order a book or a lamp"})
		return
	}
	order := Order{ID: c.Param("id"), Item: cart.Item, Method: cart.Method, Cents: prices[cart.Item]}
	ctx := context.WithoutCancel(c.Request.Context()) // a client that hangs up stops no step
	parcel, err := s.checkout.Do(ctx, s.store, order.ID, order, once.WithNote("request", c.GetHeader("X-Request-Id")))
	answer(c, parcel, err)
}

func (s *shop) orderStatus(c *gin.Context) {
	parcel, err := s.checkout.Result(c.Request.Context(), s.store, c.Param("id"), once.WithWait(5*time.Second))
	answer(c, parcel, err)
}

func answer(c *gin.Context, parcel string, err error) {
	switch {
	case err == nil:
		c.JSON(http.StatusOK, gin.H{"parcel": parcel})
	case errors.Is(err, once.ErrInProgress): // the workers go on
		c.Header("Location", "/orders/"+url.PathEscape(c.Param("id")))
		c.Status(http.StatusAccepted)
	case errors.Is(err, once.ErrAborted): // everything is undone
		c.JSON(http.StatusGone, gin.H{"sold_out": errors.Is(err, errSoldOut)})
	case errors.Is(err, once.ErrMismatch):
		c.Status(http.StatusUnprocessableEntity)
	case errors.Is(err, once.ErrNotFound):
		c.Status(http.StatusNotFound)
	default: // the client repeats its request
		_ = c.AbortWithError(http.StatusServiceUnavailable, err)
	}
}

func (s *shop) bankWebhook(c *gin.Context) {
	var event struct{ Order string }
	if c.BindJSON(&event) != nil {
		return
	}
	err := once.Wake(c.Request.Context(), s.store, s.checkout.RecordID(event.Order))
	if err != nil && !errors.Is(err, once.ErrNotFound) {
		_ = c.AbortWithError(http.StatusServiceUnavailable, err) // the bank sends it again
	}
}
