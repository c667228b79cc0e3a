// This quick start is a checkout in steps, whose mail server fails once.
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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

func main() {
	db, err := sql.Open("sqlite", "shop.db?_pragma=busy_timeout(5000)")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := db.Exec("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)"); err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.Open(context.Background(), db)
	if err != nil {
		log.Fatal(err)
	}

	r := gin.Default()
	r.POST("/checkout", idempotency.New(store, by.Header("X-User"), idempotency.InSteps()), func(c *gin.Context) {
		var receipt string
		order, err := once.Step(c, "order", insertOrder, once.InTx())
		if err == nil {
			receipt, err = once.Step(c, "charge", charge, once.RerunWithin(23*time.Hour)) // the bank remembers keys for a day
		}
		if err == nil {
			_, err = once.Step(c, "email", sendReceipt, once.RerunOnFailure())
		}
		switch {
		case errors.Is(err, errDeclined):
			c.Status(http.StatusPaymentRequired)
		case err != nil:
			_ = c.AbortWithError(http.StatusBadGateway, err) // a retry resumes
		default:
			c.JSON(http.StatusCreated, gin.H{"order": order, "receipt": receipt})
		}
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

func insertOrder(ctx context.Context) (id int, err error) {
	err = sqlstore.Tx(ctx).QueryRowContext(ctx, "INSERT INTO orders DEFAULT VALUES RETURNING id").Scan(&id)
	return id, err
}

func charge(ctx context.Context) (receipt string, err error) {
	receipt, err = callBank(once.ProviderKey(ctx))
	switch {
	case errors.Is(err, errDeclined):
		return "", once.Reject(err)
	case errors.Is(err, errBusy):
		return "", once.Retryable(err)
	}
	return receipt, err // a timeout or a 5xx stays unmarked
}

var errDeclined, errBusy = errors.New("the card was declined"), errors.New("too many requests")

// callBank stands for a bank's client, which sends the key as its idempotency key.
func callBank(key string) (receipt string, err error) { //nolint:unparam // this bank never fails
	log.Println("charging the card")
	return "ch_" + key, nil
}

var emails atomic.Int64

func sendReceipt(context.Context) (sent bool, err error) {
	if emails.Add(1) == 1 {
		return false, errors.New("the mail server hung up")
	}
	return true, nil
}
