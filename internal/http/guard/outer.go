package guard

import (
	"bufio"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// An answer without a body may be only the start: outer middleware can still add a body or
// change the status, as an envelope does. So the guard keeps its key until the answer leaves.
// It watches in two places. On the context it sees a body before that is compressed, and
// beneath all middleware it sees whatever passed by the first, and the end of the chain.

// outerPatience is for outer middleware that neither answers nor returns.
const outerPatience = 10 * time.Second

// AwaitOuter calls done with how an Open ending turns out, before the client has a byte.
// If done returns a problem, the client gets that instead.
func (r *Request) AwaitOuter(open Ending, done func(Ending) *middleware.Problem) {
	if r.outer == nil {
		server := serverWriter(r.pooledContext())
		r.outer = &outerWatcher{pinned: open.sent, pooled: r.pooledContext()}
		*server = &finalWriter{ResponseWriter: *server, place: server, watcher: r.outer}
		r.leaveWriter(r.outer)
		r.outer.mu.Lock()
		r.outer.timer = time.AfterFunc(outerPatience, func() { r.outer.decide(nil) })
		r.outer.mu.Unlock()
	}
	r.awaiting = true
	r.outer.add(func(final *Answer) (refuse func() *Answer) {
		defer r.report()
		problem := done(r.judgeOuter(open, final))
		if problem == nil {
			return nil
		}
		r.noteRefusal(problem)
		return func() *Answer { return r.render(problem) }
	})
}

// judgeOuter corrects an ending by the answer that leaves; final is nil if none did in time.
func (r *Request) judgeOuter(e Ending, final *Answer) Ending {
	e.Open = false
	if e.Answer == nil || final != nil && final.Status == e.Answer.Status && (!allowsBody(final.Status) || !final.Unseen && len(final.Body) == 0) {
		return e
	}
	unseen := *e.Answer
	unseen.Unseen, e.Answer = true, &unseen
	if middleware.ByStatus(unseen.Status) != middleware.Done {
		return e // the handler's own failure stands, however it is worded
	}
	e.Shown, e.Unknown = middleware.InDoubt, final == nil
	if final != nil {
		e.Shown = r.verdictOn(r.C, final, DefaultMaxResponse, true)
	}
	switch {
	case e.Verdict == middleware.NotStarted:
	case e.Shown == middleware.Done:
		e.Verdict, e.Failure = middleware.Done, ""
	case e.Unknown:
		e.Verdict, e.Failure = middleware.InDoubt, "outer middleware held an answer without a body for too long; write a body, or answer 204"
	default: // the handler has run, and did not say itself that nothing happened
		e.Verdict, e.Failure = middleware.InDoubt, "outer middleware answered with a failure"
	}
	return e
}

// outerWatcher stays on the context after the guards have returned.
type outerWatcher struct {
	wrapper
	pooled *gin.Context
	pinned bool // somebody has sent the status, as they think

	mu      sync.Mutex
	timer   *time.Timer
	waiting []func(final *Answer) (refuse func() *Answer) // innermost guard first
	decided bool
	refuse  func() *Answer
}

func (w *outerWatcher) add(waiter func(*Answer) func() *Answer) {
	w.mu.Lock()
	w.waiting = append(w.waiting, waiter)
	late := w.decided
	w.mu.Unlock()
	if late {
		w.decide(nil)
	}
}

func (w *outerWatcher) undecided() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.decided
}

// decide tells the guards that wait, and returns how to refuse if one of them does.
func (w *outerWatcher) decide(final *Answer) (refuse func() *Answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.decided = true
	for len(w.waiting) > 0 {
		waiter := w.waiting[0]
		w.waiting = w.waiting[1:]
		if refuse := waiter(final); refuse != nil {
			w.refuse = refuse
		}
	}
	return w.refuse
}

func (w *outerWatcher) WriteHeaderNow() { w.pinned = true }

func (w *outerWatcher) Written() bool { return w.pinned || w.ResponseWriter.Written() }

func (w *outerWatcher) WriteHeader(code int) {
	if !w.pinned {
		w.ResponseWriter.WriteHeader(code)
	}
}

func (w *outerWatcher) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.decide(&Answer{Status: w.Status(), Body: p})
	}
	return w.ResponseWriter.Write(p)
}

func (w *outerWatcher) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

// finalWriter stands in the place of the server's writer until the answer begins to leave.
type finalWriter struct {
	http.ResponseWriter
	place   *http.ResponseWriter
	watcher *outerWatcher
	status  int
}

func (f *finalWriter) WriteHeader(code int) {
	f.status = code
	if cause := whyHeader(); cause != beforeWrite {
		f.begin(&Answer{Status: code, Unseen: cause == onRequest})
	}
}

func (f *finalWriter) Write(p []byte) (int, error) {
	final := &Answer{Status: f.status, Header: Lines(f.Header()), Body: p}
	if f.watcher.pooled.Writer == f.watcher && f.Header().Get("Content-Encoding") != "" {
		final.Body = nil // nothing has passed the watcher, so this is the encoding of nothing
	}
	f.begin(final)
	return (*f.place).Write(p)
}

// begin lets the answer through, or sends a refusal and drops the answer.
func (f *finalWriter) begin(final *Answer) {
	*f.place = f.ResponseWriter
	refuse := f.watcher.decide(final)
	if refuse == nil {
		if f.status != 0 {
			f.ResponseWriter.WriteHeader(f.status)
		}
		return
	}
	refusal, header := refuse(), f.Header()
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Type", "Location", "Set-Cookie"} {
		header.Del(name)
	}
	Apply(header, refusal.Header)
	f.ResponseWriter.WriteHeader(refusal.Status)
	_, _ = f.ResponseWriter.Write(refusal.Body) // only a client that has left fails this
	*f.place = &discardWriter{header: http.Header{}}
}

func (f *finalWriter) Unwrap() http.ResponseWriter { return f.ResponseWriter }

func (f *finalWriter) Flush() { _ = http.NewResponseController(f.ResponseWriter).Flush() }

func (f *finalWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	f.watcher.decide(nil)
	return http.NewResponseController(f.ResponseWriter).Hijack()
}

func (f *finalWriter) CloseNotify() <-chan bool {
	return f.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}
