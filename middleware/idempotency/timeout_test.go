package idempotency_test

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/redistest"
	"github.com/ginonce/ginonce/internal/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

// payAs serves a request on the caller's goroutine, so that the next one is likely to get its Gin context.
func payAs(router http.Handler, name string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	router.ServeHTTP(w, testkit.Request(http.MethodPost, "/pay", payment, "X-User", name, "Idempotency-Key", "K"))
	return w
}

// givesUp is a hand-written timeout, whose name does not say so. It returns for Ann once her handler has begun.
func givesUp(begun <-chan struct{}) gin.HandlerFunc {
	return func(c *gin.Context) {
		done, early := make(chan struct{}), begun
		if c.GetHeader("X-User") != "ann" {
			early = nil
		}
		go func() {
			defer close(done)
			c.Next()
		}()
		select {
		case <-done:
		case <-early:
			c.AbortWithStatus(http.StatusRequestTimeout)
		}
	}
}

func TestAHandlerThatOutlivesItsRequestDisturbsNoOther(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // one pool of contexts
	for name, late := range map[string]struct {
		act      gin.HandlerFunc
		annsRuns int
	}{
		"her receipt":    {func(c *gin.Context) { c.String(http.StatusCreated, "receipt of %s", c.GetHeader("X-User")) }, 1},
		"her AllowRetry": {func(c *gin.Context) { idempotency.AllowRetry(c); c.Status(http.StatusBadGateway) }, 2},
	} {
		for kind, limit := range map[string]func(begun <-chan struct{}) gin.HandlerFunc{
			"gin-contrib": func(<-chan struct{}) gin.HandlerFunc { return timeout.New(timeout.WithTimeout(time.Second)) },
			"by hand":     givesUp,
		} {
			t.Run(kind+", "+name, func(t *testing.T) {
				r, router := testkit.Embedded(t), gin.New()
				begun, annGoesOn, annLeft := make(chan struct{}), make(chan struct{}), make(chan struct{})
				runs, keys, contexts := map[string]int{}, map[string]bool{}, map[*gin.Context]bool{}
				guard := idempotency.New(r.Records, user)
				router.GET("/pay", guard) // the same path without a timeout comes first
				router.ServeHTTP(httptest.NewRecorder(), testkit.Request(http.MethodGet, "/pay", ""))
				router.POST("/pay", func(c *gin.Context) { contexts[c] = true }, limit(begun), func(c *gin.Context) {
					if c.GetHeader("X-User") == "ann" && runs["ann"] == 0 {
						defer runtime.Goexit() // or Gin's own loop races with Bob's, whatever the guard does
						defer close(annLeft)
					}
					c.Next()
				}, guard, func(c *gin.Context) {
					name := c.GetHeader("X-User")
					runs[name]++
					switch {
					case name == "ann" && runs[name] == 1:
						c.Writer.WriteHeader(-1) // takes the middleware's mutex, which orders this for the race detector
						close(begun)
						<-annGoesOn
						keys[idempotency.ProviderKey(c)] = true
						late.act(c)
						return
					case name == "bob":
						close(annGoesOn)
						<-annLeft
						keys[idempotency.ProviderKey(c)] = true
					}
					c.String(http.StatusCreated, "receipt of %s", name)
				})

				assert.Equal(t, http.StatusRequestTimeout, payAs(router, "ann").Code)
				assert.Equal(t, "receipt of bob", payAs(router, "bob").Body.String())
				t.Log("contexts in use:", len(contexts))
				retries := serve(t, r.Store, func(c *gin.Context) { runs["ann"]++; c.String(http.StatusCreated, "receipt of ann") })
				for _, name := range []string{"ann", "bob"} {
					assert.Equal(t, "receipt of "+name, retries.Post("/pay", payment, "X-User", name, "Idempotency-Key", "K").Body)
				}
				assert.Equal(t, map[string]int{"ann": late.annsRuns, "bob": 1}, runs)
				assert.Len(t, keys, 2)
			})
		}
	}
}

func TestAnAnswerFromAnotherRoutesHandlerIsNotKept(t *testing.T) {
	r := testkit.Embedded(t)
	site := serve(t, r.Store, func(c *gin.Context) {
		<-testkit.Go(func() bool { c.String(http.StatusCreated, "receipt of ann"); return true })
		c.String(http.StatusCreated, "receipt of bob")
	})
	site.pay()
	site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
}

func TestUnderATimeoutOuterMiddlewareSeesTheChain(t *testing.T) {
	r := testkit.Embedded(t)
	guard := idempotency.New(r.Store.Store, user, idempotency.Optional())
	var aborted []bool
	site := chain(t, timeout.New(timeout.WithTimeout(redistest.Patience)), rendersEnvelope, func(c *gin.Context) {
		c.Next()
		aborted = append(aborted, c.IsAborted())
		assert.Len(t, c.Errors, c.GetInt("data"))
	}, guard, func(c *gin.Context) {
		c.Set("data", 1)
		_ = c.Error(assert.AnError)
	})
	assert.JSONEq(t, `{"data":1}`, site.pay().Body)
	site.pay().Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
	assert.JSONEq(t, `{"data":1}`, site.Post("/pay", payment).Body)
	assert.Equal(t, []bool{false, true, false}, aborted)
	assert.Equal(t, []string{"ran", "response_not_kept", "skipped"}, r.Outcomes(redis.KindIdempotency))
	site.ran(t, 2)
}

func TestAContextThatOuterMiddlewareHasKeptStillAnswers(t *testing.T) {
	r, router := testkit.Embedded(t), gin.New()
	router.Use(requestTimeout, func(c *gin.Context) { c.Set("outer", c) })
	router.POST("/pay", idempotency.New(r.Records, user), func(c *gin.Context) { c.MustGet("outer").(*gin.Context).String(201, "paid") })
	router.GET("/old", idempotency.New(r.Records, user), requestTimeout, func(c *gin.Context) {
		c.Request.URL.Path = "/new"
		router.HandleContext(c)
	})
	router.GET("/new", answers(http.StatusOK))
	site := &route{Site: testkit.Serve(t, router)}
	sameAnswer(t, site.pay(), site.pay())
	assert.Equal(t, "answer 1", site.Do(http.MethodGet, "/old", "").Body)
}

// requestTimeout has only the name of one.
func requestTimeout(*gin.Context) {}
