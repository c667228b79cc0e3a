package guard

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/middleware"
)

// run is what only a request with a key needs, in one allocation.
type run struct {
	context handlerContext
	marked  markedContext
	request http.Request
	writer  writer
	bypass  hook // installed if the writer withholds
	unsent  bool // the writer has an answer for Send
	facts   facts
	tx      *transaction // nil without InTx
}

// Run runs the rest of the chain under ctx, and notes the facts for Judge. The caller
// defers its Judge and its Send, so that they follow a panic too.
func (r *Request) Run(ctx context.Context) {
	c, run, shared := r.c, r.run, r.Shared
	if !r.HasContext() || c.IsAborted() { // outer middleware gave up during the claim
		run.facts.notRun = true
		return
	}
	if !r.skipped {
		r.Note(middleware.Ran)
	}
	if r.guard.InTx {
		run.tx = new(transaction)
		shared.tx = run.tx
	}
	outerRequest, outerWriter, errorsBefore := c.Request, c.Writer, len(c.Errors)
	run.marked = markedContext{ctx, shared}
	run.request = *outerRequest.WithContext(&run.marked)
	w := run.writer.start(ctx, r, outerWriter, outerWriter.Header(), r.guard.Withhold)
	c.Request, c.Writer, run.unsent = &run.request, w, true
	if w.withhold {
		run.bypass.install(c, r.refuseBypass)
	}
	run.facts.panicked = true // unless Next returns
	defer func() {
		if r.HasContext() {
			run.bypass.done.Store(true)
			CopyForm(outerRequest, c.Request)
			c.Request, c.Writer = outerRequest, shared.withoutSuccess(outerWriter)
		}
		if run.facts.panicked {
			r.discardWithheld()
		}
	}()

	c.Next()

	if !r.HasContext() {
		run.facts = facts{contextLost: true}
		return
	}
	if w.size > 0 && r.AwaitsOuter() { // middleware between the two guards has written the answer
		shared.outer.decide(&Answer{Status: w.Status(), Header: Lines(w.header), Body: w.buffer})
	}
	r.answerForSilentHandler(w)
	f := r.gather(c, w, errorsBefore)
	r.noteOuter(&f, w)
	run.facts = f
}

// refuseBypass is for an answer that goes round a writer that withholds, as after HandleContext or
// a timeout. Nothing is committed yet, so it may leave only if it says nothing of the outcome.
func (r *Request) refuseBypass(answer *Answer) (replacement *Answer) {
	if middleware.ByStatus(answer.Status) == middleware.InDoubt {
		return nil
	}
	return r.render(refusal.NotCommitted())
}

// gather collects the facts about a handler that has returned.
func (r *Request) gather(c *gin.Context, w *writer, errorsBefore int) facts {
	answer, shared := w.finish(), r.Shared
	shared.inconsistency = cmp.Or(shared.inconsistency, w.inconsistency)
	f := facts{
		answer:        answer,
		inconsistency: shared.inconsistency,
		silent:        !w.stated && !w.sent,
		unsent:        !w.sent,
		leftError:     !w.sent && len(c.Errors) > errorsBefore,
		hijacked:      w.hijacked,
		tooLarge:      w.size > int64(r.guard.MaxResponse) && r.ID != "",
		late:          isLate(w.ctx),
		uploadCut:     r.Source.HTTP.Context().Err() != nil && r.Source.MayBeCutShort(),
		allowRetry:    shared.AllowRetry,
		innerRefusal:  shared.outcome.Action == middleware.Refused,
		inTx:          r.guard.InTx,
	}
	if r.guard.MaxResponse > 0 && !f.innerRefusal {
		f.reading = r.guard.read(c, answer, w.keep)
	}
	return f
}

func isLate(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// read asks WithVerdict's function, or else the status, what an answer means.
func (g *Guard) read(c *gin.Context, answer *Answer, limit int) reading {
	if g.verdict == nil {
		return reading{verdict: middleware.ByStatus(answer.Status)}
	}
	body, whole := answer.plainBody(limit)
	return reading{verdict: g.verdict(c, answer.Status, body), partial: !whole}
}

// VerdictOn returns what a whole answer means to the guard, taken at its word.
func (r *Request) VerdictOn(answer *Answer) middleware.Verdict {
	return r.guard.read(r.c, answer, r.guard.MaxResponse).verdict
}

// Judge says how the attempt of Run ended.
func (r *Request) Judge() Ending { return judge(r.run.facts) }

// Recover runs a recovery handler, and says how the earlier attempt ended. NotStarted means that it may run again.
// The handler gets a copy of the Gin context, on which Next runs nothing, and whose answer reaches no client.
func (r *Request) Recover(ctx context.Context, handler gin.HandlerFunc) Ending {
	if !r.HasContext() {
		return judge(facts{contextLost: true})
	}
	var f facts
	bodyErr := r.Source.PreserveBody(func() {
		c, w := r.offlineCopy(ctx)
		defer func() { CopyForm(r.Source.HTTP, c.Request) }()
		handler(c)
		f = r.gather(c, w, 0)
	})
	shared := r.Shared
	f.recovery, f.reject, f.runAgain = true, shared.Reject, shared.RunAgain && bodyErr == nil
	shared.Reject, shared.RunAgain, shared.AllowRetry, shared.inconsistency = false, false, false, ""
	return judge(f)
}

// offlineCopy returns a copy of the Gin context, with a writer that has no client behind it.
func (r *Request) offlineCopy(ctx context.Context) (*gin.Context, *writer) {
	c := r.c.Copy()
	w := new(writer).start(ctx, r, nil, http.Header{}, true)
	c.Request, c.Writer = r.Source.HTTP.WithContext(ctx), w
	return c, w
}

// Send lets the answer of Run leave, unless a refusal has taken its place.
func (r *Request) Send() {
	if !r.HasContext() {
		return
	}
	w, unsent := &r.run.writer, r.run.unsent && !r.run.writer.hijacked
	switch {
	case !unsent || !w.withhold:
	case r.run.facts.leftError && middleware.ByStatus(w.Status()) == middleware.Done:
		r.c.Status(http.StatusInternalServerError) // it has not succeeded; outer middleware may choose another status
	case w.stated:
		r.c.Status(w.Status())
	}
	r.watchOuter()
	if unsent {
		w.send(r.c.Writer)
	}
}

func (r *Request) discardWithheld() {
	if run := r.run; run != nil && run.unsent && run.writer.withhold {
		run.writer.discard()
		run.unsent = false
	}
}

// CopyForm hands back a form that was parsed on a copy of the request. The body is
// gone, and net/http removes an upload's files only through the request it made.
func CopyForm(to, from *http.Request) {
	if from.PostForm != nil {
		to.Form, to.PostForm, to.MultipartForm = from.Form, from.PostForm, from.MultipartForm
	}
}
