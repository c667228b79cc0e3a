// This quick start saves a transfer in PostgreSQL once for each key, in the transaction that stores the answer.
// The same transaction starts a job that sends the receipt, and a debounced one that rebuilds the payer's statement.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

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

var statement = once.Define("statement", func(_ context.Context, payer string) (bool, error) {
	log.Printf("rebuilding the statement of %q", payer) // safe to repeat, so it needs no step
	return true, nil
}, once.Debounce(time.Second, time.Minute))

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
		payer := c.GetHeader("X-User")
		row := pgxstore.Tx(c).QueryRow(c, "INSERT INTO transfers (payer, amount) VALUES ($1, $2) RETURNING id", payer, transfer.Amount)
		err := row.Scan(&transfer.ID)
		if err == nil {
			err = errors.Join( // these jobs commit with the row
				receipt.Start(c, store, strconv.Itoa(transfer.ID), transfer.ID),
				statement.Start(c, store, payer, payer))
		}
		if err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err) // rolls back, and a retry runs
			return
		}
		c.JSON(http.StatusCreated, transfer) // leaves after the commit
	})

	server := &http.Server{Addr: "127.0.0.1:" + cmp.Or(os.Getenv("PORT"), "8080"), Handler: r}
	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	stopping, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = once.Work(stopping, store, receipt, statement) // until the signal
	if err := errors.Join(err, server.Shutdown(ctx), store.Close()); err != nil {
		log.Fatal(err)
	}
	pool.Close()
}
