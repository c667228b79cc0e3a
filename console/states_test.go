package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	records "github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// state is a job that a test has left in one of its states.
type state struct {
	id, row string
	actions []string
	texts   []string // of its page, in their order
}

// payment reserves, and then has its step pay do what its input says.
func payment(hang func()) func(context.Context, string) (string, error) {
	return func(ctx context.Context, fate string) (string, error) {
		release := once.Undo(func(context.Context, int) error { return once.Reject(errors.New("it has left the warehouse")) })
		if _, err := once.Step(ctx, "reserve", func(context.Context) (int, error) { return 1, nil }, release); err != nil {
			return "", err
		}
		if fate == "gives up" {
			return "", once.Abort(errors.New("sold out"))
		}
		opts := map[string][]once.Option{"hangs": {once.WithTimeout(20 * time.Millisecond)}}[fate]
		return once.Step(ctx, "pay", func(context.Context) (string, error) {
			if fate == "hangs" {
				hang()
			}
			return "", map[string]error{"pending": once.RetryAfter(3*time.Hour, errors.New("the bank has not decided")), "declined": once.Reject(errors.New("no funds"))}[fate]
		}, append(opts, once.ReadOnly())...)
	}
}

func leaveEveryState(d *desk) []state {
	ctx, gate := d.t.Context(), testkit.NewGate(d.t)
	job := once.Define("pay", payment(gate.Pass))
	sitemap, reindex := once.Define("sitemap", noInput(nil), once.Debounce(3*time.Hour, 9*time.Hour)), once.Define("reindex", payment(nil), once.Latest())
	for key, fate := range map[string]string{"pending": "pending", "for a week": "pending", "declined": "declined", "gives up": "gives up"} {
		_, err := job.Do(ctx, d.Records, key, fate)
		require.ErrorIs(d.t, err, once.ErrInProgress)
	}
	d.rewrite(job.RecordID("for a week"), func(r *records.Record) { r.ChangeJob().AwaitingSince = time.Now().Add(-8 * 24 * time.Hour) })
	require.NoError(d.t, errors.Join(job.Start(ctx, d.Records, "later", "", once.WithDelay(3*time.Hour)), job.Start(ctx, d.Records, "kills", ""),
		sitemap.Start(ctx, d.Records, "shop", ""), reindex.Start(ctx, d.Records, "shop", "pending")))
	d.rewrite(job.RecordID("kills"), func(r *records.Record) { // its second owner has died
		r.State, r.Attempts, r.DoubtRetention, r.ChangeJob().Deaths = records.Running, 2, r.TTL, 1
	})
	hung := testkit.Go(func() error {
		_, err := job.Do(ctx, d.Records, "hangs", "hangs", once.WithLease(2*time.Second)) // it must last until the step hangs
		return err
	})
	d.t.Cleanup(func() { <-hung })

	workCtx, stop := context.WithCancel(ctx)
	stopped := testkit.Go(func() error { return once.Work(workCtx, d.Records, reindex) })
	redistest.Await(d.t, "a run waits", func() bool {
		r := d.inspect(reindex.RecordID("shop"))
		return r.Attempts > 0 && r.State == once.Waiting
	})
	stop()
	require.NoError(d.t, errors.Join(<-stopped, reindex.Start(ctx, d.Records, "shop", "newer")))
	redistest.Await(d.t, "the attempt that hangs has lost its lease", func() bool {
		found, _ := once.Inspect(ctx, d.Records, job.RecordID("hangs")) // it may not be there yet
		return found.State == once.Interrupted
	})

	all := []string{"settle", "cancel", "retry"}
	return []state{
		{job.RecordID("pending"), "pay pending waiting for a provider", all, []string{"waits for a provider at the step pay", "the bank has not decided", "No person is needed", "comes in 3 h, at 20", "Try it now", "The step pay was told to wait"}},
		{job.RecordID("for a week"), "pay for a week needs a person has waited 8 days for a provider", all, []string{"for 8 days", "A person is needed", "Cancel the job"}},
		{job.RecordID("later"), "pay later delayed begins in 3 h", all, []string{"This job is delayed", "No person is needed", "first attempt comes in", "Try it now"}},
		{sitemap.RecordID("shop"), "sitemap shop debounced begins in 3 h", []string{"cancel", "retry"}, []string{"This job is debounced", "No person is needed", "Try it now"}},
		{reindex.RecordID("shop"), "next try in 3 h; another run follows", all, []string{"Another run follows", "The run that was to follow is dropped"}},
		{job.RecordID("kills"), "pay kills set aside", all, []string{"set aside: 2 attempts in a row were lost", "A person should look", "Try it now"}},
		{job.RecordID("hangs"), "pay hangs past its time limit", all, []string{`the step "pay" has passed its time limit of 20ms`, "person is needed", "The attempt was lost"}},
		{job.RecordID("declined"), "pay declined needs a person rejected no funds", []string{"settle", "cancel"}, []string{"has rejected the step pay", "no funds", "A person is needed. Cancel the job", "Let it run again"}},
		{job.RecordID("gives up"), "an undo was rejected; aborted, and being undone", nil, []string{"sold out", "rejected the undo of reserve", "it has left the warehouse", "A person is needed"}},
	}
}

