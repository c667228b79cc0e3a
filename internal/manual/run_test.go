package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/redis/embedded"
)

func auth(c *gin.Context) { c.Set("user_id", 7) }

func send(c *gin.Context) { c.Status(http.StatusAccepted) }

func post(r http.Handler, path, body string) int {
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return w.Code
}

func TestCooldown(t *testing.T) {
	server := embedded.New(t)
	r := gin.New()
	r.POST("/emails", dedup.New(server.Store(), by.JSON("to"), dedup.WithCooldown(time.Minute)), send)

	assert.Equal(t, 202, post(r, "/emails", `{"to":"ann"}`))
	assert.Equal(t, 409, post(r, "/emails", `{"to":"ann"}`))
	server.Advance(time.Minute)
	assert.Equal(t, 202, post(r, "/emails", `{"to":"ann"}`))
}

// scriptedBank ends each charge and look-up as its script says. It has forgotten a key by the time it comes again.
type scriptedBank struct {
	script  []error
	charges int
	keys    []string // of its charges, each once
}

var errTimeout, errLags = errors.New("it charged, and its answer was lost"), errors.New("the look-up finds nothing yet")

func (b *scriptedBank) next() (err error) {
	if len(b.script) > 0 {
		err, b.script = b.script[0], b.script[1:]
	}
	return err
}

func (b *scriptedBank) Charge(_ context.Context, key string) (string, error) {
	err := b.next()
	if b.keys = slices.Compact(append(b.keys, key)); err == nil || errors.Is(err, errTimeout) {
		b.charges++
	}
	return "r1", err
}

func (b *scriptedBank) Find(context.Context, string) (string, bool, error) {
	if err := b.next(); !errors.Is(err, errLags) {
		return "r1", b.charges > 0, err
	}
	return "", false, nil
}

func TestThePaymentRecipeChargesOnce(t *testing.T) {
	for name, test := range map[string]struct {
		script   []error
		statuses []int
		keys     int
	}{
		"a 429":                   {[]error{errBusy}, []int{503, 201, 201}, 1},
		"a decline":               {[]error{errDeclined}, []int{402, 201, 201}, 2},
		"a lost call":             {[]error{assert.AnError}, []int{502, 201, 201}, 1},
		"a lost decline":          {[]error{assert.AnError, errDeclined}, []int{502, 402, 201}, 2},
		"a timeout, a lag, a 429": {[]error{errTimeout, errLags, errBusy}, []int{502, 503, 201, 201}, 1},
	} {
		r, bank := gin.New(), &scriptedBank{script: test.script}
		paymentProvider(r, testkit.Embedded(t).Store.Store, auth, bank)
		for _, want := range test.statuses {
			assert.Equal(t, want, post(r, "/payments", `{"order_id":1}`), name)
		}
		assert.Equal(t, 1, bank.charges, name)
		assert.Len(t, bank.keys, test.keys, name)
	}
}

func TestTheRoutesOfTheRecipes(t *testing.T) {
	r, store := gin.New(), testkit.Embedded(t).Store.Store
	allowBrowsers(r)
	accessLog(r)
	overview(r, store, auth, nil, send, send, send, send, send, send)
	envelope(r, store, auth, func(c *gin.Context) { c.JSON(http.StatusOK, gin.H{"code": 40001}) })
	site := testkit.Serve(t, r)

	header := []string{"Origin", "https://shop.example", "Idempotency-Key", "K"}
	const body = `{"order_id":1,"id":1,"to":"ann","items":[{"sku":1}]}`
	for path, want := range map[string]string{
		"/refunds": "ran", "/checkout": "ran", "/emails": "refused",
		"/payments": "replayed", "/transfers": "replayed", "/hooks/bank": "replayed", "/pay": "replayed",
	} {
		site.Post(path, body, header...)
		again := site.Post(path, body, header...)
		assert.Equal(t, want == "replayed", again.Replayed(), path)
		assert.Equal(t, want == "refused", again.Status == http.StatusConflict, path)
		assert.Contains(t, again.Header.Get("Access-Control-Expose-Headers"), "Idempotent-Replayed")
	}
	assert.JSONEq(t, `{"code":40001}`, site.Post("/pay", `{"corrected":true}`, header...).Body)
}

func TestTheFenceRecipeLosesNoRestock(t *testing.T) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "stock.db"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, db.Close()) }()
	// The trigger is an unfenced restock that comes right after the first statement of the sale.
	_, err = db.Exec(`CREATE TABLE stock (sku, units, fence); INSERT INTO stock VALUES ('a', 10, 0);
		CREATE TRIGGER restock AFTER UPDATE ON stock WHEN old.fence = 0 BEGIN UPDATE stock SET units = units + 50; END`)
	require.NoError(t, err)
	r := gin.New()
	r.POST("/", dedup.New(testkit.Embedded(t).Store.Store, by.Const("a")), func(c *gin.Context) {
		if reserve(c, db, "a", 3) != nil {
			c.Status(http.StatusConflict)
		}
	})
	assert.Equal(t, 200, post(r, "/", ""))
	_, err = db.Exec(`UPDATE stock SET fence = fence * 2`) // a later holder has been
	require.NoError(t, err)
	assert.Equal(t, 409, post(r, "/", ""))
	var units int
	require.NoError(t, db.QueryRow(`SELECT units FROM stock`).Scan(&units))
	assert.Equal(t, 57, units)
}
