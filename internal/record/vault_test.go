package record_test

import (
	"crypto/rand"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

var secretA, secretB = []byte(strings.Repeat("a", 32)), []byte(strings.Repeat("b", 40))

// vault is stored data, which servers open with secrets of their own.
type vault struct {
	place *sqltest.Fixture
	open  func(t *testing.T, secrets ...[]byte) *testkit.Store
	dump  func() string // all that a backup would have
}

func (v vault) get(id string) string { return v.place.Get("ginonce:record:" + id) }

func (v vault) set(id, value string) { v.place.Set("ginonce:record:"+id, value) }

func onRedis(t *testing.T, r *testkit.Redis) vault {
	open := func(t *testing.T, secrets ...[]byte) *testkit.Store {
		if secrets == nil {
			return testkit.Open(t, r.URL)
		}
		return testkit.Open(t, r.URL, redis.WithSecret(secrets[0], secrets[1:]...))
	}
	return vault{sqltest.OnRedis(r), open, func() (dump string) {
		for _, key := range r.Keys() {
			dump += key + r.Get(key)
		}
		if r.Server == nil {
			return dump
		}
		mark := "mark " + strconv.Itoa(int(r.Client.Incr(t.Context(), "marks").Val()))
		r.Client.Set(t.Context(), "mark", mark, 0)
		files, written := os.DirFS(r.Client.ConfigGet(t.Context(), "dir").Val()["dir"]), ""
		redistest.Await(t, "the append-only file has every write", func() bool {
			written = ""
			require.NoError(t, fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
				data, _ := fs.ReadFile(files, name) // a folder has none
				written += string(data)
				return err
			}))
			return strings.Contains(written, mark)
		})
		return dump + written
	}}
}

func onSQL(t *testing.T, d sqltest.Database) vault {
	db := d.Connect(t, 12)
	open := func(t *testing.T, secrets ...[]byte) *testkit.Store {
		if secrets == nil {
			return sqltest.Open(t, db)
		}
		return sqltest.Open(t, db, sqlstore.WithSecret(secrets[0], secrets[1:]...))
	}
	return vault{sqltest.OnSQL(t, d), open, func() (dump string) {
		for _, query := range []string{"name FROM ginonce_records", "value FROM ginonce_records", "name FROM ginonce_records_due"} {
			dump += strings.Join(d.Column(t, db, "SELECT "+query), "")
		}
		if path, _, _ := strings.Cut(d.DSN, "?"); d.Dialect == sqlstore.SQLite {
			log, err := os.ReadFile(path + "-wal") // to close the main file would drop SQLite's locks on it
			require.NoError(t, err)
			dump += string(log)
		}
		return dump
	}}
}

func inEachVault(t *testing.T, test func(t *testing.T, v vault)) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) { test(t, onRedis(t, r)) })
	sqltest.Each(t, "WAL|^PostgreSQL$|^MySQL|MariaDB", func(t *testing.T, d sqltest.Database) { test(t, onSQL(t, d)) })
}

// tokenShop answers with tokens, and with the status in X-Do.
type tokenShop struct {
	testkit.Site
	runs atomic.Int64
}

func newShop(t *testing.T, store *testkit.Store) *tokenShop {
	s, router, user := &tokenShop{}, gin.New(), by.Header("X-User")
	answer := func(c *gin.Context) {
		run := strconv.FormatInt(s.runs.Add(1), 10)
		status, err := strconv.Atoi(c.GetHeader("X-Do"))
		if err != nil {
			status = http.StatusCreated
		}
		c.Header("X-Token", "ANSWER-header")
		c.Header(http.TrailerPrefix+"X-Sum", "ANSWER-trailer")
		c.String(status, "ANSWER-body "+run)
	}
	router.POST("/plain", idempotency.New(store.Records, user), answer)
	router.POST("/reruns", idempotency.New(store.Records, user, idempotency.WithRecover(idempotency.RunAgain)), answer)
	router.POST("/recovers", idempotency.New(store.Records, user, idempotency.WithRecover(func(c *gin.Context) { c.String(http.StatusOK, "ANSWER-recovered") })), answer)
	router.POST("/steps", idempotency.New(store.Records, user, idempotency.InSteps()), answer)
	router.POST("/hooks/:name", idempotency.Webhook(store.Records, by.Header("Idempotency-Key")), answer)
	if store.Store == nil {
		router.POST("/tx", idempotency.New(store.Records, user, idempotency.InTx()), answer)
	}
	s.Site = testkit.Serve(t, router)
	return s
}

// order is one request, with its retries.
type order struct{ path, key string }

func newOrder(path string) order { return order{path, rand.Text()} }

func (s *tokenShop) send(c order, do string) testkit.Response {
	return s.Post(c.path, `{"order":"`+c.key+`","amount":5}`, "X-User", "ann", "Idempotency-Key", c.key, "X-Do", do)
}

func (c order) id() string { return idempotency.RecordID("POST "+c.path, "ann", c.key) }
