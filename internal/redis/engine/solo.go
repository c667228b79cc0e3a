package engine

import "context"

// sendAlone carries a batch of one call on its caller's goroutine, until ctx ends. Handing
// it to a sender would wake another thread, which costs as much as the round trip.
func (b *batch) sendAlone(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, b.interrupt)()
	}
	b.send()
}

// interrupt closes the batch's link, since go-redis does not end a read when a context is
// cancelled. Whoever takes the link from the batch owns it, so it is never the next caller's.
func (b *batch) interrupt() {
	if b.answered.Load() {
		return
	}
	b.interrupted.Store(true)
	b.end()
	if l := b.link.Swap(nil); l != nil {
		l.abort()
	}
}
