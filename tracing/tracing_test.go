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
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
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

func TestAJobIsInItsCallersTraceOrLinksToIt(t *testing.T) {
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	r := testkit.Embedded(t, redis.WithTracer(tracing.New(provider)))
	job := once.Define("checkout", func(ctx context.Context, _ string) (int, error) {
		return once.Step(ctx, "charge", func(context.Context) (int, error) { return 1, nil })
	})
	jobsSpan := func() tracetest.SpanStub {
		spans := exporter.GetSpans()
		exporter.Reset()
		require.Len(t, spans, 2)
		assert.Equal(t, []string{"ginonce.step charge", "ginonce.job checkout"}, []string{spans[0].Name, spans[1].Name})
		assert.Equal(t, spans[1].SpanContext, spans[0].Parent)
		assert.Empty(t, spans[0].Links)
		return spans[1]
	}
	ctx, caller := provider.Tracer("shop").Start(t.Context(), "request")
	defer caller.End()

	require.NoError(t, job.Start(ctx, r.Records, "later", "book"))
	working, stop := context.WithCancel(ctx)
	worker := testkit.Go(func() error { return once.Work(working, r.Records, job) })
	r.AwaitEvent(t, event.KindJob, "ran")
	stop()
	require.NoError(t, testkit.Receive(t, worker))
	span := jobsSpan()
	assert.False(t, span.Parent.IsValid())
	require.Len(t, span.Links, 1)
	assert.Equal(t, caller.SpanContext().WithRemote(true), span.Links[0].SpanContext)

	_, err := job.Do(ctx, r.Records, "now", "book")
	require.NoError(t, err)
	span = jobsSpan()
	assert.Equal(t, caller.SpanContext(), span.Parent)
	assert.Empty(t, span.Links)
}
