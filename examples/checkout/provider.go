package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
)

// The warehouse finds that it has no lamp only when it comes to ship one.
const inStock, soldOut = "book", "lamp"

var (
	errSoldOut = errors.New("sold out")
	errClosed  = errors.New("the warehouse is closed")
)

// provider stands for a bank and a warehouse, which live on when the shop dies. It goes by the key only
// for refunds. A real one would do so for every call, and so hide a second charge or parcel.
type provider struct {
	mu             sync.Mutex
	receipts       map[string]string // by provider key
	cents, parcels map[string]int    // by order

	// These are for -unfinished.
	closedFor  map[string]bool // by order; the warehouse neither ships nor looks up
	losesReply map[string]bool // by action and order, once
}

func newProvider() *provider {
	return &provider{receipts: map[string]string{}, cents: map[string]int{}, parcels: map[string]int{}}
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	action, key, order := r.FormValue("action"), r.FormValue("key"), r.FormValue("order")
	cents, _ := strconv.Atoi(r.FormValue("cents")) // call has written it
	lost := p.losesReply[action+" "+order]
	delete(p.losesReply, action+" "+order)
	switch {
	case action == "open":
		p.closedFor = nil
		return
	case p.closedFor[order] && !lost && (action == "ship" || action == "find"):
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case action == "notify", action == "issue", action == "revoke":
	case action == "charge":
		p.cents[order] += cents
	case action == "refund" && p.receipts[key] == "":
		p.cents[order] -= cents
	case action == "ship" && r.FormValue("item") == soldOut:
		w.WriteHeader(http.StatusGone)
		return
	case action == "ship":
		p.parcels[order]++
	default:
		_, _ = io.WriteString(w, p.receipts[key])
		return
	}
	p.receipts[key] = rand.Text()[:8]
	if lost {
		w.WriteHeader(http.StatusGatewayTimeout)
	}
	_, _ = io.WriteString(w, p.receipts[key])
}

func call(ctx context.Context, provider, action string, order Order, key string) (receipt string, err error) {
	query := url.Values{"action": {action}, "key": {key}, "order": {order.ID}, "item": {order.Item}, "cents": {fmt.Sprint(order.Cents)}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, provider+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	switch response.StatusCode {
	case http.StatusGone:
		err = errSoldOut
	case http.StatusServiceUnavailable:
		err = errClosed
	case http.StatusGatewayTimeout:
		body, err = nil, errors.New("the provider did not answer in time")
	}
	return string(body), errors.Join(err, response.Body.Close())
}
