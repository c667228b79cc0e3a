package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
)

// provider stands for a bank and a mail server, which live on when the shop dies. It counts
// every call. A real bank would also notice a repeated key, and so hide a second charge.
type provider struct {
	mu       sync.Mutex
	receipts map[string]string // by provider key
	calls    map[[2]string]int // by action and order
}

func newProvider() *provider {
	return &provider{receipts: map[string]string{}, calls: map[[2]string]int{}}
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	action, key := r.FormValue("action"), r.FormValue("key")
	p.calls[[2]string{action, r.FormValue("order")}]++
	if action != "find" {
		p.receipts[key] = rand.Text()[:8]
	}
	_, _ = io.WriteString(w, p.receipts[key])
}

func (p *provider) count(action, order string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls[[2]string{action, order}]
}

func call(ctx context.Context, provider, action, order, key string) (receipt string, err error) {
	query := url.Values{"action": {action}, "order": {order}, "key": {key}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, provider+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	return string(body), errors.Join(err, response.Body.Close())
}
