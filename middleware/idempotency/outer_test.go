package idempotency_test

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestNoDuplicateGetsAnEmptyAnswerThatOuterMiddlewareWillFill(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for name, handler := range map[string]gin.HandlerFunc{
		"silence": func(*gin.Context) {}, "a status": func(c *gin.Context) { c.Status(http.StatusCreated) },
		"a status that was sent": func(c *gin.Context) { c.AbortWithStatus(http.StatusBadRequest) },
	} {
		for _, swapsBack := range []bool{false, true} {
			gate, scope := testkit.NewGate(t), idempotency.WithScope(rand.Text())
			site := chain(t, func(c *gin.Context) {
				writer := c.Writer
				c.Next()
				gate.Pass()
				if swapsBack {
					c.Writer = writer
				}
				c.String(c.Writer.Status(), "from outside")
			}, idempotency.New(r.Store.Store, user, scope), handler)
			first := testkit.Go(site.pay)
			gate.Await(t)
			waiter := testkit.Go(serve(t, r.Store, panics, scope, idempotency.WithWait(time.Hour)).pay)
			r.AwaitWaiters(t, 1)
			gate.Open()
			assert.Equal(t, "from outside", testkit.Receive(t, first).Body, name)
			testkit.Receive(t, waiter).Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
		}
	}
}

func TestAnEmptyAnswerIsReplayedWhateverKeysAreSet(t *testing.T) {
	r := testkit.Embedded(t)
	site := chain(t, idempotency.New(r.Store.Store, user), func(c *gin.Context) {
		c.Next()
		c.Set("took", time.Second)
	}, func(c *gin.Context) {
		var others sync.WaitGroup
		defer others.Wait()
		others.Go(func() { c.Set("audit", true) })
		c.Status(http.StatusNoContent)
	})
	sameAnswer(t, site.pay(), site.pay())
	assert.Empty(t, r.Log())
}

func TestAnEnvelopesFailureStartsNoCooldown(t *testing.T) {
	r := testkit.Embedded(t)
	byCode := dedup.WithVerdict(middleware.ByCode("data", map[string]middleware.Verdict{"0": middleware.Done}))
	for _, tc := range []struct {
		key      string
		value    int
		opts     []dedup.Option
		wantRuns int
	}{{"failure", 0, nil, 2}, {"data", 0, nil, 1}, {"data", 7, []dedup.Option{byCode}, 2}, {"data", 0, []dedup.Option{byCode}, 1}} {
		guard := dedup.New(r.Store.Store, user, append(tc.opts, dedup.WithScope(rand.Text()), dedup.WithCooldown(time.Hour))...)
		site := chain(t, rendersEnvelope, guard, func(c *gin.Context) { c.Set(tc.key, tc.value) })
		site.pay()
		site.pay()
		site.ran(t, tc.wantRuns)
	}
}

func TestTrailersAreReplayed(t *testing.T) {
	r := testkit.Embedded(t)
	for _, size := range []int{0, 10, 100_000} {
		site := serve(t, r.Store, func(c *gin.Context) {
			c.Header("Trailer", "Digest")
			c.String(http.StatusOK, strings.Repeat("x", size))
			c.Header("Digest", "abc")
			c.Header("X-Too-Late", "no")
			c.Writer.Header()[http.TrailerPrefix+"X-Sum"] = []string{"1", "2"}
		}, idempotency.WithScope(fmt.Sprint(size)))
		for range 2 {
			response, err := site.Client().Do(request(site.URL, payment))
			require.NoError(t, err)
			_, err = io.Copy(io.Discard, response.Body)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			assert.Equal(t, http.Header{"Digest": {"abc"}, "X-Sum": {"1", "2"}}, response.Trailer, size)
			assert.Empty(t, response.Header.Get("Digest")+response.Header.Get("X-Too-Late"), size)
		}
		site.ran(t, 1)
	}
}

// smallBuffers keeps the kernel from taking a whole answer off the server's hands.
type smallBuffers struct{ net.Listener }

func (l smallBuffers) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		err = conn.(*net.TCPConn).SetWriteBuffer(4096)
	}
	return conn, err
}

