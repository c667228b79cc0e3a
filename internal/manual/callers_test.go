package manual_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

type claims struct{ Subject, TokenID string }

func callers(r *gin.Engine, store once.Store, auth, session, pay gin.HandlerFunc) {
	subject := by.Func(func(c *gin.Context) (string, error) {
		return c.MustGet("claims").(*claims).Subject, nil // not the whole token, which changes when it is renewed
	})
	r.POST("/payments", auth, idempotency.New(store, subject), pay)

	// The page that shows the form puts rand.Text() in a hidden field, and session sets a random cookie.
	guest := by.Func(func(c *gin.Context) (string, error) { return c.Cookie("session") })
	r.POST("/donate", session, idempotency.New(store, guest, idempotency.WithKey(by.Form("form_id")), idempotency.WithWait(10*time.Second)), pay)

	r.POST("/v2/orders/:id/payment", auth, idempotency.New(store, subject, idempotency.Formerly("POST /v1/orders/:id/pay")), pay)
}

func TestTheRecipesForCallers(t *testing.T) {
	r := gin.New()
	callers(r, testkit.Embedded(t).Store.Store, func(c *gin.Context) { c.Set("claims", &claims{c.GetHeader("X-User"), rand.Text()}) }, nil, send)
	site := testkit.Serve(t, r)
	for _, path := range []string{"/payments", "/donate", "/v2/orders/1/payment"} {
		for i, who := range []string{"ann", "bob", "ann"} {
			answer := site.Post(path, "form_id=1", "X-User", who, "Cookie", "session="+who, "Idempotency-Key", "K", "Content-Type", binding.MIMEPOSTForm)
			assert.Equal(t, []any{202, i == 2}, []any{answer.Status, answer.Replayed()}, path)
		}
	}
}

// postOnce sends one operation until the server has decided on it, or ctx ends.
func postOnce(ctx context.Context, client *http.Client, url string, body []byte) (status int, answer []byte, err error) {
	key := rand.Text() // one for all the tries
	for {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return 0, nil, err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Idempotency-Key", key)
		response, err := client.Do(request)
		if err == nil {
			answer, err = io.ReadAll(response.Body)
			status, _ = response.StatusCode, response.Body.Close()
		}
		var refusal struct{ Code string }
		_ = json.Unmarshal(answer, &refusal) // other answers have no code
		undecided := status >= 500 && refusal.Code != "response_not_kept" || status == 408 || refusal.Code == "in_progress"
		if err == nil && !undecided {
			return status, answer, nil
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return 0, nil, errors.Join(err, ctx.Err()) // it may have happened
		}
	}
}

func TestTheClientRecipeOutlastsItsOwnTimeout(t *testing.T) {
	t.Parallel()
	r, router, gate := testkit.Embedded(t), gin.New(), testkit.NewGate(t)
	router.POST("/", idempotency.New(r.Store.Store, by.Const("ann")), func(c *gin.Context) {
		gate.Pass()
		c.String(http.StatusCreated, "paid")
	})
	site := testkit.Serve(t, router)
	site.Client().Timeout = 500 * time.Millisecond
	go func() {
		r.AwaitEvent(t, event.KindIdempotency, "in_progress")
		gate.Open()
	}()
	status, answer, err := postOnce(t.Context(), site.Client(), site.URL, []byte("{}"))
	require.NoError(t, err)
	assert.Equal(t, []any{201, "paid"}, []any{status, string(answer)})
	assert.Subset(t, r.Outcomes(event.KindIdempotency), []string{"in_progress", "ran"})
}
