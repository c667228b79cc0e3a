package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/faults/provider"
)

// providerSteps are those whose doubt the provider can end. No other step should ever need an operator.
var providerSteps = []string{"charge", "undo:charge", "second card", "undo:second card", "ship"}

// operate settles what has outlasted its time for reruns, and answers with a line for each decision. The test
// calls it only when the provider is calm, so its decisions are true.
func (a *application) operate(store once.Store) gin.HandlerFunc {
	return func(c *gin.Context) {
		ctx := c.Request.Context()
		records, _ := once.ListInDoubt(ctx, store) // the test calls again
		var decisions strings.Builder
		decide := func(what, providerKey string, settle func(receipt string) error, forget func() error) {
			switch receipt, found, err := a.provider.Find(ctx, providerKey); {
			case found && settle(receipt) == nil:
				fmt.Fprintln(&decisions, "settled", what)
			case !found && (err == nil || errors.Is(err, provider.ErrDeclined)) && forget() == nil:
				fmt.Fprintln(&decisions, "forgot", what)
			}
		}
		for _, r := range records {
			if r.Age < provider.RerunWindow {
				continue
			}
			if r.Label == paymentLabel {
				decide("a call of Do", r.ProviderKey,
					func(receipt string) error { return once.Settle(ctx, store, r.Key, receipt) },
					func() error { return once.Forget(ctx, store, r.Key) })
			}
			for _, step := range r.Steps {
				if step.State == once.InDoubt && slices.Contains(providerSteps, step.Name) {
					decide("the step "+step.Name, step.ProviderKey,
						func(receipt string) error { return settleStep(ctx, store, r.Key, step.Name, receipt) },
						func() error { return once.ForgetStep(ctx, store, r.Key, step.Name) })
				}
			}
		}
		c.String(http.StatusOK, "%s", decisions.String())
	}
}

func settleStep(ctx context.Context, store once.Store, id, step, receipt string) error {
	if strings.HasPrefix(step, "undo:") {
		return once.SettleStep(ctx, store, id, step, true)
	}
	return once.SettleStep(ctx, store, id, step, receipt)
}
