package guard

import (
	"net/http"
	"strconv"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// Ending is how a handler ended.
type Ending struct {
	Verdict middleware.Verdict
	Answer  *Answer // nil if there is none to trust, or none was recorded
	Failure string  // why, if the verdict is InDoubt
	// Shown is what the client will make of the answer, which the handler's other signs may belie.
	Shown middleware.Verdict
	// Open means that outer middleware may yet give the real answer. See AwaitOuter.
	Open bool

	written         *Answer // trusted or not
	sent, leftError bool
}

func (r *Request) judge(c *gin.Context, recorded *recorder) Ending {
	answer, signs := recorded.result()
	if r.abandoned() && !signs.stated && !signs.sent {
		return Ending{Answer: &Answer{Status: http.StatusRequestTimeout}, Failure: "the handler gave no answer after a timeout"}
	}
	e := Ending{Answer: &answer, written: &answer, sent: signs.sent, leftError: signs.failed}
	e.Open = signs.open && !signs.failed && !answer.Unseen && !r.abandoned()
	answer.Unseen = answer.Unseen || signs.failed
	if r.outcome.Action == middleware.Refused { // by an inner guard
		e.Verdict, e.Shown, e.Open = middleware.NotStarted, middleware.NotStarted, false
		return e
	}
	// An empty 2xx that was never sent may be only the start of what outer middleware writes.
	complete := signs.sent || signs.failed || middleware.ByStatus(answer.Status) != middleware.Done
	e.Shown = r.verdictOn(c, &answer, recorded.MaxBody, complete)
	if signs.failed && e.Shown == middleware.Done {
		e.Shown = middleware.InDoubt
	}

	switch {
	case r.AllowRetry:
		e.Verdict = middleware.NotStarted
	case answer.flaw != "":
		e.Answer, e.Failure, e.Open = nil, answer.flaw, false
	case e.Shown == middleware.InDoubt && signs.failed:
		e.Failure = "the handler left an error to outer middleware"
	case e.Shown == middleware.InDoubt:
		e.Failure = "the handler answered " + strconv.Itoa(answer.Status)
	case e.Shown == middleware.Rejected && r.HTTP.Context().Err() != nil && r.MayBeCutShort():
		e.Verdict = middleware.NotStarted // what was rejected may be half an upload
	default:
		e.Verdict = e.Shown
	}
	return e
}

func (r *Request) verdictOn(c *gin.Context, answer *Answer, limit int, complete bool) middleware.Verdict {
	if r.guard.verdict == nil {
		return middleware.ByStatus(answer.Status)
	}
	body, whole := answer.plainBody(limit)
	switch verdict := r.guard.verdict(c, answer.Status, body); {
	case verdict == middleware.Done:
		return verdict
	case complete && whole && (verdict == middleware.Rejected || verdict == middleware.NotStarted):
		return verdict // part of an answer is no ground for running again
	}
	return middleware.InDoubt
}
