package idempotency

import (
	"context"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/refusal"
	"github.com/ginonce/ginonce/middleware"
)

// afterClientLeft is how long a handler's context lasts with nobody waiting for it.
const afterClientLeft = 5 * time.Minute

// run takes an attempt to its end.
func (s *settings) run(v *guard.Visit, attempt *record.Attempt) {
	if !v.Current() {
		attempt.GiveBack()
		return
	}
	v.Hold()
	ctx, release := handlerContext(v, attempt)
	defer release()
	if attempt.Recovering() && s.recovery != nil && !s.recover(ctx, v, attempt) {
		return
	}
	var ending guard.Ending
	v.Serve(ctx, &guard.Recording{MaxBody: s.maxResponse, Detach: true}, func(e guard.Ending) {
		ending = e
		s.finish(v, attempt, e)
	})
	if state, kept := s.stateAfter(ending.Verdict); kept && ending.Answer != nil && len(ending.Answer.Body) == 0 {
		s.watchOutside(v, attempt, state, ending.Answer)
	}
}

// handlerContext has the request's values and deadline, but outlasts the client.
func handlerContext(v *guard.Visit, attempt *record.Attempt) (context.Context, func()) {
	request := v.HTTP.Context()
	ctx, endDeadline := context.WithoutCancel(request), func() {}
	if deadline, ok := request.Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := attempt.Bind(ctx)
	stopLeases := guard.EndOnLoss(v.Leases, cancel)
	stopLinger := linger(request, ctx, cancel)
	return ctx, func() {
		stopLinger()
		stopLeases()
		cancel(nil)
		endDeadline()
	}
}

// linger cancels handler some time after request has ended.
func linger(request, handler context.Context, cancel context.CancelCauseFunc) (stop func() bool) {
	return context.AfterFunc(request, func() {
		select {
		case <-time.After(afterClientLeft):
			cancel(context.Cause(request))
		case <-handler.Done():
		}
	})
}

// recover asks the recovery handler. Unless that calls for another run, it ends the
// attempt and answers the client.
func (s *settings) recover(ctx context.Context, v *guard.Visit, attempt *record.Attempt) (runAgain bool) {
	var (
		ending guard.Ending
		silent bool
	)
	conclusive := false
	func() {
		defer func() {
			if !conclusive {
				attempt.GiveBack()
			}
		}()
		unreadable := v.Lend(func() { ending, silent = v.Aside(ctx, s.recovery) })
		runAgain = v.RunAgain && silent && unreadable == nil && ctx.Err() == nil
		conclusive = runAgain || ending.Verdict == middleware.Done
	}()
	v.RunAgain, v.AllowRetry = false, false
	switch {
	case runAgain:
	case conclusive:
		stored := *ending.Answer
		stored.Truncated = len(stored.Body) > s.maxResponse
		s.finish(v, attempt, guard.Ending{Verdict: middleware.Done, Answer: &stored})
		v.Note(middleware.Recovered)
		send(v, ending.Answer)
	default:
		// Not the recovery handler's own failure, whose 4xx would read as "not charged".
		v.Refuse(refusal.Unknown(v.ID))
	}
	return runAgain
}

// stateAfter returns the state that a verdict leaves, if it leaves a record.
func (s *settings) stateAfter(verdict middleware.Verdict) (state record.State, kept bool) {
	switch verdict {
	case middleware.Done:
		return record.Done, true
	case middleware.Rejected:
		return record.Rejected, !s.webhook
	case middleware.NotStarted:
		return 0, false
	default:
		return record.InDoubt, true
	}
}

func (s *settings) finish(v *guard.Visit, attempt *record.Attempt, ending guard.Ending) {
	state, kept := s.stateAfter(ending.Verdict)
	if !kept {
		attempt.Free()
		return
	}
	payload := encode(ending.Answer)
	attempt.Finish(state, payload, ending.Failure)
	switch {
	case payload != notKept:
	case ending.Answer.Truncated:
		s.logNotKept(v, "it is over WithMaxResponse")
	default:
		s.logNotKept(v, whyUnseen)
	}
}

const whyUnseen = "the handler left it to outer middleware; mount that inside the guard, or end with c.Status for an empty answer"

// watchOutside takes back a bodiless answer if outer middleware writes the real
// one. The verdict can only turn to doubt: the handler has run.
func (s *settings) watchOutside(v *guard.Visit, attempt *record.Attempt, state record.State, answer *guard.Answer) {
	stored := !answer.Unseen
	v.WatchOutside(answer.Status, func(outer middleware.Verdict) {
		worse := state == record.Done && outer != middleware.Done
		if !stored && !worse {
			return
		}
		if worse {
			state = record.InDoubt
		}
		attempt.Amend(state, notKept, "outer middleware answered with a failure")
		if stored {
			stored = false
			s.logNotKept(v, whyUnseen)
		}
	})
}

func (s *settings) logNotKept(v *guard.Visit, why string) {
	s.Store.Log(engine.Each, slog.LevelWarn, "an answer was not kept for replay", "id", v.ID, "label", v.Label, "cause", why)
}
