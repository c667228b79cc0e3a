package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/examples/internal/stage"
)

// The ways to pay. The bank takes any other for a transfer.
const (
	card        = "card"         // is paid at once
	expiredCard = "expired card" // is declined at once
	transfer    = "transfer"     // is decided later, and can be withdrawn until then
	debit       = "debit"        // is decided later, and cannot be withdrawn
)

// standIn takes the place of the bank and the warehouse. Unlike them it catches no repeat, so that the books would show one.
type standIn struct {
	webhookURL string

	mu             sync.Mutex
	ledger         map[string]entry    // by idempotency key
	payments       map[string]*charged // by id
	cents, parcels map[string]int      // by order
	closedFor      map[string]bool     // by order; the warehouse turns its calls away
	after          map[string]hook     // by order
}

type entry struct {
	order   Order
	receipt string
	err     error
}

type charged struct {
	Payment
	order Order
}

// hook runs between a call's effect and its answer. Its error takes the answer's place.
type hook func(call string) error

func newStandIn() *standIn {
	return &standIn{
		ledger: map[string]entry{}, payments: map[string]*charged{}, cents: map[string]int{}, parcels: map[string]int{},
		closedFor: map[string]bool{}, after: map[string]hook{},
	}
}

func (p *standIn) setHook(order string, after hook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.after[order] = after
}

func (p *standIn) closeFor(orders ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, order := range orders {
		p.closedFor[order] = true
	}
}

// receive carries a call out under the mutex, and enters it in the ledger if it has a key.
func (p *standIn) receive(call, key string, effect func() entry) (receipt string, err error) {
	p.mu.Lock()
	e := effect()
	if key != "" && !errors.Is(e.err, errBusy) {
		p.ledger[key] = e
	}
	after := p.after[e.order.ID]
	p.mu.Unlock()
	if after != nil {
		if err := after(call); err != nil {
			return "", err
		}
	}
	return e.receipt, e.err
}

func newReceipt() string { return rand.Text()[:8] }

func (p *standIn) Charge(_ context.Context, key string, order Order) (id string, err error) {
	return p.receive("charge", key, func() entry {
		if order.Method == expiredCard {
			return entry{order: order, err: errDeclined}
		}
		id, payment := newReceipt(), &charged{Payment{pending, time.Now()}, order}
		if p.payments[id] = payment; order.Method == card {
			p.setStatus(payment, paid)
		}
		return entry{order: order, receipt: id}
	})
}

func (p *standIn) Find(_ context.Context, key string) (receipt string, found bool, err error) {
	receipt, err = p.receive("find", "", func() entry {
		e := p.ledger[key]
		if p.closedFor[e.order.ID] {
			return entry{order: e.order, err: errBusy}
		}
		return e
	})
	return receipt, receipt != "", err
}

func (p *standIn) Get(_ context.Context, id string) (payment Payment, err error) {
	_, err = p.receive("get", "", func() entry {
		payment = p.payments[id].Payment
		return entry{order: p.payments[id].order}
	})
	return payment, err
}

func (p *standIn) Withdraw(_ context.Context, id string) error {
	_, err := p.receive("withdraw", "", func() entry {
		payment := p.payments[id]
		if payment.Status != pending || payment.order.Method == debit {
			return entry{order: payment.order, err: errUnderWay}
		}
		p.setStatus(payment, withdrawn)
		return entry{order: payment.order}
	})
	return err
}

func (p *standIn) Refund(_ context.Context, key, id string) error {
	_, err := p.receive("refund", key, func() entry {
		p.setStatus(p.payments[id], refunded)
		return entry{order: p.payments[id].order, receipt: newReceipt()}
	})
	return err
}

// setStatus needs the mutex.
func (p *standIn) setStatus(payment *charged, status string) {
	switch payment.Status = status; status {
	case paid:
		p.cents[payment.order.ID] += payment.order.Cents
	case refunded:
		p.cents[payment.order.ID] -= payment.order.Cents
	}
}

// decide ends an order's pending payments, and tells nobody.
func (p *standIn) decide(order, status string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, payment := range p.payments {
		if payment.order.ID == order && payment.Status == pending {
			p.setStatus(payment, status)
		}
	}
}

func (p *standIn) sendWebhook(ctx context.Context, order string) error {
	status, _, err := stage.Call(ctx, http.MethodPost, p.webhookURL, gin.H{"order": order})
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("the webhook got %d", status)
	}
	return err
}

func (p *standIn) Ship(_ context.Context, key string, order Order) (parcel string, err error) {
	return p.receive("ship", key, func() entry {
		switch {
		case p.closedFor[order.ID]:
			return entry{order: order, err: errBusy}
		case order.Item == soldOut:
			return entry{order: order, err: errSoldOut}
		}
		p.parcels[order.ID]++
		return entry{order: order, receipt: newReceipt()}
	})
}

// routes lets a person at a terminal play the providers' part.
func (p *standIn) routes(r gin.IRouter) {
	r.POST("/decide", func(c *gin.Context) {
		p.decide(c.Query("order"), c.DefaultQuery("status", paid))
		if err := p.sendWebhook(c.Request.Context(), c.Query("order")); err != nil {
			c.String(http.StatusBadGateway, "%v\n", err)
		}
	})
	r.GET("/find", func(c *gin.Context) {
		p.mu.Lock()
		defer p.mu.Unlock()
		c.String(http.StatusOK, "%s\n", p.ledger[c.Query("key")].receipt)
	})
	r.POST("/open", func(*gin.Context) {
		p.mu.Lock()
		defer p.mu.Unlock()
		clear(p.closedFor)
	})
}
