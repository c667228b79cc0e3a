package engine

import "context"

// Claim is Do for a call that takes a key. If the caller is told anything but
// that it has the key, whatever the call did or may yet do is undone.
//
// A refusal's Text must be the value in the way. If this process still isOutstanding Redis
// a write to that value, the write goes first and the claim is made again.
func (s *Store) Claim(ctx context.Context, call Call, undo func() Call) (Reply, error) {
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	t := s.newCallState(call)
	s.submit(&t, nil, ctx)
	return s.awaitClaim(ctx, &t, undo)
}

// ClaimAll makes claims side by side. The caller frees those that succeeded.
func (s *Store) ClaimAll(ctx context.Context, calls []Call, undo func(Call) Call) []Result {
	results := make([]Result, len(calls))
	for i, t := range s.submitAll(ctx, calls) {
		results[i].Reply, results[i].Err = s.awaitClaim(ctx, t, func() Call { return undo(calls[i]) })
	}
	return results
}

func (s *Store) awaitClaim(ctx context.Context, t *callState, undo func() Call) (Reply, error) {
	reply, err := s.await(ctx, t)
	if err == nil && !reply.Wrote() && s.flushBlockers(ctx, t, reply.Text) {
		s.submit(t, nil, nil)
		reply, err = s.await(ctx, t)
	}
	switch {
	case t.batch != nil:
		s.abandon(*t, undo())
	case !reply.Wrote() && (t.unanswered || t.applied):
		s.Undo(undo())
	}
	return reply, err
}

// abandon sees a claim to its end after its caller has left, and then undoes it.
func (s *Store) abandon(t callState, undo Call) {
	t.tries = maxTries // nobody wants it sent again
	s.pending.expect()
	s.follow(&t, func() {
		defer s.pending.finishOne()
		switch {
		case t.unanswered || t.applied:
			s.Undo(undo)
		case t.err == nil && t.reply.Wrote():
			s.Postpone(Write{Call: undo, Patience: undoPatience})
		}
	})
}

// flushBlockers hurries the pending writes that would replace value, and reports whether the
// claim that value refused is worth making again.
func (s *Store) flushBlockers(ctx context.Context, claim *callState, value string) bool {
	writes := s.pending.replacing(claim.Key, value)
	if writes == nil {
		return s.pending.removed.Load() != claim.removed // one may have landed just after the refusal
	}
	ctx, cancel := context.WithDeadline(ctx, claim.deadline)
	defer cancel()
	return s.pending.flush(ctx, writes)
}
