package nethttp_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

// withAndWithout runs a test on a route without Wrap, with each guard, and with one that lets the request pass.
func withAndWithout(t *testing.T, test func(t *testing.T, route func(http.HandlerFunc) http.Handler)) {
	for name, newGuard := range map[string]func(*testkit.Store) gin.HandlerFunc{
		"without":     nil,
		"idempotency": func(s *testkit.Store) gin.HandlerFunc { return idempotency.New(s.Records, user) },
		"dedup":       func(s *testkit.Store) gin.HandlerFunc { return dedup.New(s.Store, user) },
		"skipped": func(s *testkit.Store) gin.HandlerFunc {
			return idempotency.New(s.Records, user, idempotency.WithSkip(func(*gin.Context) bool { return true }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(handler http.HandlerFunc) http.Handler {
				if newGuard == nil {
					return inMux(payPattern)(handler)
				}
				return inMux(payPattern)(nethttp.Wrap(newGuard(testkit.Embedded(t).Store))(handler))
			})
		})
	}
}

func payment(site testkit.Site) *http.Request {
	return testkit.Request("POST", site.URL+payPath, "{}", "Idempotency-Key", "K")
}

func TestAStreamLeavesAsItIsFlushed(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		gate := testkit.NewGate(t)
		site := serve(t, route(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "one")
			w.(http.Flusher).Flush()
			fmt.Fprintln(w, "two")
			assert.NoError(t, http.NewResponseController(w).Flush())
			gate.Pass()
			fmt.Fprintln(w, "three")
		}))
		site.Client().Timeout = time.Minute
		response, err := site.Client().Do(payment(site))
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		lines := bufio.NewScanner(response.Body)
		for _, want := range []string{"one", "two", "three"} {
			if want == "three" {
				gate.Open()
			}
			require.True(t, lines.Scan())
			assert.Equal(t, want, lines.Text())
		}
	})
}

func TestResponseControllerReachesTheConnection(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		site := serve(t, route(func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(t, control.EnableFullDuplex())
			assert.NoError(t, control.SetReadDeadline(time.Now().Add(time.Hour)))
			assert.NoError(t, control.SetWriteDeadline(time.Now().Add(time.Hour)))
			conn, _, err := control.Hijack()
			if assert.NoError(t, err) {
				fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\nContent-Length: 3\r\n\r\nraw")
				assert.NoError(t, conn.Close())
			}
		}))
		got := post(site, payPath)
		assert.Equal(t, []any{202, "raw"}, []any{got.Status, got.Body})
	})
}

func TestWhatTheServerLacksIsNotSupported(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		handler := route(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_, _, err := control.Hijack()
			assert.ErrorIs(t, err, http.ErrNotSupported)
			assert.ErrorIs(t, control.Flush(), http.ErrNotSupported)
			paid(w, r)
		})
		assert.Equal(t, "201", brief(record(http.TimeoutHandler(handler, time.Hour, ""), "POST", payPath)))
	})
}

func TestTheFirstFinalStatusStands(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		site := serve(t, route(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("Late", "1")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, "<html>")
		}))
		var interim int
		got := testkit.Send(site.Client(), payment(site).WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(code int, _ textproto.MIMEHeader) error { interim = code; return nil },
		})))
		assert.Equal(t, []any{103, 201, "", "text/html; charset=utf-8"}, []any{interim, got.Status, got.Header.Get("Late"), got.Header.Get("Content-Type")})
	})
}

func TestTheHandlerHasItsRequest(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		deadline, inside := time.Now().Add(time.Hour), make(chan context.Context, 1)
		handler := route(func(w http.ResponseWriter, r *http.Request) {
			got, _ := r.Context().Deadline()
			inside <- r.Context()
			fmt.Fprintln(w, r.Pattern, r.PathValue("id"), r.Context().Value(userKey{}), got.Equal(deadline), r.FormValue("a"))
		})
		site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithDeadline(r.Context(), deadline)
			defer cancel()
			r = r.WithContext(ctx)
			handler.ServeHTTP(w, r)
			fmt.Fprint(w, r.PostForm) // net/http finds an upload's files in the same way
		}))
		got := site.Post(payPath, "a=b", "Idempotency-Key", "K", "X-User", "ann", "Content-Type", "application/x-www-form-urlencoded")
		assert.Equal(t, "/orders/{id}/pay 7 user ann true b\nmap[a:[b]]", got.Body)
		testkit.Receive(t, testkit.Receive(t, inside).Done())
	})
}

func TestAPanicReachesOuterMiddleware(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		for want, handle := range map[string]http.HandlerFunc{
			http.ErrAbortHandler.Error():  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
			"invalid WriteHeader code 42": answer(42, ""),
		} {
			handler := route(handle)
			got := post(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { answer(502, fmt.Sprint(recover()))(w, r) }()
				handler.ServeHTTP(w, r)
			})), payPath)
			assert.Equal(t, []any{502, want}, []any{got.Status, got.Body})
		}
	})
}

