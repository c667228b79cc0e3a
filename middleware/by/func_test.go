package by_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func failing(err error) by.Key {
	return by.Func(func(*gin.Context) (string, error) { return "", err })
}

func sendThrough(t *testing.T, guard gin.HandlerFunc) testkit.Response {
	r := gin.New()
	r.POST("/", guard, func(*gin.Context) { t.Error("the handler ran") })
	return testkit.Serve(t, r).Post("/", "{}", "Idempotency-Key", "K")
}

func TestAFunctionsErrorGoesOnlyToTheLog(t *testing.T) {
	key, ann := failing(errors.New("relation carts does not exist")), by.Const("ann")
	for name, guard := range map[string]func(*testkit.Store) gin.HandlerFunc{
		"a lock":   func(s *testkit.Store) gin.HandlerFunc { return dedup.New(s.Store, key) },
		"a caller": func(s *testkit.Store) gin.HandlerFunc { return idempotency.New(s.Records, key) },
		"an event": func(s *testkit.Store) gin.HandlerFunc { return idempotency.Webhook(s.Records, key) },
		"a key": func(s *testkit.Store) gin.HandlerFunc {
			return idempotency.New(s.Records, ann, idempotency.WithKey(key))
		},
		"a fingerprint": func(s *testkit.Store) gin.HandlerFunc {
			return idempotency.New(s.Records, ann, idempotency.WithFingerprint(key))
		},
		"joined and mapped": func(s *testkit.Store) gin.HandlerFunc { return dedup.New(s.Store, by.Fold(by.Join(ann, key))) },
	} {
		t.Run(name, func(t *testing.T) {
			store := testkit.Embedded(t).Store
			answer := sendThrough(t, guard(store))
			answer.Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
			assert.NotContains(t, answer.Body, "carts")
			assert.Contains(t, store.Log(), "relation carts does not exist")
		})
	}
}

func TestAFunctionBlamesTheRequestWithAProblem(t *testing.T) {
	store := testkit.Embedded(t).Store
	for want, c := range map[string]struct {
		err    error
		status int
		code   middleware.Code
	}{
		"no cart":           {&middleware.Problem{Detail: "no cart"}, 400, middleware.KeyInvalid},
		"no order":          {fmt.Errorf("secret: %w", &middleware.Problem{Status: 404, Code: "no_order", Detail: "no order"}), 404, "no_order"},
		"never a success":   {&middleware.Problem{Status: 200, Detail: "never a success"}, 400, middleware.KeyInvalid},
		"cookie is missing": {fmt.Errorf("secret: %w", http.ErrNoCookie), 400, middleware.KeyInvalid},
		"send it again":     {(*middleware.Problem)(nil), 503, middleware.StoreUnavailable},
	} {
		answer := sendThrough(t, dedup.New(store.Store, failing(c.err)))
		answer.Refused(t, c.status, c.code)
		assert.Contains(t, answer.Body, want)
		assert.NotContains(t, answer.Body, "secret")
	}
}
