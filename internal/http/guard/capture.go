package guard

import (
	"bufio"
	"context"
	"math"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware"
)

// Capture runs a handler whose answer does not reach the client. It gets a copy of the
// Gin context, on which Next runs nothing. silent means that it gave no sign at all.
func (r *Request) Capture(ctx context.Context, handler gin.HandlerFunc) (ending Ending, silent bool) {
	c, recorded := r.recordedCopy(ctx)
	defer func() { copyForm(r.HTTP, c.Request) }()
	handler(c)
	if _, signs := recorded.result(); !signs.stated && !signs.sent {
		return Ending{}, !signs.failed && !r.AllowRetry
	}
	return r.judge(c, recorded), false
}

// render returns a refusal as the guard would send it.
func (r *Request) render(problem *middleware.Problem) *Answer {
	c, recorded := r.recordedCopy(r.HTTP.Context())
	if r.guard.NeverSucceed {
		c.Writer = &failingWriter{wrapper{c.Writer}, problem.Status}
	}
	r.guard.write(c, problem)
	answer, _ := recorded.result()
	return answer
}

// recordedCopy returns a copy of the Gin context whose answer is only recorded.
func (r *Request) recordedCopy(ctx context.Context) (*gin.Context, *recorder) {
	c := r.C.Copy()
	c.Request = r.HTTP.WithContext(ctx)
	recorded := new(recorder).start(ctx, c, &discardWriter{header: http.Header{}, status: http.StatusOK, size: -1},
		Recording{MaxBody: math.MaxInt - 1, Detach: true})
	c.Writer = recorded
	return c, recorded
}

// discardWriter is a writer with no client behind it.
type discardWriter struct {
	header       http.Header
	status, size int
}

func (d *discardWriter) Header() http.Header { return d.header }
func (d *discardWriter) Status() int         { return d.status }
func (d *discardWriter) Size() int           { return d.size }
func (d *discardWriter) Written() bool       { return d.size >= 0 }
func (d *discardWriter) WriteHeaderNow()     { d.size = max(d.size, 0) }
func (d *discardWriter) Flush()              { d.WriteHeaderNow() }

func (d *discardWriter) WriteHeader(code int) {
	if code > 0 && !d.Written() {
		d.status = code
	}
}

func (d *discardWriter) Write(p []byte) (int, error) {
	d.size = max(d.size, 0) + len(p)
	return len(p), nil
}

func (d *discardWriter) WriteString(s string) (int, error) { return d.Write([]byte(s)) }

func (*discardWriter) CloseNotify() <-chan bool { return nil }
func (*discardWriter) Pusher() http.Pusher      { return nil }

func (*discardWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, http.ErrNotSupported
}
