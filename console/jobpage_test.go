package console_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestAJobsPageOffersOnlyWhatCanBeDone(t *testing.T) {
	r := testkit.Embedded(t)
	site := testkit.Serve(t, mount(gin.New(), r.Records))
	job := once.Define("checkout", func(ctx context.Context, fate string) (string, error) {
		failures := map[string]error{"reserve doubted": errors.New("no reply"), "release undoing": once.Retryable(errors.New("away"))}
		_, err := once.Step(ctx, "reserve", func(context.Context) (int, error) { return 1, failures["reserve "+fate] },
			once.Undo(func(context.Context, int) error { return failures["release "+fate] }))
		if fate == "undoing" || fate == "aborted" {
			err = once.Abort(errors.New("sold out"))
		}
		return "receipt", err
	})
	for fate, want := range map[string]struct {
		text           string
		settle, forget bool
	}{
		"waiting": {"has not begun", true, false},
		"doubted": {"No worker gets past it", true, false},
		"undoing": {"is not yet undone", false, false},
		"aborted": {"Undone: <b><bdi>reserve", false, true},
		"done":    {"A retry gets its stored result", false, true},
	} {
		require.NoError(t, job.Start(t.Context(), r.Records, fate, fate))
		if fate != "waiting" {
			_, _ = job.Do(t.Context(), r.Records, fate, fate)
		}
		query := "?id=" + job.RecordID(fate)
		body := page(site, http.MethodGet, "/ops/record"+query, nil).Body
		assert.Contains(t, body, want.text)
		assert.Contains(t, body, "</html>")
		has := func(text string) bool { return strings.Contains(body, text) }
		assert.Equal(t, []bool{want.settle, want.forget, want.forget}, []bool{has(`id="settle"`), has(`id="forget"`), has("a retry is new work")}, fate)

		form := url.Values{"action": {"forget"}, "revision": {get[record](t, site, "/ops/record"+query).Revision}}
		assert.Equal(t, want.forget, page(site, http.MethodPost, "/ops/change"+query, form).Status == http.StatusOK, fate)
	}
	listed := get[struct{ Records []record }](t, site, "/ops/").Records
	require.Len(t, listed, 1)
	assert.Equal(t, job.RecordID("doubted"), listed[0].Key)
}

func jobsAsJSON(d *desk) {
	t, r, site, c := d.t, d.Store, d.site, newCheckout(d)
	one, cancelled, doubted := c.stuck("A-1", "ship", errClosed), c.stuck("A-2", "ship", errClosed), c.stuck("A-3", "ship", errNoReply)
	c.stuck("A-4", "ship", errClosed)
	require.NoError(t, c.job.Start(t.Context(), r.Records, "A-5", strings.Repeat("large", 20_000)))
	assert.Contains(t, site.Do(http.MethodGet, "/ops/jobs", "").Body, `{"name":"checkout","due":1,"running":0,"failing":3,"needs_person":1,`)
	assert.Len(t, get[struct{ Jobs []record }](t, site, "/ops/jobs?name=checkout&condition=failing").Jobs, 3)
	assert.Equal(t, "A-1", get[struct{ Input string }](t, site, "/ops/input?id="+one).Input)
	assert.Regexp(t, `"actions":\["settle","cancel","retry"\],"latest_failure":"the warehouse is closed","job":{"name":"checkout","key":"A-1","condition":"failing","failures":1,"next_attempt":"2`,
		site.Post("/ops/find", `{"job":"checkout","key":"A-1"}`).Body)

	decide := func(id, action string) string {
		return site.Post("/ops/change?id="+id, `{"action":"`+action+`","revision":"`+get[record](t, site, "/ops/record?id="+id).Revision+`"}`).Body
	}
	assert.Contains(t, decide(doubted, "cancel"), "has neither Undo nor NoUndo")
	assert.Contains(t, decide(doubted, "retry"), "a step is in doubt")
	assert.JSONEq(t, `{"done":"cancel"}`, decide(cancelled, "cancel"))
	assert.JSONEq(t, `{"done":"retry"}`, decide(one, "retry"))
	assert.JSONEq(t, `{"done":"retry","jobs":1,"more":false}`, site.Post("/ops/retry?name=checkout", "").Body)
	assert.Equal(t, 3, r.Logged("an operator changed a record"))
}
