package idempotency_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childRedis); url != "" {
		serveAsChild(url)
	}
	sqltest.Main(m)
}

const (
	payment      = `{"order":"A","amount":100}`
	otherPayment = `{"order":"A","amount":200}`
	shortLease   = 1500 * time.Millisecond
)

var user = by.Header("X-User")

// route serves /pay, and counts the runs of the last handler in its chain.
type route struct {
	testkit.Site
	runs atomic.Int32
}

func chain(t *testing.T, handlers ...gin.HandlerFunc) *route {
	r, router, last := &route{}, gin.New(), handlers[len(handlers)-1]
	router.Any("/pay", append(handlers[:len(handlers)-1:len(handlers)-1], func(c *gin.Context) {
		r.runs.Add(1)
		last(c)
	})...)
	r.Site = testkit.Serve(t, router)
	return r
}

func serve(t *testing.T, store *testkit.Store, handler gin.HandlerFunc, opts ...idempotency.Option) *route {
	return chain(t, gin.RecoveryWithWriter(nil), idempotency.New(store.Records, user, opts...), handler)
}

func request(url, body string, header ...string) *http.Request {
	return testkit.Request(http.MethodPost, url+"/pay", body, append(header, "X-User", "ann", "Idempotency-Key", "K")...)
}

func (r *route) send(body string, header ...string) testkit.Response {
	return testkit.Send(r.Client(), request(r.URL, body, header...))
}

func (r *route) pay() testkit.Response { return r.send(payment) }

func (r *route) ran(t *testing.T, want int) {
	t.Helper()
	assert.EqualValues(t, want, r.runs.Load(), "runs of the handler")
}

func answers(status int) gin.HandlerFunc {
	var calls atomic.Int32
	return func(c *gin.Context) { c.String(status, "answer %d", calls.Add(1)) }
}

func panics(*gin.Context) { panic("after the charge") }

func sameAnswer(t *testing.T, first, retry testkit.Response) {
	t.Helper()
	require.NoError(t, cmp.Or(first.Err, retry.Err))
	assert.Equal(t, first.Status, retry.Status)
	assert.Equal(t, first.Body, retry.Body)
	assert.False(t, first.Replayed())
	assert.True(t, retry.Replayed())
}

func TestTheTableOfFirstAttempts(t *testing.T) {
	const replayed, runs, recovered = "replayed", "ran", "recovered"
	type row struct {
		handler                   gin.HandlerFunc
		same, withRecovery, other string
	}
	rows := map[string]row{
		"AllowRetry": {func(c *gin.Context) { idempotency.AllowRetry(c); c.Status(http.StatusBadGateway) }, runs, runs, runs},
		"panic":      {panics, "outcome_unknown", recovered, "key_reused"},
	}
	for _, group := range []struct {
		statuses []int
		row
	}{
		{[]int{200, 201, 204, 302, 304}, row{nil, replayed, replayed, "key_reused"}},
		{[]int{401, 403, 425, 429}, row{nil, runs, runs, runs}},
		{[]int{400, 402, 404, 409, 422}, row{nil, replayed, replayed, runs}},
		{[]int{408, 500, 503}, row{nil, replayed, recovered, "key_reused"}},
	} {
		for _, status := range group.statuses {
			group.handler = answers(status)
			rows[fmt.Sprint(status)] = group.row
		}
	}
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		recovery := idempotency.WithRecover(func(c *gin.Context) { c.String(http.StatusOK, "found") })
		for name, row := range rows {
			for column, cell := range map[string]struct {
				want, body string
				opts       []idempotency.Option
			}{
				"same payload":                 {row.same, payment, nil},
				"same payload, with recovery":  {row.withRecovery, payment, []idempotency.Option{recovery}},
				"other payload":                {row.other, otherPayment, nil},
				"other payload, with recovery": {row.other, otherPayment, []idempotency.Option{recovery}},
			} {
				t.Run(name+", "+column, func(t *testing.T) {
					site := serve(t, r.Store, row.handler, append(cell.opts, idempotency.WithScope(t.Name()))...)
					first, second := site.pay(), site.send(cell.body)
					switch cell.want {
					case runs:
						site.ran(t, 2)
						assert.False(t, second.Replayed())
						return
					case replayed:
						sameAnswer(t, first, second)
					case recovered:
						assert.Equal(t, "found", second.Body)
						sameAnswer(t, second, site.pay())
					case "key_reused":
						second.Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
					default:
						second.Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
					}
					site.ran(t, 1)
				})
			}
		}
		for _, key := range r.Keys() {
			assert.Positive(t, r.TTL(key), "every key expires")
		}
	})
}

