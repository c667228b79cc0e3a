package guard

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/refusal"
)

// Wrapped describes a request that Gin has not routed, and whose handler is an http.Handler.
type Wrapped struct {
	// Route stands for Gin's FullPath. If it is empty, NoRoute says why.
	Route   string
	NoRoute error
	// Label stands for Route in events and logs, unless it is empty.
	Label string
	// Path is the one that the client sent, if there is no Route or the path was rewritten.
	Path string
	// ByPath means that Route and its parameters do not account for Path, which counts in their place.
	ByPath bool
	// Unsupported says why no guard can serve the request, if none can.
	Unsupported error
}

type wrappedKey struct{}

// SetWrapped comes before the first guard.
func SetWrapped(c *gin.Context, w *Wrapped) { c.Set(wrappedKey{}, w) }

// findRoute sets the route, scope and label. It returns an error if the request is a wrapped one that the guard must refuse.
func (r *Request) findRoute() error {
	value, _ := r.c.Get(wrappedKey{})
	w, wrapped := value.(*Wrapped)
	if !wrapped {
		r.Route = r.c.FullPath()
		r.Scope, r.Label = r.guard.scopeOf(r.c.Request.Method, r.Route, false)
		return nil
	}
	r.Wrapped, r.Route, r.Source.Path = w, w.Route, w.Path
	r.Scope, r.Label = r.guard.scopeOf(r.c.Request.Method, w.Route, true)
	if w.Label != "" {
		_, r.Label = r.guard.scopeOf(r.c.Request.Method, w.Label, true)
	}
	if w.ByPath || w.Path != "" && r.guard.Scoped() { // WithScope has no place for a prefix, so its records go by the path
		r.Route = ""
	}
	if w.Unsupported != nil || r.guard.Scoped() {
		return w.Unsupported
	}
	return w.NoRoute
}

func isStandard(method string) bool {
	switch method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodGet, http.MethodHead, http.MethodOptions:
		return true
	}
	return false
}

var errSilent = errors.New("the handler wrote nothing, which may hide a failure; " +
	"call WriteHeader, and render errors inside the guard")

// answerForSilentHandler is for an http.Handler, whose failure outer middleware may render where no guard sees it.
// Past the deadline it does nothing, since judge doubts that silence anyway and timeout middleware has the answer.
func (r *Request) answerForSilentHandler(w *writer) {
	if r.Wrapped == nil || w.stated || w.sent || w.hijacked || isLate(w.ctx) {
		return
	}
	_ = r.Misconfigured(errSilent) // for its log line: its words say that nothing happened
	answer := r.render(refusal.Silent(r.ID))
	answer.replace(w)
	w.WriteHeaderNow()
	w.inconsistency = "the handler wrote nothing"
}
