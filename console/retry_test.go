package console_test

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// decideDuring sends a decision while an attempt waits at the gate, and opens that once the console waits too.
func (d *desk) decideDuring(gate *testkit.Gate, id, decision string) testkit.Response {
	before := d.spy.calls.Load()
	decided := testkit.Go(func() testkit.Response { return d.site.Post("/spied/change?id="+url.QueryEscape(id), decision) })
	redistest.Await(d.t, "the decision waits", func() bool { return d.spy.calls.Load() >= before+2 })
	gate.Open()
	return testkit.Receive(d.t, decided)
}

func retryThatWaitsOnASlowLookUp(d *desk) {
	var bank *testkit.Gate
	d.router.POST("/pay", idempotency.New(d.Records, by.Const("ann"), idempotency.WithRecover(func(c *gin.Context) {
		bank.Pass()
		c.Status(http.StatusGatewayTimeout)
	})), func(c *gin.Context) { c.Status(http.StatusBadGateway) })
	for action, rest := range map[string]string{"forget": "", "settle": `,"status":201`} {
		bank = testkit.NewGate(d.t)
		id := idempotency.RecordID("POST /pay", "ann", action)
		d.post("/pay", action)
		retried := testkit.Go(func() testkit.Response { return d.post("/pay", action) })
		bank.Await(d.t)

		d.reads("", "1 unfinished", "1 Need a person", "POST /pay needs a person in doubt; being retried now")
		d.reads(recordAddress(id), "A retry is at it right now", "the handler answered 502", "Settle…", "Forget…")
		listed := get[listing](d.t, d.site, "/ops/")
		assert.Equal(d.t, map[string]int{"in_doubt": 1}, listed.Counts)
		revision := listed.Records[0].Revision
		asked := page(d.site, http.MethodPost, "/ops/change?id="+id, url.Values{"action": {action}, "status": {"201"}, "revision": {revision}})
		assert.Contains(d.t, asked.Body, "Yes, "+action, "the question does not wait for the retry")
		assert.Equal(d.t, 1, d.watchOnce())

		assert.JSONEq(d.t, `{"done":"`+action+`"}`, d.decideDuring(bank, id, `{"action":"`+action+`","revision":"`+revision+`"`+rest+`}`).Body)
		testkit.Receive(d.t, retried)
		d.reads("", "Nothing is unfinished")
	}
}

// watchOnce returns how many records a round of Watch counts.
func (d *desk) watchOnce() int {
	ctx, stop := context.WithCancel(d.t.Context())
	before := len(d.Events(event.KindWatch))
	stopped := testkit.Go(func() error { return once.Watch(ctx, d.Records, time.Hour, nil) })
	redistest.Await(d.t, "a round has ended", func() bool { return len(d.Events(event.KindWatch)) > before })
	stop()
	require.ErrorIs(d.t, testkit.Receive(d.t, stopped), context.Canceled)
	return d.Events(event.KindWatch)[before].Count
}

func jobThatWaitsOnASlowLookUp(d *desk) {
	bank := testkit.NewGate(d.t)
	job := once.Define("checkout", func(ctx context.Context, _ string) (string, error) {
		return once.StepOrRecover(ctx, "charge", noReply[string], func(context.Context) (string, bool, error) {
			bank.Pass()
			return "", false, errNoReply
		}, once.NoUndo())
	})
	attempt := func() error { _, err := job.Do(d.t.Context(), d.Records, "A-1", ""); return err }
	require.ErrorIs(d.t, attempt(), errNoReply)
	retried, id := testkit.Go(attempt), job.RecordID("A-1")
	bank.Await(d.t)

	d.reads("", "1 Failing", "0 Running", "checkout A-1 failing in doubt; being retried now")
	d.reads(recordAddress(id), "The step charge may have happened", "It did not happen: forget it", "Cancel the job")
	revision := get[record](d.t, d.site, "/ops/"+recordAddress(id)).Revision
	assert.JSONEq(d.t, `{"done":"forget"}`, d.decideDuring(bank, id, `{"action":"forget","step":"charge","revision":"`+revision+`"}`).Body)
	require.Error(d.t, testkit.Receive(d.t, retried))
}

