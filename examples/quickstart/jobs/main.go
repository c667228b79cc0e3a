// This quick start is a checkout that ends shipped or refunded, even if its server dies and its client never retries.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

// Order is the job's input.
type Order struct{ ID, Item string }

var whileRemembered = once.RerunWithin(23 * time.Hour) // the provider remembers its keys for a day

var checkout = once.Define("checkout", func(ctx context.Context, order Order) (parcel string, err error) {
	_, err = once.StepOrRecover(ctx, "charge", order.charge, find, whileRemembered, once.Undo(order.refund, whileRemembered))
	if err == nil {
		parcel, err = once.StepOrRecover(ctx, "ship", order.ship, find, whileRemembered)
	}
	if errors.Is(err, errDeclined) || errors.Is(err, errSoldOut) {
		return "", once.Abort(err) // any charge is refunded
	}
	return parcel, err // after any other error, a worker tries again
})

func main() {
	provider.ShippingTime = 5 * time.Second // long enough to kill the server
	store, err := redis.Open(context.Background(), os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default()
	r.POST("/checkout", idempotency.New(store, by.Header("X-User"), idempotency.InSteps()), func(c *gin.Context) {
		var order Order
		if c.BindJSON(&order) != nil {
			return
		}
		switch parcel, err := checkout.Run(c, order); {
		case errors.Is(err, once.ErrAborted): // everything is undone
			c.JSON(http.StatusGone, gin.H{"error": "not sold"})
		case err != nil: // the workers go on
			_ = c.AbortWithError(http.StatusBadGateway, err)
		default:
			c.JSON(http.StatusCreated, gin.H{"parcel": parcel})
		}
	})
	go func() { log.Fatal(r.Run("127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080"))) }()

	stopping, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := errors.Join(once.Work(stopping, store, checkout), store.Close()); err != nil { // on every server
		log.Fatal(err)
	}
}
