package upgrade_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// releaseWithJobs is the last in which Retryable moved a step's provider key on, and ended its doubt.
const releaseWithJobs = "e9f9c92"

// handover is a job that one server leaves in some state, and another ends.
type handover struct {
	order    string // its words choose the job's path: see testdata/jobs
	commands string // for the first server
	calls    string // all that the provider may get from both, with what becomes of each
	ending   once.State
	oldMoves string // the step that gets a new provider key, if the old server is first
}

// The first server hangs in the last ones until it is killed. On SQLite, the very last holds up every other write.
var handovers = []handover{
	{"waiting", "start", "charge, ship", once.Done, ""},
	{"cancelled while waiting", "start cancel", "", once.Aborted, ""},
	{"in back-off", "do", "charge, ship is turned away, ship", once.Done, "ship"},
	{"gift with a kept failure", "do", "charge, wrap is turned away, ship is turned away, ship", once.Done, "ship"},
	{"to be looked up", "do", "charge times out, find, ship", once.Done, ""},
	{"to be rerun", "do", "charge is lost, find, charge, ship", once.Done, ""},
	{"rerun turned away", "do do", "charge times out, find lags, charge is turned away, find, ship", once.Done, ""},
	{"cancelled in doubt", "do do cancel", "charge times out, find lags, charge is turned away, find, refund", once.Aborted, ""},
	{"for an operator", "do", "charge, ship times out", once.InDoubt, ""},
	{"settled", "do settle", "charge, ship times out", once.Done, ""},
	{"forgotten", "do forget", "charge, ship is lost, ship", once.Done, ""},
	{"forgotten and cancelled", "do forget cancel", "charge, ship is lost, refund", once.Aborted, ""},
	{"cancelled", "do cancel", "charge, ship is turned away, refund", once.Aborted, ""},
	{"aborted and half undone", "do", "charge, ship, recall, refund is lost, refund", once.Aborted, ""},
	{"aborted and undone", "do", "charge, ship, recall, refund", once.Aborted, ""},
	{"done", "do", "charge, ship", once.Done, ""},
	{"killed", "do", "charge hangs, find, ship", once.Done, ""},
	{"killed in a request", "run", "charge hangs, find, ship", once.Done, ""},
	{"aborted and killed", "do", "charge, ship, recall, refund hangs, refund", once.Aborted, ""},
	{"killed in a transaction", "do", "save hangs, save, charge, ship", once.Done, ""},
}

func TestOldAndNewServersShareJobs(t *testing.T) {
	t.Parallel()
	old, current := build(t, releaseWithJobs, "jobs"), build(t, "", "jobs")
	onEachStore(t, func(t *testing.T, s store) {
		jobs := handovers[:len(handovers)-1]
		var db *sql.DB
		if s.database != nil {
			jobs, db = handovers, s.database.Connect(t, 1)
			s.database.Exec(t, db, "CREATE TABLE orders (name VARCHAR(100))")
		}
		for name, binaries := range map[string][2]string{"old first": {old, current}, "new first": {current, old}} {
			t.Run(name, func(t *testing.T) {
				f := &fleet{t: t, store: s, db: db, name: name, oldIsFirst: binaries[0] == old, provider: newProvider()}
				outside := httptest.NewServer(f.provider)
				t.Cleanup(outside.Close)
				first, second := start(t, binaries[0], s.driver, s.address, outside.URL), start(t, binaries[1], s.driver, s.address, outside.URL)
				for _, h := range jobs {
					f.leave(first, h)
				}
				first.End()
				f.command(second, "work", handover{})
				for _, h := range jobs {
					f.awaitEnding(second, h)
				}

				first = start(t, binaries[0], s.driver, s.address, outside.URL)
				f.command(first, "work", handover{})
				for _, h := range slices.Concat(jobs, f.race(first, second)) {
					f.check(first, second, h)
				}
			})
		}
	})
}

// fleet is two releases that take their turns in one order.
type fleet struct {
	t          *testing.T
	store      store
	db         *sql.DB // nil for Redis
	name       string
	oldIsFirst bool
	provider   *provider
}

func (f *fleet) orderOf(h handover) string { return f.name + ", " + h.order }

