package record

import (
	"context"
	"errors"
)

// ginContext tells a Gin context from one that is derived from it.
type ginContext interface{ FullPath() string }

// Within returns a context that ends with the work and with ctx, and has the values of both. It does not
// refer to a Gin context once the work is over, because that goes to another request when its own has ended.
func (r *Run) Within(ctx context.Context) context.Context {
	base, lacksValues := requestContext(ctx)
	ending := ctx
	if ctx.Done() == base.Done() {
		ending = base // with ContextWithFallback, the Gin context itself can end
	}
	if RunOf(base) != r {
		base, lacksValues = r, true
	}
	if _, bare := ctx.(ginContext); lacksValues && !bare {
		base = &borrowing{Context: base, run: r, values: context.WithoutCancel(ctx)}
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
	if key == (runKey{}) || key == RequestKey || !b.run.lending.TryRLock() { // the lock fails only as the run ends
		return nil
	}
	defer b.run.lending.RUnlock()
	if b.run.over.Load() {
		return nil
	}
	value := b.values.Value(key)
	if _, isGin := value.(ginContext); isGin {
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
