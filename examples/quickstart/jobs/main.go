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
	store, err := redis.Open(context.Background(), os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default() // a real shop first checks that the order is the caller's
	r.POST("/orders/:id", func(c *gin.Context) {
		var order Order
		if c.BindJSON(&order) != nil {
			return
		}
		order.ID = c.Param("id")
		ctx := context.WithoutCancel(c.Request.Context()) // a client that hangs up stops no step
		parcel, err := checkout.Do(ctx, store, order.ID, order)
		answer(c, parcel, err)
	})
	r.GET("/orders/:id", func(c *gin.Context) {
		parcel, err := checkout.Result(c.Request.Context(), store, c.Param("id"), once.WithWait(5*time.Second))
		answer(c, parcel, err)
	})

	server := &http.Server{Addr: "127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080"), Handler: r}
	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	stopping, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = once.Work(stopping, store, checkout) // until the signal
	if err := errors.Join(err, server.Shutdown(context.Background()), store.Close()); err != nil {
		log.Fatal(err)
	}
}

func answer(c *gin.Context, parcel string, err error) {
	switch {
	case err == nil:
		c.JSON(http.StatusOK, gin.H{"parcel": parcel})
	case errors.Is(err, once.ErrInProgress): // the workers go on
		c.Status(http.StatusAccepted)
	case errors.Is(err, once.ErrAborted): // everything is undone
		c.Status(http.StatusGone)
	case errors.Is(err, once.ErrMismatch):
		c.Status(http.StatusUnprocessableEntity)
	case errors.Is(err, once.ErrNotFound):
		c.Status(http.StatusNotFound)
	default: // the client repeats its request
		_ = c.AbortWithError(http.StatusServiceUnavailable, err)
	}
}
