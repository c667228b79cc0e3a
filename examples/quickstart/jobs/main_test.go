package main

import (
	"crypto/rand"
	"errors"
	"testing"

	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/redis/embedded"
)

func TestInStock(t *testing.T)  { crash(t, "book", "charge ship", nil) }
func TestSoldOut(t *testing.T)  { crash(t, "lamp", "charge refund", errSoldOut) }
func TestDeclined(t *testing.T) { crash(t, "piano", "", errDeclined) }

func crash(t *testing.T, item, want string, wantErr error) {
	newOrder := func(*testing.T) Order { return Order{ID: rand.Text(), Item: item} }
	oncetest.CrashEverywhere(t, embedded.New(t).Store(), checkout, newOrder, func(t *testing.T, order Order, _ string, err error) {
		if got := provider.Effects(order.ID); got != want || !errors.Is(err, wantErr) {
			t.Errorf("effects %q, error %v", got, err)
		}
	})
}
