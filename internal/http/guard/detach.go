package guard

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
)

const (
	// afterClientLeft is how long a handler's context lasts with nobody waiting for it.
	afterClientLeft = 5 * time.Minute
	// watchAfter spares the many quick handlers the cost of watching their client.
	watchAfter = 100 * time.Millisecond
)

// detached is a context that has a client's values, but not its end.
type detached struct {
	context.Context
	handler context.Context
	cancel  context.CancelCauseFunc
	slow    alarm.Alarm

	endDeadline, stopWatchingLocks func()
}

func (*detached) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*detached) Done() <-chan struct{}       { return nil }
func (*detached) Err() error                  { return nil }

// Detach returns a context for a handler. It has the client's values and deadline. It ends when
// an outer guard loses its lock, and some time after the client has left.
func (r *Request) Detach(client context.Context) (context.Context, context.CancelCauseFunc) {
	r.serving = new(serving)
	d := &r.serving.detached
	d.Context = client
	ctx := context.Context(d)
	d.endDeadline = func() {}
	if deadline, ok := client.Deadline(); ok {
		ctx, d.endDeadline = context.WithDeadline(ctx, deadline)
	}
	d.handler, d.cancel = context.WithCancelCause(ctx)
	d.stopWatchingLocks = EndOnLoss(r.Locks, d.cancel)
	d.slow.Ringer = d
	r.guard.slowHandlers.Set(&d.slow, time.Now().Add(watchAfter))
	return d.handler, d.cancel
}

// endDetached stops all that would have ended the context of Detach.
func (r *Request) endDetached() {
	if r.serving == nil || r.serving.detached.handler == nil {
		return
	}
	d := &r.serving.detached
	r.guard.slowHandlers.Cancel(&d.slow)
	d.stopWatchingLocks()
	d.endDeadline()
}

// Ring implements alarm.Ringer, for a handler that has turned out to be slow.
func (d *detached) Ring() {
	stop := context.AfterFunc(d.Context, func() {
		select {
		case <-time.After(afterClientLeft):
			d.cancel(context.Cause(d.Context))
		case <-d.handler.Done():
		}
	})
	context.AfterFunc(d.handler, func() { stop() })
}
