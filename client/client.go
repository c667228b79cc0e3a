// Package client retries requests to APIs that honour the Idempotency-Key header, such as
// those behind package idempotency. Any other API may do the work once for every try.
package client

import (
	"fmt"
	"net/http"
)

// New returns a transport for APIs that honour Idempotency-Key; with any other, a retry may repeat
// the work. It gives a POST, PUT, PATCH or DELETE a key unless it has one, and sends it again under
// that key after no answer, a 5xx, 408, 425, 429 or 409 in_progress. Other requests go straight
// to base, which is [http.DefaultTransport] if nil.
//
// It tries for two minutes, or until just before the request's deadline. If it cannot tell whether
// the work happened, the error holds an [*UnknownError].
//
// A body without GetBody is held in memory, and one over 10 MiB is refused before anything is sent.
// The first MiB of an answer is read before it is returned, unless it is text/event-stream.
func New(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{base}
}

// UnknownError means that the work may or may not have happened. Send the request again
// only with Key as its Idempotency-Key.
type UnknownError struct {
	Key string
	// ID names the server's record, for its operator. It is empty if no refusal gave it.
	ID string
	// Status is that of the last answer, or zero if there was none.
	Status int
}

// Error names the key, and the status and record if they are known.
func (e *UnknownError) Error() string {
	text := fmt.Sprintf("client: the request with Idempotency-Key %q may or may not have taken effect", e.Key)
	if e.Status != 0 {
		text += fmt.Sprintf(", last status %d", e.Status)
	}
	if e.ID != "" {
		text += fmt.Sprintf(", record %q", e.ID)
	}
	return text
}

type transport struct{ base http.RoundTripper }

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if c, redirected := redirectedCall(request); redirected {
		return c.send(t.base, request)
	}
	switch request.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return newCall(request).send(t.base, request)
	}
	return t.base.RoundTrip(request)
}

// CloseIdleConnections is what the method of http.Client looks for.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