func TestWhileTheFirstAttemptRuns(t *testing.T) {
	const lease = 2500 * time.Millisecond // it must not lapse if a renewal is a second late
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		gate, other := testkit.NewGate(t), r.Another(t)
		site := serve(t, r.Store, func(c *gin.Context) { gate.Pass(); c.String(http.StatusCreated, "paid") }, idempotency.WithLease(lease))
		done := testkit.Go(site.pay)
		gate.Await(t)

		refusal := site.pay()
		refusal.Refused(t, http.StatusConflict, middleware.InProgress)
		assert.Equal(t, []string{"ginonce:record:" + refusal.Problem().ID}, r.Keys())
		assert.Equal(t, "1", refusal.Header.Get("Retry-After"))

		patient := serve(t, other, panics, idempotency.WithWait(time.Hour))
		patient.send(otherPayment).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
		var waiters []<-chan testkit.Response
		for range 20 { // one by one, since a first claim that queues for long is refused
			waiters = append(waiters, testkit.Go(patient.pay))
			other.AwaitWaiters(t, len(waiters))
		}
		// The handler is now well past its lease.
		serve(t, r.Store, panics, idempotency.WithWait(lease+time.Second)).pay().Refused(t, http.StatusConflict, middleware.InProgress)

		gate.Open()
		first := testkit.Receive(t, done)
		for _, retry := range waiters {
			sameAnswer(t, first, testkit.Receive(t, retry))
		}
		assert.Empty(t, r.Log()+other.Log())
	})
}

func TestACorrectedRequestRunsAndIsThenTheOne(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		providerKeys := map[string]bool{}
		site := serve(t, r.Store, func(c *gin.Context) {
			providerKeys[idempotency.ProviderKey(c)] = true
			assert.Regexp(t, "^[0-9a-f]{32}$", idempotency.ProviderKey(c))
			if c.BindJSON(&struct{ Amount int }{}) == nil {
				c.String(http.StatusCreated, "paid")
			}
		})
		assert.Equal(t, http.StatusBadRequest, site.send(`{"order":"A","amount":100.0}`).Status)
		sameAnswer(t, site.pay(), site.send(` {"amount":100, "order":"\u0041"}`))
		site.send(`{"order":"A","amount":100.0}`).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
		assert.Len(t, providerKeys, 2)
	})
}

func TestARecordBelongsToACallerAScopeAndAKey(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		router, handler := gin.New(), answers(http.StatusOK)
		router.Any("/a", idempotency.New(r.Records, user), handler)
		router.POST("/b", idempotency.New(r.Records, user), handler)
		site := testkit.Serve(t, router)
		for i, who := range [][4]string{
			{"POST", "/a", "ann", "K"}, {"PUT", "/a", "ann", "K"}, {"POST", "/b", "ann", "K"},
			{"POST", "/a", "bob", "K"}, {"POST", "/a", "ann", "k"}, {"POST", "/a", "an", "nK"},
		} {
			assert.Equal(t, fmt.Sprint("answer ", i+1), site.Do(who[0], who[1], payment, "X-User", who[2], "Idempotency-Key", who[3]).Body)
		}
		assert.NotContains(t, fmt.Sprint(r.Keys()), "ann")
	})
}

