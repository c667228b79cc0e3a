package nethttp_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

// behind mounts a router at prefix in a chi router that has middleware.
func behind(prefix string, inner mount, middleware ...func(http.Handler) http.Handler) mount {
	return func(h http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(middleware...)
		r.Mount(prefix, inner(h))
		return r
	}
}

func stripped(prefix string, inner mount) mount {
	return func(h http.Handler) http.Handler { return http.StripPrefix(prefix, inner(h)) }
}

// stripFirstSegment stands for middleware that takes a tenant off the path.
func stripFirstSegment(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.StripPrefix("/"+strings.Split(r.URL.Path, "/")[1], next).ServeHTTP(w, r)
	})
}

func TestARewrittenPathHasTheRecordsOfItsRoute(t *testing.T) {
	order, clean, format := inChi("/orders/{id}"), chimiddleware.CleanPath, chimiddleware.URLFormat
	for name, c := range map[string]struct {
		mount mount
		paths []string
	}{
		"CleanPath":                {behind("/api", order, clean), []string{"//api/orders/a@b", "/api//orders/./a@b//", "/x/../api/orders//a%40b"}},
		"URLFormat":                {behind("/api", order, format), []string{"/api/orders/a@b.json", "/api/orders/a%40b.xml"}},
		"StripSlashes":             {behind("/api", order, chimiddleware.StripSlashes), []string{"/api/orders/a@b/"}},
		"CleanPath and URLFormat":  {behind("/api", order, clean, format), []string{"/api//orders/a@b.json/"}},
		"StripPrefix and ServeMux": {stripped("/api", inMux("POST /orders/{id}")), []string{"/api/orders/a@b", "/api/orders/a%40b"}},
		"StripPrefix and chi":      {stripped("/api", behind("/", order, clean, format)), []string{"/api/orders/a@b", "/api//orders/a@b.json"}},
		"StripPrefix twice":        {stripped("/api", stripped("/orders", inMux("POST /{id}"))), []string{"/api/orders/a@b"}},
		"chi mounted and stripped": {behind("/api", stripped("/api", order)), []string{"/api/orders/a@b"}},
		"ServeMux mounted in chi":  {behind("/api", stripped("/api", inMux("POST /orders/{id}"))), []string{"/api/orders/a@b"}},
	} {
		t.Run(name, func(t *testing.T) {
			store := testkit.Embedded(t).Records
			for _, guard := range []gin.HandlerFunc{idempotency.Webhook(store, user), idempotency.New(store, user, idempotency.WithFingerprint(by.Body()))} {
				assert.Equal(t, "201", brief(record(onGin("/api/orders/:id", paid, guard), "POST", "/api/orders/a@b")))
				for _, path := range c.paths {
					assert.Equal(t, "201 replayed", brief(record(c.mount(nethttp.Wrap(guard)(paid)), "POST", path)), path)
				}
			}
			for _, path := range c.paths {
				router := c.mount(nethttp.Wrap(idempotency.New(testkit.Embedded(t).Records, user))(paid))
				send := func(path string) string { return brief(record(router, "POST", path)) }
				assert.Equal(t, []string{"201", "201 replayed", "422 key_reused"}, []string{send(path), send(path), send("/api/orders/8")}, path)
			}
		})
	}
}

func TestARootRouteUnderAPrefix(t *testing.T) {
	for path, inner := range map[string]mount{"/orders": inChi("/"), "/orders/": inMux("POST /{$}")} {
		guard := idempotency.Webhook(testkit.Embedded(t).Records, user)
		assert.Equal(t, "201", brief(record(onGin("/orders/", paid, guard), "POST", "/orders/")))
		assert.Equal(t, "201 replayed", brief(record(stripped("/orders", inner)(nethttp.Wrap(guard)(paid)), "POST", path)))
	}
}

func TestPrefixesKeepTheirRecordsApartAndHaveFewLabels(t *testing.T) {
	store, route := testkit.Embedded(t), "/"+rand.Text() // a pattern's labels last as long as the process
	router := stripFirstSegment(inMux("POST " + route)(nethttp.Wrap(idempotency.New(store.Records, user))(paid)))
	for _, want := range []string{"201", "201 replayed"} {
		for tenant := range 40 {
			assert.Equal(t, want, brief(record(router, "POST", fmt.Sprint("/", tenant, route))))
		}
	}
	labels := map[string]int{}
	for _, e := range store.Events(event.KindIdempotency) {
		labels[e.Label]++
	}
	assert.Len(t, labels, 17)
	assert.Equal(t, 2, labels["POST /0"+route])
}

func TestTheWholePathCountsAfterAnyOtherRewriteOrWithAScope(t *testing.T) {
	dropShop := func(h http.Handler) http.Handler {
		return chimiddleware.PathRewrite("/shops/a/", "/v2/")(chimiddleware.PathRewrite("/shops/b/", "/v2/")(inChi("/v2/orders/{id}")(h)))
	}
	dropPrefix := func(h http.Handler) http.Handler {
		return stripFirstSegment(stripFirstSegment(inMux("POST /orders/{id}")(h)))
	}
	for scope, c := range map[string]struct {
		mount mount
		opts  []idempotency.Option
	}{"POST /v2/orders/:id": {dropShop, nil}, "own": {dropPrefix, []idempotency.Option{idempotency.WithScope("own")}}} {
		store := testkit.Embedded(t).Records
		showID := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, idempotency.ID(nethttp.Context(r))) })
		send := func(guard gin.HandlerFunc, shop string) testkit.Response {
			return record(c.mount(nethttp.Wrap(guard)(showID)), "POST", "/shops/"+shop+"/orders/7")
		}
		guard := idempotency.New(store, user, c.opts...)
		assert.Equal(t, []string{"200", "200 replayed", "422 key_reused"}, []string{brief(send(guard, "a")), brief(send(guard, "a")), brief(send(guard, "b"))})
		assert.Equal(t, idempotency.RecordID(scope, "", "user ", "/shops/b/orders/7"), send(idempotency.Webhook(store, user, c.opts...), "b").Body)
	}
}
