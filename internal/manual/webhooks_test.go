package manual_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func signedWebhook(r *gin.Engine, store once.Store, secret []byte, receive gin.HandlerFunc) {
	verify := func(c *gin.Context) {
		c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, 1<<20)
		var body []byte
		err := c.ShouldBindBodyWith(&body, binding.Plain) // keeps a copy, which the guard hands on
		mac := hmac.New(sha256.New, secret)
		mac.Write(body)
		signature, _ := hex.DecodeString(c.GetHeader("X-Signature"))
		if err != nil || !hmac.Equal(signature, mac.Sum(nil)) {
			c.AbortWithStatus(http.StatusUnauthorized)
		}
	}
	r.POST("/hooks/bank", verify, idempotency.Webhook(store, by.JSON("id")), receive)
}

func TestTheSignatureRecipe(t *testing.T) {
	r, secret := gin.New(), []byte("secret")
	signedWebhook(r, testkit.Embedded(t).Store.Store, secret, func(c *gin.Context) {
		body, _ := c.GetRawData()
		c.Data(http.StatusOK, "text/plain", body)
	})
	const event = `{"id":1}`
	site, mac := testkit.Serve(t, r), hmac.New(sha256.New, secret)
	mac.Write([]byte(event))
	assert.Equal(t, 401, site.Post("/hooks/bank", event, "X-Signature", "00").Status)
	for _, replayed := range []bool{false, true} {
		answer := site.Post("/hooks/bank", event, "X-Signature", hex.EncodeToString(mac.Sum(nil)))
		assert.Equal(t, []any{event, replayed}, []any{answer.Body, answer.Replayed()})
	}
}

type payment struct{ ID, Status, Refunded string }

func objectWebhook(r *gin.Engine, store once.Store, fetch func(context.Context, string) (payment, error), receive gin.HandlerFunc) {
	lookUp := func(c *gin.Context) {
		p, err := fetch(c.Request.Context(), c.PostForm("id"))
		if err != nil {
			c.AbortWithStatus(http.StatusBadGateway)
			return
		}
		c.Set("change", p.ID+" "+p.Status+" "+p.Refunded)
	}
	r.POST("/hooks/payments", lookUp, idempotency.Webhook(store, by.Value("change")), receive)
}

func TestTheRecipeForAWebhookWithoutAnEventID(t *testing.T) {
	r, now := gin.New(), payment{"tr_1", "paid", "0"}
	objectWebhook(r, testkit.Embedded(t).Store.Store, func(context.Context, string) (payment, error) { return now, nil }, send)
	site := testkit.Serve(t, r)
	for _, now.Refunded = range []string{"0", "5", "10"} {
		for _, replayed := range []bool{false, true} {
			assert.Equal(t, replayed, site.Post("/hooks/payments", "id=tr_1", "Content-Type", binding.MIMEPOSTForm).Replayed())
		}
	}
}

type trackedEvent struct{ ID string }

func batchWebhook(r *gin.Engine, store once.Store, consumer string, handle func(context.Context, trackedEvent) error) {
	r.POST("/hooks/batch", func(c *gin.Context) {
		var events []trackedEvent
		if c.BindJSON(&events) != nil {
			return
		}
		keys, byKey := make([]string, len(events)), map[string]trackedEvent{}
		for i, event := range events {
			keys[i] = consumer + ":" + event.ID
			byKey[keys[i]] = event
		}
		err := once.DoBatch(c.Request.Context(), store, keys, func(ctx context.Context, fresh []string) error {
			for _, key := range fresh {
				if err := handle(ctx, byKey[key]); err != nil {
					return err
				}
			}
			return nil
		}, once.RerunOnFailure(), once.WithRetention(30*24*time.Hour))
		if err != nil {
			c.Status(http.StatusServiceUnavailable) // the batch comes again, and what is done is skipped
		}
	})
}

func TestTheBatchRecipe(t *testing.T) {
	r, handled, failing := gin.New(), "", "d"
	batchWebhook(r, testkit.Embedded(t).Store.Store, "mailer", func(_ context.Context, e trackedEvent) error {
		if e.ID == failing {
			return assert.AnError
		}
		handled += e.ID
		return nil
	})
	assert.Equal(t, 200, post(r, "/hooks/batch", `[{"id":"a"},{"id":"b"},{"id":"a"}]`))
	const overlapping = `[{"id":"c"},{"id":"b"},{"id":"d"}]`
	assert.Equal(t, 503, post(r, "/hooks/batch", overlapping))
	failing = ""
	assert.Equal(t, 200, post(r, "/hooks/batch", overlapping))
	assert.Equal(t, "abccd", handled, "only what a failed batch has handled is repeated")
}

func TestTwoConsumersOfOneEventBothRun(t *testing.T) {
	store := testkit.Embedded(t).Store.Store
	var ran []string
	for _, consumer := range []string{"mailer", "ledger", "mailer"} {
		r := gin.New()
		batchWebhook(r, store, consumer, func(context.Context, trackedEvent) error {
			ran = append(ran, consumer)
			return nil
		})
		assert.Equal(t, 200, post(r, "/hooks/batch", `[{"id":"a"}]`))
	}
	assert.Equal(t, []string{"mailer", "ledger"}, ran)
}

func wordedWebhook(r *gin.Engine, store once.Store, verify, receive gin.HandlerFunc) {
	saysSuccess := func(_ *gin.Context, status int, body []byte) middleware.Verdict {
		if status == http.StatusOK && string(body) == "success" {
			return middleware.Done
		}
		return middleware.InDoubt
	}
	r.POST("/hooks/wallet", verify, idempotency.Webhook(store, by.Form("notify_id"), idempotency.WithVerdict(saysSuccess)), receive)
}

func TestTheRecipeForFailInA200(t *testing.T) {
	r, words := gin.New(), []string{"fail", "success", "too often"}
	wordedWebhook(r, testkit.Embedded(t).Store.Store, nil, func(c *gin.Context) {
		c.String(http.StatusOK, words[0])
		words = words[1:]
	})
	site := testkit.Serve(t, r)
	for _, want := range []string{"fail", "success", "success"} {
		assert.Equal(t, want, site.Post("/hooks/wallet", "notify_id=1", "Content-Type", binding.MIMEPOSTForm).Body)
	}
}
