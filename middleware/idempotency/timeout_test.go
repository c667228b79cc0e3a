package idempotency_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// payAs serves a request on the caller's goroutine.
func payAs(router http.Handler, name string) testkit.Response {
	w := httptest.NewRecorder()
	router.ServeHTTP(w, testkit.Request(http.MethodPost, "/pay", payment, "X-User", name, "Idempotency-Key", "K"))
	return testkit.Response{Status: w.Code, Header: w.Header(), Body: w.Body.String()}
}

func routerOf(handlers ...gin.HandlerFunc) *gin.Engine {
	router := gin.New()
	router.POST("/pay", handlers...)
	return router
}

// deaf drops all that is written to it.
type deaf struct{ gin.ResponseWriter }

func (deaf) Header() http.Header         { return http.Header{} }
func (deaf) Status() int                 { return http.StatusOK }
func (deaf) WriteHeader(int)             {}
func (deaf) WriteHeaderNow()             {}
func (deaf) Write(p []byte) (int, error) { return len(p), nil }

// timesOutAndWaits treats a late handler as gin-contrib/timeout 1.2.6 does, which needs a newer Go than this module.
func timesOutAndWaits(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), time.Second)
	defer cancel()
	client := c.Writer
	c.Request, c.Writer = c.Request.WithContext(ctx), deaf{client}
	done := testkit.Go(func() bool { c.Next(); return true })
	<-ctx.Done()
	synctest.Wait()
	client.WriteHeader(http.StatusRequestTimeout)
	_, _ = client.WriteString("late")
	c.Set("timed out", true) // takes a mutex, which orders the write for the race detector
	<-done
}

func TestBehindATimeoutThatWaitsForTheHandler(t *testing.T) {
	for name, tc := range map[string]struct {
		late      gin.HandlerFunc
		status    int
		body      string
		wantDoubt bool
	}{
		"a success": {func(c *gin.Context) { c.String(http.StatusCreated, "paid") }, http.StatusCreated, "paid", false},
		"a status":  {func(c *gin.Context) { c.Status(http.StatusAccepted) }, http.StatusAccepted, "", false},
		"a failure": {func(c *gin.Context) { c.AbortWithStatus(http.StatusGatewayTimeout) }, http.StatusGatewayTimeout, "", true},
		"silence":   {func(*gin.Context) {}, http.StatusRequestTimeout, "", true},
	} {
		for kind, limited := range map[string]func(guard, handler gin.HandlerFunc) http.Handler{
			"in Gin": func(guard, handler gin.HandlerFunc) http.Handler { return routerOf(timesOutAndWaits, guard, handler) },
			"net/http": func(guard, handler gin.HandlerFunc) http.Handler {
				return http.TimeoutHandler(routerOf(guard, handler), time.Second, "late")
			},
		} {
			for mode, opts := range map[string][]idempotency.Option{"plain": nil, "in steps": {idempotency.InSteps()}} {
				t.Run(kind+", "+mode+", "+name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						store := runner.NewHandle(recordtest.NewMemory(), report.New(), "")
						guard := idempotency.New(store, user, opts...)
						slow := limited(guard, func(c *gin.Context) {
							time.Sleep(3 * time.Second) // of the fake clock
							c.Get("timed out")
							tc.late(c)
						})
						retries := routerOf(guard, func(c *gin.Context) { c.String(http.StatusOK, "resumed") })
						first := testkit.Go(func() testkit.Response { return payAs(slow, "ann") })
						time.Sleep(2 * time.Second)
						payAs(retries, "ann").Refused(t, http.StatusConflict, middleware.InProgress)
						time.Sleep(2 * time.Second)
						assert.Equal(t, "late", (<-first).Body)

						doubts, err := once.ListInDoubt(t.Context(), store)
						require.NoError(t, err)
						assert.Equal(t, tc.wantDoubt && opts == nil, len(doubts) == 1)
						if retry := payAs(retries, "ann"); tc.wantDoubt && opts != nil {
							assert.Equal(t, "resumed", retry.Body)
						} else {
							assert.Equal(t, []any{tc.status, tc.body, true}, []any{retry.Status, retry.Body, retry.Replayed()})
						}
					})
				})
			}
		}
	}
}

func TestAnAnswerWithinTheTimeoutIsReplayed(t *testing.T) {
	for _, handler := range []gin.HandlerFunc{answers(http.StatusCreated), func(c *gin.Context) { c.Status(http.StatusAccepted) }} {
		site := chain(t, timeout.New(timeout.WithTimeout(time.Hour)), idempotency.New(testkit.Embedded(t).Records, user), handler)
		sameAnswer(t, site.pay(), site.pay())
	}
}

func TestAContextThatIsReusedTooEarly(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // one pool of contexts
	for mode, opts := range map[string][]idempotency.Option{"plain": nil, "in steps": {idempotency.InSteps()}} {
		t.Run(mode, func(t *testing.T) {
			for range 100 { // the pool may drop a context
				if reuseAContext(t, opts) {
					return
				}
			}
			t.Fatal("Gin never reused the context")
		})
	}
}

// reuseAContext has a timeout return while Ann's handler runs on, and reports whether Bob's request got her context.
func reuseAContext(t *testing.T, opts []idempotency.Option) (reused bool) {
	r, gate, annLeft := testkit.Embedded(t), testkit.NewGate(t), make(chan struct{})
	guard := idempotency.New(r.Records, user, opts...)
	var anns *gin.Context
	router := routerOf(func(c *gin.Context) {
		if anns != nil {
			reused = c == anns
			return
		}
		anns = c
		go func() {
			defer close(annLeft)
			c.Next()
		}()
		gate.Await(t)
		c.AbortWithStatus(http.StatusRequestTimeout)
	}, guard, func(c *gin.Context) {
		if c.GetHeader("X-User") == "ann" {
			gate.Pass()
			idempotency.AllowRetry(c)
		}
	})
	assert.Contains(t, []int{http.StatusRequestTimeout, http.StatusServiceUnavailable}, payAs(router, "ann").Status)
	bob := payAs(router, "bob")
	gate.Open()
	testkit.Receive(t, annLeft)
	if !reused {
		return false
	}
	bob.Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
	assert.Equal(t, 1, r.Logged("gin-contrib/timeout 1.2.6"))
	if opts == nil {
		payAs(routerOf(guard, panics), "ann").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	}
	assert.Equal(t, http.StatusOK, payAs(router, "bob").Status, "Ann's guard has let go of the context")
	return true
}

// These two differ only in their names.
func auditTimeout(c *gin.Context) { c.Set("outer", c) }
func audit(c *gin.Context)        { c.Set("outer", c) }

func TestAVerdictDependsOnNoNameAndNoGoroutine(t *testing.T) {
	r := testkit.Embedded(t)
	for name, inner := range map[string]gin.HandlerFunc{"audit": audit, "auditTimeout": auditTimeout} {
		for where, call := range map[string]func(func()){
			"here":      func(fn func()) { fn() },
			"elsewhere": func(fn func()) { <-testkit.Go(func() bool { fn(); return true }) },
		} {
			var outer *gin.Context
			site := chain(t, func(c *gin.Context) { outer = c }, idempotency.New(r.Records, user, idempotency.WithScope(name+where)), inner,
				func(c *gin.Context) {
					assert.Same(t, outer, c, name)
					call(func() { c.String(http.StatusCreated, "one, ") })
					c.String(http.StatusCreated, "two")
				})
			sameAnswer(t, site.pay(), site.pay())
		}
	}
}
