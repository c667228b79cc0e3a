package nethttp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
)

const maxGuards = 30

// engine serves every Wrap, because gin.New prints in debug mode, and only before main can that mode be changed
// unnoticed. It has no routes, and one chain whose links ask the request what to run.
var engine = newEngine()

func newEngine() *gin.Engine {
	defer gin.SetMode(gin.Mode())
	gin.SetMode(gin.ReleaseMode)
	e := gin.New()
	e.ContextWithFallback, e.ForwardedByClientIP = true, false // nobody has said which proxies to trust
	e.Use(begin)
	e.NoRoute(slices.Repeat([]gin.HandlerFunc{runNext}, maxGuards+1)...)
	return e
}

// guarded is a handler inside its guards.
type guarded struct {
	guards  []gin.HandlerFunc
	handler http.Handler
}

// exchange is one request in the chain. It is also that request's context, by which it is found.
type exchange struct {
	context.Context
	remaining guarded // the guards that have not begun, and the handler
	wrapped   guard.Wrapped
	params    gin.Params
	keys      map[any]any // of the Gin context

	server    serverWriter
	ginWriter gin.ResponseWriter // c.Writer before any guard
	writer    handlerWriter
	over      atomic.Bool // the handler has returned
}

type exchangeKey struct{}

func (e *exchange) Value(key any) any {
	if key == (exchangeKey{}) {
		return e
	}
	return e.Context.Value(key)
}

func exchangeOf(r *http.Request) *exchange {
	e, _ := r.Context().Value(exchangeKey{}).(*exchange)
	return e
}

func (g *guarded) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e := &exchange{Context: r.Context(), remaining: *g, server: serverWriter{ResponseWriter: w}}
	e.wrapped, e.params = routeOf(r)
	e.wrapped.Unsupported = unsupported(r)
	inner := r.WithContext(e)
	defer guard.CopyForm(r, inner)
	engine.ServeHTTP(&e.server, inner)
}

var (
	errGRPC = errors.New("a gRPC or streaming Connect call reports failure in a 200, so no guard can judge it; " +
		"use once.Do in the method")
	errNested = errors.New("the request is already inside a nethttp.Wrap, whose guards would take this one's refusals for answers; " +
		"give all the guards to one Wrap")
)

func unsupported(r *http.Request) error {
	mediaType := strings.ToLower(r.Header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "application/grpc") || strings.HasPrefix(mediaType, "application/connect+") {
		return errGRPC
	}
	if outer := exchangeOf(r); outer != nil && !outer.over.Load() {
		return errNested
	}
	return nil
}

// begin makes the Gin context look like that of a route.
func begin(c *gin.Context) {
	e := exchangeOf(c.Request)
	guard.SetWrapped(c, &e.wrapped)
	e.keys, e.ginWriter, c.Params = c.Keys, c.Writer, e.params
	c.Status(http.StatusOK) // in place of NoRoute's 404
	defer func() { e.server.unanswered.Store(!c.Writer.Written()) }()
	c.Next()
}

// runNext runs the next guard, or after the last one the handler.
func runNext(c *gin.Context) {
	e := exchangeOf(c.Request)
	if guards := e.remaining.guards; len(guards) > 0 {
		e.remaining.guards = guards[1:]
		guards[0](c)
		return
	}
	c.Abort() // the remaining links have nothing to run
	defer e.over.Store(true)
	w := e.server.ResponseWriter // if every guard has let the request pass
	if c.Writer != e.ginWriter {
		e.writer = handlerWriter{guard: c.Writer, server: &e.server, over: &e.over}
		w = &e.writer
	}
	e.remaining.handler.ServeHTTP(w, c.Request)
}
