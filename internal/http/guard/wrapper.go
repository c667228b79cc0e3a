package guard

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// wrapper is the base of our writers. Unwrap lets http.ResponseController through.
type wrapper struct{ gin.ResponseWriter }

func (w *wrapper) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *wrapper) wrap(inner gin.ResponseWriter) { w.ResponseWriter = inner }

// lastingWriter stays on the Gin context after its guard has returned.
type lastingWriter interface {
	gin.ResponseWriter
	wrap(gin.ResponseWriter)
}

func (r *Request) leaveWriter(w lastingWriter) {
	w.wrap(r.C.Writer)
	r.C.Writer, r.lasting = w, append(r.lasting, w)
}
