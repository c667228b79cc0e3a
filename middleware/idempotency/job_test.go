package idempotency_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// orders is a route whose job charges and ships. The query says what goes wrong, and the header X-Status what the handler answers.
type orders struct {
	testkit.Site
	job              *once.Job[string, string]
	charges, refunds atomic.Int32
	mended           atomic.Bool
}

func newOrders(t *testing.T, store once.Store, opts ...idempotency.Option) *orders {
	o := &orders{}
	o.job = once.Define("order", func(ctx context.Context, trouble string) (string, error) {
		if trouble == "early" && !o.mended.Load() {
			return "", assert.AnError
		}
		receipt, err := once.Step(ctx, "charge", func(context.Context) (string, error) { return "receipt " + strconv.Itoa(int(o.charges.Add(1))), nil },
			once.Undo(func(context.Context, string) error { o.refunds.Add(1); return nil }))
		switch {
		case trouble == "sold-out":
			return "", once.Abort(errors.New("sold out"))
		case trouble == "late" && !o.mended.Load():
			return "", assert.AnError
		}
		return receipt, err
	})
	r := gin.New()
	r.POST("/orders", idempotency.New(store, by.Const("ann"), append(opts, idempotency.InSteps())...), func(c *gin.Context) {
		receipt, err := o.job.Run(c, c.Query("trouble"))
		status, _ := strconv.Atoi(c.GetHeader("X-Status"))
		switch {
		case status != 0:
			c.String(status, "as asked")
		case errors.Is(err, once.ErrAborted):
			c.String(http.StatusConflict, "%v", err)
		case err != nil:
			c.String(http.StatusBadGateway, "%v", err)
		default:
			c.String(http.StatusCreated, "%s", receipt)
		}
	})
	o.Site = testkit.Serve(t, r)
	return o
}

func (o *orders) send(key, trouble string, header ...string) testkit.Response {
	return o.Post("/orders?trouble="+trouble, "", append(header, "Idempotency-Key", key)...)
}

func orderID(key string) string { return idempotency.RecordID("POST /orders", "ann", key) }

func TestAWorkerEndsTheJobOfAClientThatNeverReturns(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		o := newOrders(t, p.Records)
		assert.Equal(t, http.StatusBadGateway, o.send("k", "late").Status)
		o.mended.Store(true)
		ctx, stop := context.WithCancel(t.Context())
		stopped := testkit.Go(func() error { return once.Work(ctx, p.Records, o.job) })
		redistest.Await(t, "the job is done", func() bool {
			found, _ := once.Inspect(t.Context(), p.Records, orderID("k"))
			return found.State == once.Done
		})
		stop()
		require.NoError(t, testkit.Receive(t, stopped))
		assert.InDelta(t, 24, p.TTL("ginonce:record:"+orderID("k")).Hours(), 1, "the route's retention")

		o.send("k", "other").Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
		late, again := o.send("k", "late"), o.send("k", "late")
		assert.Equal(t, []any{"receipt 1", false, "receipt 1", true}, []any{late.Body, late.Replayed(), again.Body, again.Replayed()})
		assert.Equal(t, int32(1), o.charges.Load())
	})
}

func TestAnAnswerMustAgreeWithItsJob(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		o := newOrders(t, p.Records)
		for key, c := range map[string]struct{ trouble, status string }{
			"a success, not done": {"late", "201"}, "a success, aborted": {"sold-out", "201"},
			"a 4xx, half done": {"late", "400"}, "a 4xx, done": {"", "400"}, "a 429, half done": {"late", "429"},
		} {
			o.send(strconv.Quote(key), c.trouble, "X-Status", c.status).Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
		}
		assert.Equal(t, http.StatusCreated, o.send(`"a 4xx, done"`, "").Status)

		assert.Equal(t, http.StatusTooManyRequests, o.send("withdrawn", "early", "X-Status", "429").Status)
		found, err := once.Inspect(t.Context(), p.Records, orderID("withdrawn"))
		require.NoError(t, err)
		assert.Equal(t, []any{once.Aborted, "withdrawn"}, []any{found.State, found.History[len(found.History)-1].Event})
		require.NoError(t, once.Forget(t.Context(), p.Records, orderID("withdrawn")))
		_, err = once.Inspect(t.Context(), p.Records, orderID("withdrawn"))
		require.ErrorIs(t, err, once.ErrNotFound)
	})
}

func TestAfterAnAbortTheRoutesUsualRuleDecides(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		o := newOrders(t, p.Records)
		first, again := o.send("k", "sold-out"), o.send("k", "sold-out")
		assert.Equal(t, []any{409, 409, true}, []any{first.Status, again.Status, again.Replayed()})
		found, err := once.Inspect(t.Context(), p.Records, orderID("k"))
		require.NoError(t, err)
		assert.Equal(t, once.Aborted, found.State, "its history outlasts the job")
		require.NoError(t, once.Wake(t.Context(), p.Records, orderID("k")))
		assert.Equal(t, "receipt 2", o.send("k", "").Body)
		assert.Equal(t, int32(1), o.refunds.Load())
	})
}

func TestARequestRunsOneJobAndNoOtherSteps(t *testing.T) {
	t.Parallel()
	store, r := testkit.Embedded(t), gin.New()
	var runs atomic.Int32
	job := once.Define("count", func(context.Context, int) (int32, error) { return runs.Add(1), nil })
	run := func(c *gin.Context) error { _, err := job.Run(c, 1); return err }
	step := func(c *gin.Context) error {
		_, err := once.Step(c, "beside", func(context.Context) (int32, error) { return runs.Add(1), nil })
		return err
	}
	for path, c := range map[string]struct {
		first, second func(*gin.Context) error
		cause         string
	}{"/twice": {run, run, "only one"}, "/before": {step, run, "no steps outside"}, "/after": {run, step, "no steps outside"}} {
		r.POST(path, idempotency.New(store.Records, by.Const("ann"), idempotency.InSteps()), func(ctx *gin.Context) {
			assert.NoError(t, c.first(ctx))
			assert.ErrorContains(t, c.second(ctx), c.cause)
			ctx.String(http.StatusCreated, "ignored")
		})
	}
	r.POST("/optional", idempotency.New(store.Records, by.Const("ann"), idempotency.InSteps(), idempotency.Optional()), func(c *gin.Context) {
		assert.NoError(t, run(c))
	})
	site := testkit.Serve(t, r)
	for _, path := range []string{"/twice", "/before", "/after"} {
		site.Post(path, "", "Idempotency-Key", "k").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	}
	assert.Equal(t, http.StatusOK, site.Post("/optional", "").Status)
	assert.Equal(t, int32(4), runs.Load())
}
