package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/tracing"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestSpansNestInsideTheCallersTrace(t *testing.T) {
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	locks := testkit.Embedded(t, redis.WithTracer(tracing.New(provider))).Store.Store
	records := sqltest.Open(t, sqltest.NewSQLite(t, "").Connect(t, 4), sqlstore.WithTracer(tracing.New(provider))).Records
	r, key := gin.New(), by.Const("SECRET")
	r.POST("/pay", otelgin.Middleware("shop", otelgin.WithTracerProvider(provider)), dedup.New(locks, key),
		idempotency.New(records, key, idempotency.WithKey(key), idempotency.InSteps()), func(c *gin.Context) {
			_, _ = once.Step(c, "charge", func(ctx context.Context) (string, error) {
				_, _ = once.Do(ctx, locks, "SECRET", func(context.Context) (int, error) { return 0, errors.New("SECRET") }, once.WithLabel("mail"))
				return "SECRET", nil
			})
			c.String(http.StatusCreated, "SECRET")
		})
	tree := func() (lines []string) {
		exporter.Reset()
		r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/pay", nil))
		spans, names := exporter.GetSpans(), map[trace.SpanID]string{}
		for _, span := range spans {
			names[span.SpanContext.SpanID()] = span.Name
			assert.NotContains(t, fmt.Sprint(span.Attributes, span.Status, span.Events), "SECRET")
		}
		for _, span := range spans[:len(spans)-1] {
			lines = append(lines, fmt.Sprint(names[span.Parent.SpanID()], " > ", span.Name, ": ", span.Attributes[1].Value.AsString(), " ", span.Status.Code))
		}
		return lines
	}
	assert.Equal(t, []string{
		"ginonce.dedup POST /pay > ginonce.lock POST /pay: acquired Unset",
		"ginonce.step charge > ginonce.job mail: failed Error",
		"ginonce.idempotency POST /pay > ginonce.step charge: ran Unset",
		"ginonce.dedup POST /pay > ginonce.idempotency POST /pay: ran Unset",
		"POST /pay > ginonce.dedup POST /pay: ran Unset",
	}, tree())
	assert.Contains(t, tree(), "ginonce.dedup POST /pay > ginonce.idempotency POST /pay: replayed Unset")
}
