package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/faults/provider"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// These payments are written as the manual advises.

const paymentLabel = "payment"

var rerunWithin = once.RerunWithin(provider.RerunWindow)

func mark(err error) error {
	switch {
	case errors.Is(err, provider.ErrDeclined):
		return once.Reject(err)
	case errors.Is(err, provider.ErrBusy):
		return once.Retryable(err)
	}
	return err
}

// effect returns a step's function, which takes a while.
func (a *application) effect(action, order string, take time.Duration) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		time.Sleep(take / 4) // so that some attempts die before their effect, and some after
		defer time.Sleep(take / 4)
		receipt, err := a.provider.Do(ctx, action, order, once.ProviderKey(ctx))
		return receipt, mark(err)
	}
}

func (a *application) find(ctx context.Context) (string, bool, error) {
	receipt, found, err := a.provider.Find(ctx, once.ProviderKey(ctx))
	return receipt, found, mark(err)
}

// answer ends a request whose payment was a step or a call of Do.
func answer(c *gin.Context, receipt string, err error) {
	switch {
	case errors.Is(err, provider.ErrDeclined):
		c.Status(http.StatusPaymentRequired)
	case err != nil:
		c.Status(http.StatusBadGateway)
	default:
		work(c, receipt)
	}
}

func (a *application) payWithDo(store once.Store) gin.HandlerFunc {
	return func(c *gin.Context) {
		ctx, charge := context.WithoutCancel(c.Request.Context()), a.effect(provider.Charge, c.Query("key"), requested(c))
		receipt, err := once.DoOrRecover(ctx, store, c.Query("key"), charge, a.find, rerunWithin, once.WithLabel(paymentLabel))
		answer(c, receipt, err)
	}
}

func (a *application) payInSteps(c *gin.Context) {
	var receipt string
	var err error
	if *driver != "" {
		_, err = once.Step(c, "order", func(ctx context.Context) (string, error) { return enter(ctx, c.Query("key")) }, once.InTx())
	}
	if err == nil {
		receipt, err = once.StepOrRecover(c, "charge", a.effect(provider.Charge, c.Query("key"), requested(c)), a.find, rerunWithin)
	}
	if err == nil {
		_, err = once.Step(c, "email", func(context.Context) (bool, error) { return true, nil }, once.RerunOnFailure())
	}
	answer(c, receipt, err)
}

// pay is the handler of the route whose recovery handler is lookUp.
func (a *application) pay(c *gin.Context) {
	time.Sleep(requested(c)) // so that some attempts die before their effect
	if c.GetHeader("X-Fail") == "early" {
		panic("as asked")
	}
	switch receipt, err := a.provider.Do(c.Request.Context(), provider.Charge, c.Query("key"), a.providerKey(c)); {
	case errors.Is(err, provider.ErrDeclined):
		idempotency.Reject(c)
		c.Status(http.StatusPaymentRequired)
	case errors.Is(err, provider.ErrBusy):
		idempotency.AllowRetry(c)
		c.Status(http.StatusServiceUnavailable)
	case err != nil:
		c.Status(http.StatusBadGateway)
	default:
		work(c, receipt)
	}
}

func (a *application) lookUp(c *gin.Context) {
	switch receipt, found, err := a.provider.Find(c.Request.Context(), a.providerKey(c)); {
	case errors.Is(err, provider.ErrDeclined):
		idempotency.Reject(c)
		c.Status(http.StatusPaymentRequired)
	case err != nil:
		_ = c.Error(err)
	case found:
		c.String(http.StatusCreated, "%s", receipt)
	default:
		idempotency.RunAgain(c)
	}
}
