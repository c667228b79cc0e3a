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
	// Unknown means that the guard has not seen how the client would be answered.
	Unknown bool

	written         *Answer // trusted or not
	sent, leftError bool
	final           bool // the answer is to be sent as it is, before outer middleware can change it
}

func (r *Request) judge(c *gin.Context, recorded *recorder) Ending {
	answer, signs := recorded.result()
	if r.abandoned() && !signs.stated && !signs.sent {
		return Ending{Answer: &Answer{Status: http.StatusRequestTimeout}, Failure: "the handler gave no answer after a timeout"}
	}
	e := Ending{Answer: answer, written: answer, sent: signs.sent, leftError: signs.failed}
	e.Open = signs.open && !signs.failed && !answer.Unseen && !r.abandoned()
	answer.Unseen = answer.Unseen || signs.failed
	switch {
	case !e.Open:
	case r.withheld != nil && (answer.Status == http.StatusNoContent || answer.Status/100 == 3):
		e.Open, e.final = false, true // these are whole answers, and a transaction should not wait
	case hasBegun(r.pooledContext()): // by way of a context or writer that outer middleware has kept
		e.Open, answer.Unseen = false, true
	case signs.sent && c.FullPath() == "": // or Gin would add its own text for a missing route
		e.Open = false
	}
	if r.outcome.Action == middleware.Refused { // by an inner guard
		e.Verdict, e.Shown, e.Open = middleware.NotStarted, middleware.NotStarted, false
		return e
	}
	// An empty 2xx that was never sent may be only the start of what outer middleware writes.
	complete := signs.sent || signs.failed || middleware.ByStatus(answer.Status) != middleware.Done
	e.Shown = r.verdictOn(c, answer, recorded.MaxBody, complete)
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
