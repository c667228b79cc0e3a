package main

import (
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

// routeGuards has one guard for each route. They stand apart from the routes only
// so that the demo can leave them out: Gin skips a nil handler.
type routeGuards struct{ payment, transfer, email, checkout, webhook gin.HandlerFunc }

func guards(store *redis.Store, s *shop) routeGuards {
	user, order := by.Value("user_id"), by.JSON("order_id")
	return routeGuards{
		payment: idempotency.New(store, user, idempotency.WithKey(order), idempotency.WithNote("order", order),
			idempotency.WithRecover(s.findPayment)),
		transfer: idempotency.New(store, user, idempotency.WithNote("from", user), idempotency.WithNote("to", by.JSON("to"))),
		email:    dedup.New(store, by.Fold(by.JSON("to")), dedup.WithCooldown(time.Minute)),
		checkout: dedup.New(store, by.JSON("items.*.sku"), dedup.WithWait(20*time.Second)),
		webhook:  idempotency.Webhook(store, by.JSON("id")),
	}
}

func (s *shop) router(guard routeGuards, outer ...gin.HandlerFunc) http.Handler {
	r := gin.New()
	r.Use(append(outer, gin.Recovery())...)
	r.POST("/payments", authenticate, guard.payment, s.pay)
	r.POST("/transfers", authenticate, guard.transfer, s.transfer)
	r.POST("/emails", authenticate, guard.email, s.sendEmail)
	r.POST("/checkout", authenticate, guard.checkout, s.checkOut)
	r.POST("/hooks/bank", verifyBank, guard.webhook, s.receiveEvent)
	r.GET("/books", s.showBooks)
	return r
}

// authenticate believes a header. A real service checks a session or a token here.
func authenticate(c *gin.Context) {
	if c.GetHeader("X-User") == "" {
		c.AbortWithStatusJSON(http.StatusUnauthorized, gin.H{"error": "send X-User"})
		return
	}
	c.Set("user_id", c.GetHeader("X-User"))
}

// verifyBank stands for a signature check, which must come before the guard: a
// forged event would otherwise use up the real one's id.
func verifyBank(c *gin.Context) {
	if subtle.ConstantTimeCompare([]byte(c.GetHeader("X-Bank-Token")), []byte("demo")) != 1 {
		c.AbortWithStatusJSON(http.StatusUnauthorized, gin.H{"error": "send X-Bank-Token"})
	}
}

func accessLog(out io.Writer) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Next()
		outcome := middleware.OutcomeOf(c)
		fmt.Fprintln(out, c.Request.Method, c.Request.URL.EscapedPath(), c.Writer.Status(), outcome, outcome.ID)
	}
}
