package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/gin-contrib/cors"
	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

// Those that no test runs are here to be compiled.
var _ = []any{queueConsumer, takeLock}

func overview(r *gin.Engine, store *redis.Store, auth, verify, refund, send, reserve, pay, transfer, receive gin.HandlerFunc) {
	user, order := by.Value("user_id"), by.JSON("order_id")

	r.POST("/payments", auth, idempotency.New(store, user, idempotency.WithKey(order)), pay)
	r.POST("/refunds", dedup.New(store, order), refund)
	r.POST("/emails", dedup.New(store, by.Fold(by.JSON("to")), dedup.WithCooldown(time.Minute)), send)
	r.POST("/checkout", dedup.New(store, by.JSON("items.*.sku"), dedup.WithWait(2*time.Second)), reserve)
	r.POST("/transfers", auth, idempotency.New(store, user), transfer) // Idempotency-Key header
	r.POST("/hooks/bank", verify, idempotency.Webhook(store, by.JSON("id")), receive)
}

var (
	errNotSent  = errors.New("the request never left")
	errBusy     = errors.New("too many requests")
	errDeclined = errors.New("the card was declined")
	errBounced  = errors.New("no such address")
)

type provider interface {
	Charge(ctx context.Context, idempotencyKey string) (receipt string, err error)
	Find(ctx context.Context, idempotencyKey string) (receipt string, found bool, err error)
}

func paymentProvider(r *gin.Engine, store *redis.Store, auth gin.HandlerFunc, bank provider) {
	pay := func(c *gin.Context) {
		receipt, err := bank.Charge(c.Request.Context(), idempotency.ProviderKey(c))
		switch {
		case errors.Is(err, errBusy):
			idempotency.AllowRetry(c) // the bank turned this call away, as with a 429
			c.Status(http.StatusServiceUnavailable)
		case errors.Is(err, errDeclined):
			idempotency.Reject(c) // the bank's final no, so the next attempt gets a new provider key
			c.Status(http.StatusPaymentRequired)
		case err != nil:
			c.Status(http.StatusBadGateway) // in doubt: the bank may have charged
		default:
			c.JSON(http.StatusCreated, gin.H{"receipt": receipt})
		}
	}
	askBank := func(c *gin.Context) {
		receipt, found, err := bank.Find(c.Request.Context(), idempotency.ProviderKey(c))
		switch {
		case errors.Is(err, errDeclined):
			idempotency.Reject(c)
			c.Status(http.StatusPaymentRequired)
		case err != nil:
			_ = c.Error(err) // still in doubt
		case found:
			c.JSON(http.StatusCreated, gin.H{"receipt": receipt})
		default:
			idempotency.RunAgain(c) // the bank catches a repeat by its ProviderKey
		}
	}
	r.POST("/payments", auth, idempotency.New(store, by.Value("user_id"),
		idempotency.WithKey(by.JSON("order_id")), idempotency.WithRecover(askBank)), pay)
}

func reserve(c *gin.Context, db *sql.DB, sku string, count int) error {
	ctx := c.Request.Context()
	fence, err := dedup.Lease(c).Fence(ctx)
	if err != nil {
		return err
	}
	// One statement checks the fence and changes the count, so no other writer's change is lost.
	var left int
	return db.QueryRowContext(ctx, `UPDATE stock SET units = units - $3, fence = $2
		WHERE sku = $1 AND fence <= $2 AND units >= $3 RETURNING units`, sku, fence, count).Scan(&left) // sql.ErrNoRows: sold out, or too late
}

func envelope(r *gin.Engine, store *redis.Store, auth, pay gin.HandlerFunc) {
	verdict := middleware.ByCode("code", map[string]middleware.Verdict{"0": middleware.Done, "40001": middleware.Rejected})
	refuse := func(c *gin.Context, p *middleware.Problem) {
		c.JSON(http.StatusOK, gin.H{"code": p.Code, "message": p.Detail, "id": p.ID})
	}
	r.POST("/pay", auth, idempotency.New(store, by.Value("user_id"),
		idempotency.WithVerdict(verdict), idempotency.WithErrorHandler(refuse)), pay)
}

type delivery interface {
	Ack() error
	Nack() error
	DeadLetter() error
}

func queueConsumer(ctx context.Context, store *redis.Store, message delivery, id string, sendInvoice func(context.Context) (string, error)) error {
	_, err := once.Do(ctx, store, "invoice:"+id, sendInvoice, once.WithLabel("invoice"), once.WithRetention(14*24*time.Hour))
	switch {
	case err == nil, errors.Is(err, errBounced): // sendInvoice has given that to once.Reject
		return message.Ack()
	case errors.Is(err, once.ErrOutcomeUnknown):
		return message.DeadLetter() // redelivery cannot help until an operator has settled it
	default:
		return message.Nack()
	}
}

func allowBrowsers(r *gin.Engine) {
	config := cors.DefaultConfig()
	config.AllowOrigins = []string{"https://shop.example"}
	config.AddAllowHeaders("Idempotency-Key")
	config.AddExposeHeaders("Idempotent-Replayed", "Retry-After")
	r.Use(cors.New(config))
}

func takeLock(ctx context.Context, store *redis.Store, id int, work func(context.Context) error) error {
	lease, err := lock.TryAcquire(ctx, store, fmt.Sprint("lock:order:", id))
	if err != nil {
		return err // lock.ErrHeld, or redis.ErrUnavailable
	}
	defer func() { _ = lease.Release() }()
	return work(lease.Context())
}
