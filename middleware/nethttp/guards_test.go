package nethttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
	"github.com/ginonce/ginonce/sqlstore"
)

const payPattern, payPath = "/orders/{id}/pay", "/orders/7/pay"

// shop has one guarded route on one of the routers.
type shop struct {
	testkit.Site
	t       *testing.T
	router  router
	store   *testkit.Store
	handler counted
}

func (s *shop) open(handler http.HandlerFunc, guards ...gin.HandlerFunc) {
	s.handler.handle = handler
	s.Site = serve(s.t, s.router(payPattern, &s.handler, guards...))
}

func (s *shop) idempotent(opts ...idempotency.Option) gin.HandlerFunc {
	return idempotency.New(s.store.Records, user, opts...)
}

func (s *shop) pay(header ...string) testkit.Response { return post(s.Site, payPath, header...) }

// twice pays twice, and sums up the answers.
func (s *shop) twice() string { return brief(s.pay()) + ", " + brief(s.pay()) }

func (s *shop) ran(times int) {
	s.t.Helper()
	assert.EqualValues(s.t, times, s.handler.runs.Load(), "runs")
}

func (s *shop) useSQL() (rows func() int) {
	d := sqltest.NewSQLite(s.t, "?_pragma=busy_timeout(10000)")
	db := d.Connect(s.t, 4)
	d.Exec(s.t, db, "CREATE TABLE payments (id)")
	s.store = sqltest.Open(s.t, db)
	return func() int { return len(d.Column(s.t, db, "SELECT id FROM payments")) }
}

func insert(t *testing.T, r *http.Request) {
	_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), "INSERT INTO payments VALUES (1)")
	assert.NoError(t, err)
}

func brief(r testkit.Response) string {
	switch {
	case r.Err != nil:
		return "no answer"
	case r.Replayed():
		return fmt.Sprint(r.Status, " replayed")
	}
	return strings.TrimSpace(fmt.Sprint(r.Status, " ", r.Problem().Code))
}

func retried(handler http.HandlerFunc, want string, runs int, opts ...idempotency.Option) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		s.open(handler, s.idempotent(opts...))
		assert.Equal(t, want, s.twice())
		s.ran(runs)
	}
}

func gated(gate *testkit.Gate) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		gate.Pass()
		paid(w, r)
	}
}

