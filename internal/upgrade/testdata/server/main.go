// Server is one application that builds with every release, for the upgrade test.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

func main() {
	store, err := redis.Open(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	lease, user, order := idempotency.WithLease(2*time.Second), by.Header("X-User"), by.JSON("order")
	recovery := idempotency.WithRecover(func(c *gin.Context) {
		if c.GetHeader("X-Do") != "recovery fails" {
			idempotency.RunAgain(c)
		}
	})
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/header/:id", idempotency.New(store, user, lease, recovery), handle)
	r.POST("/fields/:id", idempotency.New(store, user, lease, recovery, idempotency.WithKey(order), idempotency.WithFingerprint(by.JSON("amount"))), handle)
	r.POST("/hooks", idempotency.Webhook(store, order, lease, recovery), handle)
	r.POST("/hooks/:name", idempotency.Webhook(store, order, lease, recovery), handle)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(r.RunListener(listener)) }()
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func handle(c *gin.Context) {
	answer := rand.Text() + " " + idempotency.ID(c) + " " + idempotency.ProviderKey(c)
	status, err := strconv.Atoi(c.GetHeader("X-Do"))
	if err != nil {
		fmt.Println(answer)
		select {}
	}
	c.String(status, "%s", answer)
}
