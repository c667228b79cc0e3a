package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"log/slog"
	"net/http"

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

// useGinonce sets the guards, and adds the routes that a plain guard lacks.
func (a *application) useGinonce(router *gin.Engine) {
	caller, key := by.Const(tester), idempotency.WithKey(by.Query("key"))
	var store store
	if *driver == "" {
		store = connect()
	} else {
		store = a.openDatabase()
		router.POST("/tx", idempotency.New(store, caller, key, idempotency.InTx()), transfer)
		router.POST("/batch/tx", serveBatch(store, once.InTx(), enter))
	}
	a.guards = a.ginonceGuards(store)
	inSteps := idempotency.New(store, caller, key, idempotency.InSteps())
	router.POST("/steps", inSteps, a.payInSteps)
	router.POST("/do", a.payWithDo(store))
	router.POST("/batch", serveBatch(store, once.RerunOnFailure(), a.handleMessage))
	router.POST("/operator", a.operate(store))
	a.serveJobs(router, store, inSteps)
	a.serveTriggers(router, store, "latest", once.Latest())
	a.serveTriggers(router, store, "unique", once.Unique(0))
}

func (a *application) openDatabase() *sqlstore.Store {
	logger := slog.New(slog.DiscardHandler)
	if *verbose {
		logger = slog.Default()
	}
	if *onPool {
		pool, err := pgxpool.New(context.Background(), *dsn+"&pool_max_conns=20")
		must(err)
		a.begin = func(ctx context.Context) (transaction, error) {
			tx, err := pool.Begin(ctx)
			return transaction{pgxstore.Join(ctx, tx), func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }}, err
		}
		return patiently(func() (*sqlstore.Store, error) {
			return pgxstore.Open(context.Background(), pool, sqlstore.WithLogger(logger))
		})
	}
	db, err := sql.Open(*driver, *dsn)
	must(err)
	db.SetMaxOpenConns(20)
	db.SetMaxIdleConns(20)
	a.begin = func(ctx context.Context) (transaction, error) {
		tx, err := db.BeginTx(ctx, nil)
		return transaction{sqlstore.Join(ctx, tx), tx.Commit, tx.Rollback}, err
	}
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
