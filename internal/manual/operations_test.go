package manual_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/metrics"
	"github.com/ginonce/ginonce/tracing"
)

var _ = observe // it registers globally, so it is only compiled

func observe(ctx context.Context, url string) (*redis.Store, error) {
	collector := metrics.New()
	prometheus.MustRegister(collector)
	return redis.Open(ctx, url, redis.WithObserver(collector.Observe), redis.WithTracer(tracing.New(otel.GetTracerProvider())))
}

func accessLog(r *gin.Engine) {
	r.Use(func(c *gin.Context) {
		c.Next()
		outcome := middleware.OutcomeOf(c)
		slog.Info("request", "route", c.FullPath(), "status", c.Writer.Status(), "guard", outcome.String(), "id", outcome.ID)
	})
}

func operate(ctx context.Context, r *gin.Engine, store once.Store, pay gin.HandlerFunc, staffMember func(*http.Request) (string, bool)) {
	user, order := by.Value("user_id"), by.JSON("order_id")
	r.POST("/payments", auth, idempotency.New(store, user, idempotency.WithNote("order", order)), pay)
	r.Any("/ops/*page", gin.WrapH(http.StripPrefix("/ops", console.New(store, staffMember))))
	go func() { _ = once.Watch(ctx, store, time.Minute, nil) }() // until ctx ends
}

func TestTheConsoleFindsAPaymentByItsOrder(t *testing.T) {
	r := gin.New()
	operate(t.Context(), r, testkit.Embedded(t).Store.Store, func(c *gin.Context) { c.Status(http.StatusBadGateway) },
		func(*http.Request) (string, bool) { return "ann", true })
	testkit.Serve(t, r).Post("/payments", `{"order_id":"A-7"}`, "Idempotency-Key", "K")
	w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/ops/?note=A-7", nil)
	request.Header.Set("Accept", "application/json")
	r.ServeHTTP(w, request)
	assert.Contains(t, w.Body.String(), `"matches":1`)
}

func reconcilePayouts(ctx context.Context, store once.Store, bank provider) error {
	return once.Watch(ctx, store, time.Minute, func(ctx context.Context, record once.Record) error {
		if record.Label != "payout" {
			return nil
		}
		receipt, found, err := bank.Find(ctx, record.ProviderKey)
		if err != nil || !found {
			return err // the next round asks again
		}
		return once.Settle(ctx, store, record.Key, receipt)
	})
}

func TestTheReconcileRecipe(t *testing.T) {
	store := testkit.Embedded(t).Store.Store
	payOut := func() (string, error) {
		return once.Do(t.Context(), store, "7", func(context.Context) (string, error) { return "", assert.AnError }, once.WithLabel("payout"))
	}
	_, err := payOut()
	require.ErrorIs(t, err, assert.AnError)
	go func() { _ = reconcilePayouts(t.Context(), store, &scriptedBank{charges: 1}) }()
	redistest.Await(t, "it is settled", func() bool {
		receipt, _ := payOut()
		return receipt == "r1"
	})
}
