package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// tells checks that a record's page has the texts in their order.
func (d *desk) tells(id string, texts ...string) {
	d.t.Helper()
	for i, text := range texts {
		texts[i] = regexp.QuoteMeta(text)
	}
	require.Regexp(d.t, strings.Join(texts, ".*"), d.reads(recordAddress(id)))
}

func storyOfAJob(d *desk) {
	const reason = `<script>"she rang"</script>`
	c := newCheckout(d)
	id := c.stuck("A-1", "charge", errNoReply)
	assert.Contains(d.t, d.decide(id, object{"action": "cancel", "reason": strings.Repeat("é", 201)}).Body, "A reason may have 400 bytes")
	require.Equal(d.t, http.StatusOK, d.decide(id, object{"action": "settle", "step": "charge", "result": "r-1", "reason": "the bank has it"}).Status)
	c.stuck("A-1", "ship", errClosed)
	require.Equal(d.t, http.StatusOK, d.site.Post("/ops/retry?name=checkout", `{"reason":"open again"}`).Status)
	require.Equal(d.t, http.StatusOK, d.decide(id, object{"action": "cancel", "reason": reason}).Status)
	c.work()
	c.await(id, once.Aborted, "A-1 undo charge", "A-1 undo reserve")

	d.tells(id, "checkout A-1 cancelled", "cancelled by ann root at 20", "Reason: "+reason, "Undone: charge, reserve.", "Not undone, for lack of an undo: notify.", "History", "The job was accepted", "The step reserve was done",
		"The step charge got no clear answer", "the bank did not answer", "ann root said that the step charge happened", "Reason: the bank has it",
		"The step ship failed, without an effect", "the warehouse is closed", "ann root had it tried at once", "Reason: open again",
		"ann root cancelled the job", "Reason: "+reason, "The undo of charge was done", "The undo of reserve was done", "The job ended: it is aborted", "charge undone", "Ended 20")
	assert.NotContains(d.t, page(d.site, http.MethodGet, "/ops/"+recordAddress(id), nil).Body, "<script")
	d.loggedDecisions(3, `reason="the bank has it"`)

	want := d.inspect(id).History
	for i, e := range want {
		want[i].At, want[i].Until = e.At.UTC(), e.Until.UTC()
	}
	assert.Equal(d.t, want, get[record](d.t, d.site, "/ops/"+recordAddress(id)).History)
}

func orderThatWasAbortedInItsRequest(d *desk) {
	done := func(context.Context) (int, error) { return 1, nil }
	job := once.Define("checkout", func(ctx context.Context, item string) (int, error) {
		if _, err := once.Step(ctx, "charge", done, once.Undo(func(context.Context, int) error { return nil })); err != nil || item != "lamp" {
			return 0, err
		}
		return 0, once.Abort(errors.New("the lamp is sold out"))
	})
	for path, opts := range map[string][]idempotency.Option{"/by-order": {idempotency.WithKey(by.Const("A-1"))}, "/by-header": nil} {
		d.router.POST(path, idempotency.New(d.Records, by.Const("ann"), append(opts, idempotency.InSteps())...), func(c *gin.Context) {
			_, err := job.Run(c, c.Query("item"))
			c.String(map[bool]int{true: http.StatusCreated, false: http.StatusGone}[err == nil], "answered")
		})
		require.Equal(d.t, http.StatusGone, d.post(path+"?item=lamp", "A-1").Status)
		id := idempotency.RecordID("POST "+path, "ann", "A-1")
		assert.Contains(d.t, d.site.Post("/ops/find", `{"route":"`+path+`","caller":"ann","key":"A-1"}`).Body, `"state":"aborted"`)
		d.tells(id, "POST "+path+" aborted", "the lamp is sold out", "The step charge was done", "The job gave up", "The undo of charge was done", "it is aborted")
		assert.NotContains(d.t, page(d.site, http.MethodGet, "/ops/"+recordAddress(id), nil).Body, `"state done"`)

		require.Equal(d.t, http.StatusCreated, d.post(path+"?item=book", "A-1").Status)
		d.tells(id, "POST "+path+" done", "Earlier under this key", "it is aborted", "the lamp is sold out", "The latest input or run", "it is done")
	}
}

func TestALongHistorySaysWhatItLacks(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	failures := 0
	job := once.Define("sync", func(context.Context, string) (string, error) {
		failures++
		return "", fmt.Errorf("failure <%d>", min(failures, 80))
	})
	for range 83 {
		_, _ = job.Do(t.Context(), d.Records, "k", "")
	}
	d.tells(job.RecordID("k"), "The job was accepted", "failure <1>", "18 entries", "were not kept", "failure <79>", "4 times, until", "failure <80>")
}

func TestAHistoryCostsNoRoundTrip(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	job := once.Define("checkout", func(ctx context.Context, _ string) (n int, err error) {
		for _, step := range []string{"reserve", "charge", "ship"} {
			n, err = once.Step(ctx, step, func(context.Context) (int, error) { return 1, nil }, once.NoUndo())
		}
		return n, err
	})
	var trips func() int
	for _, key := range []string{"loads the scripts", "k"} {
		trips = proxy.Count("ginonce:record:")
		_, err := job.Do(t.Context(), r.Records, key, "")
		require.NoError(t, err)
	}
	assert.Equal(t, 9, trips(), "two for each step, and three for the job")
	found, err := once.Inspect(t.Context(), r.Records, job.RecordID("k"))
	require.NoError(t, err)
	assert.Len(t, found.History, 5)
}

func TestARecordThatWasOnlyDecidedOnIsNotCalledDone(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	inSteps(d, "k", noReply[string], nil)
	require.Equal(t, http.StatusOK, d.decide("k", object{"action": "forget", "step": "charge"}).Status)
	inSteps(d, "k", func(context.Context) (string, error) { return "", errClosed }, nil)
	assert.Equal(t, http.StatusNotFound, d.site.Do(http.MethodGet, "/ops/record?id=k", "").Status)
}
