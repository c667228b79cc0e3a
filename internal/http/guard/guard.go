// Package guard is what the dedup and idempotency guards have in common: their
// settings, their refusals, and running a handler and judging its answer.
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
	"github.com/ginonce/ginonce/middleware/by"
)

const (
	defaultMaxBody = 10 << 20
	// DefaultMaxResponse is how much of an answer is kept, or shown to a verdict.
	DefaultMaxResponse = 1 << 20
)

// Guard holds the settings that both guards have.
type Guard struct {
	*report.Reporter
	Kind event.Kind
	// NeverSucceed keeps even the application's error handler from refusing with a 2xx.
	NeverSucceed bool
	// Stall is how long a client may keep the key by not reading an answer that cannot wait in memory.
	Stall time.Duration

	routes       *routes
	slowHandlers *alarm.Clock
	scope        string
	maxBody      int64
	verdict      func(*gin.Context, int, []byte) middleware.Verdict
	onError      func(*gin.Context, *middleware.Problem)
	skip         func(*gin.Context) bool
}

// New returns a guard at its defaults, which still needs its Reporter. kind is also the name in its panics.
func New(kind event.Kind) Guard {
	g := Guard{Kind: kind, maxBody: defaultMaxBody, routes: &routes{facts: map[route]routeFacts{}}, slowHandlers: new(alarm.Clock)}
	g.Must(checkGin())
	return g
}

// SetLease gives a client that has stopped reading three times as long as a server that has died.
func (g *Guard) SetLease(lease time.Duration) { g.Stall = 3 * max(lease, time.Second) }

// Must panics with err, as Gin does for a bad route. It is for start-up only.
func (g *Guard) Must(err error) {
	if err != nil {
		panic(fmt.Sprintf("%s: %v", g.Kind, err))
	}
}

// Require is Must for a condition.
func (g *Guard) Require(ok bool, complaint string) {
	if !ok {
		g.Must(errors.New(complaint))
	}
}

// Key checks a key that was given as the named argument or option.
func (g *Guard) Key(name string, key by.Key, allowSeveral bool) keys.Key {
	if err := keys.Check(keys.Of(key), allowSeveral); err != nil {
		g.Must(fmt.Errorf("%s: %w", name, err))
	}
	return keys.Of(key)
}

// SetScope is WithScope.
func (g *Guard) SetScope(name string) {
	g.Require(name != "", "WithScope: the name is empty")
	g.scope = name
}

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

// ReadsBodies reports whether the guard's verdict looks at an answer's body.
func (g *Guard) ReadsBodies() bool { return g.verdict != nil }
