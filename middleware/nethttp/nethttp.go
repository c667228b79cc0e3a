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

// Wrap returns middleware that runs guards, outermost first. It belongs on a route, inside the
// router: the scope and the parameters come from [http.Request.Pattern], spelled as in Gin, so
// "POST /orders/{id}" has the records of "POST /orders/:id".
//
// These get 500 misconfigured, and the store's log has the cure:
//   - without WithScope, a request with no pattern, with one for a whole subtree, or whose
//     path was changed, as by [http.StripPrefix];
//   - a gRPC request, whose failures look like successes;
//   - a request that is inside another Wrap, with other middleware between the two;
//   - a handler that writes nothing. Its work is then in doubt, or rolled back.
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
