package tracing_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
	"github.com/ginonce/ginonce/tracing"
)

func ExampleNew() {
	exporter := tracetest.NewInMemoryExporter()
	server, err := embedded.Start(redis.WithTracer(tracing.New(sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)))))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	send := func(context.Context) (bool, error) { return true, nil }
	fmt.Println(once.Do(context.Background(), server.Store(), "invoice:7", send, once.WithLabel("invoice")))
	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name)
	}
	// Output:
	// true <nil>
	// ginonce.job invoice
}
