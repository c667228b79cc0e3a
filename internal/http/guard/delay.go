package guard

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// piece is how much of a long answer is written at a time, and held back at its end.
	piece = 64 << 10
	// buffered is how much net/http holds back by itself, until a flush.
	buffered = 2 << 10
)

// delayingWriter keeps an answer from the client until the guard has let go of the key.
// Otherwise a client could read it all, retry, and be refused as its own duplicate, or
// stop reading, and so keep the key. A stream, or an answer past the limit, has to leave
// earlier: then only its end waits, and a client that stops reading is cut off.
type delayingWriter struct {
	wrapper
	request  *Request
	limit    int
	bodiless bool // the request is a HEAD

	mu       sync.Mutex // timeout middleware writes from a second goroutine
	started  bool
	declared int64 // negative if no length is
	size     int64
	held     []byte
	flushed  bool

	// Outer writers may ask for these while they write, so they need no mutex.
	holding  atomic.Bool // the answer counts as written, though it may not have left
	heldSize atomic.Int64
	late     atomic.Pointer[http.Header] // takes what is set while holding, which is too late but for trailers
}

func (h *delayingWriter) Header() http.Header {
	if !h.holding.Load() {
		return h.ResponseWriter.Header()
	}
	if h.late.Load() == nil {
		h.late.CompareAndSwap(nil, new(h.ResponseWriter.Header().Clone()))
	}
	return *h.late.Load()
}

func (h *delayingWriter) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start()
	if len(p) > 0 && h.complete() {
		return 0, http.ErrContentLength
	}
	h.size += int64(len(p))
	if len(p) > 0 && len(h.held) == 0 && h.size <= buffered && !h.complete() {
		return h.ResponseWriter.Write(p)
	}
	h.holding.Store(true)
	written := len(p)
	if len(h.held)+len(p) > h.limit {
		early := max(len(p)-piece, 0)
		if err := h.pass(p[:early]); err != nil {
			return 0, err
		}
		p = p[early:]
	}
	h.held = append(h.held, p...)
	h.heldSize.Store(int64(len(h.held)))
	return written, nil
}

func (h *delayingWriter) WriteString(s string) (int, error) { return h.Write([]byte(s)) }

func (h *delayingWriter) start() {
	if !h.started {
		h.started, h.declared = true, declaredLength(h.Header())
	}
}

func (h *delayingWriter) complete() bool { return h.declared >= 0 && h.size >= h.declared }

// pass writes what is held, and then more, while the guard has the key.
func (h *delayingWriter) pass(more []byte) (err error) {
	held := h.held
	h.held = h.held[:0]
	h.heldSize.Store(0)
	for _, p := range [][]byte{held, more} {
		for ; len(p) > 0 && err == nil; p = p[min(len(p), piece):] {
			h.unlessStalled(func() { _, err = h.ResponseWriter.Write(p[:min(len(p), piece)]) })
		}
	}
	return err
}

// unlessStalled makes write fail if the client takes none of it for too long.
func (h *delayingWriter) unlessStalled(write func()) {
	if !h.request.abandoned() {
		server := http.NewResponseController(*serverWriter(h.request.pooledContext()))
		cut := make(chan struct{})
		timer := time.AfterFunc(h.request.guard.Stall, func() {
			defer close(cut)
			_ = server.SetWriteDeadline(time.Now()) // a writer without deadlines has no socket to stall on
		})
		defer func() {
			if !timer.Stop() {
				<-cut
			}
		}()
	}
	write()
}

func (h *delayingWriter) Flush() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start()
	if h.complete() || h.bodiless || !allowsBody(h.Status()) {
		h.flushed = true
		h.holding.Store(true)
		return
	}
	_ = h.pass(nil) // the next write fails too
	h.unlessStalled(h.ResponseWriter.Flush)
}

// FlushError keeps http.ResponseController from unwrapping its way past what is held.
func (h *delayingWriter) FlushError() error {
	h.Flush()
	return nil
}

func (h *delayingWriter) WriteHeaderNow() { h.holding.Store(true) }

// Hijack first sends a status that waits, as that of a WebSocket does.
func (h *delayingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if h.holding.Swap(false) {
		h.ResponseWriter.WriteHeaderNow()
	}
	return h.ResponseWriter.Hijack()
}

func (h *delayingWriter) WriteHeader(code int) {
	if !h.holding.Load() {
		h.ResponseWriter.WriteHeader(code)
	}
}

func (h *delayingWriter) Written() bool { return h.holding.Load() || h.ResponseWriter.Written() }

func (h *delayingWriter) Size() int {
	if h.holding.Load() {
		return max(h.ResponseWriter.Size(), 0) + int(h.heldSize.Load())
	}
	return h.ResponseWriter.Size()
}

func (h *delayingWriter) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	late := h.late.Load()
	if late != nil && late.Get("Content-Encoding") == "" { // inner middleware announced gzip, and then thought the body too short
		h.ResponseWriter.Header().Del("Content-Encoding")
	}
	if len(h.held) > 0 {
		_, _ = h.ResponseWriter.Write(h.held) // only a client that has left fails this
	} else if h.size == 0 && h.holding.Load() && !h.request.outer.undecided() {
		h.ResponseWriter.WriteHeaderNow()
	}
	if late != nil {
		Apply(h.ResponseWriter.Header(), trailersOf(*late))
	}
	if h.flushed {
		h.ResponseWriter.Flush()
	}
}

func declaredLength(header http.Header) int64 {
	if values := header["Content-Length"]; len(values) > 0 {
		if n, err := strconv.ParseInt(values[0], 10, 64); err == nil {
			return n
		}
	}
	return -1
}

func allowsBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}