// Echo does this.
func TestAPanicCanBeAnsweredThroughTheHandlersWriter(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		handler := route(func(w http.ResponseWriter, _ *http.Request) { panic(w) })
		got := record(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() { http.Error(recover().(http.ResponseWriter), "failed", http.StatusBadGateway) }()
			handler.ServeHTTP(w, r)
		}), "POST", payPath)
		assert.Equal(t, []any{502, "failed\n", "nosniff"}, []any{got.Status, got.Body, got.Header.Get("X-Content-Type-Options")})
	})
}

func TestOuterMiddlewareAnswersForAHandlerThatRanOutOfTime(t *testing.T) {
	withAndWithout(t, func(t *testing.T, route func(http.HandlerFunc) http.Handler) {
		handler := route(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		got := record(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // as chi's Timeout does
			ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second) // the claim must fit in it
			defer cancel()
			handler.ServeHTTP(w, r.WithContext(ctx))
			w.WriteHeader(http.StatusGatewayTimeout)
		}), "POST", payPath)
		assert.Equal(t, "504", brief(got))
	})
}

// timeOutOn is http.TimeoutHandler, whose time is up when a handler comes to the gate.
func timeOutOn(t *testing.T, gate *testkit.Gate, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		if r.Header.Get("X-Slow") != "" {
			go func() { gate.Await(t); cancel() }()
		}
		http.TimeoutHandler(next, time.Hour, "").ServeHTTP(w, r.WithContext(ctx))
	})
}

func TestAnAnswerThatMissesTimeoutHandlerIsReplayed(t *testing.T) {
	store, gate := testkit.Embedded(t), testkit.NewGate(t)
	handler := &counted{handle: gated(gate)}
	site := serve(t, timeOutOn(t, gate, onServeMux(payPattern, handler, idempotency.New(store.Records, user))))
	assert.Equal(t, "503", brief(post(site, payPath, "X-Slow", "1")))
	post(site, payPath).Refused(t, 409, middleware.InProgress)
	gate.Open()
	store.AwaitEvent(t, event.KindIdempotency, "ran")
	assert.Equal(t, "201 replayed", brief(post(site, payPath)))
	assert.EqualValues(t, 1, handler.runs.Load())
}

func TestAHandlerThatOutlivesItsGuardCannotReachAnotherRequest(t *testing.T) {
	slow, other, allowed := testkit.NewGate(t), testkit.NewGate(t), make(chan struct{})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Slow") == "" {
			gated(other)(w, r)
			return
		}
		early := nethttp.Context(r)
		slow.Pass()
		idempotency.AllowRetry(early)
		idempotency.AllowRetry(nethttp.Context(r))
		close(allowed)
	})
	site := serve(t, onServeMux(payPattern, timeOutOn(t, slow, handler), idempotency.New(testkit.Embedded(t).Records, user)))
	assert.Equal(t, "503", brief(post(site, payPath, "X-Slow", "1", "X-User", "ann")))
	bob := testkit.Go(func() testkit.Response { return post(site, payPath) })
	other.Await(t)
	slow.Open()
	testkit.Receive(t, allowed)
	other.Open()
	assert.Equal(t, "201, 201 replayed", brief(testkit.Receive(t, bob))+", "+brief(post(site, payPath)))
	assert.Equal(t, "503 replayed", brief(post(site, payPath, "X-User", "ann")))
}

func TestAWriterEndsWithItsHandler(t *testing.T) {
	var kept http.ResponseWriter
	record(onServeMux(payPattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept = w
		paid(w, r)
	}), idempotency.New(testkit.Embedded(t).Records, user)), "POST", payPath)
	_, err := io.WriteString(kept, "late")
	assert.Error(t, err)
	assert.Error(t, http.NewResponseController(kept).Flush())
}

func TestContextServesARecoveryHandler(t *testing.T) {
	handler := &counted{handle: answer(502, "")}
	again := gin.WrapF(func(_ http.ResponseWriter, r *http.Request) { idempotency.RunAgain(nethttp.Context(r)) })
	route := onChi(payPattern, handler, idempotency.New(testkit.Embedded(t).Records, user, idempotency.WithRecover(again)))
	record(route, "POST", payPath)
	record(route, "POST", payPath)
	assert.EqualValues(t, 2, handler.runs.Load())
}

func TestContextOutsideWrapHasNoGuard(t *testing.T) {
	c := nethttp.Context(testkit.Request("POST", "/", ""))
	idempotency.AllowRetry(c)
	assert.Empty(t, idempotency.ID(c))
	assert.Nil(t, dedup.Lease(c))
}

// Gin's mode is chosen before main, so this takes a process of its own.
func TestWrapPrintsNothing(t *testing.T) {
	if os.Getenv(gin.EnvGinMode) == gin.DebugMode {
		gin.SetMode(gin.DebugMode)
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			paid(w, r)
			w.WriteHeader(http.StatusAccepted)
		})
		route := onServeMux(payPattern, handler, idempotency.New(testkit.Embedded(t).Records, user))
		for _, method := range []string{"POST", "POST", "GET"} {
			assert.Equal(t, 201, record(route, method, payPath).Status)
		}
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), gin.EnvGinMode+"="+gin.DebugMode)
	printed, err := child.CombinedOutput()
	require.NoError(t, err, string(printed))
	assert.True(t, bytes.HasPrefix(printed, []byte("PASS\n")), string(printed))
}
