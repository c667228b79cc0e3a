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
		"waiting": {"It waits for a worker", true, false},
		"doubted": {"No worker gets past it", true, false},
		"undoing": {"is not yet undone", false, false},
		"aborted": {"its undos have run", false, true},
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
