package guard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/keys"
	"github.com/ginonce/ginonce/middleware"
)

type sharedKey struct{}

// Shared is what the guards on one request, and its handler, tell each other.
type Shared struct {
	Leases      []*lock.Lease // of dedup guards, outermost first
	RecordID    string
	Fingerprint string
	AllowRetry  bool
	RunAgain    bool

	outcome middleware.Outcome
	lasting []lastingWriter
	holding bool // an outer guard holds the answer's end back
}

// SharedOf returns nil if no guard has seen the request.
func SharedOf(c *gin.Context) *Shared {
	value, _ := c.Get(sharedKey{})
	shared, _ := value.(*Shared)
	return shared
}

// Visit is one request's way through one guard.
type Visit struct {
	keys.Request
	*Shared
	Scope string
	Label string // Scope, or a constant where clients could make up scopes
	ID    string // of the lock or record, once known

	guard   *Guard
	first   Shared // what Shared points to, in the outermost guard
	began   time.Time
	waited  time.Duration
	skipped bool
}

// Enter begins a visit. The caller defers Leave.
func (g *Guard) Enter(c *gin.Context) *Visit {
	v := &Visit{Request: keys.Request{C: c, HTTP: c.Request, MaxBody: g.maxBody}, Shared: SharedOf(c), Scope: g.scope, Label: g.scope, guard: g}
	if v.Shared == nil {
		v.Shared = &v.first
		c.Set(sharedKey{}, v.Shared)
		c.Set(middleware.OutcomeKey, &v.outcome)
	}
	if g.scope == "" {
		v.Scope = c.Request.Method + " " + c.FullPath()
		if v.Label = v.Scope; c.FullPath() == "" {
			v.Label = "no route"
		}
	}
	if g.Store.Observed() {
		v.began = engine.Now()
	}
	return v
}

// Skipped reports whether the application exempts the request.
func (v *Visit) Skipped() bool { return v.guard.skip != nil && v.guard.skip(v.C) }

// Skip lets the request through.
func (v *Visit) Skip() {
	if v.skipped = true; v.outcome.Action == "" { // an outer guard's action says more
		v.outcome.Action = middleware.Skipped
	}
}

// Note records what the guard does with the request.
func (v *Visit) Note(action middleware.Action) {
	v.outcome = middleware.Outcome{Action: action, ID: v.ID}
}

// Hold marks the moment from which the request has its key.
func (v *Visit) Hold() {
	if v.guard.Store.Observed() {
		v.waited = time.Since(v.began)
	}
}

// Leave reports the visit to the store's observers.
func (v *Visit) Leave() {
	if !v.guard.Store.Observed() {
		return
	}
	event := engine.Event{Kind: v.guard.Kind, Outcome: cmp.Or(v.outcome.String(), engine.OutcomeError), Label: v.Label}
	if v.skipped {
		event.Outcome = string(middleware.Skipped)
	} else {
		event.Duration = time.Since(v.began)
		event.Waited = cmp.Or(v.waited, event.Duration)
	}
	v.guard.Store.Emit(event)
}

// Current reports whether the Gin context still belongs to this request. Timeout
// middleware can return while we wait or run, and Gin then hands it to another.
func (v *Visit) Current() bool { return SharedOf(v.C) == v.Shared }

// EndOnLoss calls cancel with the cause when one of leases is lost, until stop is called.
func EndOnLoss(leases []*lock.Lease, cancel context.CancelCauseFunc) (stop func()) {
	if len(leases) == 0 {
		return func() {}
	}
	stops := make([]func() bool, len(leases))
	for i, lease := range leases {
		held := lease.Context()
		stops[i] = context.AfterFunc(held, func() {
			if cause := context.Cause(held); errors.Is(cause, lock.ErrLost) {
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
