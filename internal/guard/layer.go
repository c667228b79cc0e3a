package guard

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// layer is the base of our writers. Unwrap lets http.ResponseController through.
type layer struct{ gin.ResponseWriter }

func (l *layer) Unwrap() http.ResponseWriter { return l.ResponseWriter }

func (l *layer) wrap(w gin.ResponseWriter) { l.ResponseWriter = w }

// lastingWriter stays on the Gin context after its guard has returned.
type lastingWriter interface {
	gin.ResponseWriter
	wrap(gin.ResponseWriter)
}

func (v *Visit) leaveWriter(w lastingWriter) {
	w.wrap(v.C.Writer)
	v.C.Writer, v.lasting = w, append(v.lasting, w)
}

// restoreWriter takes the visit's writers off the context, but not those that inner guards left.
func (v *Visit) restoreWriter(original gin.ResponseWriter) {
	v.C.Writer = original
	for _, w := range v.lasting {
		w.wrap(v.C.Writer)
		v.C.Writer = w
	}
}
