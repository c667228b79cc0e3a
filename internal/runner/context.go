package runner

import (
	"context"
	"errors"
)

// Framework is set if a web framework's own context can stand for its request's. Such a context has no
// values or deadline of the request's, and is reused for another request when its own has ended.
var Framework interface {
	// RequestContext returns nil unless ctx is the framework's, or is derived from that.
	RequestContext(ctx context.Context) context.Context
	// IsOwn reports whether a context's value under key is the framework's context or its request.
	IsOwn(key, value any) bool
} = noFramework{}

type noFramework struct{}

func (noFramework) RequestContext(context.Context) context.Context { return nil }
func (noFramework) IsOwn(_, _ any) bool                            { return false }

// requestContext returns the context of a framework's request, and any other as it is.
func requestContext(ctx context.Context) (_ context.Context, replaced bool) {
	if request := Framework.RequestContext(ctx); request != nil {
		return request, true
	}
	return ctx, false
}

// Within returns a context that ends with the work and with ctx, and has the values of both.
// It does not refer to a framework's context once the work is over.
func (r *Run) Within(ctx context.Context) context.Context {
	base, lacksValues := requestContext(ctx)
	ending := ctx
	if ctx.Done() == base.Done() {
		ending = base // a framework's context may pass its request's end on
	}
	if RunOf(base) != r {
		base, lacksValues = r, true
	}
	if lacksValues && !Framework.IsOwn(nil, ctx) {
		base = &borrowing{Context: base, run: r, values: context.WithoutCancel(ctx)}
	}
	if base.Done() == ending.Done() {
		return endingWith(base, r)
	}
	return endingWith(endingWith(base, r), ending)
}

// borrowing is a context that has another's values too, until a run is over.
type borrowing struct {
	context.Context
	run    *Run
	values context.Context
}

func (b *borrowing) Value(key any) any {
	if value := b.borrowed(key); value != nil {
		return value
	}
	return b.Context.Value(key)
}

func (b *borrowing) borrowed(key any) any {
	if key == (runKey{}) || !b.run.lending.TryRLock() { // the lock fails only as the run ends
		return nil
	}
	defer b.run.lending.RUnlock()
	if b.run.over.Load() {
		return nil
	}
	value := b.values.Value(key)
	if Framework.IsOwn(key, value) {
		return nil
	}
	return value
}

// endingWith returns ctx, which also ends when other does. It frees itself when either has ended.
func endingWith(ctx, other context.Context) context.Context {
	if other.Done() == nil || other.Done() == ctx.Done() {
		return ctx
	}
	endDeadline := func() {}
	if deadline, ok := other.Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	end := func() {
		if !errors.Is(other.Err(), context.DeadlineExceeded) { // else its own deadline says so
			cancel(context.Cause(other))
			endDeadline()
		}
	}
	if other.Err() != nil {
		end()
		return ctx
	}
	stop := context.AfterFunc(other, end)
	context.AfterFunc(ctx, func() { stop() })
	return ctx
}
