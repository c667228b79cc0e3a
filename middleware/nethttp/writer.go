package nethttp

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// handlerWriter gives a guard's writer the rules of net/http. In Gin's, a status can change until the body begins.
type handlerWriter struct {
	guard  gin.ResponseWriter
	server *serverWriter
	over   *atomic.Bool // from then on, what is beneath guard may be another request's
}

var errOver = errors.New("nethttp: the handler has returned")

func (w *handlerWriter) Header() http.Header {
	if w.server.unanswered.Load() {
		return w.server.Header()
	}
	return w.guard.Header()
}

// Unwrap lets http.ResponseController set deadlines and full duplex.
func (w *handlerWriter) Unwrap() http.ResponseWriter { return w.server.ResponseWriter }

func (w *handlerWriter) WriteHeader(code int) {
	switch {
	case w.server.unanswered.Load():
		w.server.ResponseWriter.WriteHeader(code)
	case w.over.Load():
	case code < 100 || code > 999: // as net/http does, and before the status is stored
		panic(fmt.Sprintf("invalid WriteHeader code %v", code))
	case code >= http.StatusOK || code == http.StatusSwitchingProtocols:
		w.guard.WriteHeader(code)
		w.guard.WriteHeaderNow()
	case !w.guard.Written(): // an interim answer says nothing of the outcome
		w.server.WriteHeader(code)
	}
}

func (w *handlerWriter) Write(p []byte) (int, error) {
	if w.server.unanswered.Load() {
		return w.server.Write(p)
	}
	if w.over.Load() {
		return 0, errOver
	}
	w.guard.WriteHeaderNow()
	return w.guard.Write(p)
}

func (w *handlerWriter) Flush() { _ = w.FlushError() }

func (w *handlerWriter) FlushError() error {
	if w.server.unanswered.Load() {
		return http.NewResponseController(w.Unwrap()).Flush()
	}
	if w.over.Load() {
		return errOver
	}
	if !supports[http.Flusher](w.Unwrap()) && !supports[interface{ FlushError() error }](w.Unwrap()) {
		return http.ErrNotSupported
	}
	w.guard.Flush()
	return nil
}

func (w *handlerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.over.Load() {
		return nil, nil, errOver
	}
	if !supports[http.Hijacker](w.Unwrap()) { // after a try that fails, Gin would send no status
		return nil, nil, http.ErrNotSupported
	}
	return w.guard.Hijack()
}

// supports looks for a method as http.ResponseController does.
func supports[T any](w http.ResponseWriter) bool {
	if _, ok := w.(T); ok {
		return true
	}
	wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
	return ok && supports[T](wrapper.Unwrap())
}

// serverWriter is the one that Gin gets. Gin neither unwraps a writer nor leaves one without a status.
type serverWriter struct {
	http.ResponseWriter
	// unanswered means that the chain has ended and wrote nothing through Gin, as after a panic. The answer
	// is then left to outer middleware, which may send it through the handler's writer, as Echo does.
	unanswered atomic.Bool
}

func (w *serverWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *serverWriter) WriteHeader(code int) {
	if !w.unanswered.Load() || code != http.StatusOK {
		w.ResponseWriter.WriteHeader(code)
	}
}

func (w *serverWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func (w *serverWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
