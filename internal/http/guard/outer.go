package guard

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// An answer without a body may be only the start: outer middleware can still add a body or change
// the status, as an envelope does. So the guard keeps its key until the answer leaves. It watches in two
// places: c.Writer shows a body before it is compressed, and the hook shows the rest, and the end of the chain.

// outerTimeout is for outer middleware that neither answers nor returns.
const outerTimeout = 10 * time.Second

// noteOuter adds to f whether outer middleware can still change the answer.
func (r *Request) noteOuter(f *facts, w *writer) {
	status := f.answer.Status
	switch {
	case w.size > 0, w.flushed, w.hijacked, f.answer.Trailer != nil, w.sent && !allowsBody(status): // it is whole
	case f.leftError: // it is not kept, whatever follows
	case f.late && (f.silent || f.reading.verdict != middleware.Done): // timeout middleware may be writing just now
	case w.withhold && (status == http.StatusNoContent || status/100 == 3): // a transaction should not wait for these
		w.sent = true
	case ginWriter(r.c).Written() && f.late: // timeout middleware has answered
	case ginWriter(r.c).Written(): // through a writer that outer middleware has kept
		f.outer, f.outerReading = outerRewrote, r.guard.read(r.c, &Answer{Status: ginWriter(r.c).Status()}, 0)
	case w.sent && r.c.FullPath() == "": // if the status waited, Gin would add its own text for a missing route
	default:
		f.outer = outerPending
	}
}

// AwaitOuter has finish called with how a Pending ending turns out, before the client has a byte.
// If finish returns a problem, the client gets that instead. It comes before Send.
func (r *Request) AwaitOuter(finish func(Ending) *middleware.Problem) {
	if r.Shared.outer == nil {
		r.Shared.outer = newOuterWait()
	}
	r.awaiting = true
	r.Shared.outer.add(func(final *Answer) (refuse func() *Answer) {
		defer r.report()
		r.noteFinal(final)
		problem := finish(r.Judge())
		if problem == nil {
			return nil
		}
		r.noteRefusal(problem)
		return func() *Answer { return r.render(problem) }
	})
}

// noteFinal adds to the facts the answer that leaves; it is nil if none did in time.
func (r *Request) noteFinal(final *Answer) {
	f := &r.run.facts
	f.innerRefusal = r.Shared.outcome.Action == middleware.Refused
	switch {
	case f.outer != outerPending:
	case final == nil:
		f.outer = outerStalled
	case final.Status == f.answer.Status && (!allowsBody(final.Status) || final.isEmpty()):
		f.outer = outerNone
	default:
		f.outer, f.outerReading = outerRewrote, r.guard.read(r.c, final, DefaultMaxResponse)
	}
}

// AwaitsOuter reports whether this guard or an inner one keeps its key until the answer leaves.
func (r *Request) AwaitsOuter() bool {
	wait := r.Shared.outer
	return wait != nil && !wait.decided.Load()
}

// watchOuter is for the outermost guard. What inner ones send, that guard holds back anyway.
func (r *Request) watchOuter() {
	wait, c := r.Shared.outer, r.c
	if wait == nil || r.Shared.guards > 1 {
		return
	}
	watcher := &outerWriter{ResponseWriter: c.Writer, wait: wait}
	c.Writer = watcher
	wait.hook.install(c, func(final *Answer) (replacement *Answer) {
		if c.Writer == watcher && watcher.Header().Get("Content-Encoding") != "" {
			final.Body = nil // a body would have passed the watcher and decided, so this is the encoding of nothing
		}
		if refuse := wait.decide(final); refuse != nil {
			return refuse()
		}
		return nil
	})
}

// outerWait holds the guards of one request that wait for its answer.
type outerWait struct {
	hook    hook
	decided atomic.Bool

	mu      sync.Mutex // guards the rest, since the timer decides on a goroutine of its own
	timer   *time.Timer
	waiting []func(final *Answer) (refuse func() *Answer) // innermost guard first
	refuse  func() *Answer
}

func newOuterWait() *outerWait {
	w := new(outerWait)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(outerTimeout, func() { w.decide(nil) })
	return w
}

func (w *outerWait) add(waiter func(*Answer) func() *Answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = append(w.waiting, waiter)
	if w.decided.Swap(false) { // that decision was for inner guards, before this one had ended
		w.timer.Reset(outerTimeout)
	}
}

// decide tells the guards that wait, and returns how to refuse if one of them does.
func (w *outerWait) decide(final *Answer) (refuse func() *Answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.decided.Store(true)
	for len(w.waiting) > 0 {
		waiter := w.waiting[0]
		w.waiting = w.waiting[1:] // first, so that one that panics is not told again
		if refuse := waiter(final); refuse != nil {
			w.refuse = refuse
		}
	}
	return w.refuse
}

// outerWriter stays on the Gin context after the guards have returned. It holds back a status that is
// sent without a body, because Gin would then give no sign of the end of the chain.
type outerWriter struct {
	gin.ResponseWriter
	wait *outerWait
	sent bool
}

func (w *outerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *outerWriter) WriteHeaderNow()             { w.sent = true }
func (w *outerWriter) Written() bool               { return w.sent || w.ResponseWriter.Written() }

func (w *outerWriter) WriteHeader(code int) {
	if !w.sent {
		w.ResponseWriter.WriteHeader(code)
	}
}

func (w *outerWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *outerWriter) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.wait.decide(&Answer{Status: w.Status(), Body: p})
	}
	return w.ResponseWriter.Write(p)
}
