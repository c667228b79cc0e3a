// This quick start saves a transfer in PostgreSQL once for each key, in the transaction that stores the answer.
// The same transaction starts a job that sends the receipt.
package main

import (
	"cmp"
	"context"
	"log"
	"net/http"
	"os"
	"strconv"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

var receipt = once.Define("receipt", func(ctx context.Context, transferID int) (bool, error) {
	return once.Step(ctx, "email", func(context.Context) (bool, error) {
		log.Println("sending the receipt for transfer", transferID)
		return true, nil
	}, once.RerunOnFailure())
})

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
	go func() { log.Fatal(once.Work(ctx, store, receipt)) }()

	r := gin.Default()
	r.POST("/transfers", idempotency.New(store, by.Header("X-User"), idempotency.InTx()), func(c *gin.Context) {
		var transfer struct{ ID, Amount int }
		if c.BindJSON(&transfer) != nil {
			return
		}
		row := pgxstore.Tx(c).QueryRow(c, "INSERT INTO transfers (payer, amount) VALUES ($1, $2) RETURNING id", c.GetHeader("X-User"), transfer.Amount)
		err := row.Scan(&transfer.ID)
		if err == nil {
			err = receipt.Start(c, store, strconv.Itoa(transfer.ID), transfer.ID) // this job commits with the row
		}
		if err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err) // rolls back, and a retry runs
			return
		}
		c.JSON(http.StatusCreated, transfer) // leaves after the commit
	})
	log.Fatal(r.Run("127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080")))
}
