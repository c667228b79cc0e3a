package keys

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/refusal"
)

var errDrained = errors.New("earlier middleware read the request's body and did not put it back; " +
	"mount the guard before it, or have it use ShouldBindBodyWith")

// Request is a request as the keys of one guard read it.
type Request struct {
	C       *gin.Context
	HTTP    *http.Request // c.Request as the guard found it
	MaxBody int64
	Form    *http.Request // a copy with its form parsed, once a key has needed that
}

// keptBody is a body in memory. A second guard finds it in the request and need not read again.
type keptBody struct {
	bytes.Reader
	data []byte
}

func (*keptBody) Close() error { return nil }

// Body returns the whole body, and leaves all of it for the next reader.
func (r *Request) Body() ([]byte, error) {
	data, err := r.load()
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > r.MaxBody {
		return nil, refusal.TooLarge(r.MaxBody)
	}
	r.setBody(data)
	return data, nil
}

func (r *Request) setBody(data []byte) {
	kept := &keptBody{data: data}
	kept.Reset(data)
	r.HTTP.Body = kept
}

// MayBeCutShort reports whether the body has not been read to its end for a key.
func (r *Request) MayBeCutShort() bool {
	_, kept := r.HTTP.Body.(*keptBody)
	return !kept && r.HTTP.ContentLength != 0
}

// load prefers the live body to ShouldBindBodyWith's copy: middleware may have replaced it.
func (r *Request) load() ([]byte, error) {
	data, err := r.read()
	if len(data) == 0 && (err == nil || errors.Is(err, errDrained)) {
		bound, _ := r.C.Get(gin.BodyBytesKey)
		if data, ok := bound.([]byte); ok {
			return data, nil
		}
	}
	return data, err
}

func (r *Request) read() ([]byte, error) {
	request := r.HTTP
	if kept, ok := request.Body.(*keptBody); ok {
		return kept.data, nil
	}
	if request.Body == nil {
		return nil, nil
	}
	if request.ContentLength > r.MaxBody {
		return nil, refusal.TooLarge(r.MaxBody)
	}
	data, err := io.ReadAll(http.MaxBytesReader(nil, request.Body, r.MaxBody))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refusal.TooLarge(tooLarge.Limit)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		err = network.Err // without the addresses
	}
	switch {
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && len(data) == 0 && request.ContentLength > 0:
		return nil, errDrained
	case err != nil:
		return nil, refusal.Invalid("the body could not be read", err.Error())
	}
	return data, nil
}

// Lend lets use read the body, and leaves all of it for the next reader. It loads
// the body only if use does read it, and returns the error of that.
func (r *Request) Lend(use func()) error {
	loan := &lentBody{lender: r, original: r.HTTP.Body}
	r.HTTP.Body = loan
	use()
	if r.HTTP.Body = loan.original; loan.reader != nil {
		r.setBody(loan.data)
	}
	return loan.err
}

type lentBody struct {
	lender   *Request
	original io.ReadCloser
	data     []byte
	reader   io.Reader
	err      error
}

func (l *lentBody) Read(p []byte) (int, error) {
	if l.reader == nil && l.err == nil {
		l.lender.HTTP.Body = l.original
		if l.data, l.err = l.lender.Body(); l.err == nil {
			l.reader = bytes.NewReader(l.data)
		}
		l.lender.HTTP.Body = l
	}
	if l.err != nil {
		return 0, l.err
	}
	return l.reader.Read(p)
}

func (*lentBody) Close() error { return nil }
