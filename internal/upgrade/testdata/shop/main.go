// Shop is one application that builds with every release that has steps, for the upgrade test.
// Its arguments are a driver, an address, and a prefix or table, which may be empty.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelError + 1)
	store, err := open(os.Args[1], os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	lease, user := idempotency.WithLease(2*time.Second), by.Header("X-User")
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/steps", idempotency.New(store, user, lease, idempotency.InSteps()), checkOut)
	r.POST("/plain", idempotency.New(store, user, lease, idempotency.WithRecover(idempotency.RunAgain)), pay)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(r.RunListener(listener)) }()
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func open(driver, address, namespace string) (once.Store, error) {
	if driver == "redis" {
		return redis.Open(context.Background(), address, redis.WithPrefix(namespace))
	}
	db, err := sql.Open(driver, address)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(6)
	return sqlstore.Open(context.Background(), db, sqlstore.WithTable(cmp.Or(namespace, "ginonce_records")))
}

// effect does as X-Do says, and adds its name and provider key to the answer's X-Ran.
func effect(c *gin.Context, name string) func(context.Context) (bool, error) {
	return func(context.Context) (bool, error) {
		ran := name + " " + idempotency.ProviderKey(c)
		c.Writer.Header().Add("X-Ran", ran)
		switch do := c.GetHeader("X-Do"); {
		case strings.Contains(do, name+" hangs"):
			fmt.Println(ran)
			select {}
		case strings.Contains(do, name+" fails"):
			return false, errors.New("no answer")
		case strings.Contains(do, name+" is refused"):
			return false, once.Retryable(errors.New("refused"))
		}
		return true, nil
	}
}

func pay(c *gin.Context) {
	if _, err := effect(c, "charge")(c); err != nil {
		c.String(http.StatusBadGateway, "%v", err)
		return
	}
	c.String(http.StatusCreated, "paid")
}

func checkOut(c *gin.Context) {
	_, err := once.Step(c, "order", effect(c, "order"))
	if err == nil {
		_, err = once.Step(c, "charge", effect(c, "charge"), once.RerunOnFailure())
	}
	if err == nil {
		_, err = once.Step(c, "ship", effect(c, "ship"))
		if err != nil && err.Error() == "refused" {
			_, err = once.Step(c, "refund", effect(c, "refund"), once.RerunOnFailure())
		}
	}
	if err != nil {
		c.String(http.StatusBadGateway, "%v", err)
		return
	}
	c.String(http.StatusCreated, "checked out")
}