func TestAClientThatStopsReadingKeepsNoKey(t *testing.T) {
	t.Parallel()
	body := make([]byte, 512<<10)
	for name, tc := range map[string]struct {
		handler gin.HandlerFunc
		lease   time.Duration // which decides when a stream is cut off
	}{
		"at once": {func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", body) }, time.Hour},
		"a stream": {func(c *gin.Context) {
			for range 8 {
				_, _ = c.Writer.Write(body[:len(body)/8])
				c.Writer.Flush()
			}
		}, shortLease},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, router := testkit.Embedded(t), gin.New()
			router.POST("/pay", dedup.New(r.Store.Store, user, dedup.WithLease(tc.lease)), idempotency.New(r.Store.Store, user), tc.handler)
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			server := &http.Server{Handler: router}
			go func() { _ = server.Serve(smallBuffers{listener}) }()
			defer func() { assert.NoError(t, server.Close()) }()

			conn, err := net.Dial("tcp", listener.Addr().String())
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
			require.NoError(t, conn.(*net.TCPConn).SetReadBuffer(4096))
			require.NoError(t, request("http://shop", payment).Write(conn))
			r.AwaitEvent(t, event.KindLock, "acquired")

			retries := &route{Site: testkit.Serve(t, router)}
			var retry testkit.Response
			redistest.Await(t, "the key is free", func() bool { retry = retries.pay(); return retry.Status != http.StatusConflict })
			assert.True(t, retry.Replayed())
			assert.Len(t, retry.Body, len(body))
		})
	}
}

type gzipping struct {
	gin.ResponseWriter
	to *gzip.Writer
}

func (g gzipping) Write(p []byte) (int, error) { return g.to.Write(p) }

func TestOuterMiddlewareThatAddsNothingSpoilsNoEmptyAnswer(t *testing.T) {
	r := testkit.Embedded(t)
	for name, outer := range map[string]gin.HandlerFunc{
		"nothing":        nil,
		"WriteHeaderNow": func(c *gin.Context) { c.Next(); c.Writer.WriteHeaderNow() },
		"gzip": func(c *gin.Context) {
			c.Header("Content-Encoding", "gzip")
			compressed := gzip.NewWriter(c.Writer)
			c.Writer = gzipping{c.Writer, compressed}
			c.Next()
			_ = compressed.Close() // which fails for a 204
		},
	} {
		for _, status := range []int{200, 204, 303, 404} {
			router, handler := gin.New(), func(c *gin.Context) { c.AbortWithStatus(status) }
			guard := idempotency.New(r.Records, by.Header("X-Path"), idempotency.WithScope(fmt.Sprint(name, status)))
			router.POST("/routed", outer, guard, handler)
			router.NoRoute(outer, guard, handler)
			site := testkit.Serve(t, router)
			for _, path := range []string{"/routed", "/astray"} {
				send := func() testkit.Response { return site.Post(path, "", "X-Path", path, "Idempotency-Key", "K") }
				first, retry := send(), send()
				assert.Equal(t, []any{status, status, true}, []any{first.Status, retry.Status, retry.Replayed()}, "%s %s", name, path)
			}
		}
	}
}

func TestAnUpgradeSendsItsStatus(t *testing.T) {
	site := chain(t, dedup.New(testkit.Embedded(t).Store.Store, user), func(c *gin.Context) {
		c.Writer.WriteHeader(http.StatusSwitchingProtocols)
		c.Writer.WriteHeaderNow()
		conn, _, err := c.Writer.Hijack()
		require.NoError(t, err)
		assert.NoError(t, conn.Close())
	})
	assert.Equal(t, http.StatusSwitchingProtocols, site.pay().Status)
}

func TestHandleContextLeavesDoubtAndMayLeadToAnotherGuard(t *testing.T) {
	r, router := testkit.Embedded(t), gin.New()
	router.Use(idempotency.New(r.Records, user))
	router.POST("/pay", func(c *gin.Context) {
		c.Request.URL.Path = "/new"
		router.HandleContext(c)
	})
	router.POST("/new", answers(http.StatusCreated))
	assert.Equal(t, "answer 1", payAs(router, "ann").Body)
	payAs(router, "ann").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
}

