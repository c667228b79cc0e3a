// Package tracing gives OpenTelemetry spans for guarded requests, jobs, steps and locks.
//
// A span is a child of its caller's, and the parent of what its work starts. It has a label
// or a step's name, and an outcome: never a key, an answer or an error's text. A worker's span
// has no parent, and links to the span that started its job.
package tracing

import (
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ginonce/ginonce/event"
)

// New returns what a store's WithTracer takes. The provider is often otel.GetTracerProvider().
func New(provider trace.TracerProvider) event.Tracer {
	return tracer{provider.Tracer("github.com/ginonce/ginonce/tracing")}
}

type tracer struct{ trace.Tracer }

// failures are the outcomes that are no client's doing.
var failures = []string{"failed", "error", "outcome_unknown", "response_not_kept", "misconfigured", "store_unavailable"}

// Start implements event.Tracer.
func (t tracer) Start(ctx context.Context, kind event.Kind, name string) (context.Context, func(event.Event)) {
	var opts []trace.SpanStartOption
	if link, ok := ctx.Value(linkKey{}).(trace.Link); ok && kind == event.KindJob {
		opts = append(opts, trace.WithLinks(link))
	}
	ctx, span := t.Tracer.Start(ctx, strings.TrimSpace("ginonce."+string(kind)+" "+strings.ToValidUTF8(name, "?")), opts...)
	return ctx, func(e event.Event) {
		span.SetAttributes(
			attribute.String("ginonce.label", strings.ToValidUTF8(e.Label, "?")),
			attribute.String("ginonce.outcome", e.Outcome),
			attribute.Float64("ginonce.waited_seconds", e.Waited.Seconds()))
		if slices.Contains(failures, e.Outcome) {
			span.SetStatus(codes.Error, e.Outcome)
		}
		span.End()
	}
}

const traceParent = "traceparent"

type linkKey struct{}

// TraceOf returns what a job stores of ctx's span.
func (tracer) TraceOf(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceParent]
}

// Linked returns ctx, in which a job's span links to the one that TraceOf has named.
func (tracer) Linked(ctx context.Context, stored string) context.Context {
	origin := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceParent: stored})
	return context.WithValue(ctx, linkKey{}, trace.LinkFromContext(origin))
}

// Detached returns a context that has ctx's span and nothing else.
func (tracer) Detached(ctx context.Context) context.Context {
	return trace.ContextWithSpan(context.Background(), trace.SpanFromContext(ctx))
}
