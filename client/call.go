package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

const (
	keyHeader = "Idempotency-Key"
	maxTime   = 2 * time.Minute
	// maxMargin is how long before its deadline a call ends. After it, http.Client.Timeout would replace the error.
	maxMargin = 250 * time.Millisecond
)

var errBlankKey = errors.New("client: the request's Idempotency-Key is blank, so it was not sent")

// call is one operation, through all its tries and redirects.
type call struct {
	key       string
	origin    string // that it was first sent to
	end       time.Time
	redirects int    // that were followed
	undecided bool   // a try may have had an effect
	status    int    // of the last answer
	id        string // of the last refusal that had one
}

type callKey struct{}

func newCall(request *http.Request) *call {
	c := &call{key: rand.Text(), origin: originOf(request), end: time.Now().Add(maxTime)}
	if key, given := keyOf(request.Header); given {
		c.key = key
	}
	if deadline, ok := request.Context().Deadline(); ok {
		if end := deadline.Add(-min(maxMargin, time.Until(deadline)/10)); end.Before(c.end) {
			c.end = end
		}
	}
	return c
}

func keyOf(header http.Header) (key string, given bool) {
	for name, values := range header {
		if strings.EqualFold(name, keyHeader) && len(values) > 0 {
			return values[0], true
		}
	}
	return "", false
}

// send tries a request until it is decided, or the time is up.
func (c *call) send(base http.RoundTripper, original *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(context.WithValue(original.Context(), callKey{}, c))
	timer := time.AfterFunc(time.Until(c.end), func() { cancel(context.DeadlineExceeded) })
	response, err := c.retry(ctx, base, original)
	timer.Stop() // the rest of a long answer has only the caller's deadline

	switch {
	case err != nil:
		cancel(nil)
		return nil, err
	case response.StatusCode == http.StatusSwitchingProtocols: // its body is the connection
		cancel(nil)
	default:
		response.Body = &answerBody{ReadCloser: response.Body, call: c, release: cancel}
	}
	return response, nil
}

func (c *call) retry(ctx context.Context, base http.RoundTripper, original *http.Request) (*http.Response, error) {
	request, err := c.prepare(ctx, original)
	if err != nil {
		return nil, c.failure(err)
	}
	for tries := 1; ; tries++ {
		t := sendOnce(base, request)
		verdict := t.judge(c.undecided || t.resent)
		c.note(t, verdict)
		if err := c.checkRedirect(t.response); err != nil {
			t.discard()
			return nil, c.unknown(err)
		}
		switch {
		case verdict == final, verdict == refused && !c.undecided:
			return t.response, t.err
		case verdict == refused, verdict == unknowable:
			t.discard()
			return nil, c.failure(t.err)
		}

		wait := backOff(tries) + retryAfter(t.response)
		outOfTime := wait >= time.Until(c.end)
		if outOfTime && !c.undecided {
			return t.response, t.err
		}
		t.discard()
		if outOfTime {
			return nil, c.failure(t.err)
		}
		if err := sleep(ctx, wait); err != nil {
			return nil, c.failure(err)
		}
		if request, err = rewound(request); err != nil {
			return nil, c.failure(err)
		}
	}
}

// prepare returns a copy of the caller's request, with the key and a body that can be sent again.
func (c *call) prepare(ctx context.Context, original *http.Request) (*http.Request, error) {
	err := context.Cause(ctx)
	if strings.TrimSpace(c.key) == "" { // a server may take it for none, and a new one would hide the caller's mistake
		err = errBlankKey
	}
	if err != nil {
		if original.Body != nil {
			_ = original.Body.Close()
		}
		return nil, err
	}
	body, getBody, err := repeatableBody(ctx, original)
	if err != nil {
		return nil, err
	}
	request := original.Clone(ctx) // only now, since reading the body may have set trailers
	request.Body, request.GetBody = body, getBody
	if request.Header == nil {
		request.Header = http.Header{}
	}
	// The key opens the stored answer, so another origin that is only asked for a page does not get it.
	if request.Method == http.MethodGet && originOf(request) != c.origin {
		maps.DeleteFunc(request.Header, func(name string, _ []string) bool { return strings.EqualFold(name, keyHeader) })
	} else if _, given := keyOf(request.Header); !given {
		request.Header.Set(keyHeader, c.key)
	}
	return request, nil
}

func (c *call) note(t try, v verdict) {
	c.undecided = c.undecided || t.resent || v == undecided || v == unknowable
	c.status, c.id = cmp.Or(t.status, c.status), cmp.Or(t.refusal.ID, c.id)
}

// failure returns the error of a call that ends without an answer. cause may be nil if the call is undecided.
func (c *call) failure(cause error) error {
	if !c.undecided {
		return cause
	}
	return c.unknown(cause)
}

func (c *call) unknown(cause error) error {
	unknown := &UnknownError{Key: c.key, ID: c.id, Status: c.status}
	if cause == nil {
		return unknown
	}
	return fmt.Errorf("%w: %w", unknown, cause)
}

// answerBody gives the caller the key if an answer breaks off after it was returned.
type answerBody struct {
	io.ReadCloser
	call    *call
	release context.CancelCauseFunc
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader never wraps it
		err = b.call.unknown(err)
	}
	return n, err
}

func (b *answerBody) Close() error {
	defer b.release(nil)
	return b.ReadCloser.Close()
}
