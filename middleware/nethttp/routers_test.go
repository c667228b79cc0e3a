package nethttp_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"

	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

type userKey struct{}

var user = by.Context(userKey{})

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, "user "+r.Header.Get("X-User"))))
	})
}

// router serves POST and GET on a path that is spelled as for ServeMux.
type router func(path string, handler http.Handler, guards ...gin.HandlerFunc) http.Handler

var routers = map[string]router{"Gin": onGin, "ServeMux": onServeMux, "chi": onChi}

func onGin(path string, handler http.Handler, guards ...gin.HandlerFunc) http.Handler {
	r := gin.New()
	path = regexp.MustCompile(`\{(\w+)\}`).ReplaceAllString(path, ":$1")
	r.Match([]string{"POST", "GET"}, path, append(guards, func(c *gin.Context) {
		request := c.Request.WithContext(context.WithValue(c.Request.Context(), ginKey{}, c))
		for _, param := range c.Params {
			request.SetPathValue(param.Key, param.Value)
		}
		handler.ServeHTTP(c.Writer, request)
	})...)
	return r
}

func onServeMux(path string, handler http.Handler, guards ...gin.HandlerFunc) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+path, nethttp.Wrap(guards...)(handler))
	mux.Handle("GET "+path, nethttp.Wrap(guards...)(handler))
	return mux
}

func onChi(path string, handler http.Handler, guards ...gin.HandlerFunc) http.Handler {
	r := chi.NewRouter()
	r.With(nethttp.Wrap(guards...)).Handle(path, handler)
	return r
}

type ginKey struct{}

// contextOf returns the Gin context that a handler has under any of the routers.
func contextOf(r *http.Request) *gin.Context {
	if c, ok := r.Context().Value(ginKey{}).(*gin.Context); ok {
		return c
	}
	return nethttp.Context(r)
}

// serve starts a site with authentication, which does not log its handlers' panics.
func serve(t *testing.T, handler http.Handler) testkit.Site {
	server := httptest.NewUnstartedServer(authenticate(handler))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return testkit.Site{Server: server}
}

func post(site testkit.Site, path string, header ...string) testkit.Response {
	return site.Post(path, "{}", append(header, "Idempotency-Key", "K")...)
}

// record sends a request without a server.
func record(handler http.Handler, method, path string) testkit.Response {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader("{}"))
	r.Header.Set("Idempotency-Key", "K")
	authenticate(handler).ServeHTTP(w, r)
	return testkit.Response{Status: w.Code, Header: w.Header(), Body: w.Body.String()}
}

// counted is a handler that counts its runs.
type counted struct {
	handle http.HandlerFunc
	runs   atomic.Int32
}

func (c *counted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.runs.Add(1)
	c.handle(w, r)
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

var paid = answer(http.StatusCreated, "paid")
