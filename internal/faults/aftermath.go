package main

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// windUpTimeout outlasts the back-off of a job that has failed all through the last faults.
const windUpTimeout = 6 * time.Minute

// windUp runs once the faults have stopped and the provider is calm. It sends every key and message again, so that a
// record which was lost runs twice. Then it goes on in rounds, with an operator, until all work has ended.
func (l *load) windUp() {
	end := time.Now().Add(windUpTimeout)
	for all := true; time.Now().Before(end); all = false {
		calls := slices.Concat(l.retries(all), l.redeliveries(all), l.inspections(), l.productInspections())
		if len(calls) == 0 {
			return
		}
		if !all {
			time.Sleep(time.Second)
		}
		inParallel(calls)
		if all { // that round's length goes by the run's
			end = time.Now().Add(windUpTimeout)
		}
		l.operate()
	}
}

// retries returns the calls that send again all keys, or those that are undecided.
func (l *load) retries(all bool) (calls []func()) {
	l.history.mu.Lock()
	defer l.history.mu.Unlock()
	for key, j := range l.history.jobs {
		if all || undecided(j.route, j.last) {
			calls = append(calls, func() { l.send(j.route, key) })
		}
	}
	return calls
}

// operate has a server settle what no retry may, and counts its decisions.
func (l *load) operate() {
	status, decisions := post(&http.Client{Transport: l.client.Transport}, *l.rig.anyServer().url.Load()+"/operator")
	if status != http.StatusOK { // a plain guard has no operator
		return
	}
	l.history.mu.Lock()
	defer l.history.mu.Unlock()
	for decision := range strings.Lines(decisions) {
		l.history.decisions[strings.TrimSpace(decision)]++
	}
}

func inParallel(calls []func()) {
	var running sync.WaitGroup
	for some := range slices.Chunk(calls, len(calls)/clients+1) {
		running.Go(func() {
			for _, call := range some {
				call()
			}
		})
	}
	running.Wait()
}
