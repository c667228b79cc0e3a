package main

import (
	"context"
	"errors"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/component/once"
)

// The provider's refusals.
var (
	errDeclined = errors.New("the card was declined")
	errSoldOut  = errors.New("sold out")
	errBusy     = errors.New("too many requests")
)

func (o Order) charge(ctx context.Context) (receipt string, err error) {
	receipt, err = provider.Do(once.ProviderKey(ctx), o, "charge")
	return receipt, mark(err)
}

// find is the look-up: what became of the call that is in doubt?
func find(ctx context.Context) (result string, found bool, err error) {
	result, found, err = provider.Find(once.ProviderKey(ctx))
	return result, found, mark(err)
}

func mark(err error) error {
	switch {
	case errors.Is(err, errDeclined), errors.Is(err, errSoldOut):
		return once.Reject(err) // the provider's final no
	case errors.Is(err, errBusy):
		return once.RetryAfter(time.Second, err) // it turned this call away
	}
	return err // a timeout or a 5xx leaves the step in doubt
}

func (o Order) ship(ctx context.Context) (parcel string, err error) {
	parcel, err = provider.Do(once.ProviderKey(ctx), o, "ship")
	return parcel, mark(err)
}

func (o Order) refund(ctx context.Context, receipt string) error {
	_, err := provider.Do(once.ProviderKey(ctx), o, "refund "+receipt)
	return mark(err)
}

var provider = &standIn{answers: map[string]reply{}, effects: map[string][]string{}, asked: map[string]bool{}}

// standIn takes the place of a bank and a warehouse. It has no lamp, declines the card for a piano, and is busy
// when first asked to ship. Like them, it replays its answer to a provider key. Unlike them, it forgets everything
// when the process ends.
type standIn struct {
	mu      sync.Mutex
	answers map[string]reply    // by provider key
	effects map[string][]string // by order
	asked   map[string]bool     // by provider key
}

type reply struct {
	result string
	err    error
}

func (p *standIn) Do(key string, order Order, request string) (result string, err error) {
	action, _, _ := strings.Cut(request, " ")
	p.mu.Lock()
	defer p.mu.Unlock()
	if action == "ship" && !p.asked[key] {
		p.asked[key] = true
		return "", errBusy
	}
	a, known := p.answers[key]
	switch {
	case known:
	case action == "charge" && order.Item == "piano":
		a.err = errDeclined
	case action == "ship" && order.Item == "lamp":
		a.err = errSoldOut
	default:
		log.Printf("order %q: %s", order.ID, request)
		a.result, p.effects[order.ID] = action+"-"+key[:8], append(p.effects[order.ID], action)
	}
	p.answers[key] = a
	return a.result, a.err
}

func (p *standIn) Find(key string) (result string, found bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.answers[key]
	return a.result, a.result != "", a.err
}

// Effects lists what was done for an order, as in "charge refund".
func (p *standIn) Effects(orderID string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.effects[orderID], " ")
}
