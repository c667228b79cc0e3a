package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ginonce/ginonce/component/once"
	_ "github.com/ginonce/ginonce/internal/testing/sqltest" // the drivers
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

var (
	driver = flag.String("driver", "", "keep records in a database with this `driver`, instead of in Redis")
	onPool = flag.Bool("pgxpool", false, "open the store with pgxstore")
	dsn    = flag.String("dsn", "", "the database's `name`")
)

// useGinonce sets the guards, and adds the routes in steps and in transactions.
func (a *application) useGinonce(router *gin.Engine) {
	caller, key := by.Const("tester"), idempotency.WithKey(by.Query("key"))
	var store store
	if *driver == "" {
		store = connect()
	} else {
		store = openDatabase()
		router.POST("/tx", idempotency.New(store, caller, key, idempotency.InTx()), transfer)
	}
	a.guards = a.ginonceGuards(store)
	inSteps := idempotency.New(store, caller, key, idempotency.InSteps())
	router.POST("/steps", inSteps, a.checkOut)
	a.serveJobs(router, store, inSteps)
}

func openDatabase() *sqlstore.Store {
	logger := slog.New(slog.DiscardHandler)
	if *verbose {
		logger = slog.Default()
	}
	if *onPool {
		pool, err := pgxpool.New(context.Background(), *dsn+"&pool_max_conns=20")
		must(err)
		return patiently(func() (*sqlstore.Store, error) {
			return pgxstore.Open(context.Background(), pool, sqlstore.WithLogger(logger))
		})
	}
	db, err := sql.Open(*driver, *dsn)
	must(err)
	db.SetMaxOpenConns(20)
	db.SetMaxIdleConns(20)
	return patiently(func() (*sqlstore.Store, error) {
		return sqlstore.Open(context.Background(), db, sqlstore.WithLogger(logger))
	})
}

func enter(ctx context.Context, key string) (receipt string, err error) {
	statement := map[string]string{"pgx": "INSERT INTO entries VALUES ($1, $2)", "mysql": "INSERT INTO entries VALUES (?, ?)"}[*driver]
	receipt = rand.Text()
	if *onPool {
		_, err = pgxstore.Tx(ctx).Exec(ctx, statement, key, receipt)
	} else {
		_, err = sqlstore.Tx(ctx).ExecContext(ctx, statement, key, receipt)
	}
	return receipt, err
}

func transfer(c *gin.Context) {
	receipt, err := enter(c, c.Query("key"))
	if err != nil {
		c.Status(http.StatusBadGateway)
		return
	}
	work(c, receipt)
}

func (a *application) checkOut(c *gin.Context) {
	if *driver != "" {
		_, _ = once.Step(c, "order", func(ctx context.Context) (string, error) { return enter(ctx, c.Query("key")) }, once.InTx())
	}
	ask := func(ctx context.Context, what string) string {
		return a.tell(c, what, url.Values{"provider": {once.ProviderKey(ctx)}})
	}
	receipt, _ := once.StepOrRecover(c, "charge", func(ctx context.Context) (string, error) {
		time.Sleep(requested(c) / 2) // so that some attempts die before their effect
		return ask(ctx, "/charge"), nil
	}, func(ctx context.Context) (string, bool, error) {
		receipt := ask(ctx, "/find")
		return receipt, receipt != "", nil
	})
	_, err := once.Step(c, "email", func(context.Context) (bool, error) { return true, nil }, once.RerunOnFailure())
	if err != nil {
		c.Status(http.StatusBadGateway)
		return
	}
	work(c, receipt)
}
