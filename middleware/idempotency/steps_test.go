package idempotency_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/sqltest"
	"github.com/ginonce/ginonce/internal/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestWhatFollowsAStep(t *testing.T) {
	allowsRetry := func(c *gin.Context) { idempotency.AllowRetry(c); c.String(http.StatusServiceUnavailable, "later") }
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Place) {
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
