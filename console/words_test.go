package console_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestWordsAreTrue(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	inSteps(d, "payout", noReply[receipt], nil)
	assert.NotRegexp(t, `\bjob\b|Retryable`, d.reads(recordAddress("payout"), "This work began"))

	require.Equal(t, http.StatusOK, d.decide("payout", object{"action": "settle", "step": "charge", "result": object{"id": "r", "cents": 300}}).Status)
	assert.Contains(t, inSteps(d, "payout", noReply[receipt], nil), "does not fit")
	assert.NotContains(t, d.reads("", "1 Need a person", "payout needs a person a step's result is unreadable"), "interrupted")

	inSteps(d, "refund", noReply[string], nil)
	require.NoError(t, once.Settle(t.Context(), d.Records, "refund", "by hand"))
	assert.NotContains(t, d.reads(recordAddress("refund"), "This work is done", "charge settled with the whole"), "in doubt")

	var hanging *once.Job[string, string]
	hanging = once.Define("export", func(context.Context, string) (string, error) {
		assert.NotContains(t, d.reads(recordAddress(hanging.RecordID("k")), "does not hang"), "is needed")
		return "", nil
	})
	_, err := hanging.Do(t.Context(), d.Records, "k", "")
	require.NoError(t, err)
}

func TestAnAnswerMustBeWellFormedXML(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	d.router.POST("/pay", idempotency.New(d.Records, by.Const("ann")), func(c *gin.Context) { c.Status(http.StatusBadGateway) })
	d.post("/pay", "k")
	settle := func(body string) string {
		return d.decide(idempotency.RecordID("POST /pay", "ann", "k"), object{"action": "settle", "status": 200, "content_type": "text/xml", "body": body}).Body
	}
	for _, body := range []string{"<ok>1</ok></response>", "<ok>1</ok><ok>2</ok>", "<ok>1</ok>2", "1<ok/>", "<ok>1", "<a><b></a></b>", "<!-- none -->", ""} {
		assert.Contains(t, settle(body), "This is not XML", body)
	}
	assert.Contains(t, settle("<?xml version=\"1.0\" encoding=\"GBK\"?>\n<!-- by hand -->\n<r><ok><![CDATA[1]]></ok></r>\n"), `"done"`)
}
