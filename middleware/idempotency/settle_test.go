package idempotency_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// afterADecline has a bank decline a payment. Either the handler hears that, or an operator says so. It returns
// what becomes of a retry and of a corrected request, once there are funds.
func afterADecline(t *testing.T, store once.Store, guard func(...idempotency.Option) gin.HandlerFunc, inSteps, byOperator bool) string {
	b, id, reserved, errDeclined := bank{answers: map[string]int{}}, "", 0, errors.New("declined")
	charge := func(ctx context.Context) (status int, err error) {
		switch status = b.charge(once.ProviderKey(ctx)); {
		case byOperator && !b.funded:
			return http.StatusBadGateway, assert.AnError
		case status == http.StatusPaymentRequired:
			return status, once.Reject(errDeclined)
		}
		return status, nil
	}
	opts := []idempotency.Option{idempotency.WithScope(rand.Text())}
	if inSteps {
		opts = append(opts, idempotency.InSteps())
	}
	r := chain(t, guard(opts...), func(c *gin.Context) {
		var err error
		if id = idempotency.ID(c); inSteps {
			units, _ := once.Step(c, "reserve", func(context.Context) (int, error) { reserved++; return 1, nil })
			assert.Equal(t, 1, units)
			_, err = once.Step(c, "charge", charge)
		} else {
			_, err = charge(c)
		}
		switch {
		case errors.Is(err, errDeclined):
			c.String(http.StatusPaymentRequired, "declined")
		case err != nil:
			c.String(http.StatusBadGateway, "no reply")
		default:
			c.String(http.StatusCreated, "paid")
		}
	})
	if r.pay(); byOperator {
		for range 2 {
			require.NoError(t, idempotency.Settle(t.Context(), store, id, idempotency.Answer{Status: http.StatusPaymentRequired}))
		}
	}
	b.funded = true
	return fmt.Sprintf("retry %d, corrected %d, keys %d, charges %d, reserved %d", r.pay().Status, r.send(otherPayment).Status, len(b.keys), b.charges, reserved)
}

func TestAnOperatorsDeclineCountsAsTheHandlersOwn(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		route := func(own ...idempotency.Option) func(...idempotency.Option) gin.HandlerFunc {
			return func(opts ...idempotency.Option) gin.HandlerFunc {
				return idempotency.New(r.Records, user, append(opts, own...)...)
			}
		}
		webhook := func(opts ...idempotency.Option) gin.HandlerFunc {
			return idempotency.Webhook(r.Records, by.Const("event"), opts...)
		}
		orderKey := idempotency.WithKey(by.Const("A-1"))
		declineIsDone := idempotency.WithVerdict(func(_ *gin.Context, status int, _ []byte) middleware.Verdict {
			if status == http.StatusPaymentRequired {
				return middleware.Done
			}
			return middleware.ByStatus(status)
		})
		for name, c := range map[string]struct {
			guard   func(...idempotency.Option) gin.HandlerFunc
			inSteps bool
			want    string
		}{
			"a header":          {route(), false, "retry 402, corrected 201, keys 2, charges 1, reserved 0"},
			"WithKey":           {route(orderKey), false, "retry 201, corrected 422, keys 2, charges 1, reserved 0"},
			"a header in steps": {route(), true, "retry 402, corrected 422, keys 1, charges 0, reserved 1"},
			"WithKey in steps":  {route(orderKey), true, "retry 201, corrected 422, keys 2, charges 1, reserved 1"},
			"WithVerdict":       {route(orderKey, declineIsDone), false, "retry 402, corrected 422, keys 1, charges 0, reserved 0"},
			"a webhook":         {webhook, false, "retry 402, corrected 402, keys 1, charges 0, reserved 0"},
		} {
			for _, byOperator := range []bool{false, true} {
				assert.Equal(t, c.want, afterADecline(t, r.Records, c.guard, c.inSteps, byOperator), "%s, by an operator: %v", name, byOperator)
			}
		}
	})
}
