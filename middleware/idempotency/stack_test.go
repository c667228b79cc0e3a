package idempotency_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-contrib/cors"
	"github.com/gin-contrib/gzip"
	"github.com/gin-contrib/requestid"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func rendersErrors(c *gin.Context) {
	if c.Next(); len(c.Errors) > 0 {
		c.JSON(http.StatusInternalServerError, c.Errors)
	}
}

// rendersEnvelope answers for handlers that only set "data" or "failure".
func rendersEnvelope(c *gin.Context) {
	c.Next()
	if data, ok := c.Get("data"); ok {
		c.JSON(c.Writer.Status(), gin.H{"data": data})
	} else if failure, ok := c.Get("failure"); ok {
		c.JSON(http.StatusBadGateway, gin.H{"error": failure})
	}
}

func TestEveryNeighbourOnEitherSide(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a receipt ", 1000)
	// Each handler, and whether its answer is a success that the guard always sees.
	handlers := map[string]struct {
		gin.HandlerFunc
		plainSuccess bool
	}{
		"JSON":           {func(c *gin.Context) { c.JSON(http.StatusCreated, gin.H{"id": 7}) }, true},
		"long data":      {func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", []byte(long)) }, true},
		"status only":    {func(c *gin.Context) { c.Status(http.StatusAccepted) }, true},
		"no content":     {func(c *gin.Context) { c.AbortWithStatus(http.StatusNoContent) }, true},
		"silence":        {func(*gin.Context) {}, true},
		"redirect":       {func(c *gin.Context) { c.Redirect(http.StatusSeeOther, "/receipts/7") }, true},
		"short data":     {func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", []byte("ok")) }, true},
		"long JSON":      {func(c *gin.Context) { c.JSON(http.StatusOK, long) }, true},
		"bound, silence": {func(c *gin.Context) { _ = c.ShouldBindBodyWithJSON(&struct{}{}) }, true},
		"key, status":    {func(c *gin.Context) { c.Set("audit", 1); c.Status(http.StatusAccepted) }, true},
		"201, failure":   {func(c *gin.Context) { c.Status(http.StatusCreated); c.Set("failure", "declined") }, false},
		"400":            {func(c *gin.Context) { c.String(http.StatusBadRequest, long) }, false},
		"data":           {func(c *gin.Context) { c.Set("data", 7) }, false},
		"201 data":       {func(c *gin.Context) { c.Status(http.StatusCreated); c.Set("data", 7) }, false},
		"failure":        {func(c *gin.Context) { c.Set("failure", "declined") }, false},
		"error":          {func(c *gin.Context) { _ = c.Error(assert.AnError) }, false},
		"bad render":     {func(c *gin.Context) { c.JSON(http.StatusOK, make(chan int)) }, false},
		"panic":          {panics, false},
		"half, panic":    {func(c *gin.Context) { c.String(http.StatusOK, "half"); panic("no") }, false},
	}
	r := testkit.Real(t)
	for neighbour, other := range map[string]gin.HandlerFunc{
		"recovery": gin.RecoveryWithWriter(nil), "gzip": gzip.Gzip(gzip.BestSpeed),
		"gzip from 1k": gzip.Gzip(gzip.BestSpeed, gzip.WithMinLength(1024)),
		"cors":         cors.Default(), "requestid": requestid.New(), "errors": rendersErrors, "envelope": rendersEnvelope,
		"dedup": dedup.New(r.Store.Store, by.JSON("order")),
	} {
		for name, handler := range handlers {
			for _, side := range []string{"outside", "inside"} {
				if neighbour == "gzip from 1k" && side == "outside" && name == "short data" {
					continue // gzip spoils that answer with no guard at all
				}
				t.Run(neighbour+" "+side+", "+name, func(t *testing.T) {
					pair := []gin.HandlerFunc{other, idempotency.New(r.Store.Store, user, idempotency.WithScope(t.Name()))}
					if side == "inside" {
						pair[0], pair[1] = pair[1], pair[0]
					}
					site := chain(t, gin.RecoveryWithWriter(nil), pair[0], pair[1], handler.HandlerFunc)
					first, retry := site.send(payment, "Origin", "https://shop.test"), site.send(payment, "Origin", "https://shop.test")
					site.ran(t, 1)
					require.NoError(t, retry.Err)
					if strings.Contains(name, "panic") || !retry.Replayed() && !handler.plainSuccess {
						assert.Equal(t, http.StatusInternalServerError, retry.Status)
						return
					}
					sameAnswer(t, first, retry)
					for _, name := range []string{"Location", "Access-Control-Allow-Origin"} {
						assert.Equal(t, first.Header[name], retry.Header[name])
					}
					if neighbour == "requestid" {
						assert.Equal(t, side == "inside", first.Header.Get("X-Request-Id") == retry.Header.Get("X-Request-Id"))
					}
					assert.Equal(t, first.Body, site.send(payment, "Accept-Encoding", "identity").Body)
				})
			}
		}
	}
}

func TestAnAnswerWrittenOutsideIsNotKept(t *testing.T) {
	t.Parallel()
	// This envelope leaves no trace that the guard could see in time.
	type slot struct{ status int }
	hidden := func(c *gin.Context) {
		s := &slot{}
		c.Set("slot", s)
		if c.Next(); s.status != 0 {
			c.String(s.status, "from outside")
		}
	}
	for status, wantRecoveries := range map[int]int{http.StatusOK: 0, http.StatusBadGateway: 1} {
		r, recoveries := testkit.Real(t), 0
		handler := func(c *gin.Context) { c.MustGet("slot").(*slot).status = status }
		site := chain(t, hidden, dedup.New(r.Store.Store, user), idempotency.New(r.Store.Store, user), handler)
		assert.Equal(t, "from outside", site.pay().Body)
		site.pay().Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
		assert.Equal(t, 1, r.Logged("an answer was not kept"))

		serve(t, r.Store, panics, idempotency.WithRecover(func(*gin.Context) { recoveries++ })).pay()
		assert.Equal(t, wantRecoveries, recoveries)
	}
}

func TestAnOuterAnswersEndingWaitsForRedis(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	const requests = 30
	var handlers sync.WaitGroup
	handlers.Add(requests)
	envelope := func(c *gin.Context) {
		if c.Next(); !c.IsAborted() {
			c.String(http.StatusOK, "from outside")
		}
	}
	site := chain(t, envelope, idempotency.New(r.Store.Store, by.Header("X-Caller")), func(*gin.Context) {
		handlers.Done()
		handlers.Wait()
		proxy.Down()
	})
	send := func(i int) testkit.Response { return site.send(payment, "X-Caller", fmt.Sprint(i)) }
	for _, first := range testkit.Crowd(requests, send) {
		assert.Equal(t, "from outside", first.Body)
	}
	proxy.Up()
	for _, retry := range testkit.Crowd(requests, send) {
		retry.Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
	}
	require.NoError(t, r.Close())
	assert.Zero(t, r.Logged("may have run twice"))
}

// inquisitive asks the Gin context about the answer while it writes, as a hook might.
type inquisitive struct {
	gin.ResponseWriter
	c *gin.Context
}

func (w inquisitive) Write(p []byte) (int, error) {
	w.Header().Set("X-Written", fmt.Sprint(w.c.Writer.Written(), w.c.Writer.Size()))
	return w.ResponseWriter.Write(p)
}

func TestAnOuterWriterMayCallBack(t *testing.T) {
	site := chain(t, func(c *gin.Context) { c.Writer = inquisitive{c.Writer, c} },
		idempotency.New(testkit.Embedded(t).Store.Store, user), answers(http.StatusCreated))
	sameAnswer(t, testkit.Receive(t, testkit.Go(site.pay)), site.pay())
}

func byCode(_ *gin.Context, _ int, body []byte) middleware.Verdict {
	return map[string]middleware.Verdict{
		"ok": middleware.Done, "busy": middleware.NotStarted, "invalid": middleware.Rejected,
	}[string(body)]
}

func TestAnAPIThatAnswers200ForErrors(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for code, wantRuns := range map[string]int{"ok": 1, "busy": 3, "invalid": 2, "broken": 1} {
		recoveries := 0
		guard := idempotency.New(r.Store.Store, user, idempotency.WithScope(code), idempotency.WithVerdict(byCode),
			idempotency.WithRecover(func(c *gin.Context) { recoveries++; c.String(http.StatusOK, "broken") }),
			idempotency.WithErrorHandler(func(c *gin.Context, p *middleware.Problem) { c.String(http.StatusOK, "%s", p.Code) }))
		site := chain(t, guard, gzip.Gzip(gzip.BestSpeed), func(c *gin.Context) { c.String(http.StatusOK, code) })
		site.pay()
		if retry := site.pay(); code == "broken" {
			assert.Equal(t, "outcome_unknown", retry.Body)
			assert.Equal(t, 1, recoveries)
		}
		site.send(otherPayment)
		site.ran(t, wantRuns)
	}
}

func TestWhatTheGuardCannotTrustFreesNoKey(t *testing.T) {
	r := testkit.Embedded(t)
	guard := func(opts ...idempotency.Option) gin.HandlerFunc {
		return idempotency.New(r.Store.Store, user, append(opts, idempotency.WithScope(rand.Text()))...)
	}
	unlessOK := idempotency.WithVerdict(func(_ *gin.Context, _ int, body []byte) middleware.Verdict {
		if bytes.Contains(body, []byte("ok")) {
			return middleware.Done
		}
		return middleware.NotStarted
	})
	for name, site := range map[string]*route{
		"a limiter that forgets to abort": chain(t, guard(), answers(http.StatusTooManyRequests), answers(http.StatusCreated)),
		"the same behind dedup": chain(t, guard(), dedup.New(r.Store.Store, user),
			func(c *gin.Context) { c.Data(http.StatusForbidden, "text/plain", []byte("no")) }, answers(http.StatusCreated)),
		"a verdict on an unseen body": chain(t, rendersEnvelope, guard(unlessOK), func(c *gin.Context) { c.Set("data", "ok") }),
		"a verdict on half a body":    chain(t, guard(unlessOK, idempotency.WithMaxResponse(3)), func(c *gin.Context) { c.JSON(http.StatusOK, "all ok") }),
	} {
		site.pay()
		assert.Equal(t, http.StatusInternalServerError, site.pay().Status, name)
		site.ran(t, 1)
	}
}

func TestAWaiterGetsNoSuccessThatOuterMiddlewareHasYetToDeny(t *testing.T) {
	r, gate := testkit.Embedded(t), testkit.NewGate(t)
	site := chain(t, rendersEnvelope, func(c *gin.Context) { c.Next(); gate.Pass() }, idempotency.New(r.Store.Store, user),
		func(c *gin.Context) { c.Status(http.StatusCreated); c.Set("failure", "declined") })
	first := testkit.Go(site.pay)
	gate.Await(t)
	serve(t, r.Store, panics).pay().Refused(t, http.StatusConflict, middleware.InProgress)
	gate.Open()
	assert.Equal(t, http.StatusBadGateway, testkit.Receive(t, first).Status)
	serve(t, r.Store, panics).pay().Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
}

func TestHalfAnUploadDoesNotSpoilItsKey(t *testing.T) {
	r := testkit.Embedded(t)
	site := serve(t, r.Store, func(c *gin.Context) {
		if c.BindJSON(&struct{}{}) == nil {
			c.Status(http.StatusCreated)
		}
	}, idempotency.WithFingerprint(user))
	conn, err := net.Dial("tcp", site.Listener.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(conn, "POST /pay HTTP/1.1\r\nHost: shop\r\nX-User: ann\r\nIdempotency-Key: K\r\nContent-Length: 99\r\n\r\n{")
	require.NoError(t, err)
	redistest.Await(t, "the handler reads", func() bool { return site.runs.Load() == 1 })
	require.NoError(t, conn.Close())
	r.AwaitEvent(t, event.KindIdempotency, "ran")
	assert.Equal(t, http.StatusCreated, site.pay().Status)
}

func TestWithDedupInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		r, gate := testkit.Real(t), testkit.NewGate(t)
		guards := []gin.HandlerFunc{
			idempotency.New(r.Store.Store, user),
			dedup.New(r.Store.Store, by.JSON("order"), dedup.WithLease(shortLease),
				dedup.WithErrorHandler(func(c *gin.Context, p *middleware.Problem) { c.JSON(http.StatusOK, p) })),
		}
		site := chain(t, guards[order[0]], guards[order[1]], func(c *gin.Context) {
			if c.GetHeader("Idempotency-Key") == "first" {
				gate.Pass()
				<-c.Request.Context().Done()
				assert.ErrorIs(t, context.Cause(c.Request.Context()), lock.ErrLost)
			}
			c.String(http.StatusCreated, "paid")
		})
		first := testkit.Go(func() testkit.Response {
			return site.Post("/pay", payment, "X-User", "ann", "Idempotency-Key", "first")
		})
		gate.Await(t)
		refusal := site.pay()
		refusal.Refused(t, http.StatusOK, middleware.InProgress)

		gate.Open()
		require.NoError(t, lock.ForceRelease(t.Context(), r.Store.Store, refusal.Problem().ID))
		assert.Equal(t, http.StatusCreated, testkit.Receive(t, first).Status)
		paid := site.pay()
		assert.Equal(t, "paid", paid.Body, "the inner refusal was not stored")
		sameAnswer(t, paid, site.pay())
	}
}

func TestAClientWithTheWholeAnswerIsNeverItsOwnDuplicate(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t, redis.WithTimeout(time.Hour))
	for kind, guard := range map[string]gin.HandlerFunc{"dedup": dedup.New(r.Store.Store, by.Body()), "idempotency": idempotency.New(r.Store.Store, by.Body())} {
		for name, handler := range map[string]gin.HandlerFunc{
			"large":   func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", make([]byte, 500_000)) },
			"chunked": func(c *gin.Context) { c.JSON(http.StatusOK, strings.Repeat("x", 20_000)) },
			"flushed": func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", []byte("ok")); c.Writer.Flush() },
			"empty":   func(c *gin.Context) { c.Status(http.StatusNoContent); c.Writer.Flush() },
		} {
			var letGo atomic.Bool
			site := chain(t, guard, func(c *gin.Context) {
				caught, deliver := proxy.Detain("ginonce:")
				go func() { // a slow Redis: anything already sent has long arrived
					<-caught
					for range 20 {
						r.Client.Ping(t.Context())
					}
					letGo.Store(true)
					deliver()
				}()
				handler(c)
			})
			response, err := site.Client().Do(request(site.URL, kind+name))
			require.NoError(t, err)
			if name == "chunked" { // a decoder does not wait for the end of the stream
				err = json.NewDecoder(response.Body).Decode(new(string))
			} else {
				_, err = io.ReadAll(response.Body)
			}
			assert.True(t, letGo.Load(), "%s, %s", kind, name)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			site.Close()
		}
	}
}