func everyState(d *desk) {
	states := leaveEveryState(d)
	list := d.reads("", "9 unfinished", "3 Need a person", "2 Failing", "0 Due", "4 Waiting")
	for _, s := range states {
		assert.Contains(d.t, list, s.row)
		d.tells(s.id, s.texts...)
		assert.Subset(d.t, get[record](d.t, d.site, "/ops/"+recordAddress(s.id)).Actions, s.actions, s.id)
	}
	for condition, n := range map[string]int{"waiting": 4, "delayed": 1, "set_aside": 1, "failing": 2} {
		assert.Equal(d.t, n, get[listing](d.t, d.site, "/ops/?condition="+condition).Matches, condition)
	}

	require.Equal(d.t, http.StatusOK, d.site.Post("/ops/retry?name=pay", "").Status)
	d.reads("", "pay kills set aside", "4 Waiting")
	for _, id := range []string{"job:pay:later", "job:sitemap:shop", "job:pay:pending"} {
		require.Equal(d.t, http.StatusOK, d.decide(id, object{"action": "retry"}).Status)
	}
	require.Equal(d.t, http.StatusOK, d.decide("job:reindex:shop", object{"action": "cancel"}).Status)
	assert.NotContains(d.t, d.reads("", "4 Due", "0 Waiting"), "another run follows")
}

// everyStateInABrowser checks that each page fits a phone, and that a decision's forms take a reason.
func everyStateInABrowser(d *desk) {
	states := leaveEveryState(d)
	d.visit("/ops/")
	d.sees("9 unfinished")
	for _, s := range states {
		d.visitRecord(s.id)
		d.sees(s.texts...)
	}
	d.visitRecord("job:pay:later")
	d.fill("Reason", "she is in a hurry")
	d.click("Try it now")
	d.sees("had it tried at once. Reason: she is in a hurry")
	d.click("Cancel the job")
	d.fill("Reason", "she <b>rang</b>")
	d.click("Go back")
	d.confirm("Cancel the job", "Cancel this job?")
	d.sees("ann root cancelled the job. Reason: she <b>rang</b>")
}

// postStart leaves a job as Start does in a transaction.
func (d *desk) postStart(key string) {
	work := records.NewWork(records.KindFunc)
	start := work.Starting(records.Job{Name: "email", Input: `"to ann"`, Retention: time.Hour}, time.Now())
	_, err := runner.Of(d.Records).Post(d.t.Context(), records.Message{Name: "email", ID: records.JobID("email", key), Start: start}, 0)
	assert.NoError(d.t, err)
}

func jobThatIsOnlyAMessage(d *desk) {
	d.postStart("A-1")
	d.reads("", "1 unfinished", "1 Due", "email A-1 due")
	assert.Contains(d.t, d.site.Post("/ops/find", `{"key":"A-1"}`).Body, `"key":"job:email:A-1"`)
	d.reads("input?id=job:email:A-1", "to ann")
	require.Equal(d.t, http.StatusOK, d.decide("job:email:A-1", object{"action": "cancel"}).Status)
	d.reads("", "1 unfinished", "email A-1 due cancelled")
}

func TestManyMessagesAreCountedAndFewAreRead(t *testing.T) {
	t.Parallel()
	d := newDesk(t, browser{}, emptyRedis(t))
	for i := range 300 {
		d.postStart(fmt.Sprint(i))
	}
	first := get[listing](t, d.site, "/ops/?name=email&condition=any")
	assert.Equal(t, []int{300, 256}, []int{first.Unfinished, first.Matches})
	assert.GreaterOrEqual(t, get[listing](t, d.site, "/ops/?name=email&condition=any&from="+first.Next).Matches, 44)
}
