package idempotency

import (
	"context"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

// A first request has claimed its record. Begin makes the handler's context, and Run runs
// the handler and turns its answer into the record's ending. The answer's last bytes reach
// the client only after that has been stored, when the request leaves the guard.

// afterClientLeft is how long a handler's context lasts with nobody waiting for it.
const afterClientLeft = 5 * time.Minute

// Begin returns a context that has the request's values and deadline, but outlasts the client.
func (r *request) Begin(client context.Context) (context.Context, context.CancelCauseFunc) {
	r.NoteClaimed()
	ctx, endDeadline := context.WithoutCancel(client), func() {}
	if deadline, ok := client.Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stopWatchingLocks := guard.EndOnLoss(r.Locks, cancel)
	stopWatchingClient := cancelLater(client, ctx, cancel)
	return ctx, func(cause error) {
		stopWatchingClient()
		stopWatchingLocks()
		cancel(cause)
		endDeadline()
	}
}

// cancelLater cancels handler some time after client has ended.
func cancelLater(client, handler context.Context, cancel context.CancelCauseFunc) (stop func() bool) {
	return context.AfterFunc(client, func() {
		select {
		case <-time.After(afterClientLeft):
			cancel(context.Cause(client))
		case <-handler.Done():
		}
	})
}

// Run runs the rest of the route's chain.
func (r *request) Run(ctx context.Context, ending *record.Ending) {
	if !r.Current() {
		ending.Effect = record.Untried
		return
	}
	ending.Failure = "the handler panicked" // unless Serve returns
	r.ending = r.Serve(ctx, &guard.Recording{MaxBody: r.settings.maxResponse, Detach: true})
	*ending = record.Ending{Effect: record.Effect(r.ending.Verdict), Failure: r.ending.Failure}
	if r.work.Keeps(ending.Effect) {
		ending.Payload = r.payloadOf(r.ending.Answer)
	}
}

func (r *request) payloadOf(answer *guard.Answer) string {
	switch {
	case answer == nil:
		return noAnswer
	case answer.Truncated:
		r.logNotKept("it is over WithMaxResponse")
	case answer.Unseen:
		r.logNotKept(whyUnseen)
	default:
		return encode(answer)
	}
	return notKept
}

// amendIfAnsweredOutside takes back a bodiless answer if outer middleware goes on to write the
// real one. A success can then only turn to doubt, since the handler has run.
func (r *request) amendIfAnsweredOutside(attempt *record.Attempt) {
	answer, effect := r.ending.Answer, record.Effect(r.ending.Verdict)
	if answer == nil || len(answer.Body) > 0 || !r.work.Keeps(effect) {
		return
	}
	replayable := !answer.Unseen
	r.WatchOuterWrites(answer.Status, func(outer middleware.Verdict) {
		contradicted := effect == record.Happened && outer != middleware.Done
		if contradicted {
			effect = record.Unknown
		}
		if contradicted || replayable {
			attempt.Amend(record.Ending{Effect: effect, Payload: notKept, Failure: "outer middleware answered with a failure"})
		}
		if replayable {
			replayable = false
			r.logNotKept(whyUnseen)
		}
	})
}

const whyUnseen = "the handler left it to outer middleware; mount that inside the guard, or end with c.Status for an empty answer"

func (r *request) logNotKept(why string) {
	r.settings.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", r.ID, "label", r.Label, "cause", why)
}
