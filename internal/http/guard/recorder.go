package guard

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// Recording says what a guard needs to know of an answer.
type Recording struct {
	MaxBody int // how much of the body to keep
	// Detach hides the client's leaving from the handler, so that the answer is
	// whole.
	Detach bool
	// Withhold keeps all of the answer from the client, whatever its size, until SendWithheld.
	Withhold bool
}

// maxLateWrites lets a handler whose client and context are both gone finish its
// answer, but not stream for ever.
const maxLateWrites = 100

// recorder notes the answer that passes through it. It keeps its own account of the
// status, because outer writers report theirs.
type recorder struct {
	wrapper
	Recording
	ctx    context.Context // the handler's
	c      *gin.Context
	errors int         // of c, when the handler began
	outer  http.Header // as outer middleware left it
	pooled bool        // c is Gin's own, which another request's handler may still have

	lateWrites atomic.Int32

	mu        sync.Mutex // timeout middleware writes from a second goroutine
	answer    Answer
	final     Answer        // a copy that a handler which has outlived its guard cannot change
	lines     [2]HeaderLine // room for the usual headers
	size      int64
	declared  int64
	stated    bool // the handler chose a status
	elsewhere bool // and did so on another goroutine than the request's
	committed bool // the status and headers can no longer change
	sent      bool // and the handler meant that
	flushed   bool
	cut       bool // a stream was told to stop
}

func (r *recorder) start(ctx context.Context, c *gin.Context, w gin.ResponseWriter, recording Recording) *recorder {
	r.ResponseWriter, r.Recording, r.ctx, r.c = w, recording, ctx, c
	r.errors, r.answer.Status = len(c.Errors), w.Status()
	if header := w.Header(); len(header) > 0 {
		r.outer = maps.Clone(header)
	}
	return r
}

func (r *recorder) WriteHeader(code int) {
	r.mu.Lock()
	elsewhere := code > 0 && r.pooled && (r.committed || timeoutsExist.Load()) && !onEngineGoroutine()
	switch {
	case code <= 0:
	case !r.committed:
		r.answer.Status, r.stated, r.elsewhere = code, true, elsewhere
	case code >= http.StatusInternalServerError && r.answer.Status < http.StatusInternalServerError:
		r.answer.flaw = "the handler failed after it had begun its answer"
	case code < http.StatusBadRequest && r.answer.Status >= http.StatusBadRequest:
		r.answer.flaw = "the handler succeeded after a failure had been sent; is an Abort missing?"
	case r.stated && r.elsewhere != elsewhere:
		r.answer.flaw = "two goroutines answered; does a handler of another route outlive its timeout?"
	}
	r.mu.Unlock()
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) WriteHeaderNow() {
	r.mu.Lock()
	r.commit(true)
	r.mu.Unlock()
	r.ResponseWriter.WriteHeaderNow()
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	r.commit(len(p) > 0)
	room := max(r.MaxBody-len(r.answer.Body), 0)
	r.answer.Body = append(r.answer.Body, p[:min(len(p), room)]...)
	r.size += int64(len(p))
	r.mu.Unlock()

	n, err := r.ResponseWriter.Write(p)
	if !r.Detach {
		return n, err
	}
	if err != nil && r.ctx.Err() != nil && r.lateWrites.Add(1) > maxLateWrites {
		r.noteCut()
		return n, err
	}
	return len(p), nil
}

func (r *recorder) noteCut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = true
}

func (r *recorder) WriteString(s string) (int, error) { return r.Write([]byte(s)) }

func (r *recorder) Flush() {
	r.mu.Lock()
	r.commit(true)
	r.flushed = true
	r.mu.Unlock()
	r.ResponseWriter.Flush()
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := r.ResponseWriter.Hijack()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer.Unseen = r.answer.Unseen || err == nil
	return conn, buffer, err
}

// CloseNotify is what c.Stream watches.
func (r *recorder) CloseNotify() <-chan bool {
	if !r.Detach {
		return r.ResponseWriter.CloseNotify()
	}
	closed := make(chan bool, 1)
	context.AfterFunc(r.ctx, func() {
		r.noteCut()
		closed <- true
	})
	return closed
}

// commit takes the headers before an outer writer can change them.
func (r *recorder) commit(meant bool) {
	r.sent = r.sent || meant
	if r.committed {
		return
	}
	r.committed, r.declared = true, declaredLength(r.Header())
	r.answer.Header = changes(r.lines[:0], r.outer, r.Header())
}

// signs is how a handler went about its answer. One that sent nothing looks like
// an empty 200, whatever outer middleware then tells the client.
type signs struct {
	stated, sent bool
	failed       bool // it sent nothing, and left an error
	open         bool // a body could still follow
}

// result is for after the handler has returned.
func (r *recorder) result() (*Answer, signs) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commit(false)
	r.final = r.answer
	a := &r.final
	a.Truncated = r.size > int64(len(a.Body))
	if r.declared >= 0 && r.size != r.declared && allowsBody(a.Status) && r.c.Request.Method != http.MethodHead {
		a.flaw = "the answer does not have the length that it declared"
	}
	if r.cut {
		a.flaw = "the handler's context ended during its stream"
	}
	a.Trailer = trailersOf(peekHeader(r.ResponseWriter))
	return a, signs{
		stated: r.stated,
		sent:   r.sent,
		failed: !r.sent && len(r.c.Errors) > r.errors,
		open:   r.size == 0 && !r.flushed && a.Trailer == nil && (!r.sent || allowsBody(a.Status)),
	}
}

// peekHeader is for reading, and spares a delayingWriter the copy that it makes for those who may write.
func peekHeader(w gin.ResponseWriter) http.Header {
	if delayed, ok := w.(*delayingWriter); ok && delayed.late.Load() == nil {
		return delayed.ResponseWriter.Header()
	}
	return w.Header()
}
