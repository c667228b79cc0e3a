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

// order is the input of a job.
type order struct {
	Key     string
	Take    time.Duration
	SoldOut bool
	// WhenBusy is what the job does if its charge is turned away: "wait", "abort" or "second-card".
	WhenBusy string
}

func orderOf(c *gin.Context) order {
	return order{c.Query("key"), requested(c), c.Query("sold-out") == "true", c.Query("when-busy")}
}

var errSoldOut = errors.New("sold out")

// serveJobs adds routes that start a checkout, run one and tell its state, and works on the checkouts.
func (a *application) serveJobs(router *gin.Engine, store once.Store, inSteps gin.HandlerFunc) {
	checkout := once.Define("checkout", a.runCheckout)
	go func() { must(once.Work(context.Background(), store, checkout)) }()
	router.POST("/job/start", func(c *gin.Context) {
		c.Status(http.StatusAccepted)
		if err := checkout.Start(c.Request.Context(), store, c.Query("key"), orderOf(c)); err != nil {
			c.Status(http.StatusServiceUnavailable)
		}
	})
	router.POST("/job/run", inSteps, func(c *gin.Context) {
		switch _, err := checkout.Run(c, orderOf(c)); {
		case errors.Is(err, once.ErrAborted):
			c.String(http.StatusGone, "undone")
		case err != nil:
			c.String(http.StatusBadGateway, "not yet")
		default:
			c.String(http.StatusCreated, "shipped")
		}
	})
	state := func(id func(key string) string) gin.HandlerFunc {
		return func(c *gin.Context) {
			switch found, err := once.Inspect(c.Request.Context(), store, id(c.Query("key"))); {
			case errors.Is(err, once.ErrNotFound):
				c.String(http.StatusOK, "absent")
			case err != nil:
				c.Status(http.StatusServiceUnavailable)
			default:
				c.String(http.StatusOK, "%s", found.State)
			}
		}
	}
	router.POST("/job/start/state", state(checkout.RecordID))
	router.POST("/job/run/state", state(func(key string) string { return idempotency.RecordID("POST /job/run", tester, key) }))
}

func (a *application) runCheckout(ctx context.Context, o order) (string, error) {
	if *driver != "" {
		release := once.Undo(func(ctx context.Context, _ string) error {
			_, err := enter(ctx, o.Key+" release")
			return err
		}, once.InTx())
		reserve := func(ctx context.Context) (string, error) { return enter(ctx, o.Key+" reserve") }
		if _, err := once.Step(ctx, "reserve", reserve, once.InTx(), release); err != nil {
			return "", err
		}
	}

	err := a.chargeStep(ctx, "charge", o)
	if errors.Is(err, provider.ErrBusy) && o.WhenBusy == "second-card" {
		err = a.chargeStep(ctx, "second card", o)
	}
	if err == nil {
		_, err = once.Step(ctx, "in stock", o.checkStock, once.ReadOnly())
	}
	switch {
	case errors.Is(err, provider.ErrDeclined), errors.Is(err, errSoldOut), errors.Is(err, provider.ErrBusy) && o.WhenBusy == "abort":
		return "", once.Abort(err)
	case err != nil:
		return "", err
	}
	return once.StepOrRecover(ctx, "ship", a.effect(provider.Ship, o.Key, o.Take), a.find, rerunWithin)
}

func (a *application) chargeStep(ctx context.Context, name string, o order) error {
	refund := func(ctx context.Context, _ string) error {
		_, err := a.effect(provider.Refund, o.Key, o.Take)(ctx)
		return err
	}
	_, err := once.StepOrRecover(ctx, name, a.effect(provider.Charge, o.Key, o.Take), a.find, rerunWithin, once.Undo(refund, rerunWithin))
	return err
}

func (o order) checkStock(context.Context) (bool, error) {
	if o.SoldOut {
		return false, once.Reject(errSoldOut)
	}
	return true, nil
}
