package guard

import (
	"bufio"
	"context"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
)

const (
	// chunk is how much of a long answer is buffered, or written, at a time.
	chunk = 64 << 10
	// unlimited leaves room for the byte by which a reader learns that there is more.
	unlimited = math.MaxInt - 1
	// maxLateWrites lets a handler whose client and context are both gone finish its answer, but not stream for ever.
	maxLateWrites = 100
)

// writer is the handler's. It records the answer, and holds it back until the guard has given up its key.
// Otherwise a client could read it all, retry, and be refused as its own duplicate, or stop reading,
// and so keep the key. A stream or a long answer has to leave earlier: then only its end is held back.
type writer struct {
	gin.ResponseWriter // the next on the way to the client

	request  *Request
	ctx      context.Context // the handler's
	withhold bool            // nothing leaves before send
	keep     int             // how much of the body is recorded

	header      http.Header
	outerHeader http.Header // a copy of header as outer middleware left it
	lateHeader  http.Header // takes what is set after the commit, which is too late but for trailers

	answer        Answer
	buffer        []byte // the recorded start of the body, and all that has not left
	passed        int    // how much of buffer has left
	size          int64  // of the whole body
	declared      int64  // the Content-Length, or -1
	inconsistency string // why the answer cannot be trusted

	stated    bool // the handler has chosen a status
	committed bool // the status and headers can no longer change
	sent      bool // and the handler meant that, which an empty Write does not show
	flushed   bool
	hijacked  bool

	err        error // of the first write that failed
	lateWrites int
	cut        atomic.Bool // a stream was told to stop
}

func (w *writer) start(ctx context.Context, r *Request, next gin.ResponseWriter, header http.Header, withhold bool) *writer {
	w.ResponseWriter, w.request, w.ctx, w.header, w.withhold = next, r, ctx, header, withhold
	w.answer.Status, w.keep = http.StatusOK, r.guard.MaxResponse
	if withhold {
		w.keep = unlimited
	}
	if next != nil {
		w.answer.Status = next.Status()
	}
	if len(header) > 0 && w.keep > 0 {
		w.outerHeader = maps.Clone(header)
	}
	return w
}

// Unwrap lets http.ResponseController through.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) Status() int   { return w.answer.Status }
func (w *writer) Written() bool { return w.committed }

func (w *writer) Size() int {
	if !w.committed {
		return -1
	}
	return int(w.size)
}

func (w *writer) Header() http.Header {
	if !w.committed {
		return w.header
	}
	if w.lateHeader == nil {
		w.lateHeader = w.header.Clone()
	}
	return w.lateHeader
}

func (w *writer) WriteHeader(code int) {
	switch {
	case code <= 0:
	case !w.committed:
		w.answer.Status, w.stated = code, true
		if !w.withhold {
			w.ResponseWriter.WriteHeader(code) // Gin sends it only with the first write
		}
	case code >= http.StatusInternalServerError && w.answer.Status < http.StatusInternalServerError:
		w.inconsistency = "the handler failed after it had begun its answer"
	case code < http.StatusBadRequest && w.answer.Status >= http.StatusBadRequest:
		w.inconsistency = "the handler succeeded after a failure had been sent; is an Abort missing?"
	}
}

func (w *writer) WriteHeaderNow() {
	w.commit()
	w.sent = true
}

func (w *writer) commit() {
	if !w.committed {
		w.recordHeader()
		w.committed = true
	}
}

