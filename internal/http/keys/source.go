package keys

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/refusal"
)

var errDrained = errors.New("earlier middleware read the request's body and did not put it back; " +
	"mount the guard before it, or have it use ShouldBindBodyWith")

// Source is a request as the keys of one guard read it.
type Source struct {
	C       *gin.Context
	HTTP    *http.Request // c.Request as the guard found it
	MaxBody int64
	Form    *http.Request // a copy with its form parsed, once a key has needed that
	Path    string        // stands for the request's, unless empty

	KeepBOM bool // Text leaves a byte order mark in place, as format 1 did
	HasBOM  bool // Text has taken one off

	kept keptBody
}

// Text is Body without a byte order mark, which later middleware may strip.
func (r *Source) Text() ([]byte, error) {
	body, err := r.Body()
	if text, marked := bytes.CutPrefix(body, []byte("\ufeff")); marked && !r.KeepBOM {
		r.HasBOM = true
		return text, nil
	}
	return body, err
}

// keptBody is a body in memory. A second guard finds it in the request and need not read again.
type keptBody struct {
	bytes.Reader
	data []byte
}

func (*keptBody) Close() error { return nil }

// Body returns the whole body, and leaves all of it for the next reader.
func (r *Source) Body() ([]byte, error) {
	data, err := r.load()
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > r.MaxBody {
		return nil, refusal.TooLarge(r.MaxBody)
	}
	r.kept.data = data
	r.kept.Reset(data)
	r.HTTP.Body = &r.kept
	return data, nil
}

// MayBeCutShort reports whether the body has not been read to its end for a key.
func (r *Source) MayBeCutShort() bool {
	_, kept := r.HTTP.Body.(*keptBody)
	return !kept && r.HTTP.ContentLength != 0
}

// load prefers the live body to ShouldBindBodyWith's copy: middleware may have replaced it.
func (r *Source) load() ([]byte, error) {
	data, err := r.read()
	if len(data) == 0 && (err == nil || errors.Is(err, errDrained)) {
		bound, _ := r.C.Get(gin.BodyBytesKey)
		if data, ok := bound.([]byte); ok {
			return data, nil
		}
	}
	return data, err
}

func (r *Source) read() ([]byte, error) {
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
	data, err := readAll(request.Body, request.ContentLength, min(r.MaxBody, math.MaxInt64-1)+1)
	if err != nil || int64(len(data)) > r.MaxBody { // a note that cannot be read is left out, and the handler then needs the body
		request.Body = resumedBody{io.MultiReader(bytes.NewReader(data), failsWith(request.Body, err)), request.Body}
		err = cmp.Or(err, error(&http.MaxBytesError{Limit: r.MaxBody}))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refusal.TooLarge(tooLarge.Limit)
	}
	switch {
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && len(data) == 0 && request.ContentLength > 0:
		return nil, errDrained
	case err != nil: // its text may have addresses, or be that of middleware which has replaced the body
		return nil, refusal.Invalid("the body could not be read", "it broke off, or its encoding is malformed")
	}
	return data, nil
}

// resumedBody gives what has been read of a body, and then its rest.
type resumedBody struct {
	io.Reader
	io.Closer
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }

func failsWith(rest io.Reader, err error) io.Reader {
	if err != nil {
		return failingReader{err}
	}
	return rest
}

// readAll reads up to limit bytes. It makes room for the declared length in one step,
// but for a large body only once the client has sent a sixteenth of it.
func readAll(body io.Reader, declared, limit int64) (data []byte, err error) {
	switch {
	case declared < 0:
		return io.ReadAll(io.LimitReader(body, limit))
	case declared > 64<<10:
		data, err = io.ReadAll(io.LimitReader(body, declared/16))
	}
	data = append(make([]byte, 0, declared+1), data...)
	for err == nil && len(data) < cap(data) {
		var n int
		n, err = body.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
	}
	if err == nil { // middleware has put a longer body in its place
		var rest []byte
		rest, err = io.ReadAll(io.LimitReader(body, limit-int64(len(data))))
		return append(data, rest...), err
	}
	if err == io.EOF { //nolint:errorlint // a reader never wraps it
		err = nil
	}
	return data, err
}

// PreserveBody lets use read the body, and leaves all of it for the next reader. It loads
// the body only if use does read it, and returns the error of loading it.
func (r *Source) PreserveBody(use func()) error {
	lazy := &lazyBody{source: r, whole: r.HTTP.Body}
	r.HTTP.Body = lazy
	use()
	r.HTTP.Body = lazy.whole
	return lazy.err
}

type lazyBody struct {
	source *Source
	whole  io.ReadCloser // for the next reader
	reader io.Reader     // nil until the first Read
	err    error
}

func (l *lazyBody) Read(p []byte) (int, error) {
	if request := l.source.HTTP; l.reader == nil {
		request.Body = l.whole
		data, err := l.source.Body()
		l.reader, l.err = bytes.NewReader(data), err
		l.whole, request.Body = request.Body, l
	}
	if l.err != nil {
		return 0, l.err
	}
	return l.reader.Read(p)
}

func (*lazyBody) Close() error { return nil }
