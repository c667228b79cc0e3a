package engine

import (
	"context"

	"github.com/ginonce/ginonce/internal/pending"
)

// A claim is a call that takes a key. Its caller must end up either knowing that it has the
// key, or not having it. But a call whose reply is lost may have run, and one that timed out
// may run yet. So a claim comes with the call that undoes it, which is sent whenever the
// caller is told anything but that it has the key.

// Claim is Do for a claim. If that is refused, the reply's Text must be the value in the way.
// Should a pending write of this process be about to replace that value, the write goes
// first and the claim is made again.
func (s *Store) Claim(ctx context.Context, call Call, undo func() Call) (Reply, error) {
	c := s.newCallState(ctx, call)
	s.submit(&c, nil, ctx)
	return s.awaitClaim(ctx, &c, undo)
}

// ClaimAll makes claims side by side. The caller frees those that succeeded.
func (s *Store) ClaimAll(ctx context.Context, calls []Call, undo func(Call) Call) []Result {
	return s.runAll(ctx, calls, func(ctx context.Context, c *callState) (Reply, error) {
		return s.awaitClaim(ctx, c, func() Call { return undo(c.Call) })
	})
}

func (s *Store) awaitClaim(ctx context.Context, c *callState, undo func() Call) (Reply, error) {
	reply, err := s.await(ctx, c)
	if err == nil && !reply.Wrote() && s.pending.Unblock(ctx, c.Key, reply.Text, c.mark, c.deadline) {
		s.submit(c, nil, nil)
		reply, err = s.await(ctx, c)
	}
	switch {
	case c.batch != nil:
		s.abandon(*c, undo())
	case !reply.Wrote() && c.unaccounted:
		s.Undo(undo())
	}
	return reply, err
}

// abandon sees a claim to its end after its caller has left, and then undoes it.
func (s *Store) abandon(c callState, undo Call) {
	c.tries = maxTries // nobody wants it sent again
	s.pending.Expect()
	s.follow(&c, func() {
		defer s.pending.Arrived()
		switch {
		case c.unaccounted:
			s.Undo(undo)
		case c.err == nil && c.reply.Wrote():
			s.Postpone(undo, pending.UndoRetryFor)
		}
	})
}
