package console_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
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

func TestAStepThatWasToldToWaitHasNotFailed(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	pending := once.RetryAfter(time.Hour, errors.New("the bank has not decided"))
	answer := pending
	job := once.Define("pay", func(ctx context.Context, _ string) (string, error) {
		if _, err := once.Step(ctx, "reserve", func(context.Context) (int, error) { return 1, nil }, once.NoUndo()); err != nil {
			return "", err
		}
		return once.Step(ctx, "paid", func(context.Context) (string, error) { return "", answer }, once.ReadOnly())
	})
	id := job.RecordID("k")
	for _, c := range []struct {
		answer error
		badge  string
	}{{pending, "paid waiting"}, {errClosed, "paid failed Provider"}, {pending, "paid waiting"}} {
		answer = c.answer
		_, err := job.Do(t.Context(), d.Records, "k", "")
		require.ErrorIs(t, err, once.ErrInProgress)
		d.reads(recordAddress(id), c.badge)
		require.Equal(t, http.StatusOK, d.decide(id, object{"action": "retry"}).Status)
		d.reads(recordAddress(id), c.badge)
	}

	require.NoError(t, once.Cancel(t.Context(), d.Records, id))
	d.reads(recordAddress(id), "cancelled by the application", "is not yet undone", "paid no longer awaited")
	_, err := job.Do(t.Context(), d.Records, "k", "")
	require.ErrorIs(t, err, once.ErrAborted)
	d.reads(recordAddress(id), "for lack of an undo: reserve.", "paid no longer awaited")
}

func TestAnEndedRunSaysIfAStartWouldBeDropped(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	digest, reindex := once.Define("digest", noInput(nil), once.Unique(time.Hour)), once.Define("reindex", noInput(nil), once.Latest())
	require.NoError(t, errors.Join(digest.Start(t.Context(), d.Records, "k", ""), reindex.Start(t.Context(), d.Records, "k", "")))
	stopped := testkit.Go(func() error { return once.Work(t.Context(), d.Records, digest, reindex) })
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	redistest.Await(t, "both have run", func() bool {
		return d.inspect(digest.RecordID("k")).State == once.Done && d.inspect(reindex.RecordID("k")).State == once.Done
	})

	ends := get[struct {
		Job struct {
			CooldownEnds time.Time `json:"cooldown_ends"`
		}
	}](t, d.site, "/ops/"+recordAddress(digest.RecordID("k"))).Job.CooldownEnds
	assert.WithinDuration(t, time.Now().Add(time.Hour), ends, time.Minute)
	d.reads(recordAddress(digest.RecordID("k")), "Until "+ends.Format(time.DateTime), "a start is dropped")
	assert.NotContains(t, d.reads(recordAddress(reindex.RecordID("k")), "A later start runs the job again"), "cooldown")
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
