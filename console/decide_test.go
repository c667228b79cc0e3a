package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	records "github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

var errNoReply = errors.New("the bank did not answer")

type receipt struct {
	ID    string `json:"id"`
	Cents int8   `json:"cents"`
	Memo  string `json:"memo,omitempty"`
}

// inSteps runs work of one step, and returns how it ended.
func inSteps[T any](d *desk, key string, charge func(context.Context) (T, error), lookUp func(context.Context) (T, bool, error), opts ...once.Option) string {
	return fmt.Sprint(once.Do(d.t.Context(), d.Records, key, func(ctx context.Context) (T, error) {
		return once.StepOrRecover(ctx, "charge", charge, lookUp, opts...)
	}, once.InSteps()))
}

func noReply[T any](context.Context) (result T, err error) { return result, errNoReply }

func settleWhileTheClientRetries(d *desk) {
	failingLookUp := func(context.Context) (string, bool, error) { return "", false, errNoReply }
	for key, retry := range map[string]func() string{
		"plain":   func() string { return inSteps(d, "plain", noReply[string], nil) },
		"look-up": func() string { return inSteps(d, "look-up", noReply[string], failingLookUp) },
		"rerun":   func() string { return inSteps(d, "rerun", noReply[string], nil, once.RerunOnFailure()) },
	} {
		retry()
		d.visitRecord(key)
		if key != "plain" {
			d.unfold("Decide on this step")
		}
		d.fill("Its result", `"r-1"`)
		retry()
		d.click("It happened")
		retry()
		d.click("Yes")
		d.sees("Saved: it is settled")
		assert.Equal(d.t, "r-1<nil>", retry())
	}

	// A retry that is under way is waited for.
	inSteps(d, "slow", noReply[string], failingLookUp)
	d.visit("/spied/record?id=slow")
	d.unfold("Decide on this step")
	d.fill("Its result", `"r-2"`)
	d.click("It happened")
	began, before := make(chan struct{}), d.spy.calls.Load()
	retried := testkit.Go(func() string {
		return inSteps(d, "slow", noReply[string], func(ctx context.Context) (string, bool, error) {
			for close(began); d.spy.calls.Load() < before+2 && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			return "", false, errNoReply
		})
	})
	testkit.Receive(d.t, began)
	d.click("Yes")
	d.sees("Saved: it is settled")
	testkit.Receive(d.t, retried)

	// A rerun may have had the effect, so it does count against forgetting. What truly changes keeps the input.
	rerun := func() { inSteps(d, "changes", noReply[string], nil, once.RerunOnFailure()) }
	rerun()
	d.visitRecord("changes")
	d.unfold("Decide on this step")
	rerun()
	d.click("It did not happen")
	d.sees("has changed since you opened it")
	d.fill("Its result", `"typed"`)
	require.NoError(d.t, once.ForgetStep(d.t.Context(), d.Records, "changes", "charge"))
	d.click("It happened")
	d.sees("has changed since you opened it")
	assert.Equal(d.t, `"typed"`, d.value("Its result"))
	d.confirm("It happened", "skip this step")
	d.loggedDecisions(5, "action=settle id=changes step=charge")
}

func unreadableStepResult(d *desk) {
	inSteps(d, "text", noReply[string], nil)
	d.visitRecord("text")
	d.fill("Its result", "48213377")
	d.click("It happened")
	d.sees("Its shape: string", "must be a string in double quotes")
	assert.Equal(d.t, "true", d.eval(`document.querySelector('.steps code').offsetTop < document.querySelector('.steps button').offsetTop`), "the provider key comes first")

	charges := 0
	retry := func() string {
		return inSteps(d, "k", func(context.Context) (receipt, error) { charges++; return receipt{}, errNoReply }, nil)
	}
	retry()
	d.visitRecord("k")
	d.fill("Its result", "{}")
	d.click("It happened")
	d.sees(`{"cents": integer, "id": string, "memo"?: string}`, `lacks the member "cents"`)

	// No shape says that this is too large.
	d.fill("Its result", `{"id":"r","cents":300}`)
	d.confirm("It happened", "skip this step")
	assert.Contains(d.t, retry(), "does not fit")
	d.reload()
	assert.NotContains(d.t, d.sees("cannot read its result", `{"id":"r","cents":300}`, "int8"), "No step needs you")
	d.fill("Its result", `{"id":"r","cents":30}`)
	d.confirm("Correct its result", "This replaces its result")
	assert.Equal(d.t, []any{"{r 30 } <nil>", 1}, []any{retry(), charges})
}

func unreadableResult(d *desk) {
	retry := func() string { return fmt.Sprint(once.Do(d.t.Context(), d.Records, "k", noReply[receipt])) }
	retry()
	d.visitRecord("k")
	d.fill("The result", `{"id":48213377,"cents":1}`)
	d.click("Settle")
	d.sees(`The result's "id" must be a string`)
	d.fill("The result", `{"id":"r","cents":300}`)
	d.confirm("Settle", "get this result")
	assert.Contains(d.t, retry(), "does not fit")
	assert.Equal(d.t, 1, d.Logged("an operator's result cannot be read"))
	d.reload()
	d.sees("An operator gave that, so it can be corrected")
	d.unfold("Decide on the whole")
	d.fill("The result", `{"id":"r","cents":30}`)
	d.confirm("Correct", "replaces what an operator gave")
	assert.Equal(d.t, "{r 30 } <nil>", retry())

	// A deploy changes the result's type.
	d.unfold("Decide on the whole")
	d.fill("The result", `"r"`)
	d.click("Correct")
	d.sees("must be an object")
	d.eval(`document.querySelector('[name=type_changed]').click()`)
	d.confirm("Correct", "replaces what an operator gave")
	assert.Equal(d.t, "r<nil>", fmt.Sprint(once.Do(d.t.Context(), d.Records, "k", noReply[string])))
}

