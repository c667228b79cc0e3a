package guard

import (
	"bufio"
	"context"
	"math"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// Aside runs a handler whose answer does not reach the client. It gets a copy of the
// Gin context, on which Next runs nothing. silent means that it gave no sign at all.
func (v *Visit) Aside(ctx context.Context, handler gin.HandlerFunc) (ending Ending, silent bool) {
	c := v.C.Copy()
	c.Request = v.HTTP.WithContext(ctx)
	recorded := newRecorder(ctx, c, &draft{header: http.Header{}, status: http.StatusOK, size: -1},
		Recording{MaxBody: math.MaxInt - 1, Detach: true})
	c.Writer = recorded
	defer func() { copyForm(v.HTTP, c.Request) }()
	handler(c)
	if _, conduct := recorded.result(); !conduct.stated && !conduct.sent {
		return Ending{}, !conduct.failed && !v.AllowRetry
	}
	if ending = v.judge(c, recorded); ending.Answer != nil {
		ending.Answer.Unseen = false // no outer middleware can add to it
	}
	return ending, false
}

// draft is a writer with no client behind it.
type draft struct {
	header       http.Header
	status, size int
}

func (d *draft) Header() http.Header { return d.header }
func (d *draft) Status() int         { return d.status }
func (d *draft) Size() int           { return d.size }
func (d *draft) Written() bool       { return d.size >= 0 }
func (d *draft) WriteHeaderNow()     { d.size = max(d.size, 0) }
func (d *draft) Flush()              { d.WriteHeaderNow() }

func (d *draft) WriteHeader(code int) {
	if code > 0 && !d.Written() {
		d.status = code
	}
}

func (d *draft) Write(p []byte) (int, error) {
	d.size = max(d.size, 0) + len(p)
	return len(p), nil
}

func (d *draft) WriteString(s string) (int, error) { return d.Write([]byte(s)) }

func (*draft) CloseNotify() <-chan bool { return nil }
func (*draft) Pusher() http.Pusher      { return nil }

func (*draft) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, http.ErrNotSupported }
