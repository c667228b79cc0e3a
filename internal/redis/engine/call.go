package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/report"
)

// maxTries bounds how often a call follows Redis's directions.
const maxTries = 8

// callState follows one call through the batches that carry it.
type callState struct {
	entry
	deadline time.Time
	tries    int
	mark     pending.Mark // when the call began

	batch *batch // nil once reply and err are final
	index int

	unaccounted bool // a copy went out that may have taken effect unseen, or may yet
	reply       Reply
	err         error
}

// Do runs a call. It ends within the store's timeout, or with ctx.
func (s *Store) Do(ctx context.Context, call Call) (Reply, error) {
	c := s.newCallState(ctx, call)
	s.submit(&c, nil, ctx)
	return s.await(ctx, &c)
}

// Result is the end of one call among several.
type Result struct {
	Reply
	Err error
}

// DoAll runs calls side by side, under one timeout.
func (s *Store) DoAll(ctx context.Context, calls []Call) []Result {
	return s.runAll(ctx, calls, s.await)
}

func (s *Store) runAll(ctx context.Context, calls []Call, await func(context.Context, *callState) (Reply, error)) []Result {
	states, results := make([]callState, len(calls)), make([]Result, len(calls))
	for i, call := range calls {
		states[i] = s.newCallState(ctx, call)
		s.submit(&states[i], nil, nil)
	}
	for i := range states { // calls that must be sent again then go together, and not one after another
		if c := &states[i]; c.batch != nil && c.batch.wait(ctx) {
			s.advance(c)
		}
	}
	for i := range states {
		results[i].Reply, results[i].Err = await(ctx, &states[i])
	}
	return results
}

// Go runs a call without a waiting goroutine, and hands its end to done.
func (s *Store) Go(call Call, done func(Reply, error)) {
	c := s.newCallState(context.Background(), call)
	s.submit(&c, nil, nil)
	s.follow(&c, func() { done(c.reply, c.err) })
}

func (s *Store) newCallState(ctx context.Context, call Call) callState {
	call.Bulky = call.Bulky || call.size() > bulkyBytes
	return callState{
		entry:    entry{Call: call},
		deadline: Now().Add(s.config.Timeout),
		mark:     s.pending.Mark(),
		err:      ctx.Err(), // then it is never sent
	}
}

// submit queues c on n, or on its key's primary if n is nil. The context is given by a caller who
// will only wait for c, and so may send it on its own goroutine.
func (s *Store) submit(c *callState, n *node, caller context.Context) { //nolint:revive // the context is optional
	if c.err == nil && s.life.Err() != nil {
		c.err = outage.ErrClosed
	}
	if c.err != nil {
		return
	}
	var err error
	switch {
	case (c.Purpose == LockClaim || c.Purpose == RecordClaim) && s.pending.Full():
		err = outage.ErrOverloaded
	case n == nil:
		n, err = s.nodeFor(c.Key)
	}
	if err == nil {
		c.tries++
		err = n.laneFor(c).add(c, caller)
	}
	if err != nil {
		s.fail(c, nil, err)
	}
}

func (s *Store) await(ctx context.Context, c *callState) (Reply, error) {
	for c.batch != nil {
		if !c.batch.wait(ctx) {
			if c.batch.lane.withdraw(c.batch, c.index) {
				c.batch = nil
			}
			return Reply{}, interrupted(ctx)
		}
		s.advance(c)
	}
	return c.reply, c.err
}

// follow calls done, on another goroutine, once c is final.
func (s *Store) follow(c *callState, done func()) {
	if c.batch == nil {
		go done()
		return
	}
	c.batch.then(func() {
		s.advance(c)
		if c.batch != nil {
			s.follow(c, done)
			return
		}
		done()
	})
}

// advance reads c's answer from its ended batch, and either makes it final or sends c again.
func (s *Store) advance(c *callState) {
	from, interrupted := c.batch.node, c.batch.interrupted.Load()
	answer, unaccounted := c.batch.answer(c.index)
	c.batch = nil
	c.unaccounted = c.unaccounted || unaccounted
	if answer.err == nil {
		c.reply = answer.reply
		c.reply.Resent = c.unaccounted
		from.noteSuccess()
		return
	}
	if interrupted {
		c.err = context.Canceled // no failure of Redis's
		return
	}
	to, again := s.redirect(c, from, answer)
	if !again || c.tries >= maxTries {
		s.fail(c, from, answer.err)
		return
	}
	s.submit(c, to, nil)
}

// redirect decides whether a call is worth sending again, how, and where to.
func (s *Store) redirect(c *callState, from *node, answer answer) (to *node, again bool) {
	if goredis.HasErrorPrefix(answer.err, "NOSCRIPT") {
		from.scripts.Clear()
		c.uncached = true // behind a proxy, each shard has a cache of its own
		return from, true
	}
	if errors.Is(answer.err, ErrUnsafe) || errors.Is(answer.err, outage.ErrOverloaded) {
		return nil, false
	}
	if goredis.HasErrorPrefix(answer.err, "CROSSSLOT") {
		s.oneKeyScripts.Store(true)
	}
	if s.cluster == nil {
		// One call's error, such as a key outside the ACL, must not be its neighbours' too.
		c.unmerged = true
		return from, answer.merged
	}
	addr, asked := goredis.IsAskError(answer.err)
	c.asking, again = asked, asked
	if !asked {
		s.cluster.ReloadState(s.life)
		addr, again = goredis.IsMovedError(answer.err)
	}
	if again {
		to = s.nodeAt(addr, from)
	}
	return to, again
}

// fail ends c. from is the node that failed it, if it got that far.
func (s *Store) fail(c *callState, from *node, cause error) {
	c.err = unavailable(cause)
	if c.Purpose == Repeat || s.life.Err() != nil {
		return // the undo has landed before, or Close has cut the call off: neither says anything of Redis
	}
	s.Emit(event.Event{Kind: event.KindStore, Outcome: report.OutcomeError, Label: report.LabelRedis})
	if errors.Is(cause, ErrUnsafe) {
		s.Log(report.Rarely, slog.LevelError, "new claims are refused", "error", cause)
		return
	}
	s.Log(report.Rarely, slog.LevelError, "a Redis call failed", "error", c.err)
	if from != nil {
		from.noteFailure(cause)
	}
}
