package console_test

import (
	"context"
	"database/sql"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	records "github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

// TestInABrowser has one browser for all its cases, since that is slow to start.
func TestInABrowser(t *testing.T) {
	b := startBrowser(t)
	t.Run("from a crash to its settlement", func(t *testing.T) { fromACrashToItsSettlement(t, browser{t, b.url}) })
	onAnyStore := map[string]func(*desk){
		"unreadable step":   unreadableStepResult,
		"unreadable result": unreadableResult,
		"answer":            answerWithABadType,
		"find":              findARequest,
		"twice":             decideTwice,
		"states":            everyStateInABrowser,
		"filter":            filterAndGoBack,
	}
	onBoth := map[string]func(*desk){
		"retrying client": settleWhileTheClientRetries,
		"lost reply":      loseTheStoresReply,
		"look-up":         lookUpThatKeepsFailing,
		"many":            manyRecords,
		"overview":        overviewOfJobs,
		"cancel":          cancelAJob,
		"try now":         tryJobsNow,
		"job in doubt":    decideOnAJobsStepAndUndo,
		"secret":          withAndWithoutTheSecret,
	}
	for name, test := range onAnyStore {
		t.Run("Redis/"+name, func(t *testing.T) { test(newDesk(t, b, emptyRedis(t))) })
	}
	for name, test := range onBoth {
		t.Run("Redis/"+name, func(t *testing.T) { test(newDesk(t, b, emptyRedis(t))) })
		t.Run("PostgreSQL/"+name, func(t *testing.T) { test(newDesk(t, b, emptyDatabase(t))) })
	}
}

// storage is where a test keeps its records.
type storage struct {
	open   func(secret string) *testkit.Store // the secret may be empty
	client *goredis.Client                    // or else
	db     *sql.DB
}

func emptyRedis(t *testing.T) storage {
	server := redistest.Start(t)
	return storage{client: server.Client, open: func(secret string) *testkit.Store {
		if secret == "" {
			return testkit.Open(t, server.URL())
		}
		return testkit.Open(t, server.URL(), redis.WithSecret([]byte(secret)))
	}}
}

func emptyDatabase(t *testing.T) storage { return onDatabase(t, sqltest.NewPostgreSQL(t)) }

func onDatabase(t *testing.T, d sqltest.Database) storage {
	db := d.Connect(t, 8)
	return storage{db: db, open: func(secret string) *testkit.Store {
		if secret == "" {
			return sqltest.Open(t, db, sqltest.Patient)
		}
		return sqltest.Open(t, db, sqltest.Patient, sqlstore.WithSecret([]byte(secret)))
	}}
}

// desk is an operator's browser, and an application with its console.
type desk struct {
	browser
	storage
	*testkit.Store
	site   testkit.Site
	router *gin.Engine
	spy    *spy
}

// spy is a back end that counts what is read, and can lose the replies to an operator's writes.
type spy struct {
	records.Backend
	calls, read, repliesToLose, readsToFail atomic.Int64
}

func (s *spy) Read(ctx context.Context, id string) (*records.Record, error) {
	s.calls.Add(1)
	s.read.Add(1)
	if s.repliesToLose.Load() <= 0 && s.readsToFail.Add(-1) >= 0 {
		return nil, outage.ErrUnavailable
	}
	return s.Backend.Read(ctx, id)
}

func (s *spy) ReadSmall(ctx context.Context, ids []string) (map[string]*records.Record, error) {
	s.calls.Add(1)
	s.read.Add(int64(len(ids)))
	return s.Backend.ReadSmall(ctx, ids)
}

func (s *spy) Swap(ctx context.Context, id string, previous, next *records.Record) (bool, error) {
	swapped, err := s.Backend.Swap(ctx, id, previous, next)
	if s.repliesToLose.Add(-1) >= 0 {
		return false, outage.ErrUnavailable
	}
	return swapped, err
}

// scanned returns a store once its first scan has ended. A page waits only briefly for that, and then marks its counts with a +.
func scanned(t *testing.T, store once.Store) once.Store {
	s := runner.Of(store)
	if indexer, ok := s.Backend.(records.Indexer); ok {
		redistest.Await(t, "the first scan has ended", func() bool {
			_, partial := s.Scanner.IDs(t.Context(), s.Reporter, indexer, false)
			return !partial
		})
	}
	return store
}

// newDesk has the console at /ops, and one at /spied whose store is the spy, as if in another process.
func newDesk(t *testing.T, b browser, p storage) *desk {
	d := &desk{browser: browser{t, b.url}, storage: p, Store: p.open("")}
	store := runner.Of(d.Records)
	d.spy, d.router = &spy{Backend: store.Backend}, mount(gin.New(), scanned(t, d.Records))
	mountAt("/spied", d.router, runner.NewHandle(d.spy, store.Reporter, ""))
	d.site = testkit.Serve(t, d.router)
	t.Cleanup(d.site.CloseClientConnections) // the browser opens some ahead of need
	return d
}

func (d *desk) visit(path string)     { d.goTo(d.site.URL + path) }
func (d *desk) visitRecord(id string) { d.visit("/ops/record?id=" + url.QueryEscape(id)) }

// confirm presses a button, and then says yes.
func (d *desk) confirm(button string, question ...string) {
	d.t.Helper()
	d.click(button)
	d.sees(question...)
	d.click("Yes")
}

func (d *desk) inspect(id string) once.Record {
	d.t.Helper()
	found, err := once.Inspect(d.t.Context(), d.Records, id)
	require.NoError(d.t, err)
	return found
}

// rewrite changes a record that has nobody at it.
func (d *desk) rewrite(id string, change func(*records.Record)) {
	d.t.Helper()
	store := runner.Of(d.Records)
	found, err := store.Read(d.t.Context(), id)
	require.NoError(d.t, err)
	changed := *found
	change(&changed)
	swapped, err := store.Swap(d.t.Context(), id, found, &changed)
	require.NoError(d.t, err)
	require.True(d.t, swapped)
}

func (d *desk) post(path, key string) testkit.Response {
	return d.site.Do(http.MethodPost, path, "", "Idempotency-Key", key)
}

func (d *desk) loggedDecisions(n int, line string) {
	d.t.Helper()
	assert.Equal(d.t, n, d.Logged("an operator changed a record"), d.Log())
	assert.Contains(d.t, d.Log(), line)
}