func TestAStreamFlushesAsItIsWritten(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for _, http2 := range []bool{false, true} {
		router, gate := gin.New(), testkit.NewGate(t)
		router.POST("/pay", idempotency.New(r.Store.Store, user, idempotency.WithScope(fmt.Sprint(http2))), func(c *gin.Context) {
			controller := http.NewResponseController(c.Writer)
			assert.NoError(t, controller.SetWriteDeadline(time.Now().Add(time.Hour)))
			_, _ = c.Writer.WriteString("one\n")
			assert.NoError(t, controller.Flush())
			gate.Pass()
			_, _ = c.Writer.WriteString("two\n")
		})
		server := httptest.NewUnstartedServer(router)
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)

		response, err := server.Client().Do(request(server.URL, payment))
		require.NoError(t, err)
		assert.Equal(t, http2, response.ProtoMajor == 2)
		stream := bufio.NewReader(response.Body)
		line, _ := stream.ReadString('\n')
		assert.Equal(t, "one\n", line)
		gate.Open()
		rest, _ := io.ReadAll(stream)
		require.NoError(t, response.Body.Close())
		sameAnswer(t, testkit.Response{Status: http.StatusOK, Body: line + string(rest)}, testkit.Send(server.Client(), request(server.URL, payment)))
	}
}