var behaviours = map[string]func(*testing.T, *shop){
	"a success is replayed":         retried(paid, "201, 201 replayed", 1),
	"so is a bare 200":              retried(answer(200, ""), "200, 200 replayed", 1),
	"so is a 204":                   retried(answer(204, ""), "204, 204 replayed", 1),
	"so is a rejection":             retried(answer(402, "declined"), "402, 402 replayed", 1),
	"a 429 runs again":              retried(answer(429, "later"), "429, 429", 2),
	"a failure does not run again":  retried(answer(502, "bank"), "502, 502 replayed", 1),
	"a long answer is not kept":     retried(paid, "201, 500 response_not_kept", 1, idempotency.WithMaxResponse(2)),
	"a long request is refused":     retried(paid, "413 body_too_large, 413 body_too_large", 0, idempotency.WithMaxBody(1)),
	"a missing field is refused":    retried(paid, "400 key_missing, 400 key_missing", 0, idempotency.WithKey(by.JSON("order"))),
	"an optional key may be absent": retried(paid, "201, 201", 2, idempotency.WithKey(by.JSON("order")), idempotency.Optional()),
	"WithSkip lets through":         retried(paid, "201, 201", 2, idempotency.WithSkip(func(*gin.Context) bool { return true })),
	"WithVerdict reads the body": retried(answer(200, `{"code":7}`), "200, 200", 2,
		idempotency.WithVerdict(middleware.ByCode("code", map[string]middleware.Verdict{"7": middleware.NotStarted}))),
	"WithErrorHandler words refusals": retried(paid, "418, 418", 0, idempotency.WithMaxBody(1),
		idempotency.WithErrorHandler(func(c *gin.Context, _ *middleware.Problem) { c.Status(http.StatusTeapot) })),
	"a panic leaves doubt": retried(func(http.ResponseWriter, *http.Request) { panic("bank") }, "no answer, 500 outcome_unknown", 1),
	"so does a failure after a success": retried(func(w http.ResponseWriter, r *http.Request) {
		paid(w, r)
		w.WriteHeader(http.StatusInternalServerError)
	}, "201, 500 outcome_unknown", 1),
	"AllowRetry frees the key": retried(func(w http.ResponseWriter, r *http.Request) {
		idempotency.AllowRetry(contextOf(r))
		w.WriteHeader(http.StatusServiceUnavailable)
	}, "503, 503", 2),

	"a bare 404 stays bare": func(t *testing.T, s *shop) {
		s.open(answer(404, ""), s.idempotent())
		first, again := s.pay(), s.pay()
		assert.Equal(t, []string{"404", "", "404 replayed", ""}, []string{brief(first), first.Body, brief(again), again.Body})
	},
	"a replay has the headers, body and trailers, but no cookie": func(t *testing.T, s *shop) {
		s.open(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/receipts/"+r.PathValue("id"))
			w.Header().Set("Set-Cookie", "a=b")
			w.Header().Set("Trailer", "Sum")
			_, _ = io.Copy(w, r.Body)
			w.Header().Set("Sum", "9")
		}, s.idempotent())
		for _, cookie := range []string{"a=b", ""} {
			got := s.pay()
			assert.Equal(t, []string{"/receipts/7", cookie, "{}", "9"},
				[]string{got.Header.Get("Location"), got.Header.Get("Set-Cookie"), got.Body, got.Trailer.Get("Sum")})
		}
	},
	"callers are kept apart": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent())
		assert.Equal(t, []string{"201", "201"}, []string{brief(s.pay("X-User", "ann")), brief(s.pay("X-User", "bob"))})
	},
	"another body or parameter is another payload": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent(idempotency.WithFingerprint(by.Body())))
		s.pay()
		s.Post(payPath, `{"a":1}`, "Idempotency-Key", "K").Refused(t, 422, middleware.KeyReused)
		post(s.Site, "/orders/8/pay").Refused(t, 422, middleware.KeyReused)
	},
	"a GET passes": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent())
		assert.Equal(t, "201", brief(s.Do("GET", payPath, "")))
		assert.Equal(t, []string{"skipped"}, s.store.Outcomes(event.KindIdempotency))
	},
	"a duplicate is refused while the first runs": func(t *testing.T, s *shop) {
		gate := testkit.NewGate(t)
		s.open(gated(gate), s.idempotent())
		first := testkit.Go(func() testkit.Response { return s.pay() })
		gate.Await(t)
		s.pay().Refused(t, 409, middleware.InProgress)
		gate.Open()
		assert.Equal(t, "201", brief(testkit.Receive(t, first)))
	},
	"a crowd that waits gets one answer": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent(idempotency.WithWait(time.Minute)))
		for _, got := range testkit.Crowd(20, func(int) testkit.Response { return s.pay() }) {
			assert.Equal(t, "paid", got.Body)
		}
		s.ran(1)
	},
	"a client that leaves does not stop the handler": func(t *testing.T, s *shop) {
		gate, left := testkit.NewGate(t), make(chan struct{}, 2)
		s.open(func(w http.ResponseWriter, r *http.Request) {
			gate.Pass()
			fmt.Fprint(w, r.Context().Err())
		}, func(c *gin.Context) { context.AfterFunc(c.Request.Context(), func() { left <- struct{}{} }) },
			s.idempotent(idempotency.WithWait(time.Minute)))
		ctx, leave := context.WithCancel(t.Context())
		go testkit.Send(s.Client(), testkit.Request("POST", s.URL+payPath, "{}", "Idempotency-Key", "K").WithContext(ctx))
		gate.Await(t)
		leave()
		testkit.Receive(t, left)
		gate.Open()
		assert.Equal(t, "<nil>", s.pay().Body)
		s.ran(1)
	},
	"the record and the provider key have the route's name": func(t *testing.T, s *shop) {
		s.open(func(w http.ResponseWriter, r *http.Request) {
			c := contextOf(r)
			assert.Equal(t, idempotency.RecordID("POST /orders/:id/pay", "user ", "K"), idempotency.ID(c))
			assert.Len(t, idempotency.ProviderKey(c), 32)
			assert.Equal(t, once.ProviderKey(r.Context()), idempotency.ProviderKey(c))
			assert.Equal(t, middleware.Ran, middleware.OutcomeOf(c).Action)
			paid(w, r)
		}, s.idempotent())
		s.pay()
		s.ran(1)
	},
	"Formerly names the record": func(t *testing.T, s *shop) {
		record(onGin("/v1/{id}", paid, s.idempotent()), "POST", "/v1/7")
		s.open(paid, s.idempotent(idempotency.Formerly("POST /v1/:id")))
		assert.Equal(t, "201 replayed", brief(s.pay()))
	},
	"recovery answers": retried(answer(502, ""), "502, 201", 1, idempotency.WithRecover(gin.WrapF(paid))),
	"recovery runs the handler again": retried(answer(502, ""), "502, 502", 2,
		idempotency.WithRecover(idempotency.RunAgain)),
	"a webhook runs until it succeeds, for each parameter": func(t *testing.T, s *shop) {
		s.open(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(map[bool]int{true: 500, false: 200}[s.handler.runs.Load() == 1])
		}, idempotency.Webhook(s.store.Records, by.Header("Idempotency-Key")))
		assert.Equal(t, "500, 200", s.twice())
		assert.Equal(t, []string{"200 replayed", "200"}, []string{brief(s.pay()), brief(post(s.Site, "/orders/8/pay"))})
	},
	"a retry resumes the steps": func(t *testing.T, s *shop) {
		s.open(func(w http.ResponseWriter, r *http.Request) {
			run, err := once.Step(r.Context(), "charge", func(context.Context) (int32, error) { return s.handler.runs.Load(), nil })
			assert.NoError(t, err)
			answer(map[bool]int{true: 503, false: 201}[s.handler.runs.Load() == 1], strconv.Itoa(int(run)))(w, r)
		}, s.idempotent(idempotency.InSteps()))
		assert.Equal(t, "503, 201", s.twice())
		assert.Equal(t, "1", s.pay().Body)
	},
	"a transaction commits only with a success": func(t *testing.T, s *shop) {
		rows := s.useSQL()
		s.open(func(w http.ResponseWriter, r *http.Request) {
			insert(t, r)
			w.WriteHeader(map[bool]int{true: 500, false: 200}[s.handler.runs.Load() == 1])
		}, s.idempotent(idempotency.InTx()))
		assert.Equal(t, "500, 200", s.twice())
		assert.Equal(t, "200 replayed", brief(s.pay()))
		assert.Equal(t, 1, rows())
	},
	"a store that is away runs nothing": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent())
		require.NoError(t, s.store.Close())
		s.pay().Refused(t, 503, middleware.StoreUnavailable)
		s.ran(0)
	},
	"dedup locks a parameter, and cools down": func(t *testing.T, s *shop) {
		s.open(func(w http.ResponseWriter, r *http.Request) {
			assert.NotNil(t, dedup.Lease(contextOf(r)))
			w.WriteHeader(http.StatusAccepted)
		}, dedup.New(s.store.Store, by.Param("id"), dedup.WithCooldown(time.Hour)))
		assert.Equal(t, "202, 409 cooling_down", s.twice())
		assert.Equal(t, dedup.LockKey("POST /orders/:id/pay", "7"), s.pay().Problem().ID)
		assert.Equal(t, "202", brief(post(s.Site, "/orders/8/pay")))
	},
	"an inner guard's refusal is not kept": func(t *testing.T, s *shop) {
		s.open(paid, s.idempotent(), dedup.New(s.store.Store, by.Param("id"), dedup.WithCooldown(time.Hour)))
		s.pay("X-User", "ann")
		assert.Equal(t, "409 cooling_down, 409 cooling_down", s.twice())
	},
}

