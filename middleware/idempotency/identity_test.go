package idempotency_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func providerKey(c *gin.Context) { c.String(http.StatusOK, idempotency.ProviderKey(c)) }

func post(site testkit.Site, path, body string) testkit.Response {
	return site.Post(path, body, "X-User", "ann", "Idempotency-Key", "K")
}

func TestPathParametersAlwaysCount(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		router, store, amount := gin.New(), r.Records, idempotency.WithFingerprint(by.JSON("amount"))
		hook := idempotency.Webhook(store, by.JSON("order"))
		router.POST("/hooks/:name", hook, providerKey)
		router.POST("/any/*rest", hook, providerKey)
		router.POST("/two/:a/:b", hook, providerKey)
		router.NoRoute(hook, providerKey)
		router.POST("/accounts/:id/credit", idempotency.New(store, user, amount), providerKey)
		router.POST("/files/*name", idempotency.New(store, user, amount, byOrder), providerKey)
		site, seen := testkit.Serve(t, router), map[string]bool{}

		for _, path := range []string{"/hooks/billing", "/hooks/audit", "/any/a", "/any/a/b", "/two/a/bc", "/two/ab/c", "/lost", "/astray"} {
			first := post(site, path, payment)
			sameAnswer(t, first, post(site, path, otherPayment))
			assert.False(t, seen[first.Body], "each has a provider key of its own")
			seen[first.Body] = true
		}
		_, err := once.Inspect(t.Context(), store, idempotency.RecordID("POST /two/:a/:b", "", "A", "ab", "c"))
		require.NoError(t, err)

		for path, other := range map[string]string{"/accounts/1/credit": "/accounts/2/credit", "/files/a": "/files/a/b"} {
			sameAnswer(t, post(site, path, payment), post(site, path+"?try=2", payment))
			post(site, other, payment).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
		}
	})
}

func TestARenamedRouteKeepsItsRecords(t *testing.T) {
	r := testkit.Embedded(t)
	const former, renamed = "/v1/:shop/orders/:id/*rest", "/orders/:id/of/:shop/pay/*rest"
	const oldPath, newPath = "/v1/caf%C3%A9%25/orders/7/a%2Fb/c", "/orders/7/of/caf%c3%a9%25/pay/a%2fb/c"
	for name, guard := range map[string]func(...idempotency.Option) gin.HandlerFunc{
		"default": func(opts ...idempotency.Option) gin.HandlerFunc { return idempotency.New(r.Store.Store, user, opts...) },
		"with a scope": func(opts ...idempotency.Option) gin.HandlerFunc {
			return idempotency.New(r.Store.Store, user, append(opts, idempotency.WithScope("pay"))...)
		},
		"with a fingerprint": func(opts ...idempotency.Option) gin.HandlerFunc {
			return idempotency.New(r.Store.Store, user, append(opts, byOrder, idempotency.WithFingerprint(by.JSON("amount")))...)
		},
		"webhook": func(opts ...idempotency.Option) gin.HandlerFunc {
			return idempotency.Webhook(r.Store.Store, by.JSON("order"), opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			router, formerly := gin.New(), idempotency.Formerly("POST "+former)
			router.POST(former, guard(), providerKey)
			router.PUT(renamed, guard(formerly), providerKey)
			router.POST("/fewer/:id/*rest", guard(formerly), panics)
			router.POST("/more/:v/:shop/:id/*rest", guard(formerly), panics)
			site := testkit.Serve(t, router)
			put := func(path string) testkit.Response {
				return site.Do(http.MethodPut, path, payment, "X-User", "ann", "Idempotency-Key", "K")
			}

			first := post(site, oldPath, payment)
			sameAnswer(t, first, put(newPath))
			assert.False(t, put("/orders/8/of/x/pay/").Replayed())
			r.Client.FlushAll(t.Context())
			assert.Equal(t, first.Body, put(newPath).Body, "the provider key")
			for _, path := range []string{"/fewer/7/a", "/more/1/x/7/a"} {
				post(site, path, payment).Refused(t, http.StatusInternalServerError, middleware.Misconfigured)
			}
			r.Client.FlushAll(t.Context())
		})
	}
	assert.Contains(t, r.Log(), "the route lacks the parameter :shop")
	assert.Panics(t, func() { idempotency.New(r.Store.Store, user, idempotency.Formerly("/no/method")) })
}

func TestAByteOrderMarkDoesNotCount(t *testing.T) {
	const mark = "\ufeff"
	r := testkit.Embedded(t)
	binds := func(c *gin.Context) {
		if c.BindJSON(&struct{}{}) == nil {
			providerKey(c)
		}
	}
	site := chain(t, idempotency.New(r.Store.Store, user, byOrder), func(c *gin.Context) {
		body, _ := c.GetRawData()
		c.Request.Body = io.NopCloser(bytes.NewReader(bytes.TrimPrefix(body, []byte(mark))))
	}, binds)
	sameAnswer(t, site.send(mark+payment), site.pay())

	strict := serve(t, r.Store, binds)
	assert.Equal(t, http.StatusBadRequest, strict.send(mark+payment).Status)
	assert.Equal(t, http.StatusOK, strict.pay().Status)

	declines := serve(t, r.Store, answers(http.StatusPaymentRequired), idempotency.WithScope("declines"))
	sameAnswer(t, declines.send(mark+payment), declines.send(mark+payment))
}

func TestAKeysParametersDoNotCount(t *testing.T) {
	site := serve(t, testkit.Embedded(t).Store, answers(http.StatusOK))
	send := func(key string) testkit.Response {
		return site.Post("/pay", payment, "X-User", "ann", "Idempotency-Key", key)
	}
	first := send("k")
	for _, key := range []string{`"k";v=1`, `"k"; a; b="x\";,"; c=:AQ==:; d=?0`} {
		sameAnswer(t, first, send(key))
	}
	for _, key := range []string{`"k";`, `"k";v=1, "l"`, `"k";v="`} {
		send(key).Refused(t, http.StatusBadRequest, middleware.KeyInvalid)
	}
}