// The operator has asked the provider before the rerun's call arrived there.
func noForgettingDuringARerun(d *desk) {
	for step, retry := range map[string]func(call func(context.Context) (string, error)){
		"charge": func(call func(context.Context) (string, error)) {
			inSteps(d, "k-charge", call, nil, once.RerunOnFailure())
		},
		"": func(call func(context.Context) (string, error)) {
			_, _ = once.Do(d.t.Context(), d.Records, "k-", call, once.RerunOnFailure())
		},
	} {
		bank, id := testkit.NewGate(d.t), "k-"+step
		retry(noReply[string])
		retried := testkit.Go(func() bool {
			retry(func(context.Context) (string, error) { bank.Pass(); return "", errNoReply })
			return true
		})
		bank.Await(d.t)
		revision := get[record](d.t, d.site, "/ops/"+recordAddress(id)).Revision
		assert.Contains(d.t, d.decideDuring(bank, id, `{"action":"forget","step":"`+step+`","revision":"`+revision+`"}`).Body, "has changed since you opened it")
		testkit.Receive(d.t, retried)
	}
}

func forgetAndCancel(d *desk) {
	c := newCheckout(d)
	inTurn, atOnce := c.stuck("A-1", "ship", errNoReply), c.stuck("A-2", "ship", errNoReply)

	// A refusal after the forgetting brings no doubt back.
	require.Equal(d.t, http.StatusOK, d.decide(inTurn, object{"action": "forget", "step": "ship"}).Status)
	c.stuck("A-1", "ship", errClosed)
	require.Equal(d.t, http.StatusOK, d.decide(inTurn, object{"action": "cancel"}).Status)
	d.reads("", "checkout A-1 due cancelled, and being undone")
	c.work()
	c.await(inTurn, once.Aborted, "A-1 undo charge", "A-1 undo reserve")
	d.reads(recordAddress(inTurn), "checkout A-1 cancelled")

	// The warehouse is open again, so a worker would ship between two decisions.
	d.reads(recordAddress(atOnce), "Forget it, and cancel the job")
	form := url.Values{"action": {"cancel"}, "revision": {get[record](d.t, d.site, "/ops/"+recordAddress(atOnce)).Revision}}
	assert.Regexp(d.t, "The step ship is taken as one that has not happened.* Will be undone charge reserve Will stand notify This",
		textOf(page(d.site, http.MethodPost, "/ops/change?step=ship&id="+atOnce, form)))
	assert.Equal(d.t, http.StatusUnprocessableEntity, d.decide(atOnce, object{"action": "cancel", "step": "charge"}).Status, "that one has happened")
	require.Equal(d.t, http.StatusOK, d.decide(atOnce, object{"action": "cancel", "step": "ship"}).Status)
	c.await(atOnce, once.Aborted, "A-2 undo charge", "A-2 undo reserve")
}

func settleWithADecline(d *desk) {
	var providerKeys []string
	d.router.POST("/pay", idempotency.New(d.Records, by.Const("ann"), idempotency.WithKey(by.Const("A-1"))), func(c *gin.Context) {
		providerKeys = append(providerKeys, idempotency.ProviderKey(c))
		c.Status([]int{http.StatusBadGateway, http.StatusCreated}[len(providerKeys)-1])
	})
	d.post("/pay", "")
	id := idempotency.RecordID("POST /pay", "ann", "A-1")
	form := url.Values{"action": {"settle"}, "status": {"402"}, "revision": {get[record](d.t, d.site, "/ops/"+recordAddress(id)).Revision}}
	assert.Contains(d.t, textOf(page(d.site, http.MethodPost, "/ops/change?id="+id, form)), "the work can run again")
	require.Equal(d.t, http.StatusOK, d.decide(id, object{"action": "settle", "status": 402}).Status)
	d.reads(recordAddress(id), "POST /pay rejected", "This request was declined")

	assert.Equal(d.t, http.StatusCreated, d.post("/pay", "").Status)
	assert.NotEqual(d.t, providerKeys[0], providerKeys[1])
}
