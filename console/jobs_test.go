package console_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	records "github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

var errClosed = once.Retryable(errors.New("the warehouse is closed"))

// checkout is a job whose input is its order. Its steps are notify, reserve, charge and ship.
type checkout struct {
	*desk
	job *once.Job[string, string]

	mu       sync.Mutex
	failures map[string]error // by order and effect
	effects  []string
	hang     func()
}

func noInput(err error) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) { return "", err }
}

func newCheckout(d *desk) *checkout {
	c := &checkout{desk: d, failures: map[string]error{}}
	c.job = once.Define("checkout", func(ctx context.Context, order string) (result string, err error) {
		for _, step := range []string{"notify", "reserve", "charge", "ship"} {
			undo := once.Undo(func(context.Context, string) error { return c.effect(order, "undo "+step) })
			opts := map[string][]once.Option{"notify": {once.NoUndo()}, "reserve": {undo}, "charge": {undo}}[step]
			if result, err = once.Step(ctx, step, func(context.Context) (string, error) { return step, c.effect(order, step) }, opts...); err != nil {
				break
			}
		}
		return result, err
	})
	return c
}

func (c *checkout) effect(order, name string) error {
	if order == "hangs" {
		c.hang()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.effects = append(c.effects, order+" "+name)
	return c.failures[order+" "+name]
}

// stuck leaves a job whose step has failed, with an hour until its next attempt. The cause is then gone.
func (c *checkout) stuck(order, step string, failure error) (id string) {
	c.failures[order+" "+step] = failure
	_, err := c.job.Do(c.t.Context(), c.Records, order, order)
	require.ErrorIs(c.t, err, once.ErrInProgress)
	id, c.effects = c.job.RecordID(order), nil
	delete(c.failures, order+" "+step)
	if errors.Is(failure, errClosed) {
		store := runner.Of(c.Records)
		c.rewrite(id, func(r *records.Record) { r.TTL += time.Hour })
		due, err := store.Schedule(c.t.Context(), "checkout", id, 0)
		require.NoError(c.t, errors.Join(err, store.Postpone(c.t.Context(), due, time.Hour)))
	}
	return id
}

func (c *checkout) work() {
	stopped := testkit.Go(func() error { return once.Work(c.t.Context(), c.Records, c.job) })
	c.t.Cleanup(func() { assert.NoError(c.t, <-stopped) })
}

func (c *checkout) await(id string, state once.State, effects ...string) {
	c.t.Helper()
	redistest.Await(c.t, id+" is "+string(state), func() bool { return c.inspect(id).State == state })
	c.mu.Lock()
	defer c.mu.Unlock()
	assert.ElementsMatch(c.t, effects, c.effects)
	c.effects = nil
}

func awaitLog(d *desk, text string) {
	redistest.Await(d.t, "the log has "+text, func() bool { return d.Logged(text) > 0 })
}

func overviewOfJobs(d *desk) {
	c, email := newCheckout(d), once.Define("email", noInput(nil))
	c.stuck("A-1", "ship", errClosed)
	c.stuck("A-2", "ship", errClosed)
	c.stuck("A-3", "charge", errNoReply)
	running, release := make(chan struct{}), make(chan struct{})
	c.hang = sync.OnceFunc(func() { close(running); <-release })
	ended := testkit.Go(func() string { return fmt.Sprint(c.job.Do(d.t.Context(), d.Records, "hangs", "hangs")) })
	defer func() { close(release); testkit.Receive(d.t, ended) }()
	testkit.Receive(d.t, running)
	require.NoError(d.t, email.Start(d.t.Context(), d.Records, "e", ""))
	d.multiply(email.RecordID("e"), "email", 1, 2)

	d.visit("/ops/")
	assert.Regexp(d.t, `email No worker serves this name\. Need a person 0 Failing 0 Due 3 Running 0 Waiting 0 Late by (9\d s|1\d\d s|\d min)`,
		d.eval(`[...document.querySelectorAll('.names td')].map(e => (e.dataset.label ?? '') + ' ' + e.innerText).join(' ').replace(/\s+/g, ' ')`))
	d.sees("7 unfinished", "No worker takes the jobs named email", "checkout 1 2 0 1 0 –")
	d.click("checkout")
	d.sees("checkout A-3 needs a person", "checkout hangs running")
	d.click("checkout hangs")
	d.sees("does not hang", "cannot be cancelled while an attempt runs")
	d.click("← Back to the list")
	d.sees("the most urgent first")
	assert.Contains(d.t, d.site.Do("GET", "/ops/jobs", "").Body, `{"name":"checkout","due":0,"running":1,"failing":2,"needs_person":1,`)

	d.click("Find")
	d.fill("Job's name", "checkout")
	d.fill("Job's key", "A-1")
	d.press(enter)
	d.sees("No person is needed yet", "the warehouse is closed", "next attempt comes in", "Attempts 1, of which 1 failed", "charge done has an undo", "ship failed")
	d.visitRecord(email.RecordID("e"))
	assert.NotContains(d.t, d.sees("has not begun", "No worker serves the name email"), "No person is needed")
}

func cancelAJob(d *desk) {
	c := newCheckout(d)
	failing, shipped := c.stuck("A-1", "ship", errClosed), c.stuck("A-2", "ship", errNoReply)
	c.work()
	d.visitRecord(shipped)
	assert.NotContains(d.t, d.sees(`It cannot be cancelled. The step "ship" has neither Undo nor NoUndo`), "Cancel the job")
	d.visitRecord(failing)
	d.confirm("Cancel the job", "Will be undone charge reserve Will stand notify")
	d.sees("Saved: the job is cancelled")
	c.await(failing, once.Aborted, "A-1 undo charge", "A-1 undo reserve")
	d.reload()
	d.sees("Undone: charge, reserve", "Undo of charge done", "Undo of reserve done")
	d.loggedDecisions(1, "action=cancel id=job:checkout:A-1")
}

func tryJobsNow(d *desk) {
	c := newCheckout(d)
	ids := []string{c.stuck("A-1", "ship", errClosed), c.stuck("A-2", "ship", errClosed), c.stuck("A-3", "ship", errClosed), c.stuck("A-4", "ship", errNoReply)}
	c.work()
	d.visitRecord(ids[0])
	d.click("Try it now")
	d.sees("The job was made due")
	c.await(ids[0], once.Done, "A-1 ship")

	d.visit("/ops/jobs?name=checkout")
	d.click("Try all failing jobs now")
	d.sees("Failing jobs that were made due: 2.")
	redistest.Await(d.t, "one has ended", func() bool { return d.inspect(ids[1]).State == once.Done })
	c.await(ids[2], once.Done, "A-2 ship", "A-3 ship")
	d.loggedDecisions(3, "action=retry id=job:checkout:A-3")
}

func decideOnAJobsStepAndUndo(d *desk) {
	c := newCheckout(d)
	settled, forgotten, undone := c.stuck("A-1", "charge", errNoReply), c.stuck("A-2", "charge", errNoReply), c.stuck("A-3", "ship", errClosed)
	c.failures["A-3 undo charge"], c.failures["A-3 undo reserve"] = errNoReply, errNoReply
	c.work()

	d.visitRecord(settled)
	d.sees("The step charge may have happened. No worker gets past it", d.inspect(settled).Steps[2].ProviderKey)
	d.fill("Its result", "7")
	d.click("It happened")
	d.fill("Its result", `"r-1"`)
	d.confirm("It happened", "A worker will skip this step")
	c.await(settled, once.Done, "A-1 ship")
	d.visitRecord(forgotten)
	d.confirm("It did not happen", "run this step again")
	c.await(forgotten, once.Done, "A-2 charge", "A-2 ship")

	require.NoError(d.t, once.Cancel(d.t.Context(), d.Records, undone))
	c.await(undone, once.InDoubt, "A-3 undo charge")
	d.visitRecord(undone)
	d.sees("The undo of charge may have happened", "is not yet undone")
	require.ErrorContains(d.t, once.ForgetStep(d.t.Context(), d.Records, undone, "charge"), "has begun")
	revision := get[record](d.t, d.site, "/ops/record?id="+undone).Revision
	assert.Contains(d.t, d.site.Do("POST", "/ops/change?id="+undone, "action=forget&step=reserve&revision="+revision,
		"Content-Type", "application/x-www-form-urlencoded").Body, "<b>it may never be undone</b>")
	d.confirm("It happened", "Settle the undo of charge?")
	c.await(undone, once.InDoubt, "A-3 undo reserve")
	c.mu.Lock()
	clear(c.failures)
	c.mu.Unlock()
	d.reload()
	d.confirm("It did not happen", "run this undo again")
	c.await(undone, once.Aborted, "A-3 undo reserve")
	d.loggedDecisions(4, "action=forget id=job:checkout:A-3 step=undo:reserve")
}

func withAndWithoutTheSecret(d *desk) {
	const input = "card <visa>"
	sealed, job := d.open(strings.Repeat("a", 32)), once.Define("checkout", noInput(errNoReply))
	mountAt("/right", d.router, sealed.Records)
	mountAt("/wrong", d.router, scanned(d.t, d.open(strings.Repeat("b", 32)).Records))
	_, err := job.Do(d.t.Context(), sealed.Records, "k", input)
	require.ErrorIs(d.t, err, errNoReply)

	d.visit("/right/record?id=job:checkout:k")
	d.sees(errNoReply.Error())
	assert.NotContains(d.t, d.eval("document.documentElement.outerHTML")+d.site.Do("GET", "/right/record?id=job:checkout:k", "").Body, "visa")
	d.click("Show its input")
	d.sees(input)
	assert.Contains(d.t, sealed.Log(), `read a job's input" who="ann\nroot" id=job:checkout:k`)

	for prefix, text := range map[string]string{"/ops": "opened without WithSecret", "/wrong": "WithSecret was given only"} {
		d.visit(prefix + "/jobs?name=checkout")
		d.sees("1 Unreadable")
		revision := get[record](d.t, d.site, "/right/record?id=job:checkout:k").Revision
		assert.Contains(d.t, d.site.Post(prefix+"/change?id=job:checkout:k", `{"action":"cancel","revision":"`+revision+`"}`).Body, text)
		d.click("job:checkout:k")
		assert.NotRegexp(d.t, "Decide|Show its input|did not answer", d.sees("This server cannot open this record", text))
	}
}
