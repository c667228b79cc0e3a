package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func TestASealedAnswerIsKeptAndCannotBeSettled(t *testing.T) {
	r := testkit.Embedded(t)
	router := mount(gin.New(), r.Records)
	router.POST("/pay", idempotency.New(r.Records, by.Const("ann")), func(c *gin.Context) { c.String(http.StatusCreated, "paid") })
	site := testkit.Serve(t, router)
	site.Post("/pay", "", "Idempotency-Key", "7")

	body := page(site, http.MethodGet, "/ops/record?id="+idempotency.RecordID("POST /pay", "ann", "7"), nil).Body
	assert.Contains(t, body, "Only a retry of the request can open it")
	assert.NotRegexp(t, `not kept|id="settle"|\x{fffd}`, body)
}

func TestAPageSaysWhatItCannotOpen(t *testing.T) {
	r := testkit.Embedded(t, redis.WithSecret([]byte(strings.Repeat("a", 32))))
	fail(t, r.Records, "k")
	stored := r.Get("ginonce:record:k")
	assert.Equal(t, "<i>k", get[record](t, testkit.Serve(t, mount(gin.New(), r.Records)), "/ops/record?id=k").Failure)

	site := testkit.Serve(t, mount(gin.New(), testkit.Open(t, r.URL).Records))
	for _, path := range []string{"/ops/", "/ops/record?id=k"} {
		body := page(site, http.MethodGet, path, nil).Body
		assert.Contains(t, body, "sealed under a secret that this server lacks")
		assert.NotRegexp(t, `id="settle"|id="forget"|\x{fffd}`, body)
	}
	form := url.Values{"action": {"forget"}, "revision": {get[record](t, site, "/ops/record?id=k").Revision}, "confirm": {""}}
	assert.Equal(t, http.StatusUnprocessableEntity, page(site, http.MethodPost, "/ops/change?id=k", form).Status)
	assert.Equal(t, stored, r.Get("ginonce:record:k"))
}
