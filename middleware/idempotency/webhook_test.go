package idempotency_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestAnEventIsRedeliveredUntilItSucceeds(t *testing.T) {
	t.Parallel()
	says := func(body string) gin.HandlerFunc { return func(c *gin.Context) { c.String(http.StatusOK, body) } }
	deliveries := []gin.HandlerFunc{
		answers(http.StatusInternalServerError), panics, answers(http.StatusBadRequest), answers(http.StatusTooManyRequests),
		func(c *gin.Context) { _ = c.Error(assert.AnError) }, func(c *gin.Context) { c.Set("failure", "declined") },
		says("broken"), says("invalid"), says("ok"),
	}
	for name, source := range map[string]struct {
		event  by.Key
		body   string
		header []string
	}{
		"header": {by.Header("Webhook-Id"), `{"try":%d}`, []string{"Webhook-Id", "evt_1"}},
		"JSON":   {by.JSON("id"), `{"id":"evt_1","try":%d}`, nil},
		"form":   {by.Form("id"), `id=evt_1&try=%d`, []string{"Content-Type", "application/x-www-form-urlencoded"}},
	} {
		t.Run(name, func(t *testing.T) {
			r, try := testkit.Real(t), 0
			guard := idempotency.Webhook(r.Store.Store, source.event, idempotency.WithVerdict(func(c *gin.Context, status int, body []byte) middleware.Verdict {
				if status == http.StatusOK && len(body) > 0 {
					return byCode(c, status, body)
				}
				return middleware.ByStatus(status)
			}))
			site := chain(t, gin.RecoveryWithWriter(nil), rendersErrors, rendersEnvelope, guard, func(c *gin.Context) { deliveries[try](c) })
			var last testkit.Response
			for ; try < len(deliveries); try++ {
				last = site.Post("/pay", fmt.Sprintf(source.body, try), source.header...)
				site.ran(t, try+1)
			}
			sameAnswer(t, last, site.Post("/pay", fmt.Sprintf(source.body, try), source.header...))
			assert.InDelta(t, 30*24, r.TTL(r.Keys()[0]).Hours(), 0.1)
		})
	}
}

func TestAWebhooksRefusalIsNeverASuccess(t *testing.T) {
	r, gate := testkit.Embedded(t), testkit.NewGate(t)
	site := chain(t, idempotency.Webhook(r.Store.Store, by.JSON("order"),
		idempotency.WithErrorHandler(func(c *gin.Context, p *middleware.Problem) { c.JSON(http.StatusOK, p) })),
		func(*gin.Context) { gate.Pass() })
	first := testkit.Go(site.pay)
	gate.Await(t)
	site.pay().Refused(t, http.StatusConflict, middleware.InProgress)
	site.send("{}").Refused(t, http.StatusBadRequest, middleware.KeyMissing)
	gate.Open()
	sameAnswer(t, testkit.Receive(t, first), site.pay())
}
