package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ginonce/ginonce/internal/faults/provider"
)

// findings are the keys that break each rule, and counts of what happened.
type findings struct {
	violations map[string][]string
	counts     map[string]int
}

func (f *findings) note(broken bool, rule, key string) {
	if broken {
		f.violations[rule] = append(f.violations[rule], key)
	}
}

func (h *history) check() *findings {
	f := &findings{violations: map[string][]string{}, counts: map[string]int{}}
	for key, j := range h.jobs {
		f.note(undecided(j.route, j.last), "a key stayed in progress or unrecovered", key)
		if j.route != "/locked" {
			h.checkRequest(f, key, j)
		}
	}
	h.checkLocks(f)
	h.checkOrders(f)
	h.checkProducts(f)
	h.checkBatches(f)
	served := f.counts["keys on /once that ended in success"]
	f.note(served*10 <= f.counts["keys on /once"]*9 || f.counts["holdings of locks"] == 0, "the guard refused too much", "all")

	decisions := 0
	for decision, n := range h.decisions {
		f.counts["the operator "+decision] = n
		decisions += n
	}
	f.note(decisions*10 > f.counts["keys on /do"]+f.counts["keys on /steps"]+len(h.orders), "too much was left to the operator", "all")
	return f
}

func (h *history) checkRequest(f *findings, key string, j *job) {
	f.counts["keys on "+j.route]++
	if succeeded(j.last) {
		f.counts["keys on "+j.route+" that ended in success"]++
	}
	charges := h.account(key).Effects[provider.Charge]
	if j.effects == 2 && h.lost(j.started) || charges == 2 && h.lostCall(key) {
		f.counts["apart: handlers that ran again after every copy of their record was lost"]++
		return
	}
	if j.freedLate {
		f.counts["keys of a crowd that were in doubt until a late write landed"]++
	}
	f.note(j.stranded, "a refusal or a hang-up left a key in doubt", fmt.Sprint(key, ", with ", j.effects, " effects and at last ", j.last))
	f.note(len(j.bodies) > 1, "successes had different bodies", key)
	switch rows := h.rows[key]; j.route {
	case "/once":
		f.note(len(j.bodies) > 0 && j.effects == 0, "a success had no effect", key)
		f.note(j.effects > 1, "a handler started twice", key)
	case "/tx":
		f.note(len(rows) != 1, "a transaction did not commit exactly once", key)
		f.note(len(j.bodies) == 1 && !slices.Contains(rows, j.bodies[0]), "a client heard of a success that did not commit", key)
		f.note(j.doubted, "a transaction was in doubt", key)
	default:
		f.note(charges != 1, "a key on "+j.route+" had not exactly one charge", key)
		f.note(j.route == "/steps" && h.rows != nil && len(rows) != 1, "steps had not exactly one order", key)
	}
}

func (h *history) checkLocks(f *findings) {
	for key, byHolder := range h.holdings {
		spans := slices.SortedFunc(maps.Values(byHolder), func(a, b *holding) int { return cmp.Compare(a.from, b.from) })
		f.counts["holdings of locks"] += len(spans)
		var latest, before holding // latest is the one that ends last
		for _, next := range spans {
			if next.from <= latest.to && h.lost(latest.from) {
				f.counts["apart: holdings that overlapped after every copy of their lock was lost"]++
			} else {
				f.note(next.from <= latest.to, "holdings overlapped", key)
			}
			f.note(next.fence <= before.fence, "a fence did not rise", key)
			before = *next
			if next.to > latest.to {
				latest = *next
			}
		}
	}
}

func (h *history) report(out io.Writer) (total int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.check()
	for _, name := range slices.Sorted(maps.Keys(f.counts)) {
		fmt.Fprintf(out, "%s: %d\n", name, f.counts[name])
	}
	for _, rule := range slices.Sorted(maps.Keys(f.violations)) {
		total += len(f.violations[rule])
		fmt.Fprintf(out, "VIOLATION: %s, %d times, as on %s\n", rule, len(f.violations[rule]), f.violations[rule][0])
	}
	fmt.Fprintf(out, "violations: %d\n\n", total)
	return total
}
