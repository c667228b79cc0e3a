package console_test

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func findAfterARestart(d *desk) {
	application := func(store once.Store) *gin.Engine {
		r, ann, paid := mount(gin.New(), store), by.Const("ann"), func(c *gin.Context) { c.String(http.StatusCreated, "paid") }
		r.POST("/orders/:id/pay", idempotency.New(store, ann), paid)
		r.POST("/v2/refunds/:id", idempotency.New(store, ann, idempotency.Formerly("POST /v1/refund/:id")), paid)
		r.POST("/transfers", idempotency.New(store, ann, idempotency.WithScope("money")), paid)
		r.POST("/v2/hooks/:bank", idempotency.Webhook(store, by.Header("Idempotency-Key"), idempotency.Formerly("POST /hook/:bank")), paid)
		return r
	}
	before, after := testkit.Serve(d.t, application(d.Records)), testkit.Serve(d.t, application(d.open("").Records))
	search := func(site testkit.Site, path, caller string) string {
		return site.Post("/ops/find", `{"route":"POST `+path+`","caller":"`+caller+`","key":"key of `+path+`"}`).Body
	}
	for path, caller := range map[string]string{"/orders/55/pay": "ann", "/v2/refunds/7": "ann", "/transfers": "ann", "/v2/hooks/acme": ""} {
		require.Equal(d.t, "paid", before.Post(path, "", "Idempotency-Key", "key of "+path).Body)
		assert.Contains(d.t, search(after, path, caller), `"state":"done"`, path)
	}
	assert.Contains(d.t, search(after, "/orders/55/pay", "bob"), "The caller must be the very value")

	hidden := testkit.Serve(d.t, http.MaxBytesHandler(application(d.open("").Records), 1<<20)) // its router cannot be asked
	assert.Contains(d.t, search(hidden, "/orders/55/pay", "ann"), "This server knows no such route")
}

func findByAnOrderNumber(d *desk) {
	_, err := once.Define("invoice", noInput(nil)).Do(d.t.Context(), d.Records, "A-1", "")
	require.NoError(d.t, err)
	for _, search := range []string{`{"key":"A-1"}`, `{"id":"A-1"}`} {
		assert.Contains(d.t, d.site.Post("/ops/find", search).Body, `"key":"job:invoice:A-1"`, "no worker runs here, and no such job is due")
	}
	assert.NotContains(d.t, d.reads("?note=A-1", "this has that key", "invoice A-1 done"), "0 of 0")

	assert.Regexp(d.t, "Only the jobs named .*invoice.* were searched.* give its route, caller and key", d.site.Post("/ops/find", `{"key":"A-2"}`).Body)
	assert.Contains(d.t, d.site.Post("/ops/find", `{"job":"invioce","key":"A-1"}`).Body, "knows no job named")
	d.reads("?note=k-1", "A request's key is not stored", "Find takes")
}
