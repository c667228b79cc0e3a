package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

const (
	sqlCrowd = 32
	poolSize = sqlCrowd + 2
	insert   = "INSERT INTO entries VALUES (?)"

	sqliteInWAL   = "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_txlock=immediate"
	createEntries = "CREATE TABLE IF NOT EXISTS entries (k VARCHAR(100) PRIMARY KEY)"
)

func (b *bench) openSQL(d sqltest.Database) (*sql.DB, *sqlstore.Store) {
	return b.openPool(d, poolSize)
}

func (b *bench) openPool(d sqltest.Database, size int, opts ...sqlstore.Option) (*sql.DB, *sqlstore.Store) {
	db := d.Connect(b, size)
	_, err := db.Exec(createEntries)
	b.Check(err)
	store, err := sqlstore.Open(context.Background(), db, opts...)
	b.Check(err)
	b.Cleanup(func() { _ = store.Close() })
	return db, store
}

// serving answers 201 after work, which gets the request's key.
func serving(guard gin.HandlerFunc, work func(ctx context.Context, key string) error) http.Handler {
	router := gin.New()
	router.POST("/payments", guard, func(c *gin.Context) {
		if err := work(c.Request.Context(), c.GetHeader(keyHeader)); err != nil {
			slog.Error("the handler failed", "error", err)
			c.Status(http.StatusInternalServerError)
			return
		}
		c.Data(http.StatusCreated, "application/json", []byte(receiptBody))
	})
	return router
}

func inserting(d sqltest.Database) func(ctx context.Context, key string) error {
	statement := d.SQL(insert)
	return func(ctx context.Context, key string) error { return d.InTx(ctx, statement, key) }
}

func guardedInsert(name string, d sqltest.Database, store once.Store) contender {
	return throughRouter(name, serving(idempotency.New(store, by.Header("X-User"), idempotency.InTx()), inserting(d)))
}

func (b *bench) transactionsOnPgx() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b).OnPgxpool()
	pool, statement := d.Pool(b, poolSize), d.SQL(insert)
	_, err := pool.Exec(context.Background(), createEntries)
	b.Check(err)
	store, err := pgxstore.Open(context.Background(), pool)
	b.Check(err)
	b.Cleanup(func() { _ = store.Close() })
	contenders := []contender{
		guardedInsert("ginonce InTx", d, store),
		throughRouter("bare transaction", serving(nil, func(ctx context.Context, key string) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, statement, key)
				return err
			})
		})),
	}
	b.race(1, func() {}, contenders...)
	b.race(sqlCrowd, func() {}, contenders...)
}

func (b *bench) transactionsOnPostgreSQL() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	b.transactions(d, func() contender { return b.onDBOS(d, 0) })
}

func (b *bench) transactions(d sqltest.Database, peer func() contender) {
	db, store := b.openSQL(d)
	statement := d.SQL(insert)
	contenders := []contender{
		guardedInsert("ginonce InTx", d, store),
		throughRouter("bare transaction", serving(nil, func(ctx context.Context, key string) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if _, err := tx.ExecContext(ctx, statement, key); err != nil {
				return err
			}
			return tx.Commit()
		})),
	}
	if peer != nil {
		contenders = append(contenders, peer())
	}
	b.race(1, func() {}, contenders...)
	b.race(sqlCrowd, func() {}, contenders...)
}

// onDBOS is a workflow of the INSERT and some further steps, whose id is the request's key.
func (b *bench) onDBOS(d sqltest.Database, steps int) contender {
	pool, err := pgxpool.New(context.Background(), fmt.Sprint(d.DSN, "&pool_max_conns=", poolSize))
	b.Check(err)
	engine, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "bench", SystemDBPool: pool, Logger: slog.New(slog.DiscardHandler)})
	b.Check(err)
	source, err := dbos.NewDataSource(engine, pool)
	b.Check(err)
	statement := d.SQL(insert)
	workflow := func(ctx dbos.Context, key string) (result string, err error) {
		result, err = dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (string, error) {
			_, err := tx.Exec(ctx, statement, key)
			return key, err
		})
		for i := 0; i < steps && err == nil; i++ {
			result, err = dbos.RunAsStep(ctx, noEffect)
		}
		return result, err
	}
	dbos.RegisterWorkflow(engine, workflow)
	b.Check(dbos.Launch(engine))
	b.Cleanup(func() { _ = dbos.Shutdown(engine, time.Second) })
	return throughRouter("DBOS", serving(nil, func(_ context.Context, key string) error {
		handle, err := dbos.RunWorkflow(engine, workflow, key, dbos.WithWorkflowID(key))
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	}))
}

func noEffect(context.Context) (string, error) { return "receipt", nil }

// threeSteps are an order, a charge with a look-up, and an email that may be sent again.
func threeSteps(ctx context.Context, key string, order func(context.Context, string) error, opts ...once.Option) (string, error) {
	_, _ = once.Step(ctx, "order", func(ctx context.Context) (string, error) { return key, order(ctx, key) }, opts...)
	_, _ = once.StepOrRecover(ctx, "charge", noEffect, func(context.Context) (string, bool, error) { return "", false, nil })
	return once.Step(ctx, "email", noEffect, once.RerunOnFailure())
}

func checkout(name string, store once.Store, order func(context.Context, string) error, opts ...once.Option) contender {
	return throughRouter(name, serving(idempotency.New(store, by.Header("X-User"), idempotency.InSteps()), func(ctx context.Context, key string) error {
		_, err := threeSteps(ctx, key, order, opts...)
		return err
	}))
}

func (b *bench) steps() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, store := b.openSQL(d)
	contenders := []contender{
		checkout("ginonce on PostgreSQL", store, inserting(d), once.InTx()), b.onDBOS(d, 2),
		checkout("on Redis, without the INSERT", b.open(redistest.Start(b).URL()), func(context.Context, string) error { return nil }),
	}
	b.race(1, func() {}, contenders...)
	b.race(sqlCrowd, func() {}, contenders...)
}

func (b *bench) stepGrowth() {
	_, onSQL := b.openSQL(sqltest.StartPostgreSQL(b).NewDatabase(b))
	for name, store := range map[string]once.Store{"PostgreSQL": onSQL, "Redis": b.open(redistest.Start(b).URL())} {
		job := func(steps int) contender {
			return contender{name: fmt.Sprintf("%s, steps in jobs of %d", name, steps), units: steps, work: func(ctx context.Context, key string) error {
				_, err := once.Do(ctx, store, key, func(ctx context.Context) (result string, err error) {
					for i := 0; i < steps && err == nil; i++ {
						result, err = once.Step(ctx, fmt.Sprint(i), noEffect)
					}
					return result, err
				}, once.InSteps())
				return err
			}}
		}
		b.race(1, func() {}, job(1000), job(100))
	}
}