func TestTheHeader(t *testing.T) {
	site := serve(t, testkit.Embedded(t).Store, answers(http.StatusOK))
	send := func(keys ...string) testkit.Response {
		header := []string{"X-User", "ann"}
		for _, key := range keys {
			header = append(header, "Idempotency-Key", key)
		}
		return site.Post("/pay", payment, header...)
	}
	sameAnswer(t, send(`8e03978e-40d5`), send(`"8e03978e-40d5"`, `8e03978e-40d5`))
	sameAnswer(t, send(`a"b\c, d`), send(`"a\"b\\c, d"`))
	sameAnswer(t, send(strings.Repeat("é", 255)), send(`"`+strings.Repeat("é", 255)+`"`))
	for _, keys := range [][]string{nil, {""}, {`""`}} {
		refusal := send(keys...)
		refusal.Refused(t, http.StatusBadRequest, middleware.KeyMissing)
		assert.Contains(t, refusal.Problem().Detail, "Idempotency-Key")
	}
	for _, keys := range [][]string{{"a", "b"}, {`"a`}, {`"a"b`}, {`"a\`}, {`"\n"`}, {strings.Repeat("k", 256)}} {
		send(keys...).Refused(t, http.StatusBadRequest, middleware.KeyInvalid)
	}
	site.ran(t, 3)
}

func TestWhatPassesThrough(t *testing.T) {
	r := testkit.Embedded(t)
	site := serve(t, r.Store, func(c *gin.Context) {
		idempotency.AllowRetry(c)
		c.String(http.StatusOK, "%v%s%s", middleware.OutcomeOf(c), idempotency.ID(c), idempotency.ProviderKey(c))
	}, idempotency.Optional(), idempotency.WithSkip(func(c *gin.Context) bool { return c.Query("dry") != "" }))
	for _, method := range []string{"GET", "HEAD", "OPTIONS"} {
		assert.Equal(t, http.StatusOK, site.Do(method, "/pay", "", "Idempotency-Key", `"`).Status)
	}
	assert.Equal(t, "skipped", site.Post("/pay", payment).Body)
	assert.Equal(t, "skipped", site.Post("/pay?dry=1", payment, "Idempotency-Key", `"`).Body)
	site.Post("/pay", payment, "Idempotency-Key", "").Refused(t, http.StatusBadRequest, middleware.KeyMissing)

	callback := serve(t, r.Store, answers(http.StatusOK), idempotency.WithKey(by.Query("tx")))
	sameAnswer(t, callback.Do("GET", "/pay?tx=1", "", "X-User", "bank"), callback.Do("GET", "/pay?tx=1", "", "X-User", "bank"))
}

func TestKeyAndFingerprintFromFields(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		site := serve(t, r.Store, answers(http.StatusOK), idempotency.WithKey(by.JSON("order")), idempotency.WithFingerprint(by.JSON("order"), by.JSON("amount")))
		for range 2 {
			site.send(`{"amount":100}`).Refused(t, http.StatusBadRequest, middleware.KeyMissing)
		}
		assert.Empty(t, r.Keys())
		sameAnswer(t, site.send(`{"order":7,"amount":100,"at":1}`), site.send(`{"order":"7","amount":100,"at":2}`))
		site.send(`{"order":7,"amount":101}`).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
		site.ran(t, 1)
	})
}

func TestRecoveryThatIsNotConclusiveRunsNothing(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for name, recovery := range map[string]gin.HandlerFunc{
		"silence":              func(*gin.Context) {},
		"Next":                 func(c *gin.Context) { c.Next() },
		"an error":             func(c *gin.Context) { _ = c.Error(assert.AnError) },
		"a 200 and an error":   func(c *gin.Context) { c.Status(http.StatusOK); _ = c.Error(assert.AnError) },
		"404":                  answers(http.StatusNotFound),
		"429":                  answers(http.StatusTooManyRequests),
		"502":                  answers(http.StatusBadGateway),
		"AllowRetry":           func(c *gin.Context) { idempotency.AllowRetry(c); c.Status(http.StatusOK) },
		"a panic":              func(c *gin.Context) { idempotency.RunAgain(c); panic("no") },
		"RunAgain and a 500":   func(c *gin.Context) { idempotency.RunAgain(c); c.Status(http.StatusInternalServerError) },
		"RunAgain and a error": func(c *gin.Context) { idempotency.RunAgain(c); _ = c.Error(assert.AnError) },
	} {
		t.Run(name, func(t *testing.T) {
			site := serve(t, r.Store, panics, idempotency.WithScope(name), idempotency.WithRecover(recovery))
			site.pay()
			for range 2 {
				assert.Equal(t, http.StatusInternalServerError, site.pay().Status)
			}
			site.ran(t, 1)
			serve(t, r.Store, panics, idempotency.WithScope(name)).pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
		})
	}
	assert.Subset(t, []string{"ran", "outcome_unknown", "error"}, r.Outcomes(event.KindIdempotency))
}

func TestRunAgain(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		var seen []string
		read := func(c *gin.Context) {
			body, _ := c.GetRawData()
			seen = append(seen, string(body)+idempotency.ProviderKey(c))
		}
		site := serve(t, r.Store, func(c *gin.Context) {
			if read(c); len(seen) == 1 {
				panic("before the charge")
			}
			c.String(http.StatusCreated, "paid")
		}, idempotency.WithFingerprint(by.Const("no key needs the body")), idempotency.WithRecover(func(c *gin.Context) {
			read(c)
			c.Header("X-Recovery", "must not leak")
			idempotency.RunAgain(c)
		}))
		site.pay()
		second := site.pay()
		sameAnswer(t, second, site.pay())
		assert.Empty(t, second.Header.Get("X-Recovery"))
		assert.Equal(t, []string{seen[0], seen[0], seen[0]}, seen)
		assert.Contains(t, seen[0], payment)
	})
}

