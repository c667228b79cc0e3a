package console_test

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func findARequest(d *desk) {
	paid := func(c *gin.Context) { c.String(http.StatusCreated, "paid") }
	d.router.POST("/orders/:id/pay", idempotency.New(d.Records, by.Const("ann")), paid)
	d.router.POST("/refunds", idempotency.New(d.Records, by.Join(by.Const("north"), by.Const("ann")), idempotency.WithKey(by.Const("A 7"), by.Const("2"))), paid)
	d.router.POST("/hooks/:bank", idempotency.Webhook(d.Records, by.Const("evt")), paid)
	for _, path := range []string{"/orders/55/pay", "/refunds", "/hooks/acme"} {
		require.Equal(d.t, "paid", d.post(path, `"k-1"`).Body)
	}
	search := func(route, caller, key string) {
		d.visit("/spied/find") // no guard has told that console its routes
		d.eval("[arguments[0]].map(([...values]) => [...document.forms[2].elements].slice(0, 3).map((e, i) => e.value = values[i]))", []string{route, caller, key})
		d.click("Find the request")
	}
	for _, s := range [][4]string{
		{"POST /orders/:id/pay", "ann", `"k-1"`, "POST /orders/:id/pay"},
		{"/pay", "ann", "k-1", "POST /orders/:id/pay"},
		{"post /orders/55/pay", "ann", "k-1", "POST /orders/:id/pay"},
		{"/refunds", "north, ann", "A 7\n2", "POST /refunds"},
		{"https://shop.example/hooks/acme?x=1", "", "evt", "POST /hooks/:bank"},
	} {
		search(s[0], s[1], s[2])
		d.sees("This request is done", s[3])
	}
	apart := testkit.Serve(d.t, mount(gin.New(), d.Records)) // and this one has no router to ask
	assert.Contains(d.t, apart.Post("/ops/find", `{"route":"post /orders/55/pay","caller":"ann","key":"k-1"}`).Body, `"state":"done"`)
	search("/pay", "bob", "k-1")
	assert.NotContains(d.t, d.sees("the input may be wrong", "POST /hooks/:bank", "POST /orders/:id/pay POST /refunds"), "The work never ran")
	d.fill("Caller", "ann")
	d.click("Find the request")
	d.goBack()
	d.sees("the input may be wrong")
}

func filterAndGoBack(d *desk) {
	const odd = `<b>"ü&x=#1`
	for _, key := range []string{"A-1", "A-10", odd} {
		fail(d.t, d.Records, key, once.WithLabel("label "+key), once.WithNote("memo", strings.Repeat("long", 50)+odd))
	}
	titles := map[string]bool{}
	seesTitle := func(texts ...string) {
		d.sees(texts...)
		titles[d.eval("document.title")] = true
	}
	d.visit("/ops/")
	seesTitle("3 of 3", odd)
	d.press(tab + tab + enter)
	seesTitle("Find a record")

	d.visit("/ops/")
	d.fill("Note or job", "A-1")
	d.press(enter)
	d.sees("2 of 3")
	d.do(d.field("Exact match")+"/click", object{}, nil)
	d.click("Filter")
	d.click("A-1")
	seesTitle("Where it stands")
	d.goBack()
	d.sees("1 of 3")

	d.visit("/ops/?label=label+%3Cb%3E%22%C3%BC%26x%3D%231")
	d.click("<b>")
	d.click("Forget")
	seesTitle("Forget this work?", odd)
	d.click("Yes")
	d.click("Back to the list")
	d.sees("Nothing unfinished matches")
	assert.Equal(d.t, "label "+odd, d.value("Route or label"))
	assert.Len(d.t, titles, 4)
}

// multiply copies a record and its job's entry, if it has one, under ids that have a number at their end.
func (d *desk) multiply(id, job string, from, to int) {
	if d.db == nil {
		require.NoError(d.t, d.client.Eval(d.t.Context(), `local key = 'ginonce:record:' .. ARGV[1]
			local value, ttl = redis.call('get', key), string.format('%.0f', redis.call('pttl', key))
			for i = ARGV[3], ARGV[4] do
				redis.call('set', key .. i, value, 'PX', ttl)
				if ARGV[2] == '' then redis.call('sadd', 'ginonce:unfinished:0', key .. i)
				else redis.call('zadd', 'ginonce:due', 0, 'd' .. ARGV[2] .. ':' .. (redis.call('time')[1] - 90) .. '00010000000000000000' .. ARGV[1] .. i) end
			end
			return 1`, nil, id, job, from, to).Err())
		return
	}
	for table, columns := range map[string]string{"ginonce_records": "part, kind, copy, owner, version, saves, expires, value", "ginonce_records_due": "job, copy, due - 90000, version, stray"} {
		_, err := d.db.ExecContext(d.t.Context(), fmt.Sprintf(`INSERT INTO %[1]s SELECT sha256(copy), %[2]s
			FROM %[1]s, generate_series($2::int, $3::int) i, LATERAL (SELECT name || i::text::bytea AS copy) c WHERE id = sha256($1)`, table, columns), []byte(id), from, to)
		require.NoError(d.t, err)
	}
}

func manyRecords(d *desk) {
	fail(d.t, d.Records, "k")
	job := once.Define("email", noInput(nil))
	require.NoError(d.t, job.Start(d.t.Context(), d.Records, "e", ""))
	d.multiply("k", "", 1, 20_000)
	d.multiply(job.RecordID("e"), "email", 1, 12_000)
	for path, text := range map[string]string{"": "10,000+ Due", "jobs?name=email": "10,000+ Due", "find": "Find a record", "record?id=job:email:e7": "No worker serves"} {
		d.spy.calls.Store(0)
		d.spy.read.Store(0)
		d.visit("/spied/" + path)
		d.sees(text)
		assert.Less(d.t, d.spy.calls.Load(), int64(20), path)
		assert.Less(d.t, d.spy.read.Load(), int64(3200), path)
	}

	// A filter reads more, and what it has not read is a link away.
	d.visit("/spied/?exact=1&note=k19999")
	for range 3 {
		if !strings.Contains(d.sees("unfinished"), "k19999 needs a person") {
			d.click("Read further records")
		}
	}
	d.sees("k19999 needs a person")

	// So is the last of a name's jobs, after the listing's parts.
	last := get[struct{ Next string }](d.t, d.site, "/ops/jobs?name=email&from=@")
	require.Regexp(d.t, `^@\d+$`, last.Next)
	assert.Empty(d.t, get[struct{ Next string }](d.t, d.site, "/ops/jobs?name=email&from=@9"+last.Next[1:]).Next)
}
