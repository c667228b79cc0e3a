// Quickstart charges once for each order, however often it is asked.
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

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func main() {
	store, err := redis.Open(context.Background(), os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	user := by.Header("X-User") // behind real authentication: by.Value("user_id")

	r := gin.Default()
	r.POST("/payments", idempotency.New(store, user, idempotency.WithKey(by.JSON("order_id"))), func(c *gin.Context) {
		c.JSON(http.StatusCreated, gin.H{"charged": true})
	})

	// At a deploy, let running payments end, so that none is cut off halfway.
	stopping, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	server := &http.Server{Addr: "127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080"), Handler: r}
	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	<-stopping.Done()
	if err := errors.Join(server.Shutdown(context.Background()), store.Close()); err != nil {
		log.Fatal(err)
	}
}