func TestAClientThatLeavesGetsItsAnswerOnRetry(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		gate, body := testkit.NewGate(t), strings.Repeat("x", 100_000)
		deadline := time.Now().Add(time.Hour)
		var client context.Context
		site := chain(t, func(c *gin.Context) {
			ctx, cancel := context.WithDeadline(c.Request.Context(), deadline)
			defer cancel()
			client, c.Request = ctx, c.Request.WithContext(ctx)
			c.Next()
		}, idempotency.New(r.Records, user), func(c *gin.Context) {
			gate.Pass()
			<-client.Done()
			assert.NoError(t, c.Request.Context().Err())
			kept, _ := c.Request.Context().Deadline()
			assert.Equal(t, deadline, kept)
			c.Header("Location", "/payments/7")
			c.Status(http.StatusCreated)
			pieces := 0
			c.Stream(func(w io.Writer) bool {
				_, err := io.WriteString(w, body)
				pieces++
				return err == nil && pieces < 8
			})
		})
		ctx, hangUp := context.WithCancel(t.Context())
		go testkit.Send(site.Client(), request(site.URL, payment).WithContext(ctx))
		gate.Await(t)
		hangUp()
		gate.Open()
		r.AwaitEvent(t, event.KindIdempotency, "ran")

		retry := site.pay()
		assert.Equal(t, http.StatusCreated, retry.Status)
		assert.Equal(t, "/payments/7", retry.Header.Get("Location"))
		assert.Len(t, retry.Body, 8*len(body))
	})
}

func TestWhichHeadersAreReplayed(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		requests := 0
		site := chain(t, func(c *gin.Context) {
			requests++
			c.Header("X-Trace", fmt.Sprint(requests))
			c.Header("Link", fmt.Sprint("outer ", requests))
			c.Header("Cache-Control", "public")
		}, idempotency.New(r.Records, user), func(c *gin.Context) {
			c.SetCookie("session", "SECRET", 0, "", "", true, true)
			c.Header("Cache-Control", "no-store")
			c.Header("Connection", "X-Hop")
			c.Header("X-Hop", "SECRET")
			c.Header("X-Text", "a\r\n\r\nb: c")
			c.Writer.Header().Add("Link", "inner")
			c.Writer.Header()["X-List"] = []string{"a, b", "", "a, b"}
			c.Data(http.StatusOK, "application/octet-stream", []byte("\n\n\x00\xff"))
		})
		first, retry := site.pay(), site.pay()
		sameAnswer(t, first, retry)
		assert.NotEmpty(t, first.Header.Get("Set-Cookie"))
		assert.NotContains(t, r.Get(r.Keys()[0])+fmt.Sprint(retry.Header), "SECRET")
		for _, name := range []string{"Cache-Control", "X-Text", "X-List", "Content-Type"} {
			assert.Equal(t, first.Header[name], retry.Header[name])
		}
		assert.Equal(t, "2", retry.Header.Get("X-Trace"))
		assert.Equal(t, []string{"outer 2", "inner"}, retry.Header["Link"])
	})
}

func TestALargeAnswerReachesOnlyTheFirstClient(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		sized := func(n int) *route {
			return serve(t, r.Store, func(c *gin.Context) { c.Data(http.StatusOK, "text/plain", make([]byte, n)) },
				idempotency.WithScope(fmt.Sprint(n)), idempotency.WithRecover(idempotency.RunAgain))
		}
		fits := sized(1 << 20)
		sameAnswer(t, fits.pay(), fits.pay())

		site := sized(2 << 20)
		assert.Len(t, site.pay().Body, 2<<20)
		refusal := site.pay()
		refusal.Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
		assert.Equal(t, 1, r.Logged(refusal.Problem().ID))

		require.NoError(t, idempotency.Settle(t.Context(), r.Records, refusal.Problem().ID, idempotency.Answer{Status: http.StatusAccepted}))
		assert.Equal(t, http.StatusAccepted, site.pay().Status)
		site.ran(t, 1)
	})
}

