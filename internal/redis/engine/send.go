package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// resendPauses are the waits before each new try of a batch whose connection broke or led to the wrong server.
var resendPauses = []time.Duration{0, 25 * time.Millisecond, 100 * time.Millisecond}

var errOtherServer = errors.New("the primary has changed")

// send takes a batch to its end. Every call is safe to run twice, so it may go out again.
func (b *batch) send() {
	defer b.end()
	for tries := 0; b.ctx.Err() == nil; tries++ {
		b.earlierCopies = b.copies.Load()
		again, err := b.try()
		if !again || tries == len(resendPauses) || !pause(b.ctx, resendPauses[tries]) {
			b.finish(err)
			return
		}
	}
}

// sendAlone carries a batch of one call on its caller's goroutine, until ctx ends. Handing
// it to a sender would wake another thread, which costs as much as the round trip.
func (b *batch) sendAlone(ctx context.Context) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, b.interrupt)()
	}
	b.send()
}

// interrupt closes the batch's connection, since go-redis does not end a read when a context is
// cancelled. Whoever takes the connection from the batch owns it, so it is never the next caller's.
func (b *batch) interrupt() {
	if b.answered.Load() {
		return
	}
	b.interrupted.Store(true)
	b.end()
	if conn := b.connection.Swap(nil); conn != nil {
		conn.abort()
	}
}

// try sends the calls that the primary's rules allow, and judges the replies by those rules.
func (b *batch) try() (again bool, err error) {
	n := b.node
	if n.store.life.Err() != nil {
		return false, outage.ErrClosed
	}
	rules, err := n.rules(b.ctx)
	if err != nil {
		return false, err
	}
	b.answers = make([]answer, len(b.entries))
	p := b.plan(rules, b.answers)
	if len(p.runs) == 0 {
		return false, nil
	}

	take := n.pool.take
	if b.lane == n.renewals && n.pool.options.PoolSize < allSenders { // they could wait behind other calls
		take = n.pool.takeOwn
	}
	conn, err := take(b.ctx)
	if err != nil {
		return n.watcher.refresh(b.ctx) == nil, err
	}
	b.connection.Store(conn)
	sent := Now()
	err = p.transmit(conn)
	now := Now()
	conn.usedAt = now
	if err == nil && conn.replID != rules.replID {
		err = errOtherServer
	}
	if aborted := b.connection.Swap(nil) == nil; aborted || err != nil {
		n.pool.discard(conn, err)
	} else {
		n.pool.put(conn)
	}
	if errors.Is(err, errOtherServer) {
		return n.watcher.refresh(b.ctx) == nil, err
	}
	if err != nil {
		if !b.interrupted.Load() {
			n.watcher.request()
		}
		return !isFromRedis(err), err
	}
	b.took, b.answeredAt = now.Sub(sent), now

	for i := range p.runs {
		p.runs[i].distribute(b.answers)
	}
	b.confirm(&p, sent, b.answers)
	return false, nil
}

// confirm fails the writes that could be lost.
func (b *batch) confirm(p *pipeline, sent time.Time, answers []answer) {
	// After a mere read, WAIT may answer at once, and its count says nothing of the replicas.
	if !p.confirmed || !slices.ContainsFunc(answers, func(a answer) bool { return a.reply.Wrote() }) {
		return
	}
	err := p.unconfirmed
	if err == nil {
		err = b.node.primary.confirm(p.rules, p.acks, sent)
	}
	if err == nil {
		return
	}
	b.node.watcher.request()
	for i := range answers {
		if answers[i].reply.Wrote() && b.entries[i].Script.traits&Confirmed != 0 {
			answers[i].err, answers[i].definite = err, false
		}
	}
}