// command asks again if the server's small pool had no room, since what is refused for that has not started.
func (f *fleet) command(s server, command string, h handover) (answer testkit.Response) {
	query := url.Values{"order": {f.orderOf(h)}, "id": {"job:checkout:" + f.orderOf(h)}}
	if h.commands == "run" {
		query.Set("id", idempotency.RecordID("POST /run", "ann", f.orderOf(h)))
	}
	redistest.Await(f.t, "the server has room", func() bool {
		answer = testkit.Send(http.DefaultClient, testkit.Request(http.MethodPost, s.url+"/"+command+"?"+query.Encode(), ""))
		return answer.Status == http.StatusOK || !strings.Contains(answer.Body, "too many calls")
	})
	return answer
}

func (f *fleet) inspect(s server, h handover) (found once.Record) {
	answer := f.command(s, "inspect", h)
	require.NoError(f.t, json.Unmarshal([]byte(answer.Body), &found), "%s: %s", h.order, answer.Body)
	return found
}

func (f *fleet) leave(s server, h handover) {
	f.provider.expect(f.orderOf(h), h.calls)
	if strings.Contains(h.calls, "hangs") {
		go f.command(s, h.commands, h)
		testkit.Receive(f.t, f.provider.hanging)
		return
	}
	for command := range strings.FieldsSeq(h.commands) {
		if answer := f.command(s, command, h); command != "do" { // most attempts are meant to fail
			require.Equal(f.t, http.StatusOK, answer.Status, "%s: %s", h.order, answer.Body)
		}
	}
}

func (f *fleet) awaitEnding(s server, h handover) {
	redistest.Await(f.t, fmt.Sprintf("the job %q is %s", h.order, h.ending), func() bool { return f.inspect(s, h).State == h.ending })
}

// race starts each of some jobs on both servers at once, while both have workers.
func (f *fleet) race(servers ...server) (jobs []handover) {
	for i := range 8 {
		jobs = append(jobs, handover{fmt.Sprint("race ", i), "start", "charge, ship", once.Done, ""})
	}
	for _, answer := range testkit.Crowd(2*len(jobs), func(i int) testkit.Response { return f.command(servers[i%2], "start", jobs[i/2]) }) {
		require.Equal(f.t, http.StatusOK, answer.Status, answer.Body)
	}
	for _, h := range jobs {
		f.awaitEnding(servers[0], h)
	}
	return jobs
}

// check has both servers try the job again, which must give its ending and run nothing.
func (f *fleet) check(first, second server, h handover) {
	retry := "do"
	if h.commands == "run" {
		retry = "run"
	}
	want := map[once.State]string{once.Done: "ship done", once.Aborted: once.ErrAborted.Error(), once.InDoubt: "unknown"}[h.ending]
	for _, s := range []server{second, first} {
		assert.Contains(f.t, f.command(s, retry, h).Body, want, h.order)
	}

	var actions []string
	calls := f.provider.callsFor(f.orderOf(h))
	for _, c := range calls {
		actions = append(actions, c.action)
	}
	assert.Equal(f.t, mishaps.ReplaceAllString(h.calls, "$1"), strings.Join(actions, ", "), h.order)
	f.checkKeys(h, calls, slices.Concat(f.inspect(first, h).Steps, f.inspect(second, h).Steps))
	if d := f.store.database; d != nil {
		assert.Len(f.t, d.Column(f.t, f.db, "SELECT name FROM orders WHERE name = ?", f.orderOf(h)), min(len(calls), 1), h.order)
	}
}

// mishaps matches a call of a script, and captures its action.
var mishaps = regexp.MustCompile(`(\w+)[\w ]*`)

// checkKeys compares the provider keys of a job's calls with each other, and with those that the releases derive.
func (f *fleet) checkKeys(h handover, calls []call, steps []once.StepRecord) {
	latest := map[string]string{} // by step
	for _, c := range calls {
		step := stepOf(c.action)
		if earlier := latest[step]; earlier != "" {
			assert.Equal(f.t, f.oldIsFirst && step == h.oldMoves, c.key != earlier, "%s: whether %s gets a new provider key", h.order, c.action)
		}
		latest[step] = c.key
	}
	for _, step := range steps {
		if key := latest[step.Name]; key != "" {
			assert.Equal(f.t, key, step.ProviderKey, "%s: the key of %s", h.order, step.Name)
		}
	}
}

// stepOf names the step under whose provider key an action is called.
func stepOf(action string) string {
	if step, ok := map[string]string{"find": "charge", "refund": "undo:charge", "recall": "undo:ship"}[action]; ok {
		return step
	}
	return action
}
