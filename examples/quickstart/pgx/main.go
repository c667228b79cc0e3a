// This quick start saves a transfer in PostgreSQL once for each key, in the transaction that stores the answer.
package main

import (
	"cmp"
	"context"
	"log"
	"net/http"
	"os"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

func main() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS transfers (id SERIAL PRIMARY KEY, payer TEXT, amount INTEGER)"); err != nil {
		log.Fatal(err)
	}
	store, err := pgxstore.Open(ctx, pool) // creates its own tables
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default()
	r.POST("/transfers", idempotency.New(store, by.Header("X-User"), idempotency.InTx()), func(c *gin.Context) {
		var transfer struct{ ID, Amount int }
		if c.BindJSON(&transfer) != nil {
			return
		}
		row := pgxstore.Tx(c).QueryRow(c, "INSERT INTO transfers (payer, amount) VALUES ($1, $2) RETURNING id", c.GetHeader("X-User"), transfer.Amount)
		if err := row.Scan(&transfer.ID); err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err) // rolls back, and a retry runs
			return
		}
		c.JSON(http.StatusCreated, transfer) // leaves after the commit
	})
	log.Fatal(r.Run("127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080")))
}
