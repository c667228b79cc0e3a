package guard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

type sharedKey struct{}

// Lock is a *lock.Lease, which this package does not import, so that a guard links Redis only if it uses it.
type Lock interface{ Context() context.Context }

// Shared is what the guards on one request, and its handler, tell each other.
type Shared struct {
	Locks  []Lock // of dedup guards, outermost first
	Record Record // of the innermost idempotency guard, or nil

	AllowRetry, RunAgain, Reject bool

	outcome   middleware.Outcome
	lasting   []lastingWriter
	delaying  bool            // an outer guard delays the answer
	outer     *outerWatcher   // nil unless a guard waits for outer middleware
	isolation *isolatedWriter // nil unless the chain has a context of its own
}

// Record is what a handler can ask about its request's record.
type Record interface {
	RecordID() string
	ProviderKey() string
}

// SharedOf returns a Shared that nobody reads if no guard has seen the request.
func SharedOf(c *gin.Context) *Shared { return cmp.Or(sharedOf(c), new(Shared)) }

func sharedOf(c *gin.Context) *Shared {
	value, _ := c.Get(sharedKey{})
	shared, _ := value.(*Shared)
	return shared
}

// Request is one request in one guard.
type Request struct {
	keys.Source
	*Shared
	Scope string
	Label string // Scope, or a constant where clients could make up scopes
	ID    string // of the lock or record, once known
	// Context is the request's, inside the guard's span.
	Context context.Context

	guard         *Guard
	serving       *serving
	delayed       *delayingWriter // set by Serve in the outermost guard that runs the handler
	withheld      *discardWriter  // set by Serve if the whole answer waits
	first         Shared          // what Shared points to, in the outermost guard
	ownsIsolation bool
	awaiting      bool // the request is reported when outer middleware has answered
	span          report.Span
	began         time.Time
	waited        time.Duration
	skipped       bool
}

// Enter takes a request in, as r. The caller defers Leave, and uses r.C in place of c.
func (g *Guard) Enter(r *Request, c *gin.Context) {
	r.C, r.HTTP, r.MaxBody = c, c.Request, g.maxBody
	r.Shared, r.Scope, r.Label, r.guard = sharedOf(c), g.scope, g.scope, g
	route := g.factsOf(c)
	if r.Shared == nil {
		r.Shared = &r.first
		c.Set(sharedKey{}, r.Shared)
		c.Set(middleware.OutcomeKey, &r.outcome)
	}
	if g.scope == "" {
		r.Scope, r.Label = route.scope, route.scope
		if c.FullPath() == "" {
			r.Scope, r.Label = c.Request.Method+" ", "no route"
		}
	}
	if r.isolation == nil && route.timed {
		r.isolate()
	}
	r.Context, r.span = g.Start(r.HTTP.Context(), g.Kind, r.Label)
	if g.Observed() {
		r.began = time.Now()
	}
}

// Exempt reports whether the application exempts the request.
func (r *Request) Exempt() bool { return r.guard.skip != nil && r.guard.skip(r.C) }

// Skip notes that the guard does not apply.
func (r *Request) Skip() {
	r.skipped = true
	if r.outcome.Action == "" { // an outer guard's action says more
		r.outcome.Action = middleware.Skipped
	}
}

// PassThrough has the rest of the chain run unguarded. It is the guard's last act.
func (r *Request) PassThrough() {
	if r.ownsIsolation {
		r.C.Next()
	}
}

// Note records what the guard does with the request.
func (r *Request) Note(action middleware.Action) {
	r.outcome = middleware.Outcome{Action: action, ID: r.ID}
}

// NoteClaimed marks the moment from which the request has its key.
func (r *Request) NoteClaimed() {
	if r.guard.Observed() {
		r.waited = time.Since(r.began)
	}
}

// Leave lets the end of the answer go to the client, and reports the request to the store's observers.
func (r *Request) Leave() {
	r.endDetached()
	if r.delayed != nil {
		r.delayed.release()
	}
	if r.ownsIsolation {
		r.endIsolation()
	}
	if !r.awaiting {
		r.report()
	}
}

func (r *Request) report() {
	if !r.guard.Observed() {
		return
	}
	e := event.Event{Kind: r.guard.Kind, Outcome: cmp.Or(r.outcome.String(), report.OutcomeError), Label: r.Label}
	if r.skipped {
		e.Outcome = string(middleware.Skipped)
	} else {
		e.Duration = time.Since(r.began)
		e.Waited = cmp.Or(r.waited, e.Duration)
	}
	r.span.End(e)
}

// Current reports whether the Gin context still belongs to this request. HandleContext resets it,
// and so does Gin after a timeout that the guard has not known of.
func (r *Request) Current() bool { return sharedOf(r.C) == r.Shared }

// EndOnLoss calls cancel with the cause when one of locks is lost, until stop is called.
func EndOnLoss(locks []Lock, cancel context.CancelCauseFunc) (stop func()) {
	if len(locks) == 0 {
		return func() {}
	}
	stops := make([]func() bool, len(locks))
	for i, lock := range locks {
		held := lock.Context()
		stops[i] = context.AfterFunc(held, func() {
			if cause := context.Cause(held); errors.Is(cause, lease.ErrLost) {
				cancel(cause)
			}
		})
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
