package upgrade_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// provider follows a script of calls for each order. It catches no repeat, so that every one shows.
type provider struct {
	mu      sync.Mutex
	scripts map[string][]string // by order: each call's action, and perhaps its mishap
	calls   map[string][]call   // by order
	done    map[string]string   // receipts, by provider key
	hanging chan struct{}
}

type call struct{ action, key string }

func newProvider() *provider {
	return &provider{scripts: map[string][]string{}, calls: map[string][]call{}, done: map[string]string{}, hanging: make(chan struct{}, 1)}
}

func (p *provider) expect(order, script string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scripts[order] = strings.Split(script, ", ")
}

func (p *provider) callsFor(order string) []call {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls[order])
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch receipt, mishap := p.receive(r.FormValue("order"), call{r.FormValue("action"), r.FormValue("key")}); mishap {
	case "hangs":
		p.hanging <- struct{}{}
		<-r.Context().Done()
	case "is turned away":
		w.WriteHeader(http.StatusTooManyRequests)
	case "times out", "is lost":
		w.WriteHeader(http.StatusGatewayTimeout)
	case "lags":
	default:
		_, _ = io.WriteString(w, receipt)
	}
}

func (p *provider) receive(order string, c call) (receipt, mishap string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.calls[order]); n < len(p.scripts[order]) {
		_, mishap, _ = strings.Cut(p.scripts[order][n], " ")
	}
	p.calls[order] = append(p.calls[order], c)
	if c.action != "find" && mishap != "is turned away" && mishap != "is lost" {
		p.done[c.key] = c.action + " done"
	}
	return p.done[c.key], mishap
}
