package dedup_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

const order = `{"id":"order-42"}`

// route serves POST /pay behind a guard keyed on the field id, and counts the handler's runs.
type route struct {
	testkit.Site
	runs atomic.Int32
}

func serve(t *testing.T, store *testkit.Store, handler gin.HandlerFunc, opts ...dedup.Option) *route {
	r, router := &route{}, gin.New()
	router.POST("/pay", gin.RecoveryWithWriter(nil), dedup.New(store.Locks(), by.JSON("id"), opts...), func(c *gin.Context) {
		r.runs.Add(1)
		handler(c)
	})
	r.Site = testkit.Serve(t, router)
	return r
}

func (r *route) pay() testkit.Response { return r.Post("/pay", order) }

func ok(c *gin.Context) { c.String(http.StatusOK, "ok") }

// forACrowd opens another store on the same data, which is patient on SQL.
func forACrowd(t *testing.T, r *sqltest.Locks) *testkit.Store {
	if r.DB == nil {
		return r.Another(t)
	}
	return sqltest.Open(t, r.Database.Connect(t, 4), sqltest.Patient)
}

func TestADuplicateIsRefusedWhileTheHandlerRuns(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		gate, store := testkit.NewGate(t), forACrowd(t, r)
		first := serve(t, store, func(*gin.Context) { gate.Pass() })
		second := serve(t, forACrowd(t, r), ok)
		done := testkit.Go(first.pay)
		gate.Await(t)

		id := dedup.LockKey("POST /pay", "order-42")
		assert.Equal(t, []string{id}, r.Keys())
		assert.NotContains(t, id, "order-42")
		for _, refusal := range testkit.Crowd(50, func(i int) testkit.Response { return []*route{first, second}[i%2].pay() }) {
			refusal.Refused(t, http.StatusConflict, middleware.InProgress)
			assert.Equal(t, id, refusal.Problem().ID)
			assert.Equal(t, "1", refusal.Header.Get("Retry-After"))
			assert.Equal(t, "application/problem+json", refusal.Header.Get("Content-Type"))
		}
		assert.Equal(t, http.StatusOK, second.Post("/pay", `{"id":"another"}`).Status)

		gate.Open()
		assert.Equal(t, http.StatusOK, testkit.Receive(t, done).Status)
		assert.Equal(t, http.StatusOK, first.pay().Status)
		assert.EqualValues(t, 2, first.runs.Load())
		assert.Empty(t, r.Keys())
		assert.Empty(t, store.Log())
	})
}

func TestBadInputRunsNothing(t *testing.T) {
	r := testkit.Embedded(t)
	site := serve(t, r.Store, ok, dedup.WithMaxBody(100))
	site.Post("/pay", `{}`).Refused(t, http.StatusBadRequest, middleware.KeyMissing)
	site.Post("/pay", `{"id":`).Refused(t, http.StatusBadRequest, middleware.KeyInvalid)
	site.Post("/pay", order+strings.Repeat(" ", 100)).Refused(t, http.StatusRequestEntityTooLarge, middleware.BodyTooLarge)
	assert.Zero(t, site.runs.Load())
	assert.Equal(t, []string{"key_missing", "key_invalid", "body_too_large"}, r.Outcomes(event.KindDedup))
}

func TestAMissingValueIsTheApplicationsMistake(t *testing.T) {
	r, router := testkit.Embedded(t), gin.New()
	router.POST("/", dedup.New(r.Store.Store, by.Value("user")), func(*gin.Context) { t.Error("it ran") })
	testkit.Serve(t, router).Post("/", "").Refused(t, http.StatusInternalServerError, middleware.Misconfigured)
	assert.Contains(t, r.Log(), "mount the guard after authentication")
}

func TestNonsensePanicsAtStartUp(t *testing.T) {
	store, key := testkit.Embedded(t).Store.Store, by.Const("k")
	panics := func(naming string, store *redis.Store, key by.Key, opts ...dedup.Option) {
		defer func() { assert.Contains(t, recover(), naming) }()
		dedup.New(store, key, opts...)
	}
	panics("store", nil, key)
	for naming, key := range map[string]by.Key{
		"zero by.Key": {}, "by.JSON": by.Fold(by.JSON("a..b")), "by.Header": by.Join(key, by.Header("")),
		"by.Func": by.Func(nil), "by.Map": by.Map(key, nil), "join": by.Join(),
	} {
		panics(naming, store, key)
	}
	for naming, option := range map[string]dedup.Option{
		"WithLease": dedup.WithLease(0), "WithWait": dedup.WithWait(-1), "WithCooldown": dedup.WithCooldown(-1),
		"WithScope": dedup.WithScope(""), "WithMaxBody": dedup.WithMaxBody(0), "WithMaxHold": dedup.WithMaxHold(1),
		"WithMaxWaiters": dedup.WithMaxWaiters(0), "WithVerdict": dedup.WithVerdict(nil),
		"WithErrorHandler": dedup.WithErrorHandler(nil), "WithSkip": dedup.WithSkip(nil),
	} {
		panics(naming, store, key, option)
	}
}

