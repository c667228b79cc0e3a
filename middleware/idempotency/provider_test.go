package idempotency_test

import (
	"context"
	"crypto/rand"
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

// bank replays its first answer to a key, declines included.
type bank struct {
	answers map[string]int
	funded  bool
	charges int
	keys    []string // in the order of their first use
}

func (b *bank) charge(key string) int {
	if b.answers[key] == 0 {
		b.answers[key], b.keys = http.StatusPaymentRequired, append(b.keys, key)
		if b.funded {
			b.answers[key], b.charges = http.StatusCreated, b.charges+1
		}
	}
	return b.answers[key]
}

// shop is a route whose handler charges, unless the header X-Do names a mishap.
type shop struct {
	*route
	bank
	id string
}

func newShop(t *testing.T, store once.Store, opts ...idempotency.Option) *shop {
	s := &shop{bank: bank{answers: map[string]int{}}}
	recovery := idempotency.WithRecover(func(c *gin.Context) {
		switch status := s.answers[idempotency.ProviderKey(c)]; {
		case status == 0 || c.GetHeader("X-Blind") != "":
			idempotency.RunAgain(c)
		case status == http.StatusPaymentRequired:
			idempotency.Reject(c)
			fallthrough
		default:
			c.String(status, "recovered")
		}
	})
	s.route = chain(t, idempotency.New(store, user, append(opts, recovery, idempotency.WithScope(rand.Text()))...), func(c *gin.Context) {
		s.id = idempotency.ID(c)
		switch c.GetHeader("X-Do") {
		case "not sent":
			idempotency.AllowRetry(c)
			c.Status(http.StatusServiceUnavailable)
		case "limited":
			c.Status(http.StatusTooManyRequests)
		case "invalid":
			c.Status(http.StatusBadRequest)
		case "lost reply":
			s.charge(idempotency.ProviderKey(c))
			c.Status(http.StatusBadGateway)
		case "sure":
			idempotency.Reject(c)
			fallthrough
		default:
			c.String(s.charge(idempotency.ProviderKey(c)), "charged")
		}
	})
	return s
}

func (s *shop) expect(t *testing.T, status int, body string, header ...string) {
	t.Helper()
	assert.Equal(t, status, s.send(body, header...).Status)
}

var byOrder = idempotency.WithKey(by.JSON("order"))

func TestACuredRejectionRunsUnderTheNextProviderKey(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		s := newShop(t, r.Records, byOrder)
		s.expect(t, 402, payment)
		s.expect(t, 402, payment)
		_, err := once.Inspect(t.Context(), r.Records, s.id)
		require.ErrorIs(t, err, once.ErrNotFound)
		s.expect(t, 503, payment, "X-Do", "not sent")
		s.expect(t, 429, payment, "X-Do", "limited")
		s.funded = true
		sameAnswer(t, s.pay(), s.pay())
		assert.Len(t, s.keys, 3)
		assert.Equal(t, 1, s.charges)
		assert.InDelta(t, 30*24, r.TTL("ginonce:record:"+s.id).Hours(), 0.1)

		require.NoError(t, once.Forget(t.Context(), r.Records, s.id))
		s.expect(t, 201, payment)
		assert.Len(t, s.keys, 3, "forgetting keeps the place")
	})
}

func TestAPayloadThatComesBackDoesNotMeetItsOldDecline(t *testing.T) {
	s := newShop(t, testkit.Embedded(t).Store.Store)
	sameAnswer(t, s.pay(), s.pay())
	s.expect(t, 402, otherPayment)
	s.funded = true
	s.expect(t, 201, payment)
}

