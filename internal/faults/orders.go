package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const (
	orderClients = 4
	// orderPatience outlasts the back-off of a job that has failed all through the last faults.
	orderPatience = 3 * time.Minute
)

// order is a job whose caller sends one request, and never another.
type order struct {
	soldOut bool
	request span
	status  int
	effects map[string]int
}

// placeOrders is one such caller after another.
func (l *load) placeOrders(random *rand.Rand, client int) {
	for n := 0; !l.stopping.Load(); n++ {
		key, route := fmt.Sprint("order-", client, "-", n), []string{"/job/start", "/job/run"}[random.IntN(2)]
		o, take := &order{soldOut: random.IntN(2) == 0, effects: map[string]int{}}, time.Duration(random.IntN(200))*time.Millisecond
		h := l.history
		h.mu.Lock()
		h.orders[key], o.request.from = o, time.Now().UnixNano()
		h.mu.Unlock()
		status, _ := post(l.client, fmt.Sprint(*l.rig.anyServer().url.Load(), route, "?key=", key, "&sold-out=", o.soldOut), "X-Take", take.String())
		h.mu.Lock()
		o.status, o.request.to = status, time.Now().UnixNano()
		h.mu.Unlock()
		time.Sleep(100 * time.Millisecond)
	}
}

// provide is the ledger's part for orders. It goes by the provider key, as a bank does.
func (h *history) provide(facts url.Values) (receipt string) {
	action, provider := facts.Get("action"), facts.Get("provider")
	if action != "find" && h.receipts[provider] == "" {
		h.receipts[provider] = action
		h.orders[facts.Get("key")].effects[action]++
	}
	return h.receipts[provider]
}

func (o *order) accepted() bool { return succeeded(o.status) || o.status == http.StatusGone }

// balances reports whether the order is done or undone. One that its caller did not see accepted may also have done nothing.
func (o *order) balances(hasRows bool) bool {
	want := map[string]int{"reserve": 1, "charge": 1, "ship": 1}
	if o.soldOut {
		want = map[string]int{"reserve": 1, "charge": 1, "refund": 1, "release": 1}
	}
	if !hasRows {
		delete(want, "reserve")
		delete(want, "release")
	}
	return maps.Equal(o.effects, want) || !o.accepted() && len(o.effects) == 0
}

// unbalanced returns the keys of the orders that do not balance, and counts apart those that may have lost every copy.
func (h *history) unbalanced() (keys []string, lost int) {
	for key, o := range h.orders {
		switch {
		case o.balances(h.hasRows):
		case slices.ContainsFunc(h.losses, func(s span) bool { return s.from <= o.request.to && o.request.from <= s.to }):
			lost++
		default:
			keys = append(keys, key)
		}
	}
	return keys, lost
}

// awaitOrders gives the workers time to end what is left. It reads a database's rows as it goes.
func (r *rig) awaitOrders(d deployment) {
	h, read := r.history, func() error { return nil }
	if d.database != nil {
		db := d.database.Connect(r.program, 1)
		read = func() error { return h.readRows(db) }
	}
	for end := time.Now().Add(orderPatience); time.Now().Before(end); time.Sleep(time.Second) {
		r.program.Check(read())
		h.mu.Lock()
		left, _ := h.unbalanced()
		h.mu.Unlock()
		if left == nil {
			return
		}
	}
}

func (h *history) checkOrders(violations map[string][]string, counts map[string]int) {
	const neverRetried = "jobs that were never retried"
	for key, o := range h.orders {
		counts[neverRetried]++
		switch {
		case o.status == http.StatusCreated && o.soldOut, o.status == http.StatusGone && !o.soldOut:
			violations["a job's caller heard a wrong ending"] = append(violations["a job's caller heard a wrong ending"], key)
		case o.accepted():
			counts[neverRetried+", and that their caller saw accepted"]++
		case len(o.effects) > 0:
			counts[neverRetried+", and that went on though their request failed"]++
		}
	}
	keys, lost := h.unbalanced()
	if lost > 0 {
		counts["apart: jobs that did not end after every copy of their record was lost"] = lost
	}
	for _, key := range keys {
		o := h.orders[key]
		violations["a job ended neither done nor undone"] = append(violations["a job ended neither done nor undone"], fmt.Sprint(key, " ", o.status, " ", o.effects))
	}
}
