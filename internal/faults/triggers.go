package main

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// The routes of the jobs that run again. Each has one client.
const latestRoute, uniqueRoute = "/latest", "/unique"

// product is a key that gets a few triggers, and then never another. So no later trigger hides the loss of one.
type product struct {
	route    string
	changes  int        // the counter outside the store
	triggers []*trigger // one after another; their input is their index
	runs     map[string]*run
	active   span   // from its first trigger to the latest news of it
	state    string // of its record, once the faults have stopped
}

type trigger struct {
	change    int  // the counter, once it has changed that
	rollsBack bool // its transaction
	accepted  bool
	whileIdle bool // the key surely had no run, and none was on its way
}

// run is one call of the job's function. In its span the context had surely not ended.
type run struct {
	span
	input, saw int // saw is the counter when it began
}

// editProducts sends a burst of triggers for one key after another.
func (l *load) editProducts(random *rand.Rand, route string, inTx bool) {
	h := l.history
	for n := 0; !l.stopping.Load(); n++ {
		key, p := fmt.Sprint(route[1:], "-", n), &product{route: route, runs: map[string]*run{}, active: span{from: time.Now().UnixNano()}}
		h.change(func() { h.products[key] = p })
		allKnown := true
		for input := range 1 + random.IntN(4) {
			take, tx := time.Duration(random.IntN(300))*time.Millisecond, ""
			if random.IntN(400) == 0 {
				take = longWork
			}
			if inTx {
				tx = []string{"", "", "commit", "commit", "roll back"}[random.IntN(5)]
			}
			t := &trigger{rollsBack: tx == "roll back", whileIdle: route == uniqueRoute && allKnown && hasEnded(l.stateOf(route, key, false))}
			h.change(func() { p.triggers = append(p.triggers, t) })
			query := url.Values{"key": {key}, "input": {strconv.Itoa(input)}, "tx": {tx}}
			status, _ := post(l.client, *l.rig.anyServer().url.Load()+route+"?"+query.Encode(), "X-Take", take.String())
			h.change(func() { t.accepted, p.active.to = status == http.StatusAccepted, time.Now().UnixNano() })
			allKnown = allKnown && (t.accepted || t.rollsBack)
			time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		}
	}
}

// productInspections returns the calls that read the state of each key that may have a run left.
func (l *load) productInspections() (calls []func()) {
	h := l.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, p := range h.products {
		if !hasEnded(p.state) {
			lost := h.lostEnding(p.active)
			calls = append(calls, func() {
				state := l.stateOf(p.route, key, lost)
				h.change(func() { p.state = state })
			})
		}
	}
	return calls
}

func (p *product) changed(input int) {
	p.changes++
	p.triggers[input].change = p.changes
}

func (p *product) ran(name string, input int, at int64) {
	if p.runs[name] == nil {
		p.runs[name] = &run{span{from: at}, input, p.changes}
	}
	p.runs[name].to, p.active.to = at, max(p.active.to, at)
}

// isSeen reports whether a run began after the trigger, with its input or a later one. One that has failed may land at any time.
func (p *product) isSeen(input int) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.runs)), func(r *run) bool {
		return r.saw >= p.triggers[input].change && (r.input >= input || !p.triggers[r.input].accepted)
	})
}

// faultOfProduct returns the rule that a key breaks, or "".
func (h *history) faultOfProduct(p *product) string {
	if !hasEnded(p.state) {
		return "a key's runs did not end"
	}
	var until int64
	for _, r := range slices.SortedFunc(maps.Values(p.runs), func(a, b *run) int { return cmp.Compare(a.from, b.from) }) {
		switch {
		case p.triggers[r.input].rollsBack:
			return "a trigger ran, though its transaction rolled back"
		case r.from <= until && !(span{r.from, until}).meetsAny(h.pauses):
			return "runs of a key overlapped"
		}
		until = max(until, r.to)
	}
	for input, t := range p.triggers {
		if t.accepted && (len(p.runs) == 0 || (p.route == latestRoute || t.whileIdle) && !p.isSeen(input)) {
			return "no run saw a trigger on " + p.route
		}
	}
	return ""
}

func (h *history) checkProducts(f *findings) {
	for key, p := range h.products {
		f.counts["triggers on "+p.route] += len(p.triggers)
		f.counts["runs on "+p.route] += len(p.runs)
		for _, t := range p.triggers {
			if t.rollsBack {
				f.counts["triggers that rolled back"]++
			}
		}
		if rule := h.faultOfProduct(p); rule != "" && p.active.meetsAny(h.losses) {
			f.counts["apart: keys whose runs went wrong after every copy of a write was lost"]++
		} else {
			f.note(rule != "", rule, key+" "+p.state)
		}
	}
}
