// Package nethttp runs the guards of packages dedup and idempotency round an
// [http.Handler], for [http.ServeMux], chi and other routers.
package nethttp

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"
)

// Wrap returns middleware that runs guards, outermost first. It belongs on a route, inside the router. Put
// http.TimeoutHandler outside it, so that the guard holds its key for as long as the handler runs.
//
// The scope and the parameters come from [http.Request.Pattern], spelled as in Gin. So a route keeps its records when
// it moves between routers. For a POST:
//
//	POST /orders/{id}/pay        has the scope  POST /orders/:id/pay
//	/orders/{id:[0-9]+}/pay                     POST /orders/:id/pay
//	/files/{rest...}                            POST /files/*rest
//	api.example.com/orders/{$}                  POST api.example.com/orders/
//
// Middleware may rewrite the path. What chi's CleanPath, StripSlashes and URLFormat take off is no part of the scope. A
// stripped prefix is: behind http.StripPrefix("/api"), the first scope above is POST /api/orders/:id/pay. After any
// other rewrite, or any at all under WithScope, the whole path that the client sent counts in place of the route's
// parameters, and the guard cannot have Formerly.
//
// Flushing, http.ResponseController, PathValue and panics work as without Wrap. Options such as WithSkip still take
// functions of a Gin context, which has Request and Param but no FullPath. For WithRecover, gin.WrapF adapts an
// http.HandlerFunc.
//
// These get 500 misconfigured, and the store's log says what to change:
//
//   - a request with no pattern, as in chi's Use;
//   - a pattern that covers a whole subtree, or repeats a parameter's name;
//   - a gRPC or streaming Connect call, whose failures look like successes; use once.Do in the method;
//   - a request inside another Wrap, with other middleware between the two;
//   - a handler that writes nothing. It may have failed, since Echo renders errors only later. So its work is in
//     doubt, or rolled back.
//
// WithScope allows the first two. The whole path then counts, as after a rewrite.
//
// Wrap panics if it has no guard, a nil one, or more than 30.
func Wrap(guards ...gin.HandlerFunc) func(http.Handler) http.Handler {
	guards = slices.Clone(guards)
	check(guards)
	return func(next http.Handler) http.Handler {
		inner, adjacent := next.(*guarded)
		if !adjacent {
			return &guarded{guards, next}
		}
		all := slices.Concat(guards, inner.guards) // only in one chain can a guard tell another's refusal from an answer
		check(all)
		return &guarded{all, inner.handler}
	}
}

func check(guards []gin.HandlerFunc) {
	if len(guards) == 0 || len(guards) > maxGuards || slices.ContainsFunc(guards, func(g gin.HandlerFunc) bool { return g == nil }) {
		panic(fmt.Sprintf("nethttp.Wrap: want 1 to %d guards, none of them nil", maxGuards))
	}
}

// Context returns a Gin context for idempotency.AllowRetry, dedup.Lease and the other calls that
// take one. They reach r's guards until the handler returns. Outside [Wrap] they act as on a
// route without a guard. The context cannot write an answer.
func Context(r *http.Request) *gin.Context {
	// Gin gives the guards' own context to a later request, so a handler never gets that one.
	c := gin.CreateTestContextOnly(nil, engine)
	c.Request = r
	if e := exchangeOf(r); e != nil {
		c.Keys, c.Params = maps.Clone(e.keys), e.params
	}
	return c
}
