package report

import "context"

// jobTracer is a tracer that can follow a job from one process to another.
type jobTracer interface {
	// TraceOf returns what is stored to name ctx's span, or "".
	TraceOf(ctx context.Context) string
	// Linked returns ctx, in which the next span links to a stored one.
	Linked(ctx context.Context, trace string) context.Context
	// Detached returns a context that has ctx's span and nothing else.
	Detached(ctx context.Context) context.Context
}

// TraceOf is as on jobTracer.
func (r *Reporter) TraceOf(ctx context.Context) string {
	if tracer, ok := r.Tracer.(jobTracer); ok {
		return tracer.TraceOf(ctx)
	}
	return ""
}

// Linked is as on jobTracer.
func (r *Reporter) Linked(ctx context.Context, trace string) context.Context {
	if tracer, ok := r.Tracer.(jobTracer); ok {
		return tracer.Linked(ctx, trace)
	}
	return ctx
}

// Detached is as on jobTracer.
func (r *Reporter) Detached(ctx context.Context) context.Context {
	if tracer, ok := r.Tracer.(jobTracer); ok {
		return tracer.Detached(ctx)
	}
	return context.Background()
}