func TestTheGuardsBehaveAlikeOnEveryRouter(t *testing.T) {
	for name, behaviour := range behaviours {
		for routerName, router := range routers {
			t.Run(name+"/"+routerName, func(t *testing.T) {
				t.Parallel()
				behaviour(t, &shop{t: t, router: router, store: testkit.Embedded(t).Store})
			})
		}
	}
}

func TestASilentHandlerIsMisconfigured(t *testing.T) {
	newShop := func(t *testing.T) *shop { return &shop{t: t, router: onServeMux, store: testkit.Embedded(t).Store} }
	t.Run("in doubt", func(t *testing.T) {
		s := newShop(t)
		s.open(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1") }, s.idempotent())
		first := s.pay()
		first.Refused(t, 500, middleware.Misconfigured)
		assert.Contains(t, first.Problem().Detail, "may have taken effect")
		assert.NotEmpty(t, first.Problem().ID)
		s.pay().Refused(t, 500, middleware.OutcomeUnknown)
		s.ran(1)
		assert.Contains(t, s.store.Log(), "call WriteHeader")
	})
	t.Run("rolled back", func(t *testing.T) {
		s := newShop(t)
		rows := s.useSQL()
		s.open(func(_ http.ResponseWriter, r *http.Request) { insert(t, r) }, s.idempotent(idempotency.InTx()))
		assert.Equal(t, "500 misconfigured, 500 misconfigured", s.twice())
		assert.Zero(t, rows())
	})
	t.Run("no cooldown", func(t *testing.T) {
		s := newShop(t)
		s.open(func(http.ResponseWriter, *http.Request) {}, dedup.New(s.store.Store, user, dedup.WithCooldown(time.Hour)))
		assert.Equal(t, "500 misconfigured, 500 misconfigured", s.twice())
	})
	t.Run("no success for a webhook", func(t *testing.T) {
		s := newShop(t)
		s.open(func(http.ResponseWriter, *http.Request) {}, idempotency.Webhook(s.store.Records, user,
			idempotency.WithErrorHandler(func(c *gin.Context, _ *middleware.Problem) { c.String(200, "sorry") })))
		assert.Equal(t, "500, 500", s.twice())
	})
}

func TestGRPCIsMisconfigured(t *testing.T) {
	s := &shop{t: t, router: onServeMux, store: testkit.Embedded(t).Store}
	s.open(paid, s.idempotent(idempotency.WithScope("pay")))
	for _, mediaType := range []string{"application/grpc", "application/grpc+proto", "Application/GRPC-Web", "application/connect+json"} {
		s.pay("Content-Type", mediaType).Refused(t, 500, middleware.Misconfigured)
	}
	s.ran(0)
	assert.Contains(t, s.store.Log(), "use once.Do")
}

func TestWrapsInsideEachOther(t *testing.T) {
	for want, between := range map[string]func(http.Handler) http.Handler{
		"201, 409 cooling_down, 409 cooling_down":            func(next http.Handler) http.Handler { return next },
		"500 misconfigured, 500 misconfigured, 500 replayed": authenticate,
	} {
		store := testkit.Embedded(t).Store
		inner := nethttp.Wrap(dedup.New(store.Store, by.Param("id"), dedup.WithCooldown(time.Hour)))
		site := serve(t, onChi(payPattern, between(inner(paid)), idempotency.New(store.Records, user)))
		assert.Equal(t, want, brief(post(site, payPath, "X-User", "ann"))+", "+brief(post(site, payPath))+", "+brief(post(site, payPath)))
	}
}

func TestWrapPanicsAtNonsense(t *testing.T) {
	many := make([]gin.HandlerFunc, 30)
	for i := range many {
		many[i] = (*gin.Context).Next
	}
	assert.Equal(t, "paid", record(nethttp.Wrap(many...)(paid), "POST", "/").Body)
	assert.Panics(t, func() { nethttp.Wrap(many[0])(nethttp.Wrap(many...)(paid)) })
	assert.Panics(t, func() { nethttp.Wrap() })
	assert.Panics(t, func() { nethttp.Wrap(nil) })
}
