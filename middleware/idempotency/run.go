package idempotency

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

// A first request has claimed its record. Begin makes the handler's context, and Run runs
// the handler and turns its answer into the record's ending. The answer's last bytes reach
// the client only after that has been stored, when the request leaves the guard. With InTx or
// InSteps the ending can fail, so the whole answer is withheld until afterRun has heard how it went.

// Begin returns a context that has the request's values and deadline, but outlasts the client.
func (r *request) Begin(client context.Context) (context.Context, context.CancelCauseFunc) {
	r.NoteClaimed()
	r.ID = r.work.ID
	return r.Detach(client)
}

// Run runs the rest of the route's chain.
func (r *request) Run(ctx context.Context, ending *record.Ending) {
	r.run = record.RunOf(ctx)
	ending.Failure = "the handler panicked" // unless Serve returns
	r.ending = r.Serve(ctx, &guard.Recording{MaxBody: r.settings.maxResponse, Detach: true, Withhold: r.withholds()})
	if r.Marked && r.ending.Answer != nil && slices.Contains(unreadableBody, r.ending.Answer.Status) {
		r.work.ForgetsRejections = true // the byte order mark may be the cause, and a request without it looks the same
	}
	// Whatever outer middleware adds, an attempt that frees its key has nothing to replay.
	r.ending.Open = r.ending.Open && (r.withholds() || r.work.Replays(record.Effect(r.ending.Verdict)))
	if r.ending.Open {
		if r.ending.Verdict != middleware.Done {
			r.run.RollBack() // it can no longer commit, and outer middleware may need its rows
		}
		ending.Postponed = true
		return
	}
	*ending = r.recordEnding()
}

var unreadableBody = []int{http.StatusBadRequest, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity}

func (r *request) withholds() bool { return r.work.InTx || r.work.InSteps }

// afterRun hears how the ending went, or waits until outer middleware has had its say in it.
func (r *request) afterRun(attempt *record.Attempt, err error) {
	if r.ending.Open {
		r.SendWithheld(r.ending)
		r.AwaitOuter(r.ending, func(final guard.Ending) *middleware.Problem {
			r.ending = final
			return r.objection(attempt, attempt.Finish(r.recordEnding()))
		})
		return
	}
	if problem := r.objection(attempt, err); problem != nil {
		r.Refuse(problem)
		return
	}
	r.SendWithheld(r.ending)
}

// objection returns what the client gets in place of a withheld answer that would mislead it.
func (r *request) objection(attempt *record.Attempt, err error) *middleware.Problem {
	e := r.ending
	switch {
	case !r.withholds():
		return nil
	case r.mistake != nil:
		return r.Misconfigured(r.mistake)
	case errors.Is(err, record.ErrOutcomeUnknown), attempt.Doubtful() && e.Shown != middleware.InDoubt:
		return refusal.Unknown(r.ID)
	case e.Unknown && err == nil:
		r.settings.Log(report.Rarely, slog.LevelError, "a guard is misconfigured", "label", r.Label, "error", e.Failure)
		return refusal.NotCommitted()
	case err != nil, e.Shown == middleware.Done && e.Verdict == middleware.InDoubt:
		return refusal.NotCommitted()
	}
	return nil
}

func (r *request) recordEnding() record.Ending {
	e := r.ending
	if r.work.InTx && e.Shown == middleware.Done {
		switch {
		case e.Verdict == middleware.NotStarted:
			r.mistake = errors.New("with InTx, the handler answered with a success and called AllowRetry")
		case e.Answer != nil && e.Answer.Unseen:
			r.mistake = errors.New("with InTx, " + whyUnseen)
		case e.Answer != nil && r.tooLarge(e.Answer) && r.ID != "":
			r.mistake = errors.New("with InTx, the answer is over WithMaxResponse")
		}
	}
	if r.mistake != nil {
		return record.Ending{Effect: record.NotStarted}
	}
	ending := record.Ending{Effect: record.Effect(e.Verdict), Failure: e.Failure, Certain: r.Reject}
	if r.ID != "" && r.work.Replays(ending.Effect) {
		ending.Payload = r.payloadOf(e.Answer)
	}
	return ending
}

func (r *request) tooLarge(answer *guard.Answer) bool {
	return answer.Truncated || len(answer.Body) > r.settings.maxResponse
}

func (r *request) payloadOf(answer *guard.Answer) string {
	switch {
	case answer == nil:
		return noAnswer
	case r.tooLarge(answer):
		r.logNotKept("it is over WithMaxResponse")
	case answer.Unseen:
		r.logNotKept(whyUnseen)
	default:
		return encode(answer)
	}
	return notKept
}

const whyUnseen = "the handler left its answer to outer middleware; mount that inside the guard"

func (r *request) logNotKept(why string) {
	r.settings.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", r.ID, "label", r.Label, "cause", why)
}
