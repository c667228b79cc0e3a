// Quickstart charges once for each order, however often it is asked.
package main

import (
	"cmp"
	"context"
	"log"
	"net/http"
	"os"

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
	log.Fatal(r.Run("127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080")))
}
