// Package client retries requests to APIs that honour the Idempotency-Key header, such as
// those behind package idempotency. Any other API may do the work once for every try.
package client

import (
	"fmt"
	"net/http"
)

// New returns a transport for APIs that honour Idempotency-Key; with any other, a retry may repeat the work. It gives
// a POST, PUT, PATCH or DELETE a key unless it has one, and keeps that key through every try and redirect. A blank
// key is refused. Other requests go straight to base, which is [http.DefaultTransport] if nil.
//
// A call is undecided once one of its tries may have had an effect. After each try, the transport:
//
//   - returns a 2xx, a 3xx, or a replayed 4xx other than 408;
//   - tries again after no answer or part of one, a 5xx, 408 or 409 in_progress, all of which leave the call
//     undecided;
//   - tries again after no connection, 425 or 429, and after any other 409 if the call is undecided;
//   - returns an [*UnknownError] for a replayed 5xx or 408, response_not_kept, or misconfigured with an id;
//   - returns any other 4xx, misconfigured, or the error for a bad URL, header or certificate. If the call is
//     undecided, it returns an UnknownError instead, as for a 401 that follows a lost answer.
//
// It knows a refusal by the code and id at the top of its JSON, so a server's WithErrorHandler must keep those.
//
// The wait between tries doubles from 100 ms to 5 s, less up to half at random, and is added to Retry-After. A call
// ends after two minutes, or up to 250 ms before the deadline of its context or client, or when the next wait would
// pass that end. An undecided call then gives an UnknownError, as it does when it is cancelled. Any other call gives
// its last answer or error. One try may take all the time, unless base has a ResponseHeaderTimeout.
//
// A body without GetBody is held in memory, and one over 10 MiB is refused before anything is sent. So set GetBody
// for a large file; http.Client also needs it to follow a 307 or 308. The first MiB of an answer is read before it is
// returned, so that an answer that breaks off can be asked for again. An error in reading the rest holds an
// UnknownError. An answer of type text/event-stream is returned at once.
//
// The GET that follows a 303 is part of the call, which is undecided until that GET succeeds. Its answer counts as the
// call's, even if it is a login page. It has no key, not even the caller's own, if it goes to another host or scheme.
// A 301 or 302 may mean that nothing was done, so the request is sent once more. The redirect is followed as a 303 if
// the server replays it, and otherwise gives an UnknownError. So does a tenth redirect, or one whose Location does not
// parse. An error from the client's own CheckRedirect does not, though the work may have happened.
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
		return c.follow(t.base, request)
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
