package guard

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"
)

// Recording says what a guard needs to know of an answer.
type Recording struct {
	MaxBody int // how much of the body to keep
	// Detach hides the client's leaving from the handler, so that the answer is
	// whole.
	Detach bool
}

// recorder notes the answer that passes through it. It keeps its own account of the
// status, because outer writers report theirs.
type recorder struct {
	layer
	Recording
	ctx   context.Context // the handler's
	outer http.Header     // as outer middleware left it

	mu        sync.Mutex // timeout middleware writes from a second goroutine
	answer    Answer
	size      int64
	declared  int64
	stated    bool // the handler chose a status
	committed bool // the status and headers can no longer change
	sent      bool // and the handler meant that
	timedOut  bool // a bare 408 was sent, perhaps by outer middleware
	cut       bool // a stream was told to stop
}

func newRecorder(ctx context.Context, w gin.ResponseWriter, recording Recording) *recorder {
	r := &recorder{layer: layer{w}, Recording: recording, ctx: ctx, answer: Answer{Status: w.Status()}}
	if header := w.Header(); len(header) > 0 {
		r.outer = maps.Clone(header)
	}
	return r
}

func (r *recorder) WriteHeader(code int) {
	r.mu.Lock()
	switch {
	case code <= 0:
	case !r.committed:
		r.answer.Status, r.stated, r.timedOut = code, true, false
	case code >= http.StatusInternalServerError && r.answer.Status < http.StatusInternalServerError:
		r.answer.flaw = "the handler failed after it had begun its answer"
	}
	r.mu.Unlock()
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) WriteHeaderNow() {
	r.mu.Lock()
	if !r.committed && r.answer.Status == http.StatusRequestTimeout {
		r.timedOut = true // the handler may yet give its own answer, which is the one to keep
	} else {
		r.commit(true)
	}
	r.mu.Unlock()
	r.ResponseWriter.WriteHeaderNow()
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	if r.commit(len(p) > 0); r.timedOut && len(p) > 0 {
		r.answer.flaw = "the handler answered after a timeout"
	}
	room := max(r.MaxBody-len(r.answer.Body), 0)
	r.answer.Body = append(r.answer.Body, p[:min(len(p), room)]...)
	r.size += int64(len(p))
	r.mu.Unlock()

	n, err := r.ResponseWriter.Write(p)
	if r.Detach && r.ctx.Err() == nil {
		return len(p), nil
	}
	return n, err
}

func (r *recorder) WriteString(s string) (int, error) { return r.Write([]byte(s)) }

func (r *recorder) Flush() {
	r.mu.Lock()
	r.commit(true)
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
		r.mu.Lock()
		r.cut = true
		r.mu.Unlock()
		closed <- true
	})
	return closed
}

// commit takes the headers before an outer writer can change them.
func (r *recorder) commit(meant bool) {
	if r.sent = r.sent || meant; r.committed {
		return
	}
	r.committed, r.declared = true, declaredLength(r.Header())
	r.answer.Header = changes(r.outer, r.Header())
}

// result is the answer once the handler has returned.
func (r *recorder) result(method string) (a Answer, stated, sent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commit(false)
	a = r.answer
	a.Truncated = r.size > int64(len(a.Body))
	if r.declared >= 0 && r.size != r.declared && allowsBody(a.Status) && method != http.MethodHead {
		a.flaw = "the answer does not have the length that it declared"
	}
	if r.cut {
		a.flaw = "the handler's context ended during its stream"
	}
	return a, r.stated, r.sent || r.timedOut
}
