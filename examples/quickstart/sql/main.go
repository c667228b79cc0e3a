// This quick start saves a transfer once for each key, in the transaction that stores the answer.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/gin-gonic/gin"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

func main() {
	db, err := sql.Open("sqlite", "bank.db?_pragma=busy_timeout(5000)")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := db.Exec("CREATE TABLE IF NOT EXISTS transfers (id INTEGER PRIMARY KEY, payer TEXT, amount INTEGER)"); err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.Open(context.Background(), db) // creates its own tables
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default()
	r.POST("/transfers", idempotency.New(store, by.Header("X-User"), idempotency.InTx()), func(c *gin.Context) {
		var transfer struct{ ID, Amount int }
		if c.BindJSON(&transfer) != nil {
			return
		}
		row := sqlstore.Tx(c).QueryRowContext(c, "INSERT INTO transfers (payer, amount) VALUES (?, ?) RETURNING id", c.GetHeader("X-User"), transfer.Amount)
		if err := row.Scan(&transfer.ID); err != nil {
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
	<-stopping.Done()
	if err := errors.Join(server.Shutdown(context.Background()), store.Close(), db.Close()); err != nil {
		log.Fatal(err)
	}
}