func TestTheLockOutlastsTheClientAndNotTheHandler(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		arrived, gate := make(chan struct{}), testkit.NewGate(t)
		site := serve(t, r.Store, func(c *gin.Context) {
			close(arrived)
			<-c.Request.Context().Done()
			gate.Pass()
			panic("and it fails")
		})
		ctx, hangUp := context.WithCancel(t.Context())
		go testkit.Send(site.Client(), testkit.Request("POST", site.URL+"/pay", order).WithContext(ctx))
		testkit.Receive(t, arrived)
		hangUp()
		gate.Await(t)
		site.pay().Refused(t, http.StatusConflict, middleware.InProgress)

		gate.Open()
		r.AwaitEvent(t, event.KindDedup, "ran")
		assert.Empty(t, r.Keys())
	})
}

func TestLosingTheLockCancelsTheHandler(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		site := serve(t, r.Store, func(c *gin.Context) {
			fence, err := dedup.Lease(c).Fence(c.Request.Context())
			assert.NoError(t, err)
			assert.Positive(t, fence)
			assert.NoError(t, lock.ForceRelease(t.Context(), r.Locks(), middleware.OutcomeOf(c).ID))
			<-c.Request.Context().Done()
			assert.ErrorIs(t, context.Cause(c.Request.Context()), lock.ErrLost)
		}, dedup.WithLease(3*time.Second)) // a renewal notices the loss, but the lease must outlast a slow claim and fence
		assert.Equal(t, http.StatusOK, site.pay().Status)
		redistest.Await(t, "the loss is logged", func() bool { return r.Logged(dedup.LockKey("POST /pay", "order-42")) == 1 })
	})
}

func TestMaxHoldCancelsAHungHandler(t *testing.T) {
	t.Parallel()
	site := serve(t, testkit.Embedded(t).Store, func(c *gin.Context) {
		<-c.Request.Context().Done()
		c.String(http.StatusOK, "%v", context.Cause(c.Request.Context()))
	}, dedup.WithMaxHold(2*time.Second)) // a claim that takes longer is refused
	assert.Contains(t, site.pay().Body, "maximum hold")
}

func TestOnlyADoneAnswerCoolsDown(t *testing.T) {
	byBody := dedup.WithVerdict(func(_ *gin.Context, _ int, body []byte) middleware.Verdict {
		return map[string]middleware.Verdict{"ok": middleware.Done}[string(body)]
	})
	for name, tc := range map[string]struct {
		handler gin.HandlerFunc
		opts    []dedup.Option
		cools   bool
	}{
		"200":              {ok, nil, true},
		"400":              {func(c *gin.Context) { c.Status(http.StatusBadRequest) }, nil, false},
		"500":              {func(c *gin.Context) { c.String(http.StatusInternalServerError, "no") }, nil, false},
		"panic":            {func(*gin.Context) { panic("no") }, nil, false},
		"only an error":    {func(c *gin.Context) { _ = c.Error(assert.AnError) }, nil, false},
		"success in a 200": {ok, []dedup.Option{byBody}, true},
		"failure in a 200": {func(c *gin.Context) { c.String(http.StatusOK, "no") }, []dedup.Option{byBody}, false},
	} {
		t.Run(name, func(t *testing.T) {
			site := serve(t, testkit.Embedded(t).Store, tc.handler, append(tc.opts, dedup.WithCooldown(time.Hour))...)
			site.pay()
			if again := site.pay(); tc.cools {
				again.Refused(t, http.StatusConflict, middleware.CoolingDown)
				assert.Regexp(t, "^(3600|359.)$", again.Header.Get("Retry-After"))
			} else {
				assert.EqualValues(t, 2, site.runs.Load())
			}
		})
	}
}

func TestACooldownRefusesAndEnds(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		site, id := serve(t, r.Store, ok, dedup.WithCooldown(time.Hour)), dedup.LockKey("POST /pay", "order-42")
		assert.Equal(t, "ok", site.pay().Body)
		again := serve(t, r.Another(t), ok).pay()
		again.Refused(t, http.StatusConflict, middleware.CoolingDown)
		assert.Regexp(t, "^(3600|35..)$", again.Header.Get("Retry-After"))

		r.Set(id, r.Get(id), time.Millisecond)
		redistest.Await(t, "the cooldown is over", func() bool { return r.Get(id) == "" })
		assert.Equal(t, "ok", site.pay().Body)
	})
}

func TestCartsTakeTurns(t *testing.T) {
	sqltest.WithLocks(t, func(t *testing.T, r *sqltest.Locks) {
		store, router, sold := forACrowd(t, r), gin.New(), map[string]*atomic.Int32{"0": {}, "1": {}, "2": {}}
		router.POST("/", dedup.New(store.Locks(), by.JSON("*.sku"), dedup.WithWait(redistest.Timeout)), func(c *gin.Context) {
			var cart []struct{ SKU string }
			assert.NoError(t, c.ShouldBindJSON(&cart))
			for _, item := range cart {
				before := sold[item.SKU].Load()
				time.Sleep(100 * time.Microsecond) // lets others run
				sold[item.SKU].Store(before + 1)
			}
		})
		site := testkit.Serve(t, router)
		for _, answer := range testkit.Crowd(60, func(i int) testkit.Response {
			return site.Post("/", fmt.Sprintf(`[{"sku":"%d"},{"sku":"%d"}]`, i%3, (i+1)%3))
		}) {
			assert.Equal(t, http.StatusOK, answer.Status, store.Log())
		}
		for _, count := range sold {
			assert.EqualValues(t, 40, count.Load())
		}
	})
}

