package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childRedis); url != "" {
		serveAsChild(url)
	}
	sqltest.Main(m)
}

func ann(r *http.Request) (string, bool) { return "ann\nroot", r.Header.Get("X-Stranger") == "" }

func mount(r *gin.Engine, store once.Store) *gin.Engine {
	authorize := ann // the manual's line follows
	r.Any("/ops/*page", gin.WrapH(http.StripPrefix("/ops", console.New(store, authorize))))
	return r
}

func mountAt(prefix string, r *gin.Engine, store once.Store) {
	r.Any(prefix+"/*page", gin.WrapH(http.StripPrefix(prefix, console.New(store, ann))))
}

func fail(t *testing.T, store once.Store, key string, opts ...once.Option) {
	_, err := once.Do(t.Context(), store, key, func(context.Context) (int, error) { return 0, errors.New("<i>" + key) }, opts...)
	require.Error(t, err)
}

type record struct {
	once.Record
	Revision string
	Actions  []string
}

func get[T any](t *testing.T, site testkit.Site, path string) (value T) {
	answer := site.Do(http.MethodGet, path, "")
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	require.NoError(t, json.Unmarshal([]byte(answer.Body), &value))
	return value
}

func page(site testkit.Site, method, path string, form url.Values, header ...string) testkit.Response {
	return site.Do(method, path, form.Encode(), append(header, "Content-Type", "application/x-www-form-urlencoded")...)
}

func TestNobodyGetsInByDefault(t *testing.T) {
	r := testkit.Embedded(t)
	assert.Panics(t, func() { console.New(r.Records, nil) })
	assert.Panics(t, func() { console.New(nil, ann) })
	fail(t, r.Records, "k")
	site := testkit.Serve(t, mount(gin.New(), r.Records))
	form := url.Values{"action": {"forget"}, "confirm": {""}, "revision": {get[record](t, site, "/ops/record?id=k").Revision}}

	for _, path := range []string{"", "record?id=k", "style.css", "change?id=k", "nowhere"} {
		for _, answer := range []testkit.Response{page(site, "GET", "/ops/"+path, nil, "X-Stranger", "1"), site.Post("/ops/"+path, "{}", "X-Stranger", "1")} {
			assert.Equal(t, http.StatusForbidden, answer.Status)
			assert.Equal(t, []string{"no-store", "DENY"}, []string{answer.Header.Get("Cache-Control"), answer.Header.Get("X-Frame-Options")})
			assert.Contains(t, answer.Header.Get("Content-Security-Policy"), "default-src 'none'")
		}
	}
	for _, foreign := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://evil.example"}} {
		assert.Equal(t, http.StatusForbidden, page(site, "POST", "/ops/change?id=k", form, foreign...).Status)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, page(site, "GET", "/ops/change?id=k&"+form.Encode(), nil).Status)
	assert.Equal(t, once.InDoubt, get[record](t, site, "/ops/record?id=k").State)

	assert.Equal(t, http.StatusSeeOther, page(site, "POST", "/ops/change?id=k", form, "Sec-Fetch-Site", "same-origin").Status)
	assert.Contains(t, r.Log(), `who="ann\nroot" action=forget id=k`)
}

func theSameAsJSON(d *desk) {
	t, r, router, site := d.t, d.Store, d.router, d.site
	router.POST("/hooks/:name", idempotency.Webhook(r.Records, by.JSON("id")), func(c *gin.Context) { c.String(http.StatusBadGateway, "SECRET") })
	site.Post("/hooks/bank", `{"id":"evt"}`)
	for i := range 52 {
		fail(t, r.Records, fmt.Sprintf("job %02d", i), once.WithLabel(fmt.Sprint("kind ", i%2)), once.WithNote("order", fmt.Sprint("A-", i)))
	}
	type list struct {
		Records               []record
		Total, Matches, Pages int
		Counts                map[string]int
	}
	first := get[list](t, site, "/ops/")
	assert.Equal(t, []any{53, 2, 50, true, map[string]int{"in_doubt": 53}}, []any{first.Total, first.Pages, len(first.Records), first.Records[0].HTTP || first.Records[1].HTTP, first.Counts})
	assert.Equal(t, "job 51", get[list](t, site, "/ops/?page=9").Records[2].Key)
	assert.Equal(t, 26, get[list](t, site, "/ops/?label=kind+1").Matches)
	assert.Equal(t, 1, get[list](t, site, "/ops/?note=+a-51").Matches)

	shown := get[record](t, site, "/ops/record?id=job+07")
	want, err := once.Inspect(t.Context(), r.Records, "job 07")
	require.NoError(t, err)
	want.Started, want.Age, want.Expires = want.Started.UTC(), shown.Age, shown.Expires
	assert.Equal(t, want, shown.Record)

	found := site.Post("/ops/find", `{"route":"POST /hooks/:name ","key":"evt","params":["bank"]}`)
	var hook record
	require.NoError(t, json.Unmarshal([]byte(found.Body), &hook))
	assert.NotContains(t, found.Body+page(site, "GET", "/ops/record?id="+hook.Key, nil).Body, "SECRET")
	assert.Equal(t, http.StatusNotFound, site.Post("/ops/find", `{"id":"nothing"}`).Status)

	change := func(id, fields string) int {
		return site.Post("/ops/change?id="+url.QueryEscape(id), "{"+fields+"}").Status
	}
	settle := `"action":"settle","revision":"` + hook.Revision + `",`
	for _, invalid := range []string{`"action":"settle"`, `"action":"x"`, settle + `"status":99`, settle + `"status":200,"content_type":"application/json","body":"{"`} {
		assert.Equal(t, http.StatusUnprocessableEntity, change(hook.Key, invalid), invalid)
	}
	assert.Equal(t, http.StatusBadRequest, change(hook.Key, settle+`"stauts":200`))
	assert.Contains(t, site.Post("/ops/change?id=k", "{\n  action").Body, "at line 2, column 3")
	for range 2 {
		assert.Equal(t, http.StatusOK, change(hook.Key, settle+`"status":200,"content_type":"text/plain","body":"by hand"`))
		assert.Equal(t, http.StatusOK, change("job 07", `"action":"settle","result":7,"revision":"`+shown.Revision+`"`))
	}
	assert.Equal(t, http.StatusConflict, change("job 07", `"action":"settle","result":8,"revision":"`+shown.Revision+`"`))
	assert.Equal(t, 2, r.Logged("an operator changed a record"))
	assert.Equal(t, "by hand", site.Post("/hooks/bank", `{"id":"evt"}`).Body)
	result, err := once.Do(t.Context(), r.Records, "job 07", func(context.Context) (int, error) { return 0, nil })
	assert.Equal(t, []any{7, nil}, []any{result, err})
}

