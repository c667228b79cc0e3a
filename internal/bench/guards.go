package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	fiberidempotency "github.com/gofiber/fiber/v3/middleware/idempotency"
	fiberredis "github.com/gofiber/storage/redis/v3"
	goredis "github.com/redis/go-redis/v9"
	"github.com/valyala/fasthttp"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

const (
	keyHeader   = "Idempotency-Key"
	paymentBody = `{"order_id":"A-1001","amount":4200,"currency":"EUR"}`
	receiptBody = `{"id":"pay_7f3a","status":"paid"}`
)

func route(guard gin.HandlerFunc) http.Handler {
	router := gin.New()
	router.POST("/payments", guard, func(c *gin.Context) { c.Data(http.StatusCreated, "application/json", []byte(receiptBody)) })
	return router
}

func idempotent(store *redis.Store) http.Handler {
	return route(idempotency.New(store, by.Header("X-User")))
}

// minimalGuard is SET NX, the handler, and SET. It has no fingerprint, lease or headers.
func minimalGuard(client goredis.UniversalClient) gin.HandlerFunc {
	return func(c *gin.Context) {
		ctx, key := c.Request.Context(), c.GetHeader("X-User")+":"+c.GetHeader(keyHeader)
		if succeeded(client.SetNX(ctx, key, "running", ttl).Result()) != nil {
			c.AbortWithStatus(http.StatusConflict)
			return
		}
		tee := &teeWriter{ResponseWriter: c.Writer}
		c.Writer = tee
		c.Next()
		client.Set(ctx, key, tee.body, 24*time.Hour)
	}
}

type teeWriter struct {
	gin.ResponseWriter
	body []byte
}

func (w *teeWriter) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return w.ResponseWriter.Write(p)
}

// minimalReplay is one GET.
func minimalReplay(client goredis.UniversalClient) gin.HandlerFunc {
	return func(c *gin.Context) {
		if body, err := client.Get(c.Request.Context(), c.GetHeader("X-User")+":"+c.GetHeader(keyHeader)).Bytes(); err == nil {
			c.Data(http.StatusCreated, "application/json", body)
		}
		c.Abort()
	}
}

// caller serves a request, and returns its status.
type caller func(ctx context.Context, router http.Handler, key, body string) (status int)

func (b *bench) firstRequests(server *redistest.Server, callers int, call caller) {
	first := func(name string, router http.Handler) contender {
		return contender{name: name, work: func(ctx context.Context, key string) error { return created(call(ctx, router, key, paymentBody)) }}
	}
	b.race(callers, func() { server.Do("flushall") },
		first("ginonce idempotency", idempotent(b.open(server.URL()))),
		first("minimal guard", route(minimalGuard(b.client(server.Addr)))),
		first("bare router", route(nil)))
}

func (b *bench) replays(call caller) {
	server, keys := redistest.Start(b), make([]string, 10_000)
	guarded, client := idempotent(b.open(server.URL())), b.client(server.Addr)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
		b.Check(created(call(context.Background(), guarded, keys[i], paymentBody)))
		b.Check(client.Set(context.Background(), "ann:"+keys[i], receiptBody, 0).Err())
	}
	replaying := func(name string, router http.Handler) contender {
		return contender{name: name, work: func(ctx context.Context, _ string) error {
			return created(call(ctx, router, keys[rand.IntN(len(keys))], paymentBody))
		}}
	}
	b.race(crowd, func() {}, replaying("ginonce idempotency", guarded), replaying("minimal replay", route(minimalReplay(client))))
}

// allocations counts all those of the process, go-redis's too, while a crowd sends first requests.
func (b *bench) allocations() {
	server := redistest.Start(b)
	perRequest := func(router http.Handler) (count, size float64) {
		var before, after runtime.MemStats
		var requests atomic.Int64
		c := throughRouter("", router)
		runtime.ReadMemStats(&before)
		b.run(contender{work: func(ctx context.Context, key string) error { requests.Add(1); return c.work(ctx, key) }}, crowd, 3*b.span)
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs-before.Mallocs) / float64(requests.Load()), float64(after.TotalAlloc-before.TotalAlloc) / float64(requests.Load())
	}
	bare, bareSize := perRequest(route(nil))
	fmt.Printf("bare router: %.1f allocations, %.0f bytes\n", bare, bareSize)
	for name, router := range map[string]http.Handler{"ginonce": idempotent(b.open(server.URL())), "minimal guard": route(minimalGuard(b.client(server.Addr)))} {
		count, size := perRequest(router)
		fmt.Printf("%s adds %.1f allocations, %.0f bytes\n", name, count-bare, size-bareSize)
	}
}

