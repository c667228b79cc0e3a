package guard

import (
	"context"
	"maps"
	"math"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// serving is what only a request that runs its handler needs, in one allocation.
type serving struct {
	detached detached
	request  http.Request
	delayed  delayingWriter
	recorded recorder
	// These hold a short answer.
	held, body [128]byte
}

// Serve runs the rest of the chain under ctx, and judges its answer. Without a recording, the
// verdict is always InDoubt. The client cannot have the whole answer before Leave.
func (r *Request) Serve(ctx context.Context, recording *Recording) Ending {
	c := r.C
	if r.serving == nil {
		r.serving = new(serving)
	}
	if !r.Current() || r.abandoned() || c.IsAborted() { // outer middleware gave up while we claimed
		return Ending{Verdict: middleware.NotStarted}
	}
	if !r.skipped {
		r.Note(middleware.Ran)
	}
	request, writer := c.Request, c.Writer
	r.serving.request = *request.WithContext(ctx)
	inner := &r.serving.request
	c.Request = inner
	recorded := r.interpose(ctx, recording)
	var reconnect func() bool
	if r.withheld != nil {
		reconnect = disconnect(c)
	}
	defer func() {
		if reconnect != nil && reconnect() && !r.Current() { // HandleContext has reset it, and the client still needs an answer
			c.Set(sharedKey{}, r.Shared)
		}
		if r.Current() {
			inner, c.Request = c.Request, request
			r.restoreWriter(c, writer)
		}
		copyForm(request, inner)
	}()

	c.Next()
	switch {
	case !r.Current():
		return Ending{Failure: "the Gin context was reset while the handler ran", Unknown: true}
	case recorded == nil:
		return Ending{Open: r.outer.undecided()} // an inner guard still has its key
	}
	return r.judge(c, recorded)
}

// interpose puts the guard's writers on the context.
func (r *Request) interpose(ctx context.Context, recording *Recording) *recorder {
	c := r.C
	switch {
	case recording != nil && recording.Withhold:
		r.withheld = &discardWriter{header: c.Writer.Header().Clone(), status: c.Writer.Status(), size: -1}
		c.Writer, recording = r.withheld, &Recording{MaxBody: math.MaxInt - 1, Detach: true}
	case !r.delaying: // the outermost guard lets go last, and a second delay would hide late statuses from it
		r.delayed = &r.serving.delayed
		r.delayed.ResponseWriter, r.delayed.request, r.delayed.held = c.Writer, r, r.serving.held[:0]
		r.delayed.limit, r.delayed.bodiless = DefaultMaxResponse, c.Request.Method == http.MethodHead
		if recording != nil {
			r.delayed.limit = max(recording.MaxBody, DefaultMaxResponse)
		}
		c.Writer = r.delayed
	}
	r.delaying = true
	if recording == nil {
		return nil
	}
	recorded := r.serving.recorded.start(ctx, c, c.Writer, *recording)
	recorded.answer.Body = r.serving.body[:0]
	recorded.pooled, c.Writer = r.isolation == nil, recorded
	return recorded
}

// SendWithheld gives the client the answer of a Recording with Withhold, as the handler wrote it.
func (r *Request) SendWithheld(e Ending) {
	if r.withheld == nil || e.written == nil {
		return
	}
	w, answer := r.C.Writer, e.written
	maps.DeleteFunc(w.Header(), func(name string, _ []string) bool { return r.withheld.header[name] == nil })
	Apply(w.Header(), answer.Header)
	switch {
	case e.leftError && middleware.ByStatus(answer.Status) == middleware.Done:
		w.WriteHeader(http.StatusInternalServerError) // unless outer middleware has another
	case answer.Status != w.Status():
		w.WriteHeader(answer.Status)
	}
	if len(answer.Body) > 0 {
		_, _ = w.Write(answer.Body) // only a client that has left fails this
	} else if (e.sent || e.final) && !e.Open {
		w.WriteHeaderNow()
	}
	Apply(w.Header(), answer.Trailer)
}

// copyForm hands back a form that was parsed on a copy of the request. The body is
// gone, and net/http removes an upload's files only through the request it made.
func copyForm(to, from *http.Request) {
	if from.PostForm != nil {
		to.Form, to.PostForm, to.MultipartForm = from.Form, from.PostForm, from.MultipartForm
	}
}

// restoreWriter takes the guard's writers off a context, but not those that are to outlast it.
func (r *Request) restoreWriter(c *gin.Context, original gin.ResponseWriter) {
	c.Writer = original
	for _, w := range r.lasting {
		w.wrap(c.Writer)
		c.Writer = w
	}
}
