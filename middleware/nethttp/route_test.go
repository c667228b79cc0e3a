package nethttp_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

// mount puts a handler in a router.
type mount func(http.Handler) http.Handler

func inMux(pattern string) mount {
	return func(h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle(pattern, h)
		return mux
	}
}

// inChi takes the patterns of subrouters, and then the route's.
func inChi(patterns ...string) mount {
	return func(h http.Handler) http.Handler {
		r := chi.NewRouter()
		if len(patterns) == 1 {
			r.Handle(patterns[0], h)
		} else {
			r.Mount(patterns[0], inChi(patterns[1:]...)(h))
		}
		return r
	}
}

func TestARouteKeepsItsRecordsWhenItLeavesGin(t *testing.T) {
	for i, c := range []struct {
		gin   string
		mount mount
		path  string
	}{
		{"/orders/:id/pay", inMux("POST /orders/{id}/pay"), "/orders/7/pay?a=b"},
		{"/orders/:id/pay", inMux("/orders/{id}/pay"), "/orders/a%40b/pay"},
		{"/orders/:id/pay", inMux("POST \t/orders/{id}/pay"), "/orders/a%2540b/pay"},
		{"/orders/:id/pay", inMux("POST /orders/{id}/pay"), "http://example.com/orders/7/pay"},
		{"/orders/", inMux("POST /orders/{$}"), "/orders/"},
		{"/", inMux("POST /{$}"), "/"},
		{"/a b", inMux("POST /a%20b"), "/a%20b"},
		{"/files/:user/*rest", inMux("POST /files/{user}/{rest...}"), "/files/ann/a/b"},
		{"/files/*rest", inMux("POST /files/{rest...}"), "/files/"},
		{"/", inChi("/"), "/"},
		{"/orders/:id/pay", inChi("/orders/{id}/pay"), "/orders/a%40b/pay"},
		{"/orders/:id/pay", inChi("/orders/{id}/pay"), "/orders/a%2540b/pay"},
		{"/orders/:id/:n", inChi("/orders/{id:[0-9]{1,3}}/{n:a...}"), "/orders/77/abcd"},
		{"/shops/:shop/orders/:id", inChi("/shops/{shop}", "/orders", "/{id}"), "/shops/1/orders/2"},
		{"/orders", inChi("/orders", "/"), "/orders"},
	} {
		t.Run(fmt.Sprint(i, c.gin), func(t *testing.T) {
			store := testkit.Embedded(t).Records
			// A webhook's record is named by the parameters, and the default fingerprint has the path.
			for _, guard := range []gin.HandlerFunc{idempotency.Webhook(store, user), idempotency.New(store, user)} {
				assert.Equal(t, "201", brief(record(onGin(c.gin, paid, guard), "POST", c.path)))
				assert.Equal(t, "201 replayed", brief(record(c.mount(nethttp.Wrap(guard)(paid)), "POST", c.path)))
			}
		})
	}
}

func TestTheScopeHasTheMethodAndTheHost(t *testing.T) {
	store := testkit.Embedded(t)
	handler := inMux("a.example/orders/{id}")(nethttp.Wrap(idempotency.New(store.Records, user))(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, idempotency.ID(nethttp.Context(r))) })))
	for method, label := range map[string]string{"PUT": "PUT a.example/orders/:id", "MADEUP": "a.example/orders/:id"} {
		id := record(handler, method, "http://a.example/orders/7").Body
		assert.Equal(t, idempotency.RecordID(method+" a.example/orders/:id", "user ", "K"), id)
		events := store.Events(event.KindIdempotency)
		assert.Equal(t, label, events[len(events)-1].Label)
	}
}

func TestARequestWithoutARouteNeedsAScope(t *testing.T) {
	for name, c := range map[string]struct {
		mount mount
		cure  string
	}{
		"no router": {func(h http.Handler) http.Handler { return h }, "has no Pattern"},
		"chi's Use": {func(h http.Handler) http.Handler {
			r := chi.NewRouter()
			r.Use(func(http.Handler) http.Handler { return h })
			r.Post("/{shop}/orders/{id}", paid)
			return r
		}, "has no Pattern"},
		"a subtree":        {inMux("POST /{shop}/"), "whole subtree"},
		"the whole tree":   {inMux("/"), "whole subtree"},
		"a subtree in chi": {inChi("/{shop}/*"), "whole subtree"},
		"a repeated name":  {inChi("/{id}", "/orders/{id}"), "two parameters of one name"},
	} {
		t.Run(name, func(t *testing.T) {
			store, handler := testkit.Embedded(t), &counted{handle: paid}
			send := func(guard gin.HandlerFunc, shop string) testkit.Response {
				return record(c.mount(nethttp.Wrap(guard)(handler)), "POST", "/"+shop+"/orders/7")
			}
			send(idempotency.New(store.Records, user), "a").Refused(t, 500, middleware.Misconfigured)
			assert.Contains(t, store.Log(), c.cure)
			send(idempotency.New(store.Records, user, idempotency.WithScope("s"), idempotency.Formerly("POST /pay")), "a").
				Refused(t, 500, middleware.Misconfigured)
			assert.Zero(t, handler.runs.Load())

			// With a scope, the whole path that was sent tells requests apart.
			for other, guard := range map[string]gin.HandlerFunc{
				"422 key_reused": idempotency.New(store.Records, user, idempotency.WithScope("default")),
				"201":            idempotency.Webhook(store.Records, user, idempotency.WithScope("hook")),
			} {
				assert.Equal(t, []string{"201", "201 replayed", other}, []string{brief(send(guard, "a")), brief(send(guard, "a")), brief(send(guard, "b"))})
			}
			own := idempotency.New(store.Records, user, idempotency.WithScope("own"), idempotency.WithFingerprint(by.Body()))
			assert.Equal(t, []string{"201", "422 key_reused"}, []string{brief(send(own, "a")), brief(send(own, "b"))})
		})
	}
}
