package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

// maxTries bounds how often a call follows Redis's directions.
const maxTries = 8

// callState follows one call through the batches that carry it.
type callState struct {
	entry
	deadline time.Time
	bulky    bool
	tries    int
	removed  uint64 // pendingWrites.removed when the call began

	batch *batch // nil once reply and err are final
	index int

	unanswered bool // a copy went out and got no answer, so it may yet arrive
	applied    bool // an answered copy may have taken effect
	reply      Reply
	err        error
}

// Do runs a call. It ends within the store's timeout, or with ctx.
func (s *Store) Do(ctx context.Context, call Call) (Reply, error) {
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	t := s.newCallState(call)
	s.submit(&t, nil, ctx)
	return s.await(ctx, &t)
}

// Result is the end of one call among several.
type Result struct {
	Reply
	Err error
}

// DoAll runs calls side by side, under one timeout.
func (s *Store) DoAll(ctx context.Context, calls []Call) []Result {
	results := make([]Result, len(calls))
	for i, t := range s.submitAll(ctx, calls) {
		results[i].Reply, results[i].Err = s.await(ctx, t)
	}
	return results
}

// Go runs a call without a waiting goroutine, and hands its end to done.
func (s *Store) Go(call Call, done func(Reply, error)) {
	t := s.newCallState(call)
	s.submit(&t, nil, nil)
	s.follow(&t, func() { done(t.reply, t.err) })
}

func (s *Store) newCallState(call Call) callState {
	return callState{
		entry:    entry{Call: call},
		deadline: Now().Add(s.config.Timeout),
		bulky:    call.size() > bulkyBytes,
		removed:  s.pending.removed.Load(),
	}
}

func (s *Store) submitAll(ctx context.Context, calls []Call) []*callState {
	tickets := make([]*callState, len(calls))
	for i, call := range calls {
		t := s.newCallState(call)
		if t.err = ctx.Err(); t.err == nil {
			s.submit(&t, nil, nil)
		}
		tickets[i] = &t
	}
	return tickets
}

// submit queues t on n, or on its key's primary if n is nil. A caller that gives its
// context has nothing else to do, and may do the sending itself.
func (s *Store) submit(t *callState, n *node, caller context.Context) { //nolint:revive // the context is optional
	var err error
	t.batch = nil
	if s.life.Err() != nil {
		t.err = outage.ErrClosed
		return
	}
	if n == nil {
		n, err = s.nodeFor(t.Key)
	}
	if err == nil {
		t.tries++
		err = n.laneFor(t).add(t, caller)
	}
	if err != nil {
		s.fail(t, err)
	}
}

func (s *Store) await(ctx context.Context, t *callState) (Reply, error) {
	for t.batch != nil {
		if !t.batch.wait(ctx) {
			if t.batch.lane.withdraw(t.batch, t.index) {
				t.batch = nil
			}
			return Reply{}, interrupted(ctx)
		}
		s.advance(t)
	}
	return t.reply, t.err
}

// follow calls done, on another goroutine, once t is final.
func (s *Store) follow(t *callState, done func()) {
	if t.batch == nil {
		go done()
		return
	}
	t.batch.then(func() {
		s.advance(t)
		if t.batch != nil {
			s.follow(t, done)
			return
		}
		done()
	})
}

// advance reads t's answer from its ended batch, and either makes it final or sends t again.
func (s *Store) advance(t *callState) {
	from, interrupted := t.batch.node, t.batch.interrupted.Load()
	answer, unanswered := t.batch.answer(t.index)
	t.batch = nil
	t.unanswered = t.unanswered || unanswered > 0
	if answer.err == nil && answer.reply.Code != codeBulky {
		t.reply = answer.reply
		t.reply.Resent = t.unanswered || t.applied
		from.noteSuccess()
		return
	}
	t.applied = t.applied || answer.applied
	if interrupted {
		t.err = context.Canceled // no failure of Redis's
		return
	}
	if errors.Is(answer.err, ErrUnsafe) {
		t.err = fmt.Errorf("%w: %w", outage.ErrUnavailable, answer.err)
		s.Emit(event.Event{Kind: event.KindStore, Outcome: report.OutcomeError})
		from.noteRefusal(answer.err)
		return
	}
	to, again := s.redirect(t, from, answer)
	if !again || t.tries >= maxTries {
		from.noteFailure(answer.err)
		s.fail(t, answer.err)
		return
	}
	s.submit(t, to, nil)
}

// redirect decides whether a call is worth sending again, how, and where to.
func (s *Store) redirect(t *callState, from *node, answer answer) (to *node, again bool) {
	if answer.err == nil {
		t.bulky = true
		return from, true
	}
	if goredis.HasErrorPrefix(answer.err, "NOSCRIPT") {
		from.scripts.Clear()
		t.uncached = true // behind a proxy, each shard has a cache of its own
		return from, true
	}
	if goredis.HasErrorPrefix(answer.err, "CROSSSLOT") {
		s.oneKeyScripts.Store(true)
	}
	if s.cluster == nil {
		// One call's error, such as a key outside the ACL, must not be its neighbours' too.
		t.unmerged = true
		return from, answer.merged
	}
	if addr, ok := goredis.IsAskError(answer.err); ok {
		t.asking = true
		return s.nodeAt(addr, from), true
	}
	t.asking = false
	if errors.Is(answer.err, errOverloaded) {
		return nil, false
	}
	s.cluster.ReloadState(s.life)
	if addr, ok := goredis.IsMovedError(answer.err); ok {
		return s.nodeAt(addr, from), true
	}
	return nil, false
}

func (s *Store) fail(t *callState, cause error) {
	if cause == nil {
		cause = errors.New("redirected too often")
	}
	t.err = unavailable(cause)
	if t.Purpose == Sweep {
		return // it was most likely not needed
	}
	s.Emit(event.Event{Kind: event.KindStore, Outcome: report.OutcomeError})
	s.Log(report.Rarely, slog.LevelError, "a Redis call failed", "error", t.err)
}
