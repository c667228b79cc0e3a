package guard

import (
	"cmp"
	"context"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// Shared is what the guards on one request, and its handler, tell each other. It is among the Gin keys.
type Shared struct {
	Locks  []Lock // of dedup guards, outermost first
	Record Record // of the innermost idempotency guard, or nil

	AllowRetry, RunAgain, Reject bool

	outcome       middleware.Outcome
	guards        int          // how many have entered and not left
	inconsistency string       // why the handler's answer cannot be trusted
	refusedStatus int          // takes the place of any 2xx, after a refusal with NeverSucceed
	tx            *transaction // of a guard with InTx; may be nil
	outer         *outerWait   // nil unless a guard waits for outer middleware
}

// Lock is a *lock.Lease, which this package does not import, so that a guard links Redis only if it uses it.
type Lock interface{ Context() context.Context }

// Record is what a handler can ask about its request's record.
type Record interface {
	RecordID() string
	ProviderKey() string
}

type sharedKey struct{}

// SharedOf returns a Shared that nobody reads if no guard has seen the request.
func SharedOf(c *gin.Context) *Shared { return cmp.Or(sharedOf(c), new(Shared)) }

func sharedOf(c *gin.Context) *Shared {
	value, _ := c.Get(sharedKey{})
	shared, _ := value.(*Shared)
	return shared
}

// Timeout middleware may return while the handler runs on. Gin then gives the context to the next
// request, and the two handlers would share one writer. inUse lets a guard refuse that request.
var inUse = struct {
	sync.Mutex
	by map[*gin.Context]*Shared
}{by: map[*gin.Context]*Shared{}}

// use notes that a guard has c, unless an unfinished guard of another request has.
func (s *Shared) use(c *gin.Context) (ok bool) {
	inUse.Lock()
	defer inUse.Unlock()
	s.guards++
	if user := inUse.by[c]; user != nil {
		return user == s || user.forwardedTo(c)
	}
	inUse.by[c] = s
	return true
}

func (s *Shared) endUse(c *gin.Context) {
	inUse.Lock()
	defer inUse.Unlock()
	if s.guards--; s.guards == 0 && inUse.by[c] == s {
		delete(inUse.by, c)
	}
}

// forwardedTo reports whether c, which Gin has reset, still serves the request of s, as after HandleContext.
func (s *Shared) forwardedTo(c *gin.Context) bool { return c.Request.Context().Value(s) != nil }

// markedContext is a handler's context, by which forwardedTo knows its request.
type markedContext struct {
	context.Context
	shared *Shared
}

func (m *markedContext) Value(key any) any {
	if key == m.shared {
		return true
	}
	return m.Context.Value(key)
}
