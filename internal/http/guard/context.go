package guard

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/lease"
)

const (
	// afterClientLeft is how long a detached handler's context lasts with nobody waiting for it.
	afterClientLeft = 5 * time.Minute
	// watchAfter spares the many quick handlers the cost of watching their client.
	watchAfter = 100 * time.Millisecond
)

// handlerContext holds a handler's context, and all that may end it.
type handlerContext struct {
	client context.Context // the request's, if the handler is detached from it
	ctx    context.Context
	cancel context.CancelCauseFunc
	slow   alarm.Alarm

	endDeadline context.CancelFunc // nil unless it is detached and has one
	lockWatches []func() bool
}

// HandlerContext is for a request that has just got its key. The context has the request's values
// and deadline. It ends at Leave, when a guard loses its lock, and when the client leaves: with Detach, some time later.
func (r *Request) HandlerContext() (context.Context, context.CancelCauseFunc) {
	if r.guard.Reporter.Observed() {
		r.waited = time.Since(r.began)
	}
	r.run = new(run)
	h, ctx := &r.run.context, r.Context
	if r.guard.Detach {
		h.client, ctx = ctx, context.WithoutCancel(ctx)
		if deadline, ok := r.Context.Deadline(); ok {
			ctx, h.endDeadline = context.WithDeadline(ctx, deadline)
		}
	}
	h.ctx, h.cancel = context.WithCancelCause(ctx)
	for _, lock := range r.Shared.Locks {
		held := lock.Context()
		h.lockWatches = append(h.lockWatches, context.AfterFunc(held, func() {
			if cause := context.Cause(held); errors.Is(cause, lease.ErrLost) {
				h.cancel(cause)
			}
		}))
	}
	if r.guard.Detach {
		h.slow.Ringer = h
		r.guard.slowHandlers.Set(&h.slow, time.Now().Add(watchAfter))
	}
	return h.ctx, h.cancel
}

// Ring implements alarm.Ringer. It starts to watch the client of a handler that has turned out to be slow.
func (h *handlerContext) Ring() {
	stop := context.AfterFunc(h.client, func() {
		select {
		case <-time.After(afterClientLeft):
			h.cancel(context.Cause(h.client))
		case <-h.ctx.Done():
		}
	})
	context.AfterFunc(h.ctx, func() { stop() })
}

func (h *handlerContext) end(g *Guard) {
	h.cancel(nil)
	if g.Detach {
		g.slowHandlers.Cancel(&h.slow)
	}
	if h.endDeadline != nil {
		h.endDeadline()
	}
	for _, stop := range h.lockWatches {
		stop()
	}
}