func throughRouter(name string, router http.Handler) contender {
	return contender{name: name, work: func(ctx context.Context, key string) error {
		return created(call(ctx, router, key, paymentBody))
	}}
}

var payments = &url.URL{Path: "/payments"}

func call(ctx context.Context, router http.Handler, key, body string) (status int) {
	request := http.Request{
		Method: http.MethodPost, URL: payments, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
		Header: http.Header{"Content-Type": {"application/json"}, "X-User": {"ann"}, keyHeader: {key}},
	}
	answer := &sink{header: http.Header{}}
	router.ServeHTTP(answer, request.WithContext(ctx))
	return answer.status
}

type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header       { return s.header }
func (s *sink) WriteHeader(status int)    { s.status = status }
func (*sink) Write(p []byte) (int, error) { return len(p), nil }

func created(status int) error {
	if status != http.StatusCreated {
		return fmt.Errorf("status %d", status)
	}
	return nil
}

func (b *bench) overHTTP(callers int) {
	server := redistest.Start(b)
	store := b.open(server.URL())
	onNetHTTP := func(handler http.Handler) func(net.Listener) error {
		return (&http.Server{Handler: handler}).Serve
	}
	b.race(callers, func() { server.Do("flushall") },
		b.throughHTTP("ginonce idempotency", onNetHTTP(idempotent(store))),
		b.throughHTTP("ginonce dedup", onNetHTTP(route(dedup.New(store, by.Header(keyHeader))))),
		b.throughHTTP("minimal guard", onNetHTTP(route(minimalGuard(b.client(server.Addr))))),
		b.throughHTTP("bare Gin", onNetHTTP(route(nil))),
		b.throughHTTP("Fiber idempotency", onFiber(b.client(server.Addr))))
}

func onFiber(client goredis.UniversalClient) func(net.Listener) error {
	app := fiber.New()
	guard := fiberidempotency.New(fiberidempotency.Config{Storage: fiberredis.NewFromConnection(client), KeyHeader: keyHeader})
	app.Post("/payments", guard, func(c fiber.Ctx) error { return c.Status(http.StatusCreated).Type("json").SendString(receiptBody) })
	return func(listener net.Listener) error {
		return app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true})
	}
}

// throughHTTP drives a server with fasthttp's client, which leaves it most of the machine.
func (b *bench) throughHTTP(name string, serve func(net.Listener) error) contender {
	listener := b.listen()
	go func() { _ = serve(listener) }() // until the listener is closed
	client := &fasthttp.HostClient{Addr: listener.Addr().String(), MaxConns: crowd, MaxIdleConnDuration: time.Hour}
	b.Cleanup(client.CloseIdleConnections)
	return contender{name: name, work: func(_ context.Context, key string) error {
		request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(request)
		defer fasthttp.ReleaseResponse(response)
		request.SetRequestURI("http://shop/payments")
		request.Header.SetMethod(http.MethodPost)
		request.Header.SetContentType("application/json")
		request.Header.Set("X-User", "ann")
		request.Header.Set(keyHeader, strings.Repeat("0", 36-len(key))+key) // Fiber wants a UUID's length
		request.SetBodyString(paymentBody)
		if err := client.Do(request, response); err != nil {
			return err
		}
		return created(response.StatusCode())
	}}
}

func (b *bench) tripsAndSize() {
	ctx, server := context.Background(), redistest.Start(b)
	proxy := redistest.NewProxy(b, server.Addr)
	router := idempotent(b.open(proxy.URL()))
	for _, step := range [][2]string{{"first request", paymentBody}, {"replay", paymentBody}, {"refusal", "{}"}} {
		trips := proxy.Count("ginonce:")
		status := call(ctx, router, "K", step[1])
		fmt.Printf("%s (%d): %d round trip(s)\n", step[0], status, trips())
	}
	key := server.Client.Keys(ctx, "*").Val()[0]
	size := len(key) + len(server.Client.Get(ctx, key).Val())
	fmt.Printf("record: %d bytes more than the answer's headers and body\n", size-len(receiptBody)-len("Content-Type: application/json"))
}