func TestOnlyEvidenceEndsDoubt(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		for _, opts := range [][]idempotency.Option{nil, {byOrder}} {
			s := newShop(t, r.Records, opts...)
			s.funded = true
			s.expect(t, 502, payment, "X-Do", "lost reply")
			for mishap, status := range map[string]int{"invalid": 400, "not sent": 503, "limited": 429} {
				s.expect(t, status, payment, "X-Do", mishap, "X-Blind", "yes")
				found, err := once.Inspect(t.Context(), r.Records, s.id)
				require.NoError(t, err)
				assert.Equal(t, once.InDoubt, found.State, mishap)
			}
			s.expect(t, 422, otherPayment)
			assert.Equal(t, "recovered", s.pay().Body, "a rerun would charge again, if the bank has forgotten the key")
			assert.Equal(t, 1, s.charges)
		}
	})
}

func TestARefusalAfterDoubtIsHeldBackWithStepsOrATransaction(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		modes := map[string]idempotency.Option{"steps": idempotency.InSteps()}
		if r.Store.Store == nil {
			modes["transaction"] = idempotency.InTx()
		}
		for name, mode := range modes {
			scope, lookUps := idempotency.WithScope(name), 0
			serve(t, r.Store, panics, scope).pay()
			for _, status := range []int{http.StatusTooManyRequests, http.StatusBadRequest} {
				serve(t, r.Store, func(c *gin.Context) {
					_, _ = once.Step(c, "check", func(context.Context) (bool, error) { return true, nil }, once.ReadOnly())
					c.String(status, "no")
				}, scope, mode, idempotency.WithRecover(func(c *gin.Context) {
					lookUps++
					idempotency.RunAgain(c)
				})).pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
			}
			assert.Equal(t, 2, lookUps, name)
		}

		site := serve(t, r.Store, func(c *gin.Context) {
			_, _ = once.Step(c, "charge", func(context.Context) (bool, error) { return false, assert.AnError }, once.RerunOnFailure())
			c.String(http.StatusTooManyRequests, "later")
		}, idempotency.WithScope("a step in doubt"), idempotency.InSteps())
		site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	})
}

func TestRecoveryLearnsOfADecline(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		s := newShop(t, r.Records, byOrder)
		s.expect(t, 502, payment, "X-Do", "lost reply")
		declined := s.pay()
		assert.Equal(t, []any{402, "recovered"}, []any{declined.Status, declined.Body})
		s.funded = true
		s.expect(t, 201, payment)

		s = newShop(t, r.Records)
		s.expect(t, 502, payment, "X-Do", "lost reply")
		sameAnswer(t, s.pay(), s.pay())
		s.funded = true
		s.expect(t, 201, otherPayment)

		for name, recovery := range map[string]gin.HandlerFunc{
			"no answer": idempotency.Reject, "RunAgain too": func(c *gin.Context) { idempotency.Reject(c); idempotency.RunAgain(c) },
		} {
			site := serve(t, r.Store, panics, idempotency.WithScope(name), idempotency.WithRecover(recovery))
			site.pay()
			site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
			site.ran(t, 1)
		}
	})
}

func TestAWebhooksProviderKeyNeverMoves(t *testing.T) {
	keys, statuses := map[string]bool{}, []int{400, 502, 402, 200}
	next := func(c *gin.Context) {
		keys[idempotency.ProviderKey(c)] = true
		idempotency.Reject(c)
		c.Status(statuses[0])
		statuses = statuses[1:]
	}
	site := chain(t, idempotency.Webhook(testkit.Embedded(t).Store.Store, by.JSON("order"), idempotency.WithRecover(next)), next)
	for _, want := range statuses {
		assert.Equal(t, want, site.pay().Status)
	}
	assert.Len(t, keys, 1)
}

func TestTheHandlerMayVouchForADecline(t *testing.T) {
	s := newShop(t, testkit.Embedded(t).Records, byOrder)
	s.expect(t, 502, payment, "X-Do", "lost reply")
	s.funded = true
	s.expect(t, 402, payment, "X-Blind", "yes")
	s.expect(t, 402, payment, "X-Do", "sure", "X-Blind", "yes")
	s.expect(t, 201, payment)
}
