package idempotency_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestWhatFollowsAStep(t *testing.T) {
	allowsRetry := func(c *gin.Context) { idempotency.AllowRetry(c); c.String(http.StatusServiceUnavailable, "later") }
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		for name, row := range map[string]struct {
			stepErr error
			then    gin.HandlerFunc
			opts    []idempotency.Option
			// The statuses of the first attempt, of another payload, and of a retry whose handler succeeds.
			want [3]int
		}{
			"done":                   {nil, answers(201), nil, [3]int{201, 422, 201}},
			"a failure":              {nil, answers(502), nil, [3]int{502, 422, 200}},
			"a panic":                {nil, func(c *gin.Context) { answers(201)(c); panic("no") }, nil, [3]int{500, 422, 200}},
			"AllowRetry":             {nil, allowsRetry, nil, [3]int{503, 422, 200}},
			"not started":            {nil, answers(429), nil, [3]int{429, 422, 200}},
			"rejected":               {nil, answers(402), nil, [3]int{402, 422, 402}},
			"rejected, with a key":   {nil, answers(402), []idempotency.Option{byOrder}, [3]int{402, 422, 200}},
			"declined, and rejected": {once.Retryable(assert.AnError), answers(402), nil, [3]int{402, 200, 422}},
			"doubt, and done":        {assert.AnError, answers(201), nil, [3]int{500, 422, 500}},
			"doubt, and silence":     {assert.AnError, func(*gin.Context) {}, nil, [3]int{500, 422, 500}},
			"doubt, and rejected":    {assert.AnError, answers(402), nil, [3]int{500, 422, 500}},
			"doubt, and not started": {assert.AnError, answers(429), nil, [3]int{500, 422, 500}},
			"doubt, and a failure":   {assert.AnError, answers(502), nil, [3]int{502, 422, 500}},
		} {
			effects, first := 0, true
			site := serve(t, r.Store, func(c *gin.Context) {
				_, _ = once.Step(c, "charge", func(ctx context.Context) (int, error) {
					assert.Equal(t, []string{once.ProviderKey(ctx), once.ProviderKey(ctx)}, []string{once.ProviderKey(c), idempotency.ProviderKey(c)})
					assert.Nil(t, ctx.Value(gin.ContextKey), "it does not keep c")
					effects++
					return 0, map[bool]error{true: row.stepErr}[first]
				})
				if first {
					first = false
					row.then(c)
				}
			}, append(row.opts, idempotency.InSteps(), idempotency.WithScope(rand.Text()))...)
			assert.Equal(t, row.want, [3]int{site.pay().Status, site.send(otherPayment).Status, site.pay().Status}, name)
			assert.Equal(t, 1+map[string]int{"declined, and rejected": 1}[name], effects, name)
		}
	})
}

func TestARefusalBeforeTheStepsCannotHideACharge(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		for name, opts := range map[string][]idempotency.Option{"by a header": nil, "by a field": {byOrder}} {
			stock, charges, mailIsDown, id := 1, 0, true, ""
			site := serve(t, r.Store, func(c *gin.Context) {
				if id = idempotency.ID(c); stock == 0 {
					c.String(http.StatusConflict, "sold out")
					return
				}
				_, _ = once.Step(c, "charge", func(context.Context) (int, error) { stock--; charges++; return 0, nil })
				c.String(map[bool]int{true: http.StatusBadGateway, false: http.StatusCreated}[mailIsDown], "charged")
			}, append(opts, idempotency.InSteps(), idempotency.WithScope(name))...)
			assert.Equal(t, http.StatusBadGateway, site.pay().Status)
			for range 2 {
				site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
			}
			found, err := once.Inspect(t.Context(), r.Records, id)
			assert.NoError(t, err)
			assert.Equal(t, once.Interrupted, found.State)
			assert.Contains(t, r.Log(), "skipped the finished step")

			stock, mailIsDown = 1, false
			assert.Equal(t, [2]int{http.StatusCreated, 1}, [2]int{site.pay().Status, charges})
		}
	})
}