func TestTextStaysText(t *testing.T) {
	r, odd := testkit.Embedded(t), `"><script>/../&id=x#`+"\x00\xff"
	fail(t, r.Records, odd, once.WithLabel(odd), once.WithNote(odd, odd))
	_, _ = once.Do(t.Context(), r.Records, "steps", func(ctx context.Context) (int, error) {
		return once.Step(ctx, odd, func(context.Context) (int, error) { return 0, errors.New(odd) })
	}, once.InSteps())
	r.Client.Set(t.Context(), "ginonce:record:damaged", "garbage", time.Hour)
	site := testkit.Serve(t, mount(gin.New(), r.Records))
	for _, path := range []string{"?note=" + url.QueryEscape("<script>"), "", "record?id=" + url.QueryEscape(odd), "record?id=steps", "record?id=damaged"} {
		answer := page(site, "GET", "/ops/"+path, nil)
		assert.Equal(t, http.StatusOK, answer.Status, answer.Body)
		assert.NotRegexp(t, "<script|<i>|ZgotmplZ", answer.Body)
	}
	for _, id := range []string{url.QueryEscape(odd), "damaged"} {
		form := url.Values{"action": {"forget"}, "confirm": {""}, "revision": {get[record](t, site, "/ops/record?id="+id).Revision}}
		done := page(site, "POST", "/ops/change?id="+id+"&back=//elsewhere.example/%3F%22", form).Header
		after := page(site, "GET", "/ops"+done.Get("Location")[1:], nil, "Cookie", done.Get("Set-Cookie")).Body
		assert.Contains(t, after, "it is forgotten")
		assert.NotContains(t, after, "elsewhere")
	}
}

func TestLinksWorkUnderAnyPrefix(t *testing.T) {
	handler := console.New(scanned(t, testkit.Embedded(t).Records), ann)
	for prefix, root := range map[string]string{"": "/", "/a/ops": "/a/ops", "/b/ops": "/b/ops/", "/c/": "/c/"} {
		site := testkit.Serve(t, http.StripPrefix(prefix, handler))
		body := page(site, "GET", root, nil).Body
		assert.Contains(t, body, "Nothing is unfinished")
		_, link, _ := strings.Cut(body, `rel="stylesheet" href="`)
		link, _, _ = strings.Cut(link, `"`)
		style := (&url.URL{Path: root}).ResolveReference(&url.URL{Path: link})
		assert.Contains(t, page(site, "GET", style.Path, nil).Header.Get("Content-Type"), "text/css", prefix)
	}
}

func TestAScriptCanOpenAKeyThatIsNotUTF8(t *testing.T) {
	t.Parallel()
	store := testkit.Embedded(t).Records
	fail(t, store, "caf\xe9")
	site := testkit.Serve(t, console.New(store, ann))
	listed := get[struct{ Records []struct{ Address string } }](t, site, "/").Records
	require.Len(t, listed, 1)
	assert.Equal(t, once.InDoubt, get[record](t, site, "/"+listed[0].Address).State)
}

func TestASearchThatHitsAsTypedSurveysNothing(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	fail(t, r.Records, "order-7")
	site, surveys := testkit.Serve(t, console.New(r.Records, ann)), proxy.Count("ginonce:unfinished:0")
	for _, c := range []struct {
		id      string
		surveys int
	}{{"order-7", 0}, {" order-7 ", 1}} {
		answer := site.Post("/find", fmt.Sprintf(`{"id":%q}`, c.id))
		assert.Equal(t, []int{http.StatusOK, c.surveys}, []int{answer.Status, surveys()}, answer.Body)
	}
}