func TestAWaitEndsInARefusal(t *testing.T) {
	r := testkit.Embedded(t)
	_, err := lock.TryAcquire(t.Context(), r.Store.Store, dedup.LockKey("orders", "order-42"))
	require.NoError(t, err, "a worker takes the route's lock")
	site := serve(t, r.Store, ok, dedup.WithScope("orders"), dedup.WithWait(30*time.Millisecond))
	site.pay().Refused(t, http.StatusConflict, middleware.InProgress)
	assert.Equal(t, http.StatusOK, serve(t, r.Store, ok).pay().Status, "another scope")
}

func TestAnOutageIs503AndPasses(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string][2]func(*redistest.Server){
		"down":   {(*redistest.Server).Kill, (*redistest.Server).Restart},
		"frozen": {(*redistest.Server).Pause, (*redistest.Server).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			r := testkit.Real(t)
			sites := []*route{serve(t, r.Store, ok), serve(t, r.Store, ok, dedup.WithWait(10*time.Millisecond)), serve(t, r.Store, ok, dedup.WithWait(time.Hour))}
			open := serve(t, r.Store, func(c *gin.Context) {
				assert.Nil(t, dedup.Lease(c))
				c.String(http.StatusOK, "%v", middleware.OutcomeOf(c))
			}, dedup.FailOpen())
			fault[0](r.Server)
			for _, refusal := range testkit.Crowd(30, func(i int) testkit.Response { return sites[i%3].pay() }) {
				refusal.Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
				assert.NotEmpty(t, refusal.Header.Get("Retry-After"))
				assert.NotContains(t, refusal.Body, "127.0.0.1")
			}
			assert.Zero(t, sites[0].runs.Load()+sites[1].runs.Load()+sites[2].runs.Load())
			assert.Equal(t, "unguarded", open.pay().Body)

			fault[1](r.Server)
			redistest.Await(t, "service resumes", func() bool { return sites[0].pay().Status == http.StatusOK })
		})
	}
}

func TestACutConnectionIs503AndPasses(t *testing.T) {
	sqltest.WithProxiedLocks(t, func(t *testing.T, r *sqltest.Locks) {
		site, open := serve(t, r.Store, ok), serve(t, r.Store, ok, dedup.FailOpen())
		r.Proxy.Down()
		answers := testkit.Crowd(2, func(i int) testkit.Response { return []*route{site, open}[i].pay() })
		answers[0].Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		assert.Equal(t, []int32{0, 1}, []int32{site.runs.Load(), open.runs.Load()})
		r.Proxy.Up()
		redistest.Await(t, "service resumes", func() bool { return site.pay().Status == http.StatusOK })
	})
}

func TestSkipAndErrorHandler(t *testing.T) {
	r := testkit.Embedded(t)
	site := serve(t, r.Store, ok, dedup.WithSkip(func(c *gin.Context) bool { return c.Query("dry") != "" }),
		dedup.WithErrorHandler(func(c *gin.Context, p *middleware.Problem) {
			if c.Query("silent") == "" {
				c.String(http.StatusTeapot, "%s", p.Code)
			}
		}))
	assert.Equal(t, "ok", site.Post("/pay?dry=1", "").Body)
	assert.Equal(t, "key_missing", site.Post("/pay", "").Body)
	assert.Equal(t, http.StatusBadRequest, site.Post("/pay?silent=1", "").Status)
	assert.EqualValues(t, 1, site.runs.Load())
	assert.Equal(t, "skipped", r.Outcomes(event.KindDedup)[0])
}

func TestTheKeyIsComputedOnce(t *testing.T) {
	r := testkit.Embedded(t)
	serve(t, r.Store, func(c *gin.Context) { c.Request.Body = io.NopCloser(strings.NewReader(`{"id":"changed"}`)) }).pay()
	assert.Empty(t, r.Keys())
}

func TestLabelsDoNotGrowWithTraffic(t *testing.T) {
	r, router := testkit.Embedded(t), gin.New()
	router.Use(dedup.New(r.Store.Store, by.Request()))
	router.POST("/orders/:id", ok)
	site := testkit.Serve(t, router)
	site.Post("/orders/7", "")
	assert.Equal(t, http.StatusNotFound, site.Do("MADEUP", "/nowhere", "").Status)
	events := r.Events(event.KindDedup)
	require.Len(t, events, 2)
	assert.Equal(t, []string{"POST /orders/:id", "no route"}, []string{events[0].Label, events[1].Label})
}
