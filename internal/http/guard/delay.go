package guard

import (
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
)

const (
	// maxHeld bounds the copy that holding back costs.
	maxHeld = 64 << 10
	// buffered is how much net/http holds back by itself, until a flush.
	buffered = 2 << 10
)

// delayingWriter keeps the end of an answer from the client until the guard has let go
// of the key. Otherwise a client could read it all, retry, and be refused as its
// own duplicate. Any write may be the last, so it waits for the next one or a flush;
// one that completes a declared length waits for release.
type delayingWriter struct {
	wrapper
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
}

func (h *delayingWriter) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start()
	switch {
	case len(p) == 0 && h.holding.Load():
		return 0, nil
	case len(p) == 0:
		return h.ResponseWriter.Write(p)
	case h.complete():
		return 0, http.ErrContentLength
	}
	if err := h.pass(); err != nil {
		return 0, err
	}
	h.size += int64(len(p))
	if !h.complete() && (h.declared >= 0 || h.size <= buffered) {
		return h.ResponseWriter.Write(p)
	}
	now := p[:max(len(p)-maxHeld, 0)]
	if len(now) > 0 {
		if n, err := h.ResponseWriter.Write(now); err != nil {
			return n, err
		}
	}
	h.held = append(h.held, p[len(now):]...)
	h.heldSize.Store(int64(len(h.held)))
	h.holding.Store(true)
	return len(p), nil
}

func (h *delayingWriter) WriteString(s string) (int, error) { return h.Write([]byte(s)) }

func (h *delayingWriter) start() {
	if !h.started {
		h.started, h.declared = true, declaredLength(h.Header())
	}
}

func (h *delayingWriter) complete() bool { return h.declared >= 0 && h.size >= h.declared }

// pass writes what is held.
func (h *delayingWriter) pass() (err error) {
	if len(h.held) > 0 {
		_, err = h.ResponseWriter.Write(h.held)
		h.held = h.held[:0]
		h.heldSize.Store(0)
	}
	return err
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
	_ = h.pass() // the next write fails too
	h.ResponseWriter.Flush()
}

func (h *delayingWriter) WriteHeaderNow() {
	if !h.holding.Load() {
		h.ResponseWriter.WriteHeaderNow()
	}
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
	_ = h.pass() // only a client that has left fails this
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
