package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/faults/provider"
)

const orderClients = 4

// order is a job whose caller sends one request, and never another.
type order struct {
	route    string
	soldOut  bool
	request  span
	status   int
	state    string  // of its record, once the faults have stopped
	attempts []int64 // when its function has returned

	decided, waited bool // its bank has, and its job had asked before
	webhook         span // the call that was acknowledged
	hung            bool // a step has
}

// placeOrders is one such caller after another.
func (l *load) placeOrders(random *rand.Rand, client int) {
	for n := 0; !l.stopping.Load(); n++ {
		key, take := fmt.Sprint("order-", client, "-", n), time.Duration(random.IntN(200))*time.Millisecond
		o := &order{route: []string{"/job/start", "/job/run"}[random.IntN(2)], soldOut: random.IntN(2) == 0}
		query := fmt.Sprint("?key=", key, "&sold-out=", o.soldOut, "&when-busy=", []string{"wait", "abort", "second-card"}[random.IntN(3)])
		waits, decidesAfter := random.IntN(2) == 0, time.Duration(random.IntN(600))*time.Millisecond
		query += fmt.Sprint("&waits=", waits, "&hangs=", random.IntN(30) == 0)
		h := l.history
		h.mu.Lock()
		h.orders[key], o.request.from = o, time.Now().UnixNano()
		h.mu.Unlock()
		if waits {
			l.running.Go(func() {
				time.Sleep(decidesAfter)
				h.change(func() { o.decided = true })
				l.sendWebhook(key, o)
			})
		}
		status, _ := post(l.client, *l.rig.anyServer().url.Load()+o.route+query, "X-Take", take.String())
		h.mu.Lock()
		o.status, o.request.to = status, time.Now().UnixNano()
		h.mu.Unlock()
		time.Sleep(100 * time.Millisecond)
	}
}

// sendWebhook repeats it until it is acknowledged, and never after that.
func (l *load) sendWebhook(key string, o *order) {
	for ; ; time.Sleep(time.Second) {
		from := time.Now().UnixNano()
		if status, _ := post(l.client, *l.rig.anyServer().url.Load()+o.route+"/webhook?key="+key); succeeded(status) {
			l.history.change(func() { o.webhook = span{from, time.Now().UnixNano()} })
			return
		}
	}
}

// stateOf takes whether a write of the job may have lost its only copy.
func (l *load) stateOf(route, key string, lost bool) string {
	_, state := post(l.client, fmt.Sprint(*l.rig.anyServer().url.Load(), route, "/state?key=", key, "&lost=", lost))
	return state
}

// inspections returns the calls that read the state of each order that has not ended. They run no job: workers must.
func (l *load) inspections() (calls []func()) {
	h := l.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, o := range h.orders {
		if o.webhook.meetsAny(h.losses) { // its only copy may be lost
			calls = append(calls, func() { l.sendWebhook(key, o) })
		}
		if !hasEnded(o.state) {
			lost := h.lostEnding(o.request) || slices.ContainsFunc(o.attempts, func(at int64) bool { return h.lostEnding(span{at, at}) })
			calls = append(calls, func() {
				state := l.stateOf(o.route, key, lost)
				h.change(func() { o.state = state })
			})
		}
	}
	return calls
}

func (o *order) accepted() bool { return succeeded(o.status) || o.status == http.StatusGone }

// hasEnded counts a record that is absent: its job was never stored, or its request has freed the key after an abort.
func hasEnded(state string) bool {
	return slices.Contains([]string{"done", "aborted", "absent"}, state)
}

// effectsOf returns what an order has left in the provider's ledger and in the database.
func (h *history) effectsOf(key string) map[string]int {
	effects := map[string]int{}
	maps.Copy(effects, h.account(key).Effects)
	for _, action := range []string{"screen", "reserve", "release"} {
		if rows := h.rows[key+" "+action]; rows != nil {
			effects[action] = len(rows)
		}
	}
	return effects
}

// faultOf returns the rule that an order breaks, or "".
func (h *history) faultOf(key string, o *order) string {
	e, done := h.effectsOf(key), o.state == "done"
	charges, stockTaken := e[provider.Charge], e["reserve"]-e["release"]
	switch {
	case strings.HasPrefix(o.state, "waiting") && o.waited:
		return "a job was not woken"
	case !hasEnded(o.state):
		return "a job ended neither done nor undone"
	case e["screen"] > 1:
		return "a step that hung did not roll back"
	case charges > 1:
		return "a job charged twice"
	case e[provider.Refund] > charges:
		return "a job refunded more than it had charged"
	case done && (o.soldOut || charges != 1 || e[provider.Refund] != 0 || e[provider.Ship] != 1):
		return "a job was done without exactly one charge and one parcel"
	case !done && (charges > e[provider.Refund] || e[provider.Ship] != 0):
		return "a job was aborted, and kept money or shipped"
	case e["reserve"] > 1, done && h.rows != nil && stockTaken != 1, !done && stockTaken != 0:
		return "a job's stock does not balance"
	case o.status == http.StatusCreated && !done, o.status == http.StatusGone && done:
		return "a job's caller heard a wrong ending"
	case o.status == http.StatusAccepted && o.state == "absent":
		return "a job was accepted and lost"
	case !done && (o.accepted() || len(e) > 0) && !o.soldOut && !h.account(key).Refused:
		return "a job was aborted for no reason"
	}
	return ""
}

func (h *history) checkOrders(f *findings) {
	const neverRetried = "jobs that were never retried"
	for key, o := range h.orders {
		f.counts[neverRetried]++
		effects := h.effectsOf(key)
		switch {
		case o.accepted():
			f.counts[neverRetried+", and that their caller saw accepted"]++
		case len(effects) > 0:
			f.counts[neverRetried+", and that went on though their request failed"]++
		}
		if o.waited {
			f.counts["jobs that waited for a webhook"]++
		}
		if o.hung {
			f.counts["jobs with a step that hung"]++
		}
		rule := h.faultOf(key, o)
		if rule != "" && (h.lostCall(key) || o.request.meetsAny(h.losses)) {
			f.counts["apart: jobs that went wrong after every copy of a write was lost"]++
		} else {
			f.note(rule != "", rule, fmt.Sprint(key, " ", o.status, " ", o.state, " ", effects))
		}
	}
}
