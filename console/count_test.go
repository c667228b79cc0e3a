package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	records "github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

type listing struct {
	Records, Jobs              []record
	Unfinished, Total, Matches int
	Conditions, Counts         map[string]int
	Next                       string
	Partial                    bool
}

func oneCount(d *desk) {
	d.reads("", "Nothing is unfinished")
	require.NoError(d.t, once.Define("email", noInput(nil)).Start(d.t.Context(), d.Records, "e", ""))
	assert.NotContains(d.t, d.reads("", "1 unfinished", "0 Failing", "1 Due", "email e due", "1 of 1"), "Nothing")

	failing := once.Define("checkout", noInput(errClosed))
	testkit.Crowd(6, func(i int) (err error) {
		for n := range 10 {
			_, err = failing.Do(d.t.Context(), d.Records, fmt.Sprintf("A-%d%d", i, n), "")
			assert.ErrorIs(d.t, err, errClosed)
		}
		return err
	})
	fail(d.t, d.Records, "payout")
	overview := d.reads("", "62 unfinished", "1 Need a person", "60 Failing", "1 Due", "Requests and other work 1 0 0", "62 of 62", "payout needs a person in doubt")
	const remark = `(\D* serves this name\. )?` // a name gets it once its jobs have been due for a few seconds
	assert.Regexp(d.t, "checkout "+remark+"0 60 0 .* email "+remark+"0 0 1 ", overview)
	d.reads("jobs?name=checkout", "checkout: 60 unfinished", "60 Failing", "page 1 of 2")

	all := get[listing](d.t, d.site, "/ops/?condition=any")
	assert.Equal(d.t, []any{62, 62, map[string]int{"needs_person": 1, "failing": 60, "due": 1}}, []any{all.Unfinished, all.Matches, all.Conditions})
	reported := get[listing](d.t, d.site, "/ops/")
	assert.Equal(d.t, []any{62, 1, "payout"}, []any{reported.Unfinished, reported.Total, reported.Records[0].Key}, "a script must ask for work in good hands")
	keys := map[string]bool{}
	for _, page := range []string{"1", "2"} {
		for _, job := range get[listing](d.t, d.site, "/ops/jobs?name=checkout&condition=failing&page="+page).Jobs {
			keys[job.Key] = true
		}
	}
	assert.Len(d.t, keys, 60)
}

// slowScan is a back end with an index, whose scan takes some time and finds nothing.
type slowScan struct {
	records.Backend
	takes time.Duration
}

func (s slowScan) Scan(context.Context) ([]string, error) { time.Sleep(s.takes); return nil, nil }
func (slowScan) Unindex(context.Context, string) error    { return nil }

func TestTheFirstPageWaitsOnlyForAShortScan(t *testing.T) {
	for takes, want := range map[time.Duration]string{100 * time.Millisecond: "Nothing is unfinished", time.Minute: "cannot all be counted"} {
		synctest.Test(t, func(t *testing.T) {
			handler := console.New(testkit.On(slowScan{recordtest.NewMemory(), takes}).Records, ann)
			for _, want := range []string{want, "Nothing is unfinished"} {
				w := httptest.NewRecorder()
				handler.ServeHTTP(w, testkit.Request(http.MethodGet, "/", "", "Content-Type", "application/x-www-form-urlencoded"))
				assert.Contains(t, w.Body.String(), want)
				time.Sleep(takes) // of the fake clock
			}
		})
	}
}

func TestAClusterThatLacksAShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, "cluster-require-full-coverage no")
	d := newDesk(t, browser{}, storage{open: func(string) *testkit.Store { return testkit.Open(t, cluster.URL()) }})
	ownerOf := func(key string) *redistest.Server { return cluster.OwnerOf(cluster.SlotOf("ginonce:" + key)) }
	lost := ownerOf("due") // with every job's entry
	var here, away []string
	for i := range 12 {
		key := fmt.Sprint("k", i)
		if fail(t, d.Records, key); ownerOf("record:"+key) == lost {
			away = append(away, key)
		} else {
			here = append(here, key)
		}
	}
	lost.Kill()

	d.reads("", fmt.Sprint(len(here), "+ unfinished"), "Some records may be missing")
	assert.Equal(t, http.StatusOK, d.site.Post("/ops/find", `{"id":"`+here[0]+`"}`).Status)
	assert.Equal(t, http.StatusServiceUnavailable, d.site.Post("/ops/find", `{"id":"`+away[0]+`"}`).Status, "it is not called missing")
	assert.Equal(t, http.StatusOK, d.decide(here[0], object{"action": "settle", "result": 7}).Status)
}

func TestADatabaseThatCannotListItsJobs(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^MySQL$", func(t *testing.T, database sqltest.Database) {
		d := newDesk(t, browser{}, onDatabase(t, database))
		require.NoError(t, once.Define("email", noInput(nil)).Start(t.Context(), d.Records, "e", ""))
		database.Exec(t, d.db, "ALTER TABLE ginonce_records_due RENAME TO away")
		assert.NotContains(t, d.reads("", "cannot all be counted", "The store does not answer"), "Nothing is unfinished")
		fail(t, d.Records, "k")
		d.reads("", "1+ unfinished", "Some records may be missing")
		assert.True(t, get[listing](t, d.site, "/ops/").Partial)
	})
}

func TestAnOutageIsNoEmptyListAndLosesNoInput(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	proxy.Down()
	site := testkit.Serve(t, mount(gin.New(), r.Records))
	for field, answer := range map[string]testkit.Response{
		`name="note" value="A-7"`: page(site, http.MethodGet, "/ops/?note=A-7", nil),
		`name="key" value="A-7"`:  page(site, http.MethodPost, "/ops/find", url.Values{"by": {"job"}, "key": {"A-7"}}),
	} {
		assert.Equal(t, http.StatusServiceUnavailable, answer.Status)
		assert.Contains(t, answer.Body, field)
		assert.Contains(t, answer.Body, "The store does not answer")
		assert.NotRegexp(t, "Nothing|No record", answer.Body)
	}
}

func TestWorkThatRunsIsUnfinished(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	_, err := once.Do(t.Context(), d.Records, "k", func(context.Context) (int, error) {
		d.reads("", "1 unfinished", "0 Need a person", "1 Running")
		assert.Empty(t, get[record](t, d.site, "/ops/record?id=k").Actions)
		return 0, nil
	})
	require.NoError(t, err)
	d.reads("", "Nothing is unfinished")
}
