package guard

import (
	"net/http"
	"strconv"
	"sync"
)

// maxHeld bounds the copy that holding back costs.
const maxHeld = 64 << 10

// holdback keeps the end of an answer from the client until the guard has let go
// of the key. Otherwise a client could read it all, retry, and be refused as its
// own duplicate. Only an answer of known length needs this: net/http ends any other
// after the chain has returned.
type holdback struct {
	layer
	bodiless bool // the request is a HEAD

	mu      sync.Mutex // timeout middleware writes from a second goroutine
	started bool
	missing int64 // bytes to the declared length; negative if there is none
	holding bool
	held    []byte
	flushed bool
}

func (h *holdback) Write(p []byte) (int, error) {
	now := h.split(p)
	if len(now) == 0 && len(p) > 0 {
		return len(p), nil
	}
	n, err := h.ResponseWriter.Write(now)
	if n == len(now) {
		n = len(p)
	}
	return n, err
}

func (h *holdback) WriteString(s string) (int, error) { return h.Write([]byte(s)) }

// split holds what it must of p, and returns the rest.
func (h *holdback) split(p []byte) (now []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.start(); h.missing < 0 || len(p) == 0 {
		return p
	}
	if h.missing = max(h.missing-int64(len(p)), 0); h.missing > 0 {
		return p
	}
	if len(h.held) == 0 {
		now = p[:max(len(p)-maxHeld, 0)]
	}
	if len(h.held) < maxHeld { // past that it is all excess, which net/http would refuse
		h.holding, h.held = true, append(h.held, p[len(now):]...)
	}
	return now
}

func (h *holdback) start() {
	if !h.started {
		h.started, h.missing = true, declaredLength(h.Header())
	}
}

func (h *holdback) Flush() {
	h.mu.Lock()
	h.start()
	complete := h.missing == 0 || h.bodiless || !allowsBody(h.Status())
	h.holding, h.flushed = h.holding || complete, complete
	h.mu.Unlock()
	if !complete {
		h.ResponseWriter.Flush()
	}
}

// While the end is held, the answer counts as written.

func (h *holdback) WriteHeader(code int) {
	if holding, _ := h.state(); !holding {
		h.ResponseWriter.WriteHeader(code)
	}
}

func (h *holdback) Written() bool {
	holding, _ := h.state()
	return holding || h.ResponseWriter.Written()
}

func (h *holdback) Size() int {
	if holding, size := h.state(); holding {
		return max(h.ResponseWriter.Size(), 0) + size
	}
	return h.ResponseWriter.Size()
}

func (h *holdback) state() (holding bool, size int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.holding, len(h.held)
}

func (h *holdback) release() {
	h.mu.Lock()
	held, flushed := h.held, h.flushed
	h.mu.Unlock()
	if len(held) > 0 {
		_, _ = h.ResponseWriter.Write(held) // only a client that has left fails this
	}
	if flushed {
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