func answerWithABadType(d *desk) {
	const retention = 90 * 24 * time.Hour
	d.router.POST("/pay", idempotency.New(d.Records, by.Const("ann"), idempotency.WithRetention(retention)), func(c *gin.Context) { c.Status(http.StatusBadGateway) })
	d.post("/pay", "k")
	id := idempotency.RecordID("POST /pay", "ann", "k")
	d.visitRecord(id)
	d.fill("Content type", "application/jsno")
	d.fill("Body", `{"paid":tru`)
	d.click("Settle")
	d.sees("Give a known type")
	d.fill("Content type", "application/json")
	d.click("Settle")
	d.sees("This is not JSON", "line 1, column 11")
	d.resize(1280, 800)
	d.t.Cleanup(func() { d.resize(phone, 800) })
	d.fill("Status", "201")
	d.click("Settle")
	redistest.Await(d.t, "the error is in view", func() bool {
		return d.eval("(box => box.top >= 0 && box.bottom <= innerHeight)(document.querySelector('#field-error').getBoundingClientRect())") == "true"
	})
	d.resize(phone, 800)

	for button, body := range []string{`{"paid":false}`, `{"paid":true}`} {
		d.fill("Body", body)
		d.confirm([]string{"Settle", "Correct"}[button], body)
		answer := d.post("/pay", "k")
		assert.Equal(d.t, []any{http.StatusCreated, body}, []any{answer.Status, answer.Body}, "a correction keeps the status")
		assert.WithinDuration(d.t, time.Now().Add(retention), d.inspect(id).Expires, time.Hour, "it is kept as long as the route's answers")
		d.unfold("Decide on the whole")
	}
	d.loggedDecisions(2, "status=201")
}

func decideTwice(d *desk) {
	// The browser never shows the answer to the first click, as when a second has taken its place.
	var held atomic.Bool
	site := testkit.Serve(d.t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("action") == "" || !r.PostForm.Has("confirm") || held.Swap(true) {
			d.router.ServeHTTP(w, r)
			return
		}
		d.router.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusNoContent) // with which a browser stays where it is
	}))
	fail(d.t, d.Records, "k")
	d.goTo(site.URL + "/ops/record?id=k")
	d.fill("The result", "7")
	d.click("Settle")
	d.eval("document.querySelector('[name=confirm]').click()")
	awaitLog(d, "an operator changed a record")
	d.click("Yes")
	d.sees("had been saved before", "This work is done")

	// Only what was just done has a notice.
	d.reload()
	assert.NotContains(d.t, d.sees("This work is done"), "saved")
	d.goBack()
	d.sees("Settle this work?")
	d.click("Yes")
	d.sees("had been saved before")
	d.loggedDecisions(1, `who="ann\nroot" action=settle id=k`)
	for _, id := range []string{"nope", "k"} {
		d.visit("/ops/record?after=forget&id=" + id)
		assert.NotRegexp(d.t, "Saved|Forgotten|no record now", d.sees("ginonce"))
	}
}

func loseTheStoresReply(d *desk) {
	for key, readsToFail := range map[string]int64{"a moment": 0, "an outage": 1} {
		fail(d.t, d.Records, key)
		d.visit("/spied/record?id=" + key)
		d.fill("The result", "7")
		d.click("Settle")
		d.spy.repliesToLose.Store(1)
		d.spy.readsToFail.Store(readsToFail)
		d.click("Yes")
		if readsToFail > 0 {
			assert.NotContains(d.t, d.sees("may or may not be saved"), "changed nothing")
			d.click("Send it again")
		}
		assert.Regexp(d.t, "(?i)saved", d.sees("This work is done"))
	}
	assert.Equal(d.t, 2, d.Logged("decision was sent, and may not be saved"))
	d.loggedDecisions(1, `changed a record" who="ann\nroot" action=settle id="a moment"`)
}

func lookUpThatKeepsFailing(d *desk) {
	lookUps := 0
	retry := func() {
		_, _ = once.Do(d.t.Context(), d.Records, "k", func(ctx context.Context) (string, error) {
			if lookUps > 1 { // so a retry has something to store, and takes the record over for good
				_, _ = once.Step(ctx, "audit", func(context.Context) (int, error) { return 1, nil }, once.Added())
			}
			return once.StepOrRecover(ctx, "charge", noReply[string], func(context.Context) (string, bool, error) {
				lookUps++
				return "", false, fmt.Errorf("search %d is down", lookUps)
			})
		}, once.InSteps())
	}
	retry()
	d.rewrite("k", func(r *records.Record) { r.Host = "pay-1" })
	for range 3 {
		retry()
		d.visitRecord("k")
		page := d.sees("The step charge may have happened", fmt.Sprint("the look-up failed: search ", lookUps, " is down"), "the server pay-1, which began it")
		assert.NotContains(d.t, page, "No step needs you")
	}
	assert.NotEqual(d.t, "pay-1", d.inspect("k").Host)

	d.router.POST("/pay", idempotency.New(d.Records, by.Const("ann"), idempotency.WithRecover(func(c *gin.Context) { c.Status(http.StatusGatewayTimeout) })),
		func(c *gin.Context) { c.Status(http.StatusBadGateway) })
	id := idempotency.RecordID("POST /pay", "ann", "k")
	d.post("/pay", "k")
	d.rewrite(id, func(r *records.Record) { r.Host = "pay-2" })
	d.post("/pay", "k")
	d.visitRecord(id)
	d.sees("the look-up failed: it answered 504", "may or may not have had its effect", "the server pay-2, which began it")
}
