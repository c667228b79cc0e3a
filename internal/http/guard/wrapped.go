package guard

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/refusal"
)

// Wrapped describes a request that Gin has not routed, and whose handler is an http.Handler.
type Wrapped struct {
	// Route stands for Gin's FullPath. If it is empty, NoRoute says why, and Path is the one that the client sent.
	Route   string
	NoRoute error
	Path    string
	// Unsupported says why no guard can serve the request, if none can.
	Unsupported error
}

type wrappedKey struct{}

// SetWrapped comes before the first guard.
func SetWrapped(c *gin.Context, w *Wrapped) { c.Set(wrappedKey{}, w) }

// findRoute returns an error if the request is a wrapped one that the guard must refuse.
func (r *Request) findRoute() error {
	value, _ := r.c.Get(wrappedKey{})
	w, wrapped := value.(*Wrapped)
	if !wrapped {
		r.Route = r.c.FullPath()
		return nil
	}
	r.Wrapped, r.Route, r.Source.Path = w, w.Route, w.Path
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
	w.flaw = "the handler wrote nothing"
}
