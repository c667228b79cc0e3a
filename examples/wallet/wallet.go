package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

const firstBalance = 1000

// The points at which the demo kills the server.
const (
	afterDebit  = "after the debit"
	afterCredit = "just before the commit"
	afterCommit = "after the commit, before the answer"
)

type wallet struct {
	settings
	db    stage.Database
	store *sqlstore.Store
}

func withWallet(ctx context.Context, s settings, use func(*wallet) error) (err error) {
	w := &wallet{settings: s}
	if w.db, err = stage.OpenDatabase(s.Database); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.db.Close()) }()
	if w.store, err = sqlstore.Open(ctx, w.db.DB); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.store.Close()) }()
	if err := w.openAccounts(ctx); err != nil {
		return err
	}
	return use(w)
}

func (w *wallet) router() http.Handler {
	r := gin.New()
	r.Use(func(c *gin.Context) {
		c.Next()
		stage.Point(c, afterCommit)
	})
	r.GET("/books", func(c *gin.Context) {
		balances, err := w.balances(c.Request.Context())
		if err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err)
			return
		}
		c.JSON(http.StatusOK, balances)
	})
	if w.Unguarded {
		r.POST("/transfers", w.transferUnguarded)
		return r
	}
	// The short lease only keeps the demo brief: it is how long a dead server's request gets 409.
	guard := idempotency.New(w.store, by.Header("X-User"), idempotency.InTx(), idempotency.WithLease(2*time.Second))
	r.POST("/transfers", guard, func(c *gin.Context) { c.JSON(w.transfer(c, sqlstore.Tx(c))) })
	return r
}

// transferUnguarded is as careful as it can be without a record: all or nothing, but perhaps twice.
func (w *wallet) transferUnguarded(c *gin.Context) {
	tx, err := w.db.BeginTx(c.Request.Context(), nil)
	if err != nil {
		c.JSON(failure(err))
		return
	}
	defer func() { _ = tx.Rollback() }()
	status, answer := w.transfer(c, tx)
	if status == http.StatusCreated {
		if err := tx.Commit(); err != nil {
			status, answer = failure(err)
		}
	}
	c.JSON(status, answer)
}

// transfer need not undo the debit if the credit fails: any answer but a success rolls back.
func (w *wallet) transfer(c *gin.Context, tx sqlstore.Querier) (status int, answer any) {
	var t struct {
		To     string `json:"to" binding:"required"`
		Amount int    `json:"amount" binding:"gt=0,lte=1000000"`
	}
	if err := c.ShouldBindJSON(&t); err != nil {
		return http.StatusBadRequest, gin.H{"error": err.Error()}
	}
	debited, err := w.add(c, tx, c.GetHeader("X-User"), -t.Amount)
	stage.Point(c, afterDebit)
	credited, creditErr := w.add(c, tx, t.To, t.Amount)
	stage.Point(c, afterCredit)
	switch {
	case err != nil || creditErr != nil:
		return failure(cmp.Or(err, creditErr))
	case !debited || !credited:
		return http.StatusPaymentRequired, gin.H{"error": "an account is unknown, or has too little"}
	}
	return http.StatusCreated, t
}

func failure(err error) (status int, answer any) {
	return http.StatusServiceUnavailable, gin.H{"error": err.Error()}
}

func (w *wallet) add(ctx context.Context, tx sqlstore.Querier, name string, amount int) (ok bool, err error) {
	result, err := tx.ExecContext(ctx, w.db.SQL("UPDATE wallet_accounts SET balance = balance + ? WHERE books = ? AND name = ? AND balance + ? >= 0"),
		amount, w.Books, name, amount)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n == 1, err
}

func (w *wallet) openAccounts(ctx context.Context) error {
	_, err := w.db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS wallet_accounts (books VARCHAR(40), name VARCHAR(40), balance INTEGER, PRIMARY KEY (books, name))")
	if err != nil {
		return err
	}
	if balances, err := w.balances(ctx); err != nil || len(balances) > 0 {
		return err
	}
	_, err = w.db.ExecContext(ctx, w.db.SQL("INSERT INTO wallet_accounts VALUES (?, 'ann', ?), (?, 'bob', 0)"), w.Books, firstBalance, w.Books)
	return err
}

func (w *wallet) balances(ctx context.Context) (map[string]int, error) {
	rows, err := w.db.QueryContext(ctx, w.db.SQL("SELECT name, balance FROM wallet_accounts WHERE books = ?"), w.Books)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	balances := map[string]int{}
	for rows.Next() {
		var name string
		var balance int
		if err := rows.Scan(&name, &balance); err != nil {
			return nil, err
		}
		balances[name] = balance
	}
	return balances, rows.Err()
}