func TestTwoGuardsWaitForOneEmptyAnswer(t *testing.T) {
	r := testkit.Embedded(t)
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {2, 0, 1}} {
		for key, want := range map[string][2]int{"nothing": {200, 1}, "data": {200, 1}, "failure": {502, 2}} {
			scope := fmt.Sprint(order, key)
			layers := []gin.HandlerFunc{
				rendersEnvelope,
				idempotency.New(r.Records, user, idempotency.WithScope(scope), idempotency.InSteps()),
				dedup.New(r.Store.Store, user, dedup.WithScope(scope), dedup.WithCooldown(time.Hour)),
			}
			site := chain(t, layers[order[0]], layers[order[1]], layers[order[2]], func(c *gin.Context) { c.Set(key, 7) })
			first := site.pay()
			site.pay()
			assert.Equal(t, want, [2]int{first.Status, int(site.runs.Load())}, scope)
			assert.Equal(t, key == "nothing", first.Body == "", scope)
		}
	}
}

func TestARefusalHasNoHeaderOfTheAnswerThatItReplaces(t *testing.T) {
	site := chain(t, func(c *gin.Context) { c.Header("X-Trace", "outer") },
		idempotency.New(testkit.Embedded(t).Records, user, idempotency.InSteps()), func(c *gin.Context) {
			_, _ = once.Step(c, "charge", func(context.Context) (int, error) { return 0, assert.AnError })
			c.Header("X-Trace", "inner")
			c.Header("X-Receipt", "7")
			c.String(http.StatusCreated, "paid")
		})
	refusal := site.pay()
	refusal.Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	assert.Equal(t, []string{"outer", ""}, []string{refusal.Header.Get("X-Trace"), refusal.Header.Get("X-Receipt")})
}

func TestALongAnswerArrivesWholeHoweverItIsWritten(t *testing.T) {
	r, body := testkit.Embedded(t), make([]byte, 3<<20)
	_, _ = rand.Read(body)
	for _, size := range []int{1000, 100_000, len(body)} {
		for _, flushes := range []bool{false, true} {
			scope := fmt.Sprint(size, flushes)
			site := chain(t, dedup.New(r.Store.Store, user), idempotency.New(r.Records, user, idempotency.WithScope(scope)), func(c *gin.Context) {
				for part := range slices.Chunk(body, size) {
					if _, _ = c.Writer.Write(part); flushes {
						c.Writer.Flush()
					}
				}
				assert.Equal(t, len(body), c.Writer.Size())
			})
			assert.True(t, site.pay().Body == string(body), scope)
			site.pay().Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
		}
	}
}

func TestAnOuterGuardsRefusalDoesNotFreeTheKeyOfAnInnerOne(t *testing.T) {
	r := testkit.Embedded(t)
	inner := idempotency.New(r.Records, user, idempotency.WithScope("inner"))
	site := chain(t, idempotency.New(r.Records, user, idempotency.InSteps()), func(c *gin.Context) {
		_, _ = once.Step(c, "charge", func(context.Context) (int, error) { return 0, assert.AnError })
	}, inner, func(c *gin.Context) { c.Status(http.StatusNoContent) })
	site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	payAs(routerOf(inner, answers(http.StatusCreated)), "ann").Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
}

func TestAVerdictSeesTheBodyOfAnEnvelopeBetweenTwoGuards(t *testing.T) {
	r := testkit.Embedded(t)
	verdict := idempotency.WithVerdict(middleware.ByCode("data", map[string]middleware.Verdict{"7": middleware.Done}))
	site := chain(t, dedup.New(r.Store.Store, user), rendersEnvelope, idempotency.New(r.Records, user, verdict), func(c *gin.Context) { c.Set("data", 7) })
	assert.JSONEq(t, `{"data":7}`, site.pay().Body)
	found, err := once.Inspect(t.Context(), r.Records, idempotency.RecordID("POST /pay", "ann", "K"))
	require.NoError(t, err)
	assert.Equal(t, once.Done, found.State)
}
