package guard

import (
	"net/http"
	"strconv"

	"github.com/ginonce/ginonce/middleware"
)

// facts is all that is known of an attempt.
type facts struct {
	// If one of these is set, there is no answer.
	notRun      bool
	panicked    bool
	contextLost bool // Gin reset its context, for HandleContext or for another request

	answer        *Answer
	reading       reading
	inconsistency string // how the answer contradicts itself

	silent    bool // the handler chose no status and wrote nothing
	unsent    bool // it chose a status at most
	leftError bool // and called c.Error
	hijacked  bool
	tooLarge  bool // the body is over WithMaxResponse
	late      bool // it returned after the request's deadline
	uploadCut bool // the client has left, perhaps before the end of its body

	allowRetry   bool
	innerRefusal bool // the answer is an inner guard's
	inTx         bool

	recovery         bool // the handler is that of WithRecover
	reject, runAgain bool

	outer        outerPart
	outerReading reading // if outer middleware has rewritten the answer
}

// reading is what an answer says, taken at its word.
type reading struct {
	verdict middleware.Verdict
	partial bool // WithVerdict's function got only the start of the body
}

// outerPart is what outer middleware has to do with an answer that has no body.
type outerPart int

const (
	outerNone    outerPart = iota
	outerPending           // it may yet add a body or change the status
	outerRewrote           // it has done so
	outerStalled           // it has neither answered nor returned in time
)

// Ending is how an attempt ended.
type Ending struct {
	Verdict middleware.Verdict
	Failure string // why, if the verdict is InDoubt
	// Shown is what a client would make of the answer. The other facts may belie it.
	Shown middleware.Verdict
	// Answer is nil if there is none to trust.
	Answer *Answer
	// NotKept says why Answer cannot be replayed, if it cannot.
	NotKept string
	// Mistake says why a success under InTx must roll back, if it must.
	Mistake string
	// Unanswered means that the guard does not know what the client would be told.
	Unanswered bool
	// Pending means that outer middleware may still change the ending: see AwaitOuter.
	Pending bool
}

// judge is the one place that decides how an attempt ended.
func judge(f facts) Ending {
	switch {
	case f.notRun:
		return Ending{Verdict: middleware.NotStarted}
	case f.panicked:
		return Ending{Failure: "the handler panicked"}
	case f.contextLost:
		return Ending{Failure: "the Gin context was reset while the handler ran", Unanswered: true}
	case f.innerRefusal:
		return Ending{Verdict: middleware.NotStarted, Shown: middleware.NotStarted}
	case f.recovery && f.silent && f.runAgain && !f.reject && !f.leftError && !f.allowRetry:
		return Ending{Verdict: middleware.NotStarted}
	}

	// What the answer says. Outer middleware can overrule a success, but the handler's own failure stands.
	success := middleware.ByStatus(f.answer.Status) == middleware.Done
	own := f.reading.trusted(f.unsent && success && !f.leftError)
	if f.leftError && own == middleware.Done {
		own = middleware.InDoubt
	}
	e := Ending{Shown: own, Answer: f.answer, Pending: f.outer == outerPending}
	rewritten := f.outer == outerRewrote || f.outer == outerStalled
	overruled := rewritten && success
	if overruled {
		e.Shown, e.Unanswered = f.outerReading.trusted(false), f.outer == outerStalled
	}
	switch {
	case f.tooLarge:
		e.NotKept = "it is over WithMaxResponse"
	case rewritten, f.leftError, f.hijacked:
		e.NotKept = "the handler left it to outer middleware; mount that inside the guard"
	}

	// What happened.
	switch {
	case f.recovery && (f.silent || f.leftError || f.inconsistency != ""):
		e.Answer, e.Failure = nil, "it gave no usable answer"
	case f.recovery && f.reject:
		e.Verdict = middleware.Rejected
	case f.recovery && (own != middleware.Done || f.allowRetry):
		e.Answer, e.Failure = nil, "it answered "+strconv.Itoa(f.answer.Status) // the look-up's own 4xx does not say that the first attempt had no effect
	case f.recovery:
		e.Verdict = middleware.Done
	case f.allowRetry:
		e.Verdict = middleware.NotStarted
	case f.inconsistency != "":
		e.Answer, e.Failure, e.Pending = nil, f.inconsistency, false
	case f.late && f.silent && !f.leftError:
		e.Answer, e.Failure = &Answer{Status: http.StatusRequestTimeout}, "the handler gave no answer by the request's deadline"
	case own == middleware.NotStarted, own == middleware.Rejected && f.uploadCut: // what was rejected may be half an upload
		e.Verdict = middleware.NotStarted
	case e.Unanswered:
		e.Failure = "outer middleware held an answer without a body for too long; write a body, or answer 204"
	case overruled && e.Shown != middleware.Done: // the handler has run, and did not say itself that nothing happened
		e.Failure = "outer middleware answered with a failure"
	case e.Shown == middleware.InDoubt && f.leftError:
		e.Failure = "the handler left an error to outer middleware"
	case e.Shown == middleware.InDoubt:
		e.Failure = "the handler answered " + strconv.Itoa(f.answer.Status)
	default:
		e.Verdict = e.Shown
	}

	// A transaction commits only with an answer that retries can get too.
	switch {
	case !f.inTx || f.recovery || e.Shown != middleware.Done:
	case e.Verdict == middleware.NotStarted:
		e.Mistake = "with InTx, the handler answered with a success and called AllowRetry"
	case e.Verdict == middleware.Done && e.NotKept != "":
		e.Verdict, e.Mistake = middleware.NotStarted, "with InTx, the answer cannot be kept: "+e.NotKept
	}
	return e
}

// trusted returns the verdict, unless it would let the work run again on the strength of part of an answer.
// mayGrow says that outer middleware could still add the body.
func (r reading) trusted(mayGrow bool) middleware.Verdict {
	frees := r.verdict == middleware.Rejected || r.verdict == middleware.NotStarted
	if r.verdict == middleware.Done || frees && !r.partial && !mayGrow {
		return r.verdict
	}
	return middleware.InDoubt
}
