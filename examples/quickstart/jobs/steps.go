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

var errSoldOut = errors.New("sold out")

func (o Order) charge(ctx context.Context) (receipt string, err error) {
	return provider.Do(once.ProviderKey(ctx), o.ID, "charge")
}

func (o Order) ship(ctx context.Context) (parcel string, err error) {
	if o.Item == "lamp" {
		return "", once.Retryable(errSoldOut) // this step had no effect
	}
	return provider.Do(once.ProviderKey(ctx), o.ID, "ship")
}

func (o Order) refund(ctx context.Context, receipt string) error {
	_, err := provider.Do(once.ProviderKey(ctx), o.ID, "refund "+receipt)
	return err
}

// find is the look-up: did the step happen before the crash?
func find(ctx context.Context) (result string, found bool, err error) {
	return provider.Find(once.ProviderKey(ctx))
}

var provider = &standIn{results: map[string]string{}, effects: map[string][]string{}}

// standIn takes the place of a bank and a warehouse. Like them, it does nothing twice under one provider key.
// Unlike them, it forgets everything when the process ends.
type standIn struct {
	ShippingTime time.Duration

	mu      sync.Mutex
	results map[string]string   // by provider key
	effects map[string][]string // by order
}

func (p *standIn) Do(key, orderID, request string) (result string, err error) {
	action, _, _ := strings.Cut(request, " ")
	if action == "ship" {
		time.Sleep(p.ShippingTime)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.results[key] == "" {
		log.Printf("order %q: %s", orderID, request)
		p.results[key], p.effects[orderID] = action+"-"+key[:8], append(p.effects[orderID], action)
	}
	return p.results[key], nil
}

func (p *standIn) Find(key string) (result string, found bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	result, found = p.results[key]
	return result, found, nil
}

// Effects lists what was done for an order, as in "charge refund".
func (p *standIn) Effects(orderID string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.effects[orderID], " ")
}
