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

// Serve runs the rest of the chain under ctx. It calls finish even after a panic,
// and before the client can have the whole answer. Without a recording, the
// verdict is always InDoubt.
func (v *Visit) Serve(ctx context.Context, recording *Recording, finish func(Ending)) {
	c := v.C
	if !v.Current() {
		finish(Ending{Verdict: middleware.NotStarted})
		return
	}
	v.Note(middleware.Ran)
	request, writer := c.Request, c.Writer
	inner := request.WithContext(ctx)
	c.Request = inner
	// The outermost guard lets go last. A second holdback would only hide late statuses from it.
	if !v.holding {
		held := &holdback{layer: layer{writer}, bodiless: request.Method == http.MethodHead}
		c.Writer, v.holding = held, true
		defer held.release()
	}
	var recorded *recorder
	if recording != nil {
		recorded = newRecorder(ctx, c, c.Writer, *recording)
		c.Writer = recorded
	}

	ending := Ending{Failure: "the handler panicked"}
	defer func() {
		if v.Current() {
			inner, c.Request = c.Request, request
			v.restoreWriter(writer)
		}
		copyForm(request, inner)
		finish(ending)
	}()
	if c.IsAborted() { // outer middleware gave up while we claimed
		ending.Verdict = middleware.NotStarted
		return
	}
	c.Next()
	switch {
	case recorded == nil:
	case v.Current():
		ending = v.judge(c, recorded)
	default:
		ending.Failure = "outer middleware returned while the handler ran"
	}
}

// copyForm hands back a form that was parsed on a copy of the request. The body is
// gone, and net/http removes an upload's files only through the request it made.
func copyForm(to, from *http.Request) {
	if from.PostForm != nil {
		to.Form, to.PostForm, to.MultipartForm = from.Form, from.PostForm, from.MultipartForm
	}
}

func (v *Visit) judge(c *gin.Context, recorded *recorder) Ending {
	if v.AllowRetry || v.outcome.Action == middleware.Refused {
		return Ending{Verdict: middleware.NotStarted}
	}
	answer, conduct := recorded.result()
	if answer.flaw != "" {
		return Ending{Failure: answer.flaw}
	}
	answer.Unseen = answer.Unseen || conduct.failed || conduct.delegated
	// An empty 2xx that was never sent may be only the start of what outer middleware writes.
	complete := conduct.sent || conduct.failed || middleware.ByStatus(answer.Status) != middleware.Done

	ending := Ending{Answer: &answer, Verdict: v.verdictOn(c, &answer, recorded.MaxBody, complete)}
	switch {
	case conduct.failed && (ending.Verdict == middleware.Done || ending.Verdict == middleware.InDoubt):
		ending.Verdict, ending.Failure = middleware.InDoubt, "the handler left an error to outer middleware"
	case ending.Verdict == middleware.InDoubt:
		ending.Failure = "the handler answered " + strconv.Itoa(answer.Status)
	case ending.Verdict == middleware.Rejected && v.HTTP.Context().Err() != nil && v.MayBeCutShort():
		ending.Verdict = middleware.NotStarted // what was rejected may be half an upload
	}
	return ending
}

func (v *Visit) verdictOn(c *gin.Context, answer *Answer, limit int, complete bool) middleware.Verdict {
	if v.guard.verdict == nil {
		return middleware.ByStatus(answer.Status)
	}
	body, whole := answer.plainBody(limit)
	switch verdict := v.guard.verdict(c, answer.Status, body); {
	case verdict == middleware.Done:
		return verdict
	case complete && whole && (verdict == middleware.Rejected || verdict == middleware.NotStarted):
		return verdict // part of an answer is no ground for running again
	}
	return middleware.InDoubt
}