// recordHeader comes before outer writers have seen the answer, and so before they add headers of their own.
func (w *writer) recordHeader() {
	w.declared = -1
	if values := w.header["Content-Length"]; len(values) > 0 {
		if n, err := strconv.ParseInt(values[0], 10, 64); err == nil {
			w.declared = n
		}
	}
	if w.keep > 0 {
		w.answer.Header = changes(nil, w.outerHeader, w.header)
	}
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Write(p []byte) (int, error) {
	w.commit()
	w.sent = w.sent || len(p) > 0
	w.size += int64(len(p))
	if len(p) > 0 && w.declared >= 0 && w.size > w.declared {
		return 0, http.ErrContentLength
	}
	limit := max(w.keep, DefaultMaxResponse)
	w.buffer = slices.Grow(w.buffer, min(len(p), limit))
	for part := range slices.Chunk(p, chunk) {
		if len(w.buffer)-w.passed >= limit && w.mayPass() {
			w.pass()
		}
		w.buffer = append(w.buffer, part...)
	}
	if w.err != nil && !w.request.guard.Detach {
		return 0, w.err
	}
	if w.err != nil && w.ctx.Err() != nil {
		if w.lateWrites++; w.lateWrites > maxLateWrites {
			w.cut.Store(true)
			return 0, w.err
		}
	}
	return len(p), nil
}

func (w *writer) Flush() {
	w.WriteHeaderNow()
	w.flushed = true
	complete := w.size == w.declared || !w.hasBody()
	if !complete && w.mayPass() {
		w.pass()
		w.unlessStalled(w.ResponseWriter.Flush)
	}
}

// FlushError keeps http.ResponseController from unwrapping its way past what is held back.
func (w *writer) FlushError() error {
	w.Flush()
	return nil
}

func (w *writer) hasBody() bool {
	return allowsBody(w.answer.Status) && w.request.Source.HTTP.Method != http.MethodHead
}

// mayPass is false while an inner guard waits for the answer, because that guard may yet refuse it.
func (w *writer) mayPass() bool { return !w.withhold && !w.request.AwaitsOuter() }

// pass lets what is held back leave while the guard still has its key.
func (w *writer) pass() {
	for part := range slices.Chunk(w.buffer[w.passed:], chunk) {
		if w.err == nil {
			w.unlessStalled(func() { _, w.err = w.ResponseWriter.Write(part) })
		}
	}
	w.passed = min(len(w.buffer), w.keep)
	w.buffer = w.buffer[:w.passed]
}

// unlessStalled makes write fail if the client takes none of it for three leases.
func (w *writer) unlessStalled(write func()) {
	server, fired := http.NewResponseController(*serverWriter(w.request.c)), make(chan struct{})
	timer := time.AfterFunc(3*max(w.request.guard.Lease, time.Second), func() {
		defer close(fired)
		_ = server.SetWriteDeadline(time.Now()) // a writer without deadlines has no socket to stall on
	})
	write()
	if !timer.Stop() {
		<-fired
	}
}

// Hijack first sends a status that is held back, as that of a WebSocket is.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.withhold {
		return nil, nil, http.ErrNotSupported
	}
	w.pass()
	if w.committed {
		w.ResponseWriter.WriteHeaderNow()
	}
	conn, buffer, err := w.ResponseWriter.Hijack()
	w.hijacked = w.hijacked || err == nil
	return conn, buffer, err
}

func (w *writer) Pusher() http.Pusher {
	if w.withhold {
		return nil
	}
	return w.ResponseWriter.Pusher()
}

// CloseNotify is what c.Stream watches.
func (w *writer) CloseNotify() <-chan bool {
	if !w.request.guard.Detach {
		return w.ResponseWriter.CloseNotify()
	}
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() {
		w.cut.Store(true)
		closed <- true
	})
	return closed
}

// finish completes the recording, once the handler has returned.
func (w *writer) finish() *Answer {
	if !w.committed {
		w.recordHeader()
	}
	a, header := &w.answer, w.header
	if w.lateHeader != nil {
		header = w.lateHeader
	}
	a.Body, a.Trailer = w.buffer[:min(len(w.buffer), w.keep)], trailersOf(header)
	a.truncated = w.size > int64(len(a.Body))
	switch {
	case w.cut.Load():
		w.inconsistency = "the handler's context ended during its stream"
	case w.declared >= 0 && w.size != w.declared && w.hasBody():
		w.inconsistency = "the answer does not have the length that it declared"
	}
	return a
}

// send lets the rest of the answer leave through next, which has its status.
func (w *writer) send(next gin.ResponseWriter) {
	if w.lateHeader != nil && w.lateHeader.Get("Content-Encoding") == "" { // inner middleware announced gzip, and then thought the body too short
		w.header.Del("Content-Encoding")
	}
	if held := w.buffer[w.passed:]; len(held) > 0 {
		_, _ = next.Write(held) // only a client that has left fails this
	} else if w.sent || w.committed && !w.withhold && !w.request.AwaitsOuter() {
		next.WriteHeaderNow()
	}
	if w.lateHeader != nil {
		Apply(next.Header(), w.answer.Trailer)
	}
	if w.flushed {
		next.Flush()
	}
}

// discard takes back the headers of an answer that was withheld.
func (w *writer) discard() {
	clear(w.header)
	maps.Copy(w.header, w.outerHeader)
}

func allowsBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}
