package main

import (
	"cmp"
	"database/sql"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// history is the ledger of effects, and what the clients heard.
type history struct {
	mu       sync.Mutex
	jobs     map[string]*job
	orders   map[string]*order
	receipts map[string]string              // by provider key
	holdings map[string]map[string]*holding // by key and holder
	serial   int
	hasRows  bool // the deployment is a database
	// losses are the spans in which a primary took writes alone, and after which it died.
	losses []span
}

// span is from one Unix time in nanoseconds to another.
type span struct{ from, to int64 }

// job is one key of an idempotent route.
type job struct {
	route    string
	effects  int
	started  int64    // when it had its first effect
	bodies   []string // of its successes, each once
	rows     []string // the receipts that it has in the database
	doubted  bool     // a client has heard outcome_unknown
	stranded bool     // it did not succeed, though nothing had broken
	last     int      // the status once the faults had stopped
}

// holding is a span in which a holder surely had its lock.
type holding struct {
	span
	fence int64
}

func newHistory() *history {
	return &history{jobs: map[string]*job{}, orders: map[string]*order{}, receipts: map[string]string{}, holdings: map[string]map[string]*holding{}}
}

// ServeHTTP is the ledger.
func (h *history) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	facts := r.URL.Query()
	key, provider := facts.Get("key"), facts.Get("provider")
	switch r.URL.Path {
	case "/start":
		_, _ = io.WriteString(w, h.effect(key))
	case "/charge":
		if h.receipts[provider] == "" {
			h.receipts[provider] = h.effect(key)
		}
		_, _ = io.WriteString(w, h.receipts[provider])
	case "/find":
		_, _ = io.WriteString(w, h.receipts[provider])
	case "/job":
		_, _ = io.WriteString(w, h.provide(facts))
	case "/held":
		at, _ := strconv.ParseInt(facts.Get("at"), 10, 64)
		fence, _ := strconv.ParseInt(facts.Get("fence"), 10, 64)
		h.held(key, facts.Get("holder"), at, fence)
	}
}

func (h *history) effect(key string) (receipt string) {
	j := h.jobs[key]
	j.effects, j.started = j.effects+1, cmp.Or(j.started, time.Now().UnixNano())
	h.serial++
	return fmt.Sprint("receipt ", h.serial)
}

func (h *history) held(key, holder string, at, fence int64) {
	if h.holdings[key] == nil {
		h.holdings[key] = map[string]*holding{}
	}
	if h.holdings[key][holder] == nil {
		h.holdings[key][holder] = &holding{span{from: at}, fence}
	}
	h.holdings[key][holder].to = at
}

func (h *history) begin(route, key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs[key] = &job{route: route}
}

func (h *history) heard(key string, status int, body string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.jobs[key]
	j.last, j.doubted = status, j.doubted || strings.Contains(body, "outcome_unknown")
	if succeeded(status) && !slices.Contains(j.bodies, body) {
		j.bodies = append(j.bodies, body)
	}
}

func (h *history) mustHaveSucceeded(key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs[key].stranded = h.jobs[key].bodies == nil
}

// readRows takes in the business rows of a database, in place of those that it read before.
func (h *history) readRows(db *sql.DB) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasRows = true
	rows, err := db.Query("SELECT k, receipt FROM entries")
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	receipts := map[string][]string{}
	for rows.Next() {
		var key, receipt string
		if err := rows.Scan(&key, &receipt); err != nil {
			return err
		}
		receipts[key] = append(receipts[key], receipt)
	}
	for key, all := range receipts {
		if order, action, ofOrder := strings.Cut(key, " "); ofOrder {
			h.orders[order].effects[action] = len(all)
		} else {
			h.jobs[key].rows = all
		}
	}
	return rows.Err()
}

func (h *history) lose(from, to time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses = append(h.losses, span{from.UnixNano(), to.UnixNano()})
}

// lost reports whether a claim that was made at the given time may have lost its only copy.
func (h *history) lost(claimed int64) bool {
	return slices.ContainsFunc(h.losses, func(s span) bool { return s.from <= claimed && claimed <= s.to })
}

func succeeded(status int) bool { return status/100 == 2 }

// undecided reports whether a client should ask again.
func undecided(route string, status int) bool {
	return status == 0 || status == http.StatusConflict || status == http.StatusServiceUnavailable ||
		route != "/once" && route != "/locked" && !succeeded(status)
}

// check returns the keys that break each rule, and counts of what happened.
func (h *history) check() (violations map[string][]string, counts map[string]int) {
	violations, counts = map[string][]string{}, map[string]int{}
	note := func(broken bool, rule, key string) {
		if broken {
			violations[rule] = append(violations[rule], key)
		}
	}
	for key, j := range h.jobs {
		note(undecided(j.route, j.last), "a key stayed in progress or unrecovered", key)
		if j.route == "/locked" {
			continue
		}
		counts["keys on "+j.route]++
		if succeeded(j.last) {
			counts["keys on "+j.route+" that ended in success"]++
		}
		if j.route == "/once" && j.effects == 2 && h.lost(j.started) {
			counts["apart: handlers that ran again after every copy of their record was lost"]++
			continue
		}
		note(j.stranded, "a refusal or a hang-up left a key in doubt", key)
		note(len(j.bodies) > 1, "successes had different bodies", key)
		if j.route == "/tx" {
			note(len(j.rows) != 1, "a transaction did not commit exactly once", key)
			note(len(j.bodies) == 1 && !slices.Contains(j.rows, j.bodies[0]), "a client heard of a success that did not commit", key)
			note(j.doubted, "a transaction was in doubt", key)
			continue
		}
		note(len(j.bodies) > 0 && j.effects == 0, "a success had no effect", key)
		note(j.route == "/steps" && (j.effects != 1 || h.hasRows && len(j.rows) != 1), "steps had not exactly one order and one charge", key)
		note(j.route == "/once" && j.effects > 1, "a handler started twice", key)
		note(j.route == "/recovered" && j.effects != 1, "a recovered key had not exactly one effect", key)
	}
	for key, byHolder := range h.holdings {
		spans := slices.SortedFunc(maps.Values(byHolder), func(a, b *holding) int { return cmp.Compare(a.from, b.from) })
		counts["holdings of locks"] += len(spans)
		var latest, before holding // latest is the one that ends last
		for _, next := range spans {
			if next.from <= latest.to && h.lost(latest.from) {
				counts["apart: holdings that overlapped after every copy of their lock was lost"]++
			} else {
				note(next.from <= latest.to, "holdings overlapped", key)
			}
			note(next.fence <= before.fence, "a fence did not rise", key)
			before = *next
			if next.to > latest.to {
				latest = *next
			}
		}
	}
	h.checkOrders(violations, counts)
	served := counts["keys on /once that ended in success"]
	note(served*10 <= counts["keys on /once"]*9 || counts["holdings of locks"] == 0, "the guard refused too much", "all")
	return violations, counts
}

func (h *history) report(out io.Writer) (total int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	violations, counts := h.check()
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%s: %d\n", name, counts[name])
	}
	for _, rule := range slices.Sorted(maps.Keys(violations)) {
		total += len(violations[rule])
		fmt.Fprintf(out, "VIOLATION: %s, %d times, as on %s\n", rule, len(violations[rule]), violations[rule][0])
	}
	fmt.Fprintf(out, "violations: %d\n\n", total)
	return total
}
