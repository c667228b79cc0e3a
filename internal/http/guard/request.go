package guard

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

// Request is one request in one guard.
type Request struct {
	Source  keys.Source
	Shared  *Shared
	Wrapped *Wrapped // nil under Gin's router
	Route   string   // as in "/orders/:id", or empty if the request has none
	Scope   string
	Label   string          // Scope, or a constant where clients could make up scopes
	ID      string          // of the lock or record, once known
	Context context.Context // the request's, inside the guard's span

	guard     *Guard
	c         *gin.Context
	ownShared Shared       // what Shared points to, in the first guard
	run       *run         // nil until HandlerContext
	outerTx   *transaction // may be nil
	skipped   bool
	awaiting  bool // the request is reported when outer middleware has answered
	span      report.Span
	began     time.Time
	waited    time.Duration
}

// Enter takes a request in, as r, and reports false if it has refused it. Either way the caller defers Leave.
func (g *Guard) Enter(r *Request, c *gin.Context) bool {
	r.guard, r.c, r.Shared = g, c, sharedOf(c)
	r.Source.C, r.Source.HTTP, r.Source.MaxBody = c, c.Request, g.maxBody
	if r.Shared == nil {
		r.Shared = &r.ownShared
		c.Set(sharedKey{}, r.Shared)
		c.Set(middleware.OutcomeKey, &r.Shared.outcome)
	}
	r.outerTx = r.Shared.tx
	unguardable := r.findRoute()
	r.Context, r.span = g.Reporter.Start(c.Request.Context(), g.kind, r.Label)
	if g.Reporter.Observed() {
		r.began = time.Now()
	}
	if !r.Shared.use(c) {
		g.Reporter.Log(report.Rarely, slog.LevelError, "Gin has reused the context of a request that is still running", "label", r.Label,
			"cure", "use timeout middleware that waits for the handler: gin-contrib/timeout 1.2.6 or later, or http.TimeoutHandler")
		r.Refuse(refusal.ContextInUse())
		return false
	}
	if unguardable != nil {
		r.Refuse(r.Misconfigured(unguardable))
		return false
	}
	return true
}

func (g *Guard) scopeOf(method, path string, anyMethod bool) (scope, label string) {
	switch {
	case g.scope != "":
		return g.scope, g.scope
	case path == "", anyMethod && !isStandard(method): // clients can make up any number of methods
		return method + " " + path, cmp.Or(path, "no route")
	}
	scope = method + " " + path
	return scope, scope
}

// HasContext reports whether the Gin context is still this request's. If not, it must be left alone.
func (r *Request) HasContext() bool { return sharedOf(r.c) == r.Shared }

// Exempt reports whether the application exempts the request.
func (r *Request) Exempt() bool { return r.guard.skip != nil && r.guard.skip(r.c) }

// Skip notes that the guard does not apply.
func (r *Request) Skip() {
	r.skipped = true
	if r.Shared.outcome.Action == "" { // an outer guard's action says more
		r.Shared.outcome.Action = middleware.Skipped
	}
}

// Note records what the guard does with the request.
func (r *Request) Note(action middleware.Action) {
	r.Shared.outcome = middleware.Outcome{Action: action, ID: r.ID}
}

// Leave ends the handler's context, and reports the request to the store's observers.
func (r *Request) Leave() {
	if r.run != nil {
		r.run.context.end(r.guard)
	}
	r.Shared.endUse(r.c)
	if !r.awaiting {
		r.report()
	}
}

func (r *Request) report() {
	if !r.guard.Reporter.Observed() {
		return
	}
	e := event.Event{Kind: r.guard.kind, Outcome: cmp.Or(r.Shared.outcome.String(), report.OutcomeError), Label: r.Label}
	if r.skipped {
		e.Outcome = string(middleware.Skipped)
	} else {
		e.Duration = time.Since(r.began)
		e.Waited = cmp.Or(r.waited, e.Duration)
	}
	r.span.End(e)
}
