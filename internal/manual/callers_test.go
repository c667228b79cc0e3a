package manual_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

type claims struct{ Subject, TokenID string }

func callers(r *gin.Engine, store once.Store, auth, session, pay gin.HandlerFunc) {
	subject := by.Func(func(c *gin.Context) (string, error) {
		return c.MustGet("claims").(*claims).Subject, nil // not the whole token, which changes when it is renewed
	})
	r.POST("/payments", auth, idempotency.New(store, subject), pay)

	// The page that shows the form puts rand.Text() in a hidden field, and session sets a random cookie.
	guest := by.Func(func(c *gin.Context) (string, error) { return c.Cookie("session") })
	r.POST("/donate", session, idempotency.New(store, guest, idempotency.WithKey(by.Form("form_id")), idempotency.WithWait(10*time.Second)), pay)

	r.POST("/v2/orders/:id/payment", auth, idempotency.New(store, subject, idempotency.Formerly("POST /v1/orders/:id/pay")), pay)
}

func TestTheRecipesForCallers(t *testing.T) {
	r := gin.New()
	callers(r, testkit.Embedded(t).Store.Store, func(c *gin.Context) { c.Set("claims", &claims{c.GetHeader("X-User"), rand.Text()}) }, nil, send)
	site := testkit.Serve(t, r)
	for _, path := range []string{"/payments", "/donate", "/v2/orders/1/payment"} {
		for i, who := range []string{"ann", "bob", "ann"} {
			answer := site.Post(path, "form_id=1", "X-User", who, "Cookie", "session="+who, "Idempotency-Key", "K", "Content-Type", binding.MIMEPOSTForm)
			assert.Equal(t, []any{202, i == 2}, []any{answer.Status, answer.Replayed()}, path)
		}
	}
}
