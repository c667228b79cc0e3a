package guard

import (
	"context"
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
}

// Serve runs the rest of the chain under ctx, and judges its answer. Without a recording, the
// verdict is always InDoubt. The client cannot have the whole answer before Leave.
func (r *Request) Serve(ctx context.Context, recording *Recording) Ending {
	c := r.C
	if !r.Current() {
		return Ending{Verdict: middleware.NotStarted}
	}
	r.Note(middleware.Ran)
	request, writer := c.Request, c.Writer
	inner := request.WithContext(ctx)
	c.Request = inner
	// The outermost guard lets go last. A second delayingWriter would only hide late statuses from it.
	if !r.delaying {
		r.delayed = &delayingWriter{wrapper: wrapper{writer}, bodiless: request.Method == http.MethodHead}
		c.Writer, r.delaying = r.delayed, true
	}
	var recorded *recorder
	if recording != nil {
		recorded = newRecorder(ctx, c, c.Writer, *recording)
		c.Writer = recorded
	}

	defer func() {
		if r.Current() {
			inner, c.Request = c.Request, request
			r.restoreWriter(writer)
		}
		copyForm(request, inner)
	}()
	if c.IsAborted() { // outer middleware gave up while we claimed
		return Ending{Verdict: middleware.NotStarted}
	}
	c.Next()
	if recorded == nil || !r.Current() {
		return Ending{Failure: "outer middleware returned while the handler ran"}
	}
	return r.judge(c, recorded)
}

// copyForm hands back a form that was parsed on a copy of the request. The body is
// gone, and net/http removes an upload's files only through the request it made.
func copyForm(to, from *http.Request) {
	if from.PostForm != nil {
		to.Form, to.PostForm, to.MultipartForm = from.Form, from.PostForm, from.MultipartForm
	}
}

func (r *Request) judge(c *gin.Context, recorded *recorder) Ending {
	if r.AllowRetry || r.outcome.Action == middleware.Refused {
		return Ending{Verdict: middleware.NotStarted}
	}
	answer, signs := recorded.result()
	if answer.flaw != "" {
		return Ending{Failure: answer.flaw}
	}
	answer.Unseen = answer.Unseen || signs.failed || signs.delegated
	// An empty 2xx that was never sent may be only the start of what outer middleware writes.
	complete := signs.sent || signs.failed || middleware.ByStatus(answer.Status) != middleware.Done

	ending := Ending{Answer: &answer, Verdict: r.verdictOn(c, &answer, recorded.MaxBody, complete)}
	switch {
	case signs.failed && (ending.Verdict == middleware.Done || ending.Verdict == middleware.InDoubt):
		ending.Verdict, ending.Failure = middleware.InDoubt, "the handler left an error to outer middleware"
	case ending.Verdict == middleware.InDoubt:
		ending.Failure = "the handler answered " + strconv.Itoa(answer.Status)
	case ending.Verdict == middleware.Rejected && r.HTTP.Context().Err() != nil && r.MayBeCutShort():
		ending.Verdict = middleware.NotStarted // what was rejected may be half an upload
	}
	return ending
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
