package guard

import (
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// Timeout middleware may return while the handler runs on. Gin then gives the context to the
// next request, whose answer, keys and record the handler would take for its own. So on such a
// route the rest of the chain gets a context of its own, which Gin never reuses.

// timeoutsExist is false in a program that shows no sign of timeout middleware. In any other, a handler
// on a route without a guard may write into a guarded request's answer, so the recorder looks who writes.
var timeoutsExist = func() *atomic.Bool {
	build, known := debug.ReadBuildInfo()
	exist := new(atomic.Bool)
	exist.Store(!known || len(build.Deps) == 0 || slices.ContainsFunc(build.Deps, func(m *debug.Module) bool { return strings.Contains(m.Path, "timeout") }))
	return exist
}()

type route struct{ method, path string }

type routeFacts struct {
	timed bool
	scope string
}

// routes is read at every request, and written once for each route.
type routes struct {
	mu    sync.RWMutex
	facts map[route]routeFacts
}

// factsOf looks at a route once.
func (g *Guard) factsOf(c *gin.Context) routeFacts {
	key := route{c.Request.Method, c.FullPath()}
	if key.path == "" {
		key.method = "" // clients can make up any number
	}
	g.routes.mu.RLock()
	facts, known := g.routes.facts[key]
	g.routes.mu.RUnlock()
	if known {
		return facts
	}
	// Outer timeout middleware has started a goroutine. Inner middleware has yet to, and shows only by its name.
	timed := !onEngineGoroutine() || slices.ContainsFunc(namesToCome(c), func(name string) bool {
		return strings.Contains(strings.ToLower(name), "timeout")
	})
	timeoutsExist.CompareAndSwap(false, timed)
	facts = routeFacts{timed, key.method + " " + key.path}
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	g.routes.facts[key] = facts
	return facts
}

func (r *Request) isolate() {
	pooled := r.C
	r.isolation = &isolatedWriter{wrapper: wrapper{pooled.Writer}, pooled: pooled, shared: r.Shared}
	r.isolation.nowhere = discardWriter{header: pooled.Writer.Header(), status: http.StatusOK, size: -1}
	r.C = moveChain(pooled)
	r.C.Writer, r.ownsIsolation = r.isolation, true
	*serverWriter(r.C) = r.isolation // HandleContext falls back to it
}

// abandoned reports whether outer middleware has given up on the handler, and answered the client itself.
func (r *Request) abandoned() bool { return r.isolation != nil && r.isolation.abandoned() }

// pooledContext returns the context that Gin itself has for the request.
func (r *Request) pooledContext() *gin.Context {
	if r.isolation != nil {
		return r.isolation.pooled
	}
	return r.C
}

// endIsolation shows outer middleware what the chain has left on its context.
func (r *Request) endIsolation() {
	defer r.isolation.ended.Store(true)
	if r.abandoned() {
		return
	}
	own, pooled := r.C, r.isolation.pooled
	for key, value := range own.Copy().Keys {
		pooled.Set(key, value)
	}
	pooled.Errors, pooled.Request = own.Errors, own.Request
	if own.IsAborted() {
		pooled.Abort()
	}
	r.restoreWriter(pooled, pooled.Writer)
}

// isolatedWriter drops what is written once the pooled context is no longer its request's.
type isolatedWriter struct {
	wrapper
	pooled  *gin.Context
	shared  *Shared
	nowhere discardWriter
	ended   atomic.Bool
}

func (w *isolatedWriter) abandoned() bool {
	return sharedOf(w.pooled) != w.shared || w.pooled.IsAborted()
}

func (w *isolatedWriter) target() gin.ResponseWriter {
	if w.ended.Load() || w.abandoned() {
		return &w.nowhere
	}
	return w.ResponseWriter
}

func (w *isolatedWriter) Header() http.Header               { return w.nowhere.header }
func (w *isolatedWriter) Status() int                       { return w.target().Status() }
func (w *isolatedWriter) Size() int                         { return w.target().Size() }
func (w *isolatedWriter) Written() bool                     { return w.target().Written() }
func (w *isolatedWriter) WriteHeader(code int)              { w.target().WriteHeader(code) }
func (w *isolatedWriter) WriteHeaderNow()                   { w.target().WriteHeaderNow() }
func (w *isolatedWriter) Write(p []byte) (int, error)       { return w.target().Write(p) }
func (w *isolatedWriter) WriteString(s string) (int, error) { return w.target().WriteString(s) }
func (w *isolatedWriter) Flush()                            { w.target().Flush() }
func (w *isolatedWriter) Unwrap() http.ResponseWriter       { return w.target() }
