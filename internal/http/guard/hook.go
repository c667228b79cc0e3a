package guard

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// This file has all that the guards know of Gin beyond what it exports. Gin tells nobody when a chain
// has ended: it only gives the status to the server's writer, which it keeps in the private field
// Context.writermem. So the hook takes that writer's place. checkHook proves at start-up that this works.

var ginWriterField, _ = reflect.TypeFor[gin.Context]().FieldByName("writermem")

// ginWriter returns Gin's own writer, beneath those of all middleware.
func ginWriter(c *gin.Context) gin.ResponseWriter {
	field := reflect.ValueOf(c).Elem().FieldByIndex(ginWriterField.Index)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(gin.ResponseWriter)
}

// serverWriter returns where Gin keeps the server's writer.
func serverWriter(c *gin.Context) *http.ResponseWriter {
	return reflect.ValueOf(ginWriter(c)).Elem().FieldByName("ResponseWriter").Addr().Interface().(*http.ResponseWriter)
}

// hook stands between Gin and the server's writer.
type hook struct {
	http.ResponseWriter
	fn       func(*Answer) *Answer
	done     atomic.Bool // from then on it only passes things through
	status   int         // which waits for the first write
	replaced bool
}

// install has fn called when the answer begins to leave, or the chain ends without one. fn gets the
// status and the first write. If it returns an answer, the client gets that one instead.
func (h *hook) install(c *gin.Context, fn func(*Answer) (replacement *Answer)) {
	slot := serverWriter(c)
	h.ResponseWriter, h.fn, *slot = *slot, fn, h
}

// WriteHeader has to learn whether a body follows. Gin calls it in the same way and in the same
// state before a write and at the end of the chain, so only Gin's calling function tells.
func (h *hook) WriteHeader(code int) {
	if h.done.Load() {
		h.ResponseWriter.WriteHeader(code)
		return
	}
	var pcs [2]uintptr
	runtime.Callers(3, pcs[:]) // past itself, this and Gin's WriteHeaderNow
	frame, _ := runtime.CallersFrames(pcs[:]).Next()
	switch _, caller, _ := strings.Cut(frame.Function, "gin-gonic/gin."); caller {
	case "(*responseWriter).Write", "(*responseWriter).WriteString":
		h.status = code
	case "(*Engine).handleHTTPRequest", "serveError":
		h.begin(&Answer{Status: code})
	default: // a flush, after which anything may follow
		h.begin(&Answer{Status: code, truncated: true})
	}
}

func (h *hook) Write(p []byte) (int, error) {
	if h.status != 0 || !h.done.Load() {
		h.begin(&Answer{Status: cmp.Or(h.status, http.StatusOK), Header: Lines(h.Header()), Body: p})
	}
	if h.replaced {
		return len(p), nil
	}
	return h.ResponseWriter.Write(p)
}

func (h *hook) begin(answer *Answer) {
	h.status = 0
	h.done.Store(true)
	replacement := h.fn(answer)
	if h.replaced = replacement != nil; !h.replaced {
		h.ResponseWriter.WriteHeader(answer.Status)
		return
	}
	replacement.replace(h.ResponseWriter)
}

func (h *hook) Unwrap() http.ResponseWriter { return h.ResponseWriter }
func (h *hook) Flush()                      { _ = http.NewResponseController(h.ResponseWriter).Flush() }

func (h *hook) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !h.done.Swap(true) {
		h.fn(&Answer{Status: http.StatusSwitchingProtocols, truncated: true})
	}
	return http.NewResponseController(h.ResponseWriter).Hijack()
}

func (h *hook) CloseNotify() <-chan bool {
	return h.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// errHook is set before main, where changing Gin's mode for a moment disturbs nobody.
var errHook = checkHook()

// checkHook serves a request for each way in which an answer can begin, and compares what the hook saw.
func checkHook() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("gin %s is not supported (%v); upgrade ginonce", gin.Version, cause)
		}
	}()
	defer gin.SetMode(gin.Mode())
	gin.SetMode(gin.ReleaseMode) // or Gin prints the routes
	for want, answer := range map[string]func(gin.ResponseWriter){
		"202 <> false":       func(gin.ResponseWriter) {},
		"202 <> true":        gin.ResponseWriter.Flush,
		"202 <bytes> false":  func(w gin.ResponseWriter) { _, _ = w.Write([]byte("bytes")) },
		"202 <string> false": func(w gin.ResponseWriter) { _, _ = io.WriteString(w, "string") },
	} {
		var seen string
		handler := func(c *gin.Context) {
			new(hook).install(c, func(a *Answer) *Answer {
				seen += fmt.Sprintf("%d <%s> %t", a.Status, a.Body, a.truncated)
				return nil
			})
			c.Status(http.StatusAccepted)
			answer(c.Writer)
		}
		engine := gin.New()
		engine.GET("/routed", handler)
		engine.NoRoute(handler)
		for _, path := range []string{"/routed", "/missing"} {
			request, _ := http.NewRequest(http.MethodGet, path, nil)
			seen = ""
			if engine.ServeHTTP(nowhere{}, request); seen != want {
				panic(fmt.Sprintf("the hook saw %q for %q", seen, want))
			}
		}
	}
	return nil
}

type nowhere struct{}

func (nowhere) Header() http.Header         { return http.Header{} }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