func TestAnUploadIsReplayedAndLeavesNoFile(t *testing.T) {
	r, temp := testkit.Real(t), t.TempDir()
	t.Setenv("TMPDIR", temp)
	site := serve(t, r.Store, func(c *gin.Context) {
		assert.NoError(t, c.Request.ParseMultipartForm(1)) // spills to disk
		file, err := c.FormFile("scan")
		assert.NoError(t, err)
		c.String(http.StatusCreated, "%d bytes", file.Size)
	})
	upload := func(size int) testkit.Response {
		var body bytes.Buffer
		form := multipart.NewWriter(&body) // with a new boundary
		part, _ := form.CreateFormFile("scan", "scan.pdf")
		_, _ = part.Write(make([]byte, size))
		require.NoError(t, form.Close())
		return site.send(body.String(), "Content-Type", form.FormDataContentType())
	}
	first := upload(3 << 20)
	assert.Equal(t, "3145728 bytes", first.Body)
	sameAnswer(t, first, upload(3<<20))
	upload(1).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
	redistest.Await(t, "the temporary file is gone", func() bool { files, _ := os.ReadDir(temp); return len(files) == 0 })
}

func TestOuterMiddlewareReadsTheOutcome(t *testing.T) {
	r := testkit.Embedded(t)
	var log []string
	site := chain(t, func(c *gin.Context) {
		writer := c.Writer
		c.Next()
		assert.Equal(t, writer, c.Writer)
		assert.NoError(t, c.Request.Context().Err())
		log = append(log, middleware.OutcomeOf(c).String())
	}, idempotency.New(r.Store.Store, user, idempotency.WithRecover(answers(http.StatusOK))), answers(http.StatusBadGateway))
	for _, body := range []string{payment, payment, payment, otherPayment} {
		site.send(body)
	}
	assert.Equal(t, []string{"ran", "recovered", "replayed", "key_reused"}, log)
	assert.Equal(t, log, r.Outcomes(event.KindIdempotency))
}
