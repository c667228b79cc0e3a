package main

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/faults/provider"
)

// sample is a history, and the provider's accounts.
type sample struct {
	*history
	accounts map[string]provider.Account
}

func (s sample) book(order, action string, n int) { s.accounts[order].Effects[action] += n }

// soundSample has 0 on /once, 1 on /recovered, 2 on /do, 3 on /steps, 4 on /tx, and so on.
func soundSample() sample {
	s := sample{accounts: map[string]provider.Account{}}
	s.history = newHistory(func(order string) provider.Account { return s.accounts[order] })
	s.rows = map[string][]string{"shipped reserve": {"r"}, "undone reserve": {"r"}, "undone release": {"r"}, "in tx": {"r"}}
	for i := range 25 {
		key, route := fmt.Sprint(i), []string{"/once", "/recovered", "/do", "/steps", "/tx"}[i%5]
		s.begin(route, key)
		s.heard(key, 201, "r")
		s.rows[key] = []string{"r"}
		if route == "/once" {
			s.effect(key)
		} else {
			s.accounts[key] = provider.Account{Effects: map[string]int{"charge": 1}, Calls: []time.Time{time.Unix(0, int64(10*i))}}
		}
	}
	s.orders["shipped"], s.accounts["shipped"] = &order{status: 202, state: "done"}, provider.Account{Effects: map[string]int{"charge": 1, "ship": 1}}
	s.orders["undone"], s.accounts["undone"] = &order{soldOut: true, state: "aborted"}, provider.Account{Effects: map[string]int{"charge": 1, "refund": 1}}
	s.orders["declined"], s.accounts["declined"] = &order{status: 410, state: "absent"}, provider.Account{Refused: true}
	s.orders["refused"] = &order{status: 503, state: "absent"}
	s.rows["shipped screen"] = []string{"r"}
	for _, route := range []string{latestRoute, uniqueRoute} {
		p := &product{route: route, runs: map[string]*run{}, state: "done", triggers: []*trigger{{accepted: true}, {accepted: true, whileIdle: true}, {rollsBack: true}}}
		for input, name := range []string{"first", "second"} {
			p.changed(input)
			p.ran(name, input, int64(100*input+100))
			p.ran(name, input, int64(100*input+150))
		}
		s.products[route] = p
	}
	s.messages["plain"] = &message{route: batchRoute, runs: 1, done: true}
	s.messages["in tx"] = &message{route: txBatchRoute, receipts: []string{"r"}, done: true}
	s.decisions["forgot a call of Do"] = 1
	s.held("lock", "a", 10, 1)
	s.held("lock", "a", 20, 1)
	s.held("lock", "b", 30, 2)
	return s
}

func TestTheCheckerCatchesEachViolation(t *testing.T) {
	assert.Empty(t, soundSample().check().violations)
	for rule, spoil := range map[string]func(sample){
		"a handler started twice":                         func(s sample) { s.effect("0") },
		"a key on /recovered had not exactly one charge":  func(s sample) { s.book("1", "charge", 1) },
		"a key on /do had not exactly one charge":         func(s sample) { s.book("2", "charge", -1) },
		"steps had not exactly one order":                 func(s sample) { s.rows["3"] = nil },
		"a transaction did not commit exactly once":       func(s sample) { s.rows["4"] = []string{"r", "again"} },
		"a client heard of a success that did not commit": func(s sample) { s.rows["4"] = []string{"again"} },
		"successes had different bodies":                  func(s sample) { s.heard("0", 201, "another") },
		"a success had no effect":                         func(s sample) { s.jobs["0"].effects = 0 },
		"a key stayed in progress or unrecovered":         func(s sample) { s.heard("1", 409, "") },
		"the guard refused too much":                      func(s sample) { s.heard("0", 500, "") },
		"too much was left to the operator":               func(s sample) { s.decisions["settled the step ship"] = 1 },

		"a job ended neither done nor undone":                      func(s sample) { s.orders["undone"].state = "in_doubt" },
		"a job charged twice":                                      func(s sample) { s.book("shipped", "charge", 1) },
		"a job refunded more than it had charged":                  func(s sample) { s.book("undone", "refund", 1) },
		"a job was done without exactly one charge and one parcel": func(s sample) { s.book("shipped", "ship", 1) },
		"a job was aborted, and kept money or shipped":             func(s sample) { s.book("undone", "refund", -1) },
		"a job's stock does not balance":                           func(s sample) { s.rows["undone release"] = nil },
		"a job's caller heard a wrong ending":                      func(s sample) { s.orders["undone"].status = 201 },
		"a job was accepted and lost":                              func(s sample) { s.orders["refused"].status = 202 },
		"a job was aborted for no reason":                          func(s sample) { s.orders["undone"].soldOut = false },

		"a job was not woken":                func(s sample) { s.orders["shipped"].state, s.orders["shipped"].waited = "waiting", true },
		"a step that hung did not roll back": func(s sample) { s.rows["shipped screen"] = []string{"r", "again"} },

		"a key's runs did not end":                          func(s sample) { s.products[latestRoute].state = "waiting" },
		"runs of a key overlapped":                          func(s sample) { s.products[uniqueRoute].ran("first", 0, 210) },
		"no run saw a trigger on /latest":                   func(s sample) { s.products[latestRoute].runs["second"].input = 0 },
		"no run saw a trigger on /unique":                   func(s sample) { s.products[uniqueRoute].runs["second"].saw = 1 },
		"a trigger ran, though its transaction rolled back": func(s sample) { s.products[latestRoute].ran("third", 2, 300) },

		"a key of a batch stayed undone":               func(s sample) { s.acknowledge([]string{"plain"}, nil) },
		"a key of a batch was done and had not run":    func(s sample) { s.messages["plain"].runs = 0 },
		"batches ran too many keys again":              func(s sample) { s.messages["plain"].runs = 2 },
		"a key of a batch did not commit exactly once": func(s sample) { s.rows["in tx"] = []string{"r", "again"} },
		"a batch was acknowledged and did not commit":  func(s sample) { s.rows["in tx"] = []string{"again"} },

		"holdings overlapped":  func(s sample) { s.held("lock", "a", 35, 1) },
		"a fence did not rise": func(s sample) { s.held("lock", "c", 40, 2) },
	} {
		s := soundSample()
		spoil(s)
		assert.Equal(t, []string{rule}, slices.Collect(maps.Keys(s.check().violations)))
	}
}

func TestRunsMayOverlapOnlyWhileAServerIsPaused(t *testing.T) {
	s := soundSample()
	s.products[latestRoute].ran("first", 0, 210)
	s.pauses = []span{{10, 20}}
	assert.Len(t, s.check().violations, 1)
	s.pauses = []span{{160, 205}}
	assert.Empty(t, s.check().violations)
}

func TestOnlyWhatWasClaimedOnALonePrimaryIsCountedApart(t *testing.T) {
	s := soundSample()
	s.lose(time.Unix(0, 5), time.Unix(0, 15))
	s.held("lock", "a", 35, 1)
	s.jobs["0"].started = 10
	s.effect("0")
	s.book("1", "charge", 1)
	f := s.check()
	assert.Empty(t, f.violations)
	assert.Equal(t, 2, f.counts["apart: handlers that ran again after every copy of their record was lost"])
	assert.Equal(t, 1, f.counts["apart: holdings that overlapped after every copy of their lock was lost"])

	s.effect("5")
	s.book("2", "charge", 1)
	assert.Equal(t, map[string][]string{"a handler started twice": {"5"}, "a key on /do had not exactly one charge": {"2"}}, s.check().violations)
}
