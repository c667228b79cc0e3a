package main

import (
	"context"
	"errors"
	"time"
)

// Bank is a payment provider's client, which knows nothing of ginonce. Each key is an idempotency key.
type Bank interface {
	Charge(ctx context.Context, key string, order Order) (id string, err error)
	// Find returns what Charge did under a key, which may be errDeclined.
	Find(ctx context.Context, key string) (id string, found bool, err error)
	Get(ctx context.Context, id string) (Payment, error)
	// Withdraw stops a pending payment, or returns errUnderWay.
	Withdraw(ctx context.Context, id string) error
	Refund(ctx context.Context, key, id string) error
}

// Payment is what the bank knows of a charge.
type Payment struct {
	Status  string
	Created time.Time
}

// The statuses of a payment.
const (
	pending   = "pending"
	paid      = "paid"
	failed    = "failed"
	withdrawn = "withdrawn"
	refunded  = "refunded"
)

// Warehouse sends parcels.
type Warehouse interface {
	Ship(ctx context.Context, key string, order Order) (parcel string, err error)
	// Find returns what Ship did under a key, which may be errSoldOut.
	Find(ctx context.Context, key string) (parcel string, found bool, err error)
}

// The providers' refusals.
var (
	errDeclined = errors.New("the card was declined")
	errUnderWay = errors.New("the payment can no longer be stopped")
	errSoldOut  = errors.New("sold out")
	errBusy     = errors.New("the provider takes no calls now")
)