func TestAnOperatorNeedsOnlyTheID(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx, store := t.Context(), r.Records
		site := serve(t, r.Store, panics)
		site.pay()
		id := site.pay().Problem().ID
		assert.Equal(t, 1, r.Logged(`a record is in doubt" id=`+id))
		doubts, err := once.ListInDoubt(ctx, store)
		require.NoError(t, err)
		require.Len(t, doubts, 1)
		assert.Equal(t, []any{id, true, "the handler panicked"}, []any{doubts[0].Key, doubts[0].HTTP, doubts[0].Failure})

		require.ErrorContains(t, once.Settle(ctx, store, id, 1), "belongs to an HTTP request")
		require.ErrorContains(t, idempotency.Settle(ctx, store, id, idempotency.Answer{}), "status")
		answer := idempotency.Answer{Status: http.StatusCreated, Header: http.Header{"Location": {"/7"}}, Body: []byte("by hand")}
		require.NoError(t, idempotency.Settle(ctx, store, id, answer))
		require.ErrorIs(t, idempotency.Settle(ctx, store, id, idempotency.Answer{Status: http.StatusOK}), once.ErrSettled)
		retry := site.pay()
		assert.Equal(t, []any{201, "/7", "by hand"}, []any{retry.Status, retry.Header.Get("Location"), retry.Body})
		site.send(otherPayment).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)

		r.Set("ginonce:record:"+id, r.Get("ginonce:record:"+id)+"damage")
		site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
		site.ran(t, 1)

		require.NoError(t, once.Forget(ctx, store, id))
		site.pay()
		site.ran(t, 2)
	})
}

func TestRedisIsAwayAtTheClaim(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	for name, fault := range map[string][2]func(){"down": {r.Server.Kill, r.Server.Restart}, "frozen": {r.Server.Pause, r.Server.Resume}} {
		site := serve(t, r.Store, answers(http.StatusCreated), idempotency.WithScope(name))
		require.NoError(t, r.Ping(t.Context()))
		fault[0]()
		site.pay().Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		site.ran(t, 0)
		fault[1]()
		redistest.Await(t, "Redis is back", func() bool { return r.Ping(t.Context()) == nil })
		sameAnswer(t, site.pay(), site.pay())
	}
}

func TestRedisIsAwayOrFullAtTheEnd(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	limit := func(bytes int) func() {
		return func() { r.Client.ConfigSet(t.Context(), "maxmemory", fmt.Sprint(bytes)) }
	}
	for name, fault := range map[string][2]func(){"away": {proxy.Down, proxy.Up}, "full": {limit(1), limit(0)}} {
		scope := idempotency.WithScope(name)
		first := serve(t, r.Store, func(c *gin.Context) { fault[0](); c.String(http.StatusCreated, "paid") }, scope).pay()
		assert.Equal(t, http.StatusCreated, first.Status)

		elsewhere := testkit.Open(t, r.URL)
		if retry := serve(t, elsewhere, panics, scope).pay(); name == "full" {
			sameAnswer(t, first, retry)
		} else {
			retry.Refused(t, http.StatusConflict, middleware.InProgress)
		}
		fault[1]()
		sameAnswer(t, first, serve(t, elsewhere, panics, scope, idempotency.WithWait(redistest.Timeout)).pay())
	}
}

func TestRoundTripsAndSize(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	site := serve(t, r.Store, answers(http.StatusCreated))
	trips := proxy.Count("ginonce:record:")
	first := site.pay()
	assert.Equal(t, 2, trips())
	site.pay()
	assert.Equal(t, 3, trips())
	site.send(otherPayment)
	assert.Equal(t, 4, trips())

	host, _ := os.Hostname()
	key := r.Keys()[0]
	overhead := len(key) + len(r.Get(key)) - len(first.Body) - len("Content-Type: "+first.Header.Get("Content-Type"))
	assert.LessOrEqual(t, overhead-len(host)+48, 235, "with the longest host name that is kept")
}

func TestNonsensePanicsAtStartUp(t *testing.T) {
	store := testkit.Embedded(t).Store.Store
	panics := func(naming string, build func()) {
		defer func() { assert.Contains(t, recover(), naming) }()
		build()
	}
	panics("store", func() { idempotency.New(nil, user) })
	panics("caller", func() { idempotency.New(store, by.Key{}) })
	panics("event", func() { idempotency.Webhook(store, by.JSON("*.id")) })
	panics("WithKey", func() { idempotency.Webhook(store, user, idempotency.WithKey(user)) })
	for naming, option := range map[string]idempotency.Option{
		"WithKey": idempotency.WithKey(by.JSON("a.*")), "WithFingerprint": idempotency.WithFingerprint(),
		"WithRecover": idempotency.WithRecover(nil), "WithRetention": idempotency.WithRetention(0),
		"WithDoubtRetention": idempotency.WithDoubtRetention(-1), "WithMaxResponse": idempotency.WithMaxResponse(0),
		"WithLease": idempotency.WithLease(1), "WithWait": idempotency.WithWait(-1), "WithMaxBody": idempotency.WithMaxBody(-1),
	} {
		panics(naming, func() { idempotency.New(store, user, option) })
	}
}
