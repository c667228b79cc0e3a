package client_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/client"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// These tests have no network, and run on the clock of synctest.

const nowhere = "http://127.0.0.1/pay"

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// script is a transport that gives its replies in turn, and then repeats the last.
type script struct {
	replies []roundTrip
	keys    []string
	sizes   []int64
	times   []time.Time
}

func play(replies ...roundTrip) (*script, *http.Client) {
	s := &script{replies: replies}
	return s, &http.Client{Transport: client.New(s)}
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	body := cmp.Or[io.ReadCloser](r.Body, http.NoBody)
	size, _ := io.Copy(io.Discard, body)
	_ = body.Close()
	s.keys, s.sizes, s.times = append(s.keys, r.Header.Get("Idempotency-Key")), append(s.sizes, size), append(s.times, time.Now())
	return s.replies[min(len(s.keys), len(s.replies))-1](r)
}

func reply(status int, body string, header ...string) roundTrip {
	return func(*http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = w.WriteString(body)
		return w.Result(), nil
	}
}

func problem(status int, code string) roundTrip {
	return reply(status, `{"code":"`+code+`","id":"http:1"}`)
}

func replay(status int) roundTrip {
	return reply(status, `{"code":"in_progress"}`, "Idempotent-Replayed", "true")
}

// resent is a reply to the second try that a transport has made by itself.
func resent(next roundTrip) roundTrip {
	return func(r *http.Request) (*http.Response, error) {
		for range 2 {
			httptrace.ContextClientTrace(r.Context()).GotConn(httptrace.GotConnInfo{})
		}
		return next(r)
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

var (
	created              = reply(201, "paid")
	errRefused           = errors.New("connection refused")
	lost       roundTrip = func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }
	hang       roundTrip = func(r *http.Request) (*http.Response, error) {
		<-r.Context().Done()
		return nil, context.Cause(r.Context())
	}
	unreachable roundTrip = func(r *http.Request) (*http.Response, error) {
		return (&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errRefused }}).RoundTrip(r)
	}
)

func TestWhatIsRetriedAndWhatIsUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		replies []roundTrip // all are used, and no more
		status  int
		unknown bool
	}{
		"a success":                         {[]roundTrip{created}, 201, false},
		"what may change":                   {[]roundTrip{lost, unreachable, reply(500, ""), reply(408, ""), reply(425, ""), reply(429, ""), created}, 201, false},
		"refusals that may change":          {[]roundTrip{problem(409, "in_progress"), problem(500, "outcome_unknown"), problem(503, "store_unavailable"), created}, 201, false},
		"a compressed refusal":              {[]roundTrip{reply(409, gzipped(`{"code":"in_progress"}`), "Content-Encoding", "gzip"), created}, 201, false},
		"a rejection":                       {[]roundTrip{reply(400, "")}, 400, false},
		"the handler's conflict":            {[]roundTrip{reply(409, `{"code":7}`)}, 409, false},
		"a cooldown":                        {[]roundTrip{problem(409, "cooling_down")}, 409, false},
		"a reused key":                      {[]roundTrip{problem(422, "key_reused")}, 422, false},
		"a 4xx after nothing happened":      {[]roundTrip{unreachable, reply(429, ""), reply(425, ""), reply(401, "")}, 401, false},
		"a replayed 4xx":                    {[]roundTrip{lost, replay(409)}, 409, false},
		"a replayed 429":                    {[]roundTrip{replay(429)}, 429, false},
		"a replayed 5xx":                    {[]roundTrip{replay(503)}, 503, true},
		"a replayed 408":                    {[]roundTrip{replay(408)}, 408, true},
		"an answer that was not kept":       {[]roundTrip{problem(500, "response_not_kept")}, 500, true},
		"a 4xx after no answer":             {[]roundTrip{lost, reply(429, ""), reply(401, "")}, 401, true},
		"a 4xx after a 5xx":                 {[]roundTrip{reply(502, ""), reply(404, "")}, 404, true},
		"a 4xx after in_progress":           {[]roundTrip{problem(409, "in_progress"), problem(422, "key_reused")}, 422, true},
		"another API's 409 after no answer": {[]roundTrip{lost, reply(409, ""), reply(409, `{"code":"key_in_use"}`), created}, 201, false},
		"another API's 409 after a 5xx":     {[]roundTrip{reply(504, ""), reply(409, ""), created}, 201, false},
		"a 409 after the base's own retry":  {[]roundTrip{resent(reply(409, "")), created}, 201, false},
		"its own cooldown":                  {[]roundTrip{lost, problem(409, "cooling_down"), replay(201)}, 201, false},
		"misconfigured after no answer":     {[]roundTrip{lost, reply(500, `{"code":"misconfigured"}`)}, 500, true},
		"a wait beyond the end":             {[]roundTrip{reply(429, "", "Retry-After", "99999999999999999999")}, 429, false},
		"the same after no answer":          {[]roundTrip{lost, reply(429, "", "Retry-After", "3600")}, 429, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, api := play(c.replies...)
				if got := pay(api, nowhere); c.unknown {
					assert.Equal(t, s.keys[0], requireUnknown(t, got, c.status).Key)
				} else {
					assert.Equal(t, c.status, got.Status, got.Err)
				}
				assert.NotEmpty(t, s.keys[0])
				assert.Equal(t, slices.Repeat(s.keys[:1], len(c.replies)), s.keys)
			})
		})
	}
}

func TestWhichRequestsGetAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for method, tries := range map[string]int{"POST": 2, "PUT": 2, "PATCH": 2, "DELETE": 2, "GET": 1, "HEAD": 1, "OPTIONS": 1} {
			s, api := play(reply(503, ""), created)
			do(api, testkit.Request(method, nowhere, ""))
			assert.Len(t, s.keys, tries, method)
			assert.Equal(t, tries == 2, s.keys[0] != "", method)
		}

		s, api := play(lost, created)
		do(api, testkit.Request("POST", nowhere, "", "Idempotency-Key", "mine"))
		assert.ErrorContains(t, do(api, testkit.Request("POST", nowhere, "", "Idempotency-Key", " ")).Err, "blank")
		assert.Equal(t, []string{"mine", "mine"}, s.keys)
	})
}

func TestAnotherHostsPageGetsNoKey(t *testing.T) {
	s, api := play(reply(303, "", "Location", "/receipt"), reply(302, "", "Location", "http://elsewhere.test/"), reply(200, ""))
	response, err := api.Post("http://shop.test/pay", "", nil)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.NotEmpty(t, s.keys[0])
	assert.Equal(t, []string{s.keys[0], s.keys[0], ""}, s.keys)
}

func TestTheCallersOwnKeyStaysWithItsOrigin(t *testing.T) {
	for _, name := range []string{"Idempotency-Key", "idempotency-key"} {
		for location, keeps := range map[string]bool{
			"/receipt": true, "https://elsewhere.test/": false, "https://cdn.shop.test/": false, "https://shop.test:8443/": false, "http://shop.test/": false,
		} {
			var got bool
			_, api := play(reply(303, "", "Location", location), func(r *http.Request) (*http.Response, error) {
				got = r.Header[name] != nil || r.Header.Get(name) != ""
				return created(r)
			})
			request := testkit.Request("POST", "https://shop.test/pay", "")
			request.Header[name] = []string{"mine"}
			requirePaid(t, do(api, request), false)
			assert.Equal(t, keeps, got, location)
		}
	}
}

func TestARedirectThatDropsTheRequestIsNoSuccess(t *testing.T) {
	for _, status := range []int{http.StatusMovedPermanently, http.StatusFound} {
		for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
			s, api := play(func(r *http.Request) (*http.Response, error) {
				if r.Method == http.MethodGet {
					return reply(200, "[]")(r)
				}
				return reply(status, "", "Location", "/v2/pay")(r)
			})
			got := do(api, testkit.Request(method, nowhere, "{}"))
			assert.Equal(t, s.keys[0], requireUnknown(t, got, status).Key)
			assert.ErrorContains(t, got.Err, method+" into a GET")
			assert.Equal(t, []int64{2, 2}, s.sizes)

			api.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
			assert.Equal(t, status, do(api, testkit.Request(method, nowhere, "{}")).Status, "a caller may look at the redirect itself")
		}
	}
}

func TestBackOffGrowsForTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := play(problem(500, "outcome_unknown"), reply(502, `{"id":"trace"}`))
		assert.Equal(t, "http:1", requireUnknown(t, pay(api, nowhere), 502).ID)
		assert.InDelta(t, 117.5, time.Since(s.times[0]).Seconds(), 2.5)
		waits, most := map[time.Duration]bool{}, 100*time.Millisecond
		for i := range s.times[1:] {
			wait := s.times[i+1].Sub(s.times[i])
			assert.True(t, wait >= most/2 && wait <= most, "wait %d is %v", i, wait)
			waits[wait], most = true, min(2*most, 5*time.Second)
		}
		assert.Greater(t, len(waits), 20, "jitter")
	})
}

func TestRetryAfterIsObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		date := time.Now().Add(30 * time.Second).UTC().Format(http.TimeFormat)
		s, api := play(reply(503, "", "Retry-After", date), reply(429, "", "Retry-After", "20"), reply(429, "", "Retry-After", "-9"), created)
		requirePaid(t, pay(api, nowhere), false)
		for i, want := range []float64{30, 20, 0} {
			assert.InDelta(t, want+0.2, s.times[i+1].Sub(s.times[i]).Seconds(), 0.2)
		}
	})
}

func TestACallEndsBeforeItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for timeout, want := range map[time.Duration]time.Duration{0: 2 * time.Minute, time.Second: 900 * time.Millisecond, time.Minute: 59750 * time.Millisecond} {
			s, api := play(hang)
			api.Timeout = timeout
			got := pay(api, nowhere)
			requireUnknown(t, got, 0)
			assert.ErrorIs(t, got.Err, context.DeadlineExceeded)
			assert.Equal(t, want, time.Since(s.times[0]))
		}
	})
}

func TestACancelledCallSaysWhetherAnythingWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			reply   roundTrip
			unknown bool
		}{{hang, true}, {reply(503, "", "Retry-After", "60"), true}, {reply(429, "", "Retry-After", "60"), false}} {
			s, api := play(c.reply)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			for _, unknown := range []bool{c.unknown, false} {
				err := do(api, testkit.Request("POST", nowhere, "").WithContext(ctx)).Err
				assert.ErrorIs(t, err, context.Canceled)
				assert.Equal(t, unknown, errors.As(err, new(*client.UnknownError)))
			}
			assert.Equal(t, []time.Time{time.Now().Add(-time.Second)}, s.times)
		}
	})
}

func TestAServerThatIsNeverReachedLeavesNoDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := play(unreachable)
		err := pay(api, nowhere).Err
		assert.ErrorIs(t, err, errRefused)
		assert.NotErrorAs(t, err, new(*client.UnknownError))
		assert.Greater(t, time.Since(s.times[0]), 110*time.Second)
	})
}

// source is a body that can be read once.
type source struct {
	io.Reader
	closed bool
}

func (s *source) Close() error { s.closed = true; return nil }

func upload(body io.Reader) *http.Request {
	request, _ := http.NewRequest(http.MethodPost, nowhere, body)
	return request
}

func TestABodyThatIsReadOnceIsKeptUpToTheLimit(t *testing.T) {
	const limit = 10 << 20
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			size, declared int64
			refusal        string
		}{{limit, 0, ""}, {5, 5, ""}, {limit + 1, 0, "over 10 MiB"}, {0, limit + 1, "over 10 MiB"}, {4, 5, "ContentLength is 5"}} {
			s, api := play(lost, created)
			body := &source{Reader: bytes.NewReader(make([]byte, c.size))}
			request := upload(body)
			request.ContentLength = c.declared
			if got := do(api, request); c.refusal == "" {
				assert.Equal(t, []int64{c.size, c.size}, s.sizes)
			} else {
				assert.ErrorContains(t, got.Err, c.refusal)
				assert.Empty(t, s.sizes)
			}
			assert.True(t, body.closed)
		}
	})
}

func TestABodyThatFailsOrStallsIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := play(created)
		assert.ErrorIs(t, do(api, upload(iotest.ErrReader(assert.AnError))).Err, assert.AnError)
		stalled, _ := io.Pipe()
		assert.ErrorIs(t, do(api, upload(stalled)).Err, context.DeadlineExceeded)
		assert.Empty(t, s.sizes)
	})
}

func TestABodyWithGetBodyIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := make([]byte, 11<<20)
		var file *bytes.Reader
		open := func() (io.ReadCloser, error) { file = bytes.NewReader(data); return io.NopCloser(file), nil }
		body, _ := open()
		request := upload(body)
		request.GetBody = open
		s, _ := play(lost, created)
		api := &http.Client{Transport: client.New(roundTrip(func(r *http.Request) (*http.Response, error) {
			assert.Equal(t, len(data), file.Len(), "it is unread when the try begins")
			return s.RoundTrip(r)
		}))}
		requirePaid(t, do(api, request), false)
		assert.Equal(t, []int64{11 << 20, 11 << 20}, s.sizes)

		_, api = play(lost)
		request.GetBody = func() (io.ReadCloser, error) { return nil, assert.AnError }
		got := do(api, request)
		requireUnknown(t, got, 0)
		assert.ErrorIs(t, got.Err, assert.AnError)
	})
}

func TestTheCallersRequestIsUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, api := play(lost, created)
		request := upload(&source{Reader: strings.NewReader("{}")})
		request.Header.Set("Accept", "*/*")
		before := request.Clone(request.Context())
		requirePaid(t, do(api, request), false)
		assert.Equal(t, before, request)
	})
}

func TestAStreamOrALongAnswerIsReturnedBeforeItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for mediaType, size := range map[string]int{"text/event-stream": 1, "text/csv": 2 << 20} {
			body, server := io.Pipe()
			var sent context.Context
			_, api := play(func(r *http.Request) (*http.Response, error) {
				sent = r.Context()
				go func() { _, _ = server.Write(make([]byte, size)) }()
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {mediaType}}, Body: body}, nil
			})
			response, err := api.Do(upload(nil))
			require.NoError(t, err)
			time.AfterFunc(time.Hour, func() { _ = server.CloseWithError(io.ErrUnexpectedEOF) })
			read, err := io.ReadAll(response.Body)
			assert.Len(t, read, size)
			requireUnknown(t, testkit.Response{Err: err}, 200)
			assert.NoError(t, sent.Err(), "the two minutes do not apply")
			assert.NoError(t, response.Body.Close())
			assert.Error(t, sent.Err())
		}
	})
}

type idle struct {
	http.RoundTripper
	closed bool
}

func (i *idle) CloseIdleConnections() { i.closed = true }

func TestIdleConnectionsCanBeClosed(t *testing.T) {
	base := &idle{}
	(&http.Client{Transport: client.New(base)}).CloseIdleConnections()
	assert.True(t, base.closed)
}

func TestTheClientLinksNoGin(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}").Output()
	require.NoError(t, err)
	modules := slices.Compact(slices.Sorted(strings.FieldsSeq(string(linked))))
	assert.Equal(t, []string{"github.com/ginonce/ginonce", "golang.org/x/net", "golang.org/x/text"}, modules)
}

func TestARedirectThatCannotBeFollowedLeavesTheWorkUnknown(t *testing.T) {
	loop := reply(http.StatusSeeOther, "", "Location", "/again")
	for name, c := range map[string]struct {
		replies []roundTrip
		unknown bool
	}{
		"an endless loop": {[]roundTrip{loop}, true},
		"a bad location":  {[]roundTrip{reply(http.StatusSeeOther, "", "Location", "/%zz")}, true},
		"nine redirects":  {append(slices.Repeat([]roundTrip{loop}, 9), reply(http.StatusOK, "")), false},
	} {
		s, api := play(c.replies...)
		response, err := api.Post(nowhere, "text/plain", nil)
		if !c.unknown {
			require.NoError(t, err, name)
			assert.NoError(t, response.Body.Close())
			continue
		}
		var unknown *client.UnknownError
		require.ErrorAs(t, err, &unknown, name)
		assert.Equal(t, client.UnknownError{Key: s.keys[0], Status: http.StatusSeeOther}, *unknown, name)
	}
}
