package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"
)

const (
	batchClients = 2 // on each route
	maxBatch     = 12
	// The routes of DoBatch, with RerunOnFailure and with InTx.
	batchRoute, txBatchRoute = "/batch", "/batch/tx"
)

// message is one key of DoBatch.
type message struct {
	route    string
	runs     int      // outside a transaction
	started  int64    // when it first ran there
	receipts []string // from the calls that said they had done it
	done     bool     // as the latest call said
}

// sendBatches delivers overlapping runs of one sequence of messages, as does every other client of the route.
func (l *load) sendBatches(random *rand.Rand, route string) {
	for first := 0; !l.stopping.Load(); first += random.IntN(maxBatch / 2) {
		keys := make([]string, 1+random.IntN(maxBatch))
		for i := range keys {
			keys[i] = fmt.Sprint(route, "-", first+i)
		}
		random.Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
		take := time.Duration(random.IntN(20)) * time.Millisecond
		l.sendBatch(route, keys, "X-Take", take.String(), "X-Fail", map[int]string{0: "halfway"}[random.IntN(30)])
		time.Sleep(200 * time.Millisecond)
	}
}

func (l *load) sendBatch(route string, keys []string, header ...string) {
	l.history.deliver(route, keys)
	_, body := post(l.client, *l.rig.anyServer().url.Load()+route+"?"+url.Values{"key": keys}.Encode(), header...)
	var done map[string]string
	_ = json.Unmarshal([]byte(body), &done) // without an answer, no key is acknowledged
	l.history.acknowledge(keys, done)
}

func (h *history) deliver(route string, keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if h.messages[key] == nil {
			h.messages[key] = &message{route: route}
		}
	}
}

func (h *history) acknowledge(keys []string, done map[string]string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		m, receipt := h.messages[key], ""
		if receipt, m.done = done[key]; receipt != "" {
			m.receipts = append(m.receipts, receipt)
		}
	}
}

// redeliveries returns the calls that deliver again all messages, or those that are not done.
func (l *load) redeliveries(all bool) (calls []func()) {
	h, keys := l.history, map[string][]string{}
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, m := range h.messages {
		if all || !m.done {
			keys[m.route] = append(keys[m.route], key)
		}
	}
	for route := range keys {
		for some := range slices.Chunk(keys[route], 4*maxBatch) {
			calls = append(calls, func() { l.sendBatch(route, some) })
		}
	}
	return calls
}

func (h *history) checkBatches(f *findings) {
	const repeats = "keys on " + batchRoute + " that ran again after a failure"
	for key, m := range h.messages {
		f.counts["keys on "+m.route]++
		f.note(!m.done, "a key of a batch stayed undone", key)
		if m.route == txBatchRoute {
			uncommitted := func(receipt string) bool { return !slices.Contains(h.rows[key], receipt) }
			f.note(m.done && len(h.rows[key]) != 1, "a key of a batch did not commit exactly once", key)
			f.note(slices.ContainsFunc(m.receipts, uncommitted), "a batch was acknowledged and did not commit", key)
			continue
		}
		f.note(m.done && m.runs == 0, "a key of a batch was done and had not run", key)
		if m.runs > 1 && !h.lost(m.started) {
			f.counts[repeats]++
		}
	}
	f.note(f.counts[repeats]*4 > f.counts["keys on "+batchRoute], "batches ran too many keys again", "all")
}
