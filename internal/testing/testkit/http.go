package testkit

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/middleware"
)

// Response is an answer that has been read to its end.
type Response struct {
	Status  int
	Header  http.Header
	Body    string
	Trailer http.Header
	Err     error
}

// Problem decodes the body as a refusal. Its fields are empty if it is none.
func (r Response) Problem() (p middleware.Problem) {
	_ = json.Unmarshal([]byte(r.Body), &p)
	return p
}

// Replayed reports whether the answer is marked as a replay.
func (r Response) Replayed() bool { return r.Header.Get("Idempotent-Replayed") == "true" }

// Refused asserts that the answer is a refusal.
func (r Response) Refused(t testing.TB, status int, code middleware.Code) {
	t.Helper()
	assert.Equal(t, status, r.Status, r.Body)
	assert.Equal(t, code, r.Problem().Code, r.Body)
}

// Request builds a request with a JSON body, unless header, a list of names and
// values, says otherwise.
func Request(method, url, body string, header ...string) *http.Request {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	if request.Header["Content-Type"] == nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request
}

// Send sends a request over the network.
func Send(client *http.Client, request *http.Request) Response {
	request.GetBody = nil // or net/http resends by itself what has an Idempotency-Key
	response, err := client.Do(request)
	if err != nil {
		return Response{Err: err}
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body), Trailer: response.Trailer, Err: err}
}

// Site is a handler on a real HTTP server.
type Site struct{ *httptest.Server }

// Serve starts a site, whose client follows no redirects.
func Serve(t testing.TB, handler http.Handler) Site {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return Site{server}
}

// Do sends a request to the site.
func (s Site) Do(method, path, body string, header ...string) Response {
	return Send(s.Client(), Request(method, s.URL+path, body, header...))
}

// Post sends a POST to the site.
func (s Site) Post(path, body string, header ...string) Response {
	return s.Do(http.MethodPost, path, body, header...)
}
