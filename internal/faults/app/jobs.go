package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/faults/provider"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// order is the input of a job.
type order struct {
	Key     string
	Take    time.Duration
	SoldOut bool
	Waits   bool // for the bank to decide
	Hangs   bool
	// WhenBusy is what the job does if its charge is turned away: "wait", "abort" or "second-card".
	WhenBusy string
}

func orderOf(c *gin.Context) order {
	return order{c.Query("key"), requested(c), c.Query("sold-out") == "true", c.Query("waits") == "true", c.Query("hangs") == "true", c.Query("when-busy")}
}

var errSoldOut = errors.New("sold out")

// serveJobs adds routes that start a checkout, run one, wake it and tell its state, and works on the checkouts.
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
	for route, id := range map[string]func(key string) string{
		"/job/start": checkout.RecordID,
		"/job/run":   func(key string) string { return idempotency.RecordID("POST /job/run", tester, key) },
	} {
		router.POST(route+"/state", serveState(store, id))
		router.POST(route+"/webhook", func(c *gin.Context) { // a job that is not stored yet will find the bank decided
			if err := once.Wake(c.Request.Context(), store, id(c.Query("key"))); err != nil && !errors.Is(err, once.ErrNotFound) {
				c.Status(http.StatusServiceUnavailable)
			}
		})
	}
}

// serveState runs no job. But as an operator would, it has one tried that is set aside, which may outlast the test, and
// one whose entry may have been lost with a primary. Unless the job has ended, a second line has its record.
func serveState(store once.Store, idOf func(key string) string) gin.HandlerFunc {
	records := operator.On(runner.Of(store))
	return func(c *gin.Context) {
		ctx, id := c.Request.Context(), idOf(c.Query("key"))
		if _, err := records.ReadConfirmed(ctx, id); err != nil { // or a primary that has been replaced could answer
			c.Status(http.StatusServiceUnavailable)
			return
		}
		if r, err := records.Find(ctx, id); err == nil && r.HasOpenJob() && (r.CurrentJob().Pause == record.SetAside || c.Query("lost") == "true") {
			_ = records.TryNow(ctx, id) // the test asks again
		}
		switch found, err := once.Inspect(ctx, store, id); {
		case errors.Is(err, once.ErrNotFound):
			c.String(http.StatusOK, "absent")
		case err != nil:
			c.Status(http.StatusServiceUnavailable)
		case found.State == once.Done, found.State == once.Aborted:
			c.String(http.StatusOK, "%s", found.State)
		default:
			c.String(http.StatusOK, "%s\n%+v", found.State, found)
		}
	}
}

func (a *application) runCheckout(ctx context.Context, o order) (string, error) {
	defer a.post("/attempt", url.Values{"key": {o.Key}})
	if o.Hangs {
		if err := a.hangingStep(ctx, o); err != nil {
			return "", err
		}
	}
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
	if err == nil && o.Waits {
		_, err = once.Step(ctx, "paid", a.decided(o), once.ReadOnly())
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

// decided waits for longer than the test lasts, so its job ends only if it is woken.
func (a *application) decided(o order) func(context.Context) (bool, error) {
	return func(context.Context) (bool, error) {
		defer time.Sleep(o.Take) // so that some webhooks come after the question, and before the wait is stored
		if a.post("/decided", url.Values{"key": {o.Key}}) != "true" {
			return false, once.RetryAfter(24*time.Hour, nil)
		}
		return true, nil
	}
}

// hangingStep never returns from its first call. On SQL that has written a row, which must roll back.
func (a *application) hangingStep(ctx context.Context, o order) error {
	opts := []once.Option{once.WithTimeout(time.Second), once.ReadOnly()}
	if *driver != "" {
		opts = []once.Option{once.WithTimeout(time.Second), once.InTx(), once.NoUndo()}
	}
	_, err := once.Step(ctx, "screen", func(ctx context.Context) (receipt string, err error) {
		if *driver != "" {
			receipt, err = enter(ctx, o.Key+" screen")
		}
		if a.post("/hangs", url.Values{"key": {o.Key}}) == "true" {
			select {}
		}
		return receipt, err
	}, opts...)
	return err
}

func (o order) checkStock(context.Context) (bool, error) {
	if o.SoldOut {
		return false, once.Reject(errSoldOut)
	}
	return true, nil
}
