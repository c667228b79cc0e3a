// Package guard is what the dedup and idempotency guards have in common: their
// settings, their refusals, and running a handler and judging its answer.
//
// A guard calls Enter, then Run, Judge and Send or else Refuse, and at last Leave.
package guard

import (
	"errors"
	"fmt"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

const (
	defaultMaxBody = 10 << 20
	// DefaultMaxResponse is how much of an answer is kept, or shown to a verdict.
	DefaultMaxResponse = 1 << 20
)

// Guard holds the settings that both guards have. They do not change once it serves requests.
type Guard struct {
	Reporter *report.Reporter
	Lease    time.Duration
	// MaxResponse is how much of a body is recorded. With zero, answers are neither recorded nor judged.
	MaxResponse int
	// Detach hides the client's leaving from the handler, so that the recorded answer is whole.
	Detach bool
	// Withhold keeps every byte from the client until Send, so that a refusal can take the answer's place.
	Withhold bool
	// InTx means that a success commits only if it can be replayed.
	InTx bool
	// NeverSucceed keeps even the application's error handler from refusing with a 2xx.
	NeverSucceed bool

	kind         event.Kind
	scope        string
	maxBody      int64
	verdict      func(*gin.Context, int, []byte) middleware.Verdict
	onError      func(*gin.Context, *middleware.Problem)
	skip         func(*gin.Context) bool
	slowHandlers alarm.Clock
}

// New returns a guard that still needs its Reporter and Lease. kind is also the name in its panics.
func New(kind event.Kind) *Guard {
	g := &Guard{kind: kind, maxBody: defaultMaxBody}
	g.Must(errHook)
	return g
}

// Must panics with err, as Gin does for a bad route. It is for start-up only.
func (g *Guard) Must(err error) {
	if err != nil {
		panic(fmt.Sprintf("%s: %v", g.kind, err))
	}
}

// Require is Must for a condition.
func (g *Guard) Require(ok bool, message string) {
	if !ok {
		g.Must(errors.New(message))
	}
}

// Key checks a key that was given as the named argument or option.
func (g *Guard) Key(name string, key keys.Key, allowSeveral bool) keys.Key {
	if err := keys.Check(key, allowSeveral); err != nil {
		g.Must(fmt.Errorf("%s: %w", name, err))
	}
	return key
}

// SetScope is WithScope.
func (g *Guard) SetScope(name string) {
	g.Require(name != "", "WithScope: the name is empty")
	g.scope = name
}

// Scope returns what WithScope gave, or "".
func (g *Guard) Scope() string { return g.scope }

// Scoped reports whether the guard has WithScope.
func (g *Guard) Scoped() bool { return g.scope != "" }

// SetMaxBody is WithMaxBody.
func (g *Guard) SetMaxBody(n int64) {
	g.Require(n > 0, "WithMaxBody: the size is not positive")
	g.maxBody = n
}

// SetVerdict is WithVerdict.
func (g *Guard) SetVerdict(fn func(*gin.Context, int, []byte) middleware.Verdict) {
	g.Require(fn != nil, "WithVerdict: the function is nil")
	g.verdict = fn
}

// SetErrorHandler is WithErrorHandler.
func (g *Guard) SetErrorHandler(fn func(*gin.Context, *middleware.Problem)) {
	g.Require(fn != nil, "WithErrorHandler: the function is nil")
	g.onError = fn
}

// SetSkip is WithSkip.
func (g *Guard) SetSkip(fn func(*gin.Context) bool) {
	g.Require(fn != nil, "WithSkip: the function is nil")
	g.skip = fn
}
