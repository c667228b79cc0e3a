package main

import (
	"cmp"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/faults/provider"
)

// history is the ledger of effects, and what the clients heard.
type history struct {
	mu       sync.Mutex
	jobs     map[string]*job
	orders   map[string]*order
	products map[string]*product
	messages map[string]*message
	holdings map[string]map[string]*holding // by key and holder
	serial   int

	account   func(order string) provider.Account
	decisions map[string]int      // the operator's, by kind
	rows      map[string][]string // the receipts in the database, by key; nil on Redis
	// losses are the spans in which a primary took writes alone, and after which it died.
	losses []span
	// pauses are those in which a server was paused past its lease, or had yet to notice that.
	pauses []span
}

// span is from one Unix time in nanoseconds to another.
type span struct{ from, to int64 }

func (s span) meetsAny(others []span) bool {
	return slices.ContainsFunc(others, func(other span) bool { return other.from <= s.to && s.from <= other.to })
}

// job is one key of an idempotent route.
type job struct {
	route     string
	effects   int      // outside the provider
	started   int64    // when it had its first effect
	bodies    []string // of its successes, each once
	doubted   bool     // a client has heard outcome_unknown
	stranded  bool     // it did not succeed, though nothing had broken
	freedLate bool     // it did, but the store was so slow that its lease lapsed first
	last      int      // the status once the faults had stopped
}

// holding is a span in which a holder surely had its lock.
type holding struct {
	span
	fence int64
}

func newHistory(account func(order string) provider.Account) *history {
	return &history{
		jobs: map[string]*job{}, orders: map[string]*order{}, products: map[string]*product{}, messages: map[string]*message{},
		holdings: map[string]map[string]*holding{}, account: account, decisions: map[string]int{},
	}
}

// ServeHTTP is the ledger.
func (h *history) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	facts := r.URL.Query()
	key := facts.Get("key")
	at, _ := strconv.ParseInt(facts.Get("at"), 10, 64) // not every route has these
	input, _ := strconv.Atoi(facts.Get("input"))
	switch r.URL.Path {
	case "/decided":
		o := h.orders[key]
		o.waited = o.waited || !o.decided
		_, _ = fmt.Fprint(w, o.decided)
	case "/attempt":
		h.orders[key].attempts = append(h.orders[key].attempts, time.Now().UnixNano())
	case "/hangs":
		_, _ = fmt.Fprint(w, !h.orders[key].hung)
		h.orders[key].hung = true
	case "/change":
		h.products[key].changed(input)
	case "/run":
		h.products[key].ran(facts.Get("run"), input, at)
	case "/start":
		_, _ = io.WriteString(w, h.effect(key))
	case "/message":
		m := h.messages[key]
		m.runs, m.started = m.runs+1, cmp.Or(m.started, time.Now().UnixNano())
	case "/held":
		fence, _ := strconv.ParseInt(facts.Get("fence"), 10, 64)
		h.held(key, facts.Get("holder"), at, fence)
	}
}

func (h *history) change(apply func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	apply()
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
	j := h.jobs[key]
	j.stranded, j.freedLate = j.bodies == nil, j.bodies != nil && j.doubted
}

// readRows takes in the business rows of a database.
func (h *history) readRows(db *sql.DB) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	rows, err := db.Query("SELECT k, receipt FROM entries")
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	h.rows = map[string][]string{}
	for rows.Next() {
		var key, receipt string
		if err := rows.Scan(&key, &receipt); err != nil {
			return err
		}
		h.rows[key] = append(h.rows[key], receipt)
	}
	return rows.Err()
}

func (h *history) lose(from, to time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses = append(h.losses, span{from.UnixNano(), to.UnixNano()})
}

// lost reports whether a claim that was made at the given time may have lost its only copy.
func (h *history) lost(claimed int64) bool { return span{claimed, claimed}.meetsAny(h.losses) }

// lostEnding is lost for the ending of work. One that is written just after a replica has gone waits until the
// primary goes on alone. On Cluster the job's entry is then removed from another primary, which keeps that write.
func (h *history) lostEnding(work span) bool {
	return span{work.from, work.to + int64(replicaGrace)}.meetsAny(h.losses)
}

// lostCall is lost for the claims of an order's calls to the provider.
func (h *history) lostCall(order string) bool {
	return slices.ContainsFunc(h.account(order).Calls, func(at time.Time) bool { return h.lost(at.UnixNano()) })
}

func succeeded(status int) bool { return status/100 == 2 }

// undecided reports whether a client should ask again.
func undecided(route string, status int) bool {
	return status == 0 || status == http.StatusConflict || status == http.StatusServiceUnavailable ||
		route != "/once" && route != "/locked" && !succeeded(status)
}
