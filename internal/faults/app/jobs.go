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

// order is the input of a job.
type order struct {
	Key     string
	Take    time.Duration
	SoldOut bool
}

func orderOf(c *gin.Context) order {
	return order{c.Query("key"), requested(c), c.Query("sold-out") == "true"}
}

var errSoldOut = errors.New("sold out")

// serveJobs adds a route that starts a checkout and one that runs it, and works on both kinds.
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
}

func (a *application) runCheckout(ctx context.Context, o order) (string, error) {
	ask := func(ctx context.Context, action string) string {
		return a.post("/job", url.Values{"key": {o.Key}, "action": {action}, "provider": {once.ProviderKey(ctx)}})
	}
	effect := func(action string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			time.Sleep(o.Take / 4) // so that some attempts die before their effect, and some after
			defer time.Sleep(o.Take / 4)
			if action == "ship" && o.SoldOut {
				return "", once.Retryable(errSoldOut)
			}
			return ask(ctx, action), nil
		}
	}
	find := func(ctx context.Context) (string, bool, error) {
		receipt := ask(ctx, "find")
		return receipt, receipt != "", nil
	}
	refund := once.Undo(func(ctx context.Context, _ string) error {
		_, err := effect("refund")(ctx)
		return err
	}, once.RerunOnFailure())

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
	if _, err := once.StepOrRecover(ctx, "charge", effect("charge"), find, refund); err != nil {
		return "", err
	}
	parcel, err := once.StepOrRecover(ctx, "ship", effect("ship"), find)
	if errors.Is(err, errSoldOut) {
		return "", once.Abort(err)
	}
	return parcel, err
}