func TestAStepHasTheValuesThatWereAddedToTheGinContext(t *testing.T) {
	type tenant struct{}
	sqltest.Each(t, "^SQLite$", func(t *testing.T, d sqltest.Database) {
		store := sqltest.Open(t, d.Connect(t, 4))
		for _, fallback := range []bool{false, true} {
			var kept context.Context
			router := gin.New()
			router.ContextWithFallback = fallback
			router.POST("/pay", idempotency.New(store.Records, user, idempotency.InSteps()), func(c *gin.Context) {
				cancellable, cancel := context.WithCancelCause(context.WithValue(c, tenant{}, "north"))
				defer cancel(nil)
				_, err := once.Step(cancellable, "a", func(ctx context.Context) (bool, error) {
					kept = ctx
					assert.Equal(t, "north", ctx.Value(tenant{}))
					assert.Nil(t, ctx.Value(gin.ContextKey), "it does not keep c")
					assert.Equal(t, idempotency.ProviderKey(c), once.ProviderKey(ctx))
					_, err := sqlstore.Tx(ctx).ExecContext(ctx, "SELECT 1")
					cancel(assert.AnError)
					<-ctx.Done()
					assert.Equal(t, assert.AnError, context.Cause(ctx))
					return true, err
				}, once.InTx())
				assert.NoError(t, err)
				c.String(http.StatusCreated, "paid")
			})
			assert.Equal(t, "paid", testkit.Serve(t, router).Post("/pay", "", "X-User", "ann", "Idempotency-Key", rand.Text()).Body)
			assert.Nil(t, kept.Value(tenant{}), "by now c may be another request's")
		}
	})
}

func TestWritesThatCommitApartAreNoRefusal(t *testing.T) {
	sqltest.Each(t, "^SQLite$", func(t *testing.T, d sqltest.Database) {
		records := runner.Of(sqltest.Open(t, d.Connect(t, 4)).Records)
		store := runner.NewHandle(leaking{records.Backend}, records.Reporter, "")
		for name, handler := range map[string]gin.HandlerFunc{
			"a refusal": answers(402), "a failure": answers(502), "rolled back early": func(c *gin.Context) { c.Status(http.StatusNotFound) },
		} {
			site := chain(t, func(c *gin.Context) { c.Next() }, idempotency.New(store, user, idempotency.InTx(), idempotency.WithScope(name)), handler)
			for range 2 {
				site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
			}
			site.ran(t, 1)
		}
	})
}

// leaking is a back end whose transactions cannot be rolled back whole.
type leaking struct{ record.Backend }

func (b leaking) Begin(ctx context.Context, claim record.Claim, isolation int) (record.Tx, error) {
	tx, err := b.Backend.(record.Transactor).Begin(ctx, claim, isolation)
	return leakingTx{tx}, err
}

type leakingTx struct{ record.Tx }

func (t leakingTx) Rollback() error { return errors.Join(t.Tx.Rollback(), record.ErrCommittedApart) }

func TestStepsInAWebhookAndInASkippedRequest(t *testing.T) {
	r, router, effects, statuses := testkit.Embedded(t), gin.New(), 0, []int{400, 502, 200, 200, 200}
	handler := func(c *gin.Context) {
		_, err := once.Step(c.Request.Context(), "book", func(context.Context) (int, error) { effects++; return 0, nil })
		assert.NoError(t, err)
		c.Status(statuses[0])
		statuses = statuses[1:]
	}
	router.POST("/hook", idempotency.Webhook(r.Records, by.Const("event"), idempotency.InSteps()), handler)
	router.POST("/pay", idempotency.New(r.Records, user, idempotency.Optional(), idempotency.InSteps()), handler)
	site := testkit.Serve(t, router)
	for _, want := range []int{400, 502, 200, 200} {
		assert.Equal(t, want, site.Post("/hook", "").Status)
	}
	assert.Equal(t, 1, effects)
	site.Post("/pay", "")
	site.Post("/pay", "")
	assert.Equal(t, 3, effects)
	assert.Len(t, r.Keys(), 1)
}

func TestANoteNeverRefusesARequest(t *testing.T) {
	r := testkit.Embedded(t)
	var id string
	site := serve(t, r.Store, func(c *gin.Context) {
		id = idempotency.ID(c)
		body, _ := c.GetRawData()
		c.String(http.StatusOK, "%d", len(body))
	}, idempotency.WithFingerprint(user), idempotency.WithMaxBody(1000), idempotency.WithNote("order", by.JSON("order")),
		idempotency.WithNote("missing", by.Value("unset")), idempotency.WithNote("long", by.Header("X-Long")))
	site.send(payment, "X-Long", strings.Repeat("é", 300)).Refused(t, http.StatusOK, middleware.Code(""))
	found, err := once.Inspect(t.Context(), r.Records, idempotency.RecordID("POST /pay", "ann", "K"))
	assert.NoError(t, err)
	assert.Equal(t, []any{id, "POST /pay", map[string]string{"order": "A", "long": strings.Repeat("é", 100)}}, []any{found.Key, found.Label, found.Notes})

	r.Client.FlushAll(t.Context())
	chunked := request(site.URL, strings.Repeat(" ", 5000))
	chunked.ContentLength = -1
	assert.Equal(t, "5000", testkit.Send(site.Client(), chunked).Body)
}
