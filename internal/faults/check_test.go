package main

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func soundHistory() *history {
	h := newHistory()
	for i := range 20 {
		key := fmt.Sprint(i)
		h.begin([]string{"/once", "/recovered"}[i%2], key)
		h.heard(key, 201, h.effect(key))
	}
	h.orders["shipped"] = &order{status: 202, effects: map[string]int{"charge": 1, "ship": 1}}
	h.orders["undone"] = &order{soldOut: true, effects: map[string]int{"charge": 1, "refund": 1}}
	h.orders["refused"] = &order{status: 503}
	h.held("lock", "a", 10, 1)
	h.held("lock", "a", 20, 1)
	h.held("lock", "b", 30, 2)
	return h
}

func TestTheCheckerCatchesEachViolation(t *testing.T) {
	violations, _ := soundHistory().check()
	assert.Empty(t, violations)
	for rule, spoil := range map[string]func(*history){
		"a handler started twice":                    func(h *history) { h.effect("0") },
		"a recovered key had not exactly one effect": func(h *history) { h.effect("1") },
		"successes had different bodies":             func(h *history) { h.heard("0", 201, "another") },
		"a success had no effect":                    func(h *history) { h.jobs["0"].effects = 0 },
		"a key stayed in progress or unrecovered":    func(h *history) { h.heard("1", 409, "") },
		"a job's caller heard a wrong ending":        func(h *history) { h.orders["undone"].status = 201 },
		"a job ended neither done nor undone":        func(h *history) { h.orders["refused"].status = 202 },
		"holdings overlapped":                        func(h *history) { h.held("lock", "a", 35, 1) },
		"a fence did not rise":                       func(h *history) { h.held("lock", "c", 40, 2) },
		"the guard refused too much":                 func(h *history) { h.heard("0", 500, "") },
	} {
		h := soundHistory()
		spoil(h)
		violations, _ := h.check()
		assert.Equal(t, []string{rule}, slices.Collect(maps.Keys(violations)))
	}
}

func TestOnlyWhatWasClaimedOnALonePrimaryIsCountedApart(t *testing.T) {
	h := soundHistory()
	h.lose(time.Unix(0, 5), time.Unix(0, 15))
	h.held("lock", "a", 35, 1)
	h.jobs["0"].started = 10
	h.effect("0")
	violations, counts := h.check()
	assert.Empty(t, violations)
	assert.Equal(t, 1, counts["apart: handlers that ran again after every copy of their record was lost"])
	assert.Equal(t, 1, counts["apart: holdings that overlapped after every copy of their lock was lost"])

	h.effect("2")
	violations, _ = h.check()
	assert.Equal(t, map[string][]string{"a handler started twice": {"2"}}, violations)
}
