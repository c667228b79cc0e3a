// Jobs is one application that builds with every release that has jobs, for the upgrade test.
// Its arguments are a driver, an address, and a provider's URL.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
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

const lease = 4 * time.Second

var (
	driver, address, provider = os.Args[1], os.Args[2], os.Args[3]

	checkout = once.Define("checkout", checkOut, once.WithLease(lease))
	errBusy  = errors.New("too many requests")
)

// checkOut takes its path from the words in the order's name.
func checkOut(ctx context.Context, order string) (string, error) {
	step := func(action string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) { return call(ctx, action, order) }
	}
	undo := func(action string) once.Option {
		return once.Undo(func(ctx context.Context, _ string) error {
			_, err := call(ctx, action, order)
			return err
		}, once.RerunOnFailure())
	}
	find := func(ctx context.Context) (string, bool, error) {
		receipt, err := call(ctx, "find", order)
		return receipt, receipt != "", err
	}
	save := func(ctx context.Context) (string, error) {
		_, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO orders VALUES ('"+order+"')")
		if err == nil && strings.Contains(order, "transaction") {
			return call(ctx, "save", order)
		}
		return "", err
	}

	if driver != "redis" {
		if _, err := once.Step(ctx, "save", save, once.InTx(), once.NoUndo()); err != nil {
			return "", err
		}
	}
	if _, err := once.StepOrRecover(ctx, "charge", step("charge"), find, undo("refund")); err != nil {
		return "", err
	}
	if strings.Contains(order, "gift") {
		if _, err := once.Step(ctx, "wrap", step("wrap"), once.NoUndo()); err != nil && !errors.Is(err, errBusy) {
			return "", err
		}
	}
	parcel, err := once.Step(ctx, "ship", step("ship"), undo("recall"))
	if err == nil && strings.Contains(order, "aborted") {
		return "", once.Abort(errors.New("it is unwanted"))
	}
	return parcel, err
}

func call(ctx context.Context, action, order string) (receipt string, err error) {
	response, err := http.PostForm(provider, url.Values{"action": {action}, "order": {order}, "key": {once.ProviderKey(ctx)}})
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusTooManyRequests:
		return "", once.Retryable(errBusy)
	case http.StatusGatewayTimeout:
		return "", errors.New("no answer")
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError + 1)
	ctx := context.Background()
	store, err := open(ctx)
	if err != nil {
		log.Fatal(err)
	}
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/run", idempotency.New(store, by.Const("ann"), idempotency.WithKey(by.Query("order")), idempotency.InSteps(), idempotency.WithLease(lease)),
		func(c *gin.Context) { answer(c)(checkout.Run(c, c.Query("order"))) })
	r.POST("/:command", func(c *gin.Context) {
		switch order, id := c.Query("order"), c.Query("id"); c.Param("command") {
		case "start":
			answer(c)(nil, checkout.Start(ctx, store, order, order))
		case "do":
			answer(c)(checkout.Do(ctx, store, order, order, once.WithWait(time.Minute)))
		case "cancel":
			answer(c)(nil, once.Cancel(ctx, store, id))
		case "forget":
			answer(c)(nil, once.ForgetStep(ctx, store, id, "ship"))
		case "settle":
			answer(c)(nil, once.SettleStep(ctx, store, id, "ship", "ship done"))
		case "inspect":
			answer(c)(once.Inspect(ctx, store, id))
		case "work":
			go func() { log.Fatal(once.Work(ctx, store, checkout)) }()
		}
	})

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(r.RunListener(listener)) }()
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func answer(c *gin.Context) func(any, error) {
	return func(result any, err error) {
		if err != nil {
			c.String(http.StatusBadGateway, "%v", err)
			return
		}
		c.JSON(http.StatusOK, result)
	}
}

func open(ctx context.Context) (once.Store, error) {
	if driver == "redis" {
		return redis.Open(ctx, address)
	}
	db, err := sql.Open(driver, address)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(6)
	return sqlstore.Open(ctx, db)
}
