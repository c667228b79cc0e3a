package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
)

// The warehouse finds that it has no lamp only when it comes to ship one.
const inStock, soldOut = "book", "lamp"

var (
	errDeclined = errors.New("the card was declined")
	errSoldOut  = errors.New("sold out")
	errBusy     = errors.New("the provider takes no calls now")
)

// mishap is what goes wrong with one call. Several may come together.
type mishap int

const (
	turnsAway mishap = 1 << iota
	losesCall
	losesAnswer
	landsLate // only just before the next call under its key
	declines
	forgetsKey // as if a day had passed
	lags       // the look-up finds nothing yet
)

// script has the mishaps of an order's first calls, by action.
type script map[string][]mishap

// provider stands for a bank and a warehouse, which live on when the shop dies.
type provider struct {
	mu             sync.Mutex
	replays        map[string]answer  // by provider key, until that is forgotten
	ledger         map[string]answer  // by provider key, for good; the look-up reads it
	late           map[string]request // by provider key
	cents, parcels map[string]int     // by order
	scripts        map[string]script  // by order
	closedFor      map[string]bool    // by order; the warehouse neither ships nor looks up
}

type request struct {
	action, key string
	order       Order
}

type answer struct {
	status  int
	receipt string
}

func newProvider() *provider {
	return &provider{
		replays: map[string]answer{}, ledger: map[string]answer{}, late: map[string]request{},
		cents: map[string]int{}, parcels: map[string]int{}, scripts: map[string]script{},
	}
}

// misbehave has the provider follow a script for an order.
func (p *provider) misbehave(order string, s script) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scripts[order] = maps.Clone(s)
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cents, _ := strconv.Atoi(r.FormValue("cents")) // call has written it
	a := p.receive(request{cmp.Or(r.FormValue("action"), "find"), r.FormValue("key"), Order{r.FormValue("order"), r.FormValue("item"), cents}})
	w.WriteHeader(cmp.Or(a.status, http.StatusOK))
	_, _ = io.WriteString(w, a.receipt)
}

func (p *provider) receive(r request) answer {
	m := p.nextMishap(r)
	if m&forgetsKey != 0 {
		delete(p.replays, r.key)
	}
	switch {
	case r.action == "open":
		p.closedFor = nil
		return answer{}
	case m&turnsAway != 0:
		return answer{status: http.StatusTooManyRequests}
	case m&lags != 0:
		return answer{}
	case r.action == "find":
		return p.ledger[r.key]
	case m&losesCall != 0:
	case m&landsLate != 0:
		p.late[r.key] = r
	case m&losesAnswer != 0:
		p.perform(r, m)
	default:
		return p.perform(r, m)
	}
	return answer{status: http.StatusGatewayTimeout}
}

func (p *provider) nextMishap(r request) (m mishap) {
	if s := p.scripts[r.order.ID]; len(s[r.action]) > 0 {
		m, s[r.action] = s[r.action][0], s[r.action][1:]
	} else if p.closedFor[r.order.ID] && (r.action == "ship" || r.action == "find") {
		m = turnsAway
	}
	return m
}

// perform does what is asked, unless it remembers its answer to the key.
func (p *provider) perform(r request, m mishap) answer {
	if earlier, ok := p.late[r.key]; ok {
		delete(p.late, r.key)
		p.perform(earlier, 0)
	}
	if first, ok := p.replays[r.key]; ok {
		return first
	}
	a := answer{receipt: rand.Text()[:8]}
	switch {
	case m&declines != 0:
		a = answer{status: http.StatusPaymentRequired}
	case r.action == "ship" && r.order.Item == soldOut:
		a = answer{status: http.StatusGone}
	case r.action == "ship":
		p.parcels[r.order.ID]++
	case r.action == "charge":
		p.cents[r.order.ID] += r.order.Cents
	case r.action == "refund":
		p.cents[r.order.ID] -= r.order.Cents
	}
	p.replays[r.key], p.ledger[r.key] = a, a
	return a
}

// call is the provider's client. It knows nothing of ginonce.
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
	case http.StatusPaymentRequired:
		err = errDeclined
	case http.StatusGone:
		err = errSoldOut
	case http.StatusTooManyRequests:
		err = errBusy
	case http.StatusGatewayTimeout:
		err = errors.New("the provider did not answer in time")
	}
	return string(body), errors.Join(err, response.Body.Close())
}
