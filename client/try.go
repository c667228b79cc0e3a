package client

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// maxReadAhead is as much of an answer as a guard keeps by default.
const maxReadAhead = 1 << 20

// try is what came of sending a request once. It has a response or an error.
type try struct {
	response *http.Response
	status   int // also of an answer that broke off
	refusal  refusal

	err       error
	unsent    bool // nothing can have reached a server
	malformed bool // and nothing ever will

	resent bool // the base transport made an earlier try of its own, as net/http does on a reused connection
}

// refusal is part of a middleware.Problem, whose package links Gin.
type refusal struct{ Code, ID string }

func sendOnce(base http.RoundTripper, request *http.Request) (t try) {
	var wanted, got atomic.Int32 // connections; a transport that reports none may have sent anything
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { wanted.Add(1) },
		GotConn: func(httptrace.GotConnInfo) { got.Add(1) },
	}))
	response, err := base.RoundTrip(request)
	t.resent = got.Load() > 1
	if err != nil {
		t.err, t.malformed = err, wanted.Load() == 0 && isMalformed(request)
		t.unsent = got.Load() == 0 && (wanted.Load() > 0 || t.malformed)
		return t
	}
	t.status, response.Request = response.StatusCode, request // a redirect finds its call there
	start, err := readAhead(response)
	if err != nil {
		t.err = err
		return t
	}
	t.response = response
	if t.status >= http.StatusBadRequest {
		t.refusal = refusalIn(response.Header, start)
	}
	return t
}

// isMalformed reports whether net/http refuses a request before it looks for a connection.
func isMalformed(request *http.Request) bool {
	for name, values := range request.Header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, func(v string) bool { return !httpguts.ValidHeaderFieldValue(v) }) {
			return true
		}
	}
	target := request.URL
	return target == nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https"
}

// readAhead returns the start of the body and leaves all of it to be read, so that an answer that breaks off can be retried.
func readAhead(response *http.Response) ([]byte, error) {
	if response.Body == nil {
		response.Body = http.NoBody
	}
	if response.StatusCode == http.StatusSwitchingProtocols || strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return nil, nil
	}
	rest := response.Body
	start, err := io.ReadAll(io.LimitReader(rest, maxReadAhead+1))
	if err != nil || len(start) <= maxReadAhead {
		_ = rest.Close()
		rest = http.NoBody
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), rest}
	return start, err
}

func refusalIn(header http.Header, body []byte) (r refusal) {
	var plain io.Reader = bytes.NewReader(body)
	if header.Get("Content-Encoding") == "gzip" { // the caller asked for it, so net/http left it
		unpacked, err := gzip.NewReader(plain)
		if err != nil {
			return refusal{}
		}
		plain = io.LimitReader(unpacked, maxReadAhead)
	}
	_ = json.NewDecoder(plain).Decode(&r) // other answers have no code
	if !slices.Contains([]string{"in_progress", "outcome_unknown", "response_not_kept", "misconfigured"}, r.Code) {
		r.ID = "" // it is no record's
	}
	return r
}

func (t try) discard() {
	if t.response != nil {
		_ = t.response.Body.Close()
	}
}

// verdict is what one try says of the work.
type verdict int

const (
	final      verdict = iota // this is the operation's answer
	refused                   // this try did nothing, and another would fare the same
	postponed                 // this try did nothing, and another may succeed
	undecided                 // the work may have happened, and another try may tell
	unknowable                // the work may have happened, and no try will tell
)

// judge takes whether an earlier try may have had an effect.
func (t try) judge(afterUndecided bool) verdict {
	if t.err != nil {
		return t.judgeError()
	}
	failed := t.status >= http.StatusInternalServerError || t.status == http.StatusRequestTimeout
	replayed := isReplay(t.response)
	switch code := t.refusal.Code; {
	case replayed && failed:
		return unknowable
	case replayed, t.status < http.StatusBadRequest:
		return final
	case code == "response_not_kept", code == "misconfigured" && t.refusal.ID != "": // with an id, the handler has run
		return unknowable
	case code == "misconfigured":
		return refused
	case failed, code == "in_progress":
		return undecided
	case t.status == http.StatusTooEarly, t.status == http.StatusTooManyRequests:
		return postponed
	case t.status == http.StatusConflict && afterUndecided: // the earlier try may be what is in the way, and its replay comes next
		return postponed
	}
	return refused
}

func isReplay(response *http.Response) bool {
	return response.Header.Get("Idempotent-Replayed") == "true"
}

func (t try) judgeError() verdict {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](t.err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](t.err)
	switch {
	case !t.unsent:
		return undecided
	case t.malformed, untrusted, notTLS:
		return refused
	}
	return postponed
}
