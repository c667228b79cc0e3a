package record_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

// entry is what a release stored, the call that leads to it, and what that call must get.
// The fixtures are frozen: a change that breaks one breaks users' data.
type entry struct {
	About string `json:"about"`
	Key   string `json:"key"`
	Value string `json:"value"`
	Bytes []byte `json:"value_base64,omitempty"` // in place of Value
	TTL   int64  `json:"ttl_ms"`

	Job         string `json:"job,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	InSteps     bool   `json:"in_steps,omitempty"`

	Target string   `json:"target,omitempty"`
	Header []string `json:"header,omitempty"`
	Body   string   `json:"body,omitempty"`

	Want string `json:"want"`
}

// application is the program whose data the fixtures are.
func application(store *redis.Store, handler gin.HandlerFunc) http.Handler {
	router, user := gin.New(), by.Header("X-User")
	router.Use(gin.RecoveryWithWriter(nil), func(c *gin.Context) { c.Header("Vary", "Outer") })
	router.POST("/transfers/:account", idempotency.New(store, user), handler)
	router.POST("/payments", idempotency.New(store, user, idempotency.WithScope("payments"),
		idempotency.WithKey(by.JSON("shop"), by.JSON("order.id")), idempotency.WithFingerprint(by.JSON("amount"), by.JSON("order")),
		idempotency.WithRecover(func(c *gin.Context) { c.String(http.StatusOK, idempotency.ProviderKey(c)) })), handler)
	router.POST("/hooks", idempotency.Webhook(store, by.Form("event")), handler)
	router.POST("/hooks/:name", idempotency.Webhook(store, by.XML("event")), handler)
	router.POST("/v2/credit/:account", idempotency.New(store, user, idempotency.Formerly("POST /accounts/:account/credit"),
		idempotency.WithKey(by.JSON("order")), idempotency.WithFingerprint(by.JSON("amount"))), func(c *gin.Context) {
		c.String(http.StatusOK, idempotency.ProviderKey(c))
	})
	router.POST("/emails", dedup.New(store, by.Fold(by.JSON("to")), dedup.WithCooldown(time.Hour)), handler)
	return router
}

var errOverLimit = errors.New("over the limit")

// checkOut shows what each step had stored, or else the provider key under which it runs.
func checkOut(ctx context.Context) (seen []string, err error) {
	for _, name := range []string{"order", "charge", "email"} {
		result, err := once.Step(ctx, name, func(ctx context.Context) (string, error) { return once.ProviderKey(ctx), nil })
		if err != nil && strings.Contains(err.Error(), "once.Formerly") {
			return nil, fmt.Errorf("%s counts as new", name)
		}
		if errors.Is(err, once.ErrOutcomeUnknown) {
			return nil, err
		}
		if errors.Is(err, errOverLimit) {
			result = "is over the limit:"
		}
		seen = append(seen, fmt.Sprint(name, " ", result, " ", err))
	}
	return seen, nil
}

func (e entry) call(t *testing.T, store *redis.Store, site testkit.Site, job func(context.Context) (map[string]int64, error)) string {
	if e.InSteps {
		return fmt.Sprint(once.Do(t.Context(), store, e.Job, checkOut, once.InSteps()))
	}
	if e.Job != "" {
		var opts []once.Option
		if e.Fingerprint != "" {
			opts = append(opts, once.WithFingerprint(e.Fingerprint))
		}
		result, err := once.Do(t.Context(), store, e.Job, job, opts...)
		switch {
		case errors.Is(err, once.ErrInProgress):
			return "in progress"
		case errors.Is(err, once.ErrOutcomeUnknown):
			found, err := once.Inspect(t.Context(), store, e.Job)
			return fmt.Sprint("unknown after ", found.Attempts, " on ", found.Host, ": ", found.Failure, err)
		}
		return fmt.Sprint(result, err)
	}
	answer := site.Post(e.Target, e.Body, append([]string{"X-User", "ann"}, e.Header...)...)
	if code := answer.Problem().Code; code != "" {
		return fmt.Sprint(answer.Status, " ", code)
	}
	text := fmt.Sprint(answer.Status, " ", answer.Header["Location"], answer.Header["Vary"], " ", answer.Body)
	if answer.Trailer != nil {
		text += fmt.Sprint(" ", answer.Trailer)
	}
	return text
}

func TestVersion1StillOpens(t *testing.T) { opens(t, "testdata/v1.json") }

func TestVersion2StillOpens(t *testing.T) { opens(t, "testdata/v2.json") }

func TestTheLaterFieldsOfVersion2StillOpen(t *testing.T) { opens(t, "testdata/v2-deploys.json") }

func TestSealedAnswersStillOpen(t *testing.T) { opens(t, "testdata/v2-sealed.json") }

// fixtureSecrets are those of the fixtures of formats 4 and 5.
var fixtureSecrets = redis.WithSecret([]byte("the current secret of the fixtures"), []byte("an older secret of the same fixtures"))

func TestVersion4StillOpens(t *testing.T) { opens(t, "testdata/v4.json", fixtureSecrets) }

func readFixture[T any](t *testing.T, fixture string) (entries []T) {
	data, err := os.ReadFile(fixture)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &entries))
	require.NotEmpty(t, entries)
	return entries
}

func opens(t *testing.T, fixture string, opts ...redis.Option) {
	entries := readFixture[entry](t, fixture)
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		r.Store = testkit.Open(t, r.URL, opts...)
		site := testkit.Serve(t, application(r.Store.Store, func(c *gin.Context) { c.String(http.StatusTeapot, "it ran") }))
		for _, e := range entries {
			r.Client.FlushAll(t.Context())
			r.Client.Set(t.Context(), e.Key, e.Value+string(e.Bytes), time.Duration(e.TTL)*time.Millisecond)
			got := e.call(t, r.Store.Store, site, func(context.Context) (map[string]int64, error) { return nil, once.Retryable(errors.New("it ran")) })
			assert.Equal(t, e.Want, got, e.About)
		}
	})
}

// storedJob is a job's record and its entry among the due, and what must come of them.
type storedJob struct {
	About string   `json:"about"`
	ID    string   `json:"id"`
	Value string   `json:"value"`
	Bytes []byte   `json:"value_base64,omitempty"` // in place of Value
	TTL   int64    `json:"ttl_ms"`
	Due   []string `json:"due"`

	State   once.State        `json:"state"`
	Effects []string          `json:"effects"` // that a worker still has, with their provider keys
	Answers map[string]string `json:"answers"` // to later calls, by their card
}

var errNoFunds = errors.New("no funds")

// storedCheckout is the job whose data the fixture of format 3 is, and a call of it. Only the card "good" pays.
func storedCheckout(t *testing.T, store *redis.Store, effect func(context.Context, string) error) (*once.Job[string, string], func(id, card string) string) {
	job := once.Define("checkout", func(ctx context.Context, card string) (string, error) {
		_, err := once.Step(ctx, "reserve", func(ctx context.Context) (string, error) { return "shelf 7", effect(ctx, "reserve") },
			once.Undo(func(ctx context.Context, shelf string) error { return effect(ctx, "release "+shelf) }))
		if err != nil {
			return "", err
		}
		if card != "good" {
			return "", once.Abort(fmt.Errorf("the card %s: %w", card, errNoFunds))
		}
		return once.Step(ctx, "charge", func(ctx context.Context) (string, error) { return "receipt", effect(ctx, "charge") }, once.RerunOnFailure(), once.NoUndo())
	})
	word := func(result string, err error) string {
		return fmt.Sprint(result, " ", err, " ", errors.Is(err, errNoFunds))
	}
	router := gin.New()
	router.POST("/orders/:card", idempotency.New(store, by.Const("ann"), idempotency.InSteps()), func(c *gin.Context) {
		result, err := job.Run(c, c.Param("card"))
		c.String(map[bool]int{true: http.StatusCreated, false: http.StatusBadGateway}[err == nil], word(result, err))
	})
	site := testkit.Serve(t, router)
	return job, func(id, card string) string {
		if strings.HasPrefix(id, "http:") {
			return site.Post("/orders/"+card, "", "Idempotency-Key", "7").Body
		}
		return word(job.Do(t.Context(), store, "7", card))
	}
}

func (e storedJob) load(t *testing.T, r *testkit.Redis) {
	require.NoError(t, r.Client.FlushAll(t.Context()).Err())
	require.NoError(t, r.Client.Set(t.Context(), "ginonce:record:"+e.ID, e.Value+string(e.Bytes), time.Duration(e.TTL)*time.Millisecond).Err())
	for _, member := range e.Due {
		require.NoError(t, r.Client.ZAdd(t.Context(), "ginonce:due", goredis.Z{Member: member}).Err())
	}
}

func TestVersion3StillOpens(t *testing.T) { jobsOpen(t, "testdata/v3.json") }

func TestVersion5StillOpens(t *testing.T) { jobsOpen(t, "testdata/v5.json", fixtureSecrets) }

func jobsOpen(t *testing.T, fixture string, opts ...redis.Option) {
	entries := readFixture[storedJob](t, fixture)
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		r.Store = testkit.Open(t, r.URL, opts...)
		for _, e := range entries {
			var effects []string
			job, call := storedCheckout(t, r.Store.Store, func(ctx context.Context, name string) error {
				effects = append(effects, name+" "+once.ProviderKey(ctx))
				return nil
			})
			e.load(t, r)
			found, err := once.Inspect(t.Context(), r.Records, e.ID)
			require.NoError(t, err, e.About)
			if e.State == once.Interrupted && found.Attempts == 0 { // the fixtures are older than that word
				e.State = once.Waiting
			}
			assert.Equal(t, e.State, found.State, e.About)

			ctx, stop := context.WithCancel(t.Context())
			worker := testkit.Go(func() error { return once.Work(ctx, r.Records, job) })
			redistest.Await(t, "no entry is left of "+e.About, func() bool { return r.Client.Exists(ctx, "ginonce:due").Val() == 0 })
			stop()
			require.NoError(t, testkit.Receive(t, worker))
			for card, want := range e.Answers {
				assert.Equal(t, want, call(e.ID, card), e.About)
			}
			assert.Equal(t, e.Effects, effects, e.About)
		}
	})
}

func TestWhatIsStoredForOperatorsStillOpens(t *testing.T) {
	type stored struct{ About, Value, Want string }
	for _, e := range readFixture[stored](t, "testdata/v2-operators.json") {
		r, err := format.Codec{}.Decode("k", e.Value)
		require.NoError(t, err, e.About)
		got := fmt.Sprint(r.Returns, r.Retention, " ", r.LastFailure, " ", r.Decision)
		for _, step := range r.Steps {
			got += fmt.Sprint(" ", step.Returns, step.Host)
		}
		assert.Equal(t, e.Want, got, e.About)
	}
}

func TestWhatIsStoredOfDoubtStillOpens(t *testing.T) {
	type stored struct{ About, Value, Want string }
	for _, e := range readFixture[stored](t, "testdata/v3-doubt.json") {
		r, err := format.Codec{}.Decode("job:checkout:7", e.Value)
		require.NoError(t, err, e.About)
		got := ""
		for _, step := range r.Steps {
			got += step.Name + ":" + r.StatusOf(step)
			if !step.HasEffect() {
				got += " no effect"
			}
			if step.Rejected {
				got += " rejected"
			}
			if !step.Began.IsZero() {
				got += fmt.Sprint(" since ", step.Began.UnixMilli())
			}
			got += "; "
		}
		if r.NeedsPerson() {
			got += "needs a person"
		}
		assert.Equal(t, e.Want, got, e.About)
	}
}
