package manual_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/gormtx"
)

var _ = withGORM // package gormtx tests it on real servers

type credit struct{ Account string }

func withGORM(c *gin.Context, db *gorm.DB) error {
	return gormtx.DB(c, db).Create(&credit{Account: "ann"}).Error
}

// queries has the shape of what sqlc generates.
type queries struct{ db sqlstore.Querier }

func newQueries(db sqlstore.Querier) *queries { return &queries{db} }

func (q *queries) AddCredit(ctx context.Context, account string) (id int, err error) {
	err = q.db.QueryRowContext(ctx, "INSERT INTO credits VALUES (?) RETURNING rowid", account).Scan(&id)
	return id, err
}

func creditJob(ctx context.Context, store once.Store, messageID string) (int, error) {
	return once.Do(ctx, store, "credit:"+messageID, func(ctx context.Context) (int, error) {
		return newQueries(sqlstore.Tx(ctx)).AddCredit(ctx, "ann") // newQueries is sqlc's New
	}, once.InTx())
}

func TestTheJobInATransaction(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, 4)
	d.Exec(t, db, "CREATE TABLE credits (account TEXT)")
	store := sqltest.Open(t, db).Records
	for range 2 {
		id, err := creditJob(t.Context(), store, "7")
		require.NoError(t, err)
		assert.Equal(t, 1, id)
	}
}

var errSoldOut = errors.New("it is sold out")

type stepFunc = func(context.Context) (string, error)

func checkoutWithRefund(charge, ship, refund stepFunc, findCharge, findRefund func(context.Context) (string, bool, error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		_, err := once.StepOrRecover(c, "charge", charge, findCharge)
		if errors.Is(err, errDeclined) { // charge returned once.Retryable(errDeclined)
			c.Status(http.StatusPaymentRequired)
			return
		}
		if err != nil {
			c.Status(http.StatusBadGateway)
			return
		}
		if _, err = once.Step(c, "ship", ship); err == nil {
			c.Status(http.StatusCreated)
			return
		}
		// The refund starts only if ship returned Retryable. After any other error, it may have shipped.
		if _, err := once.StepOrRecover(c, "refund", refund, findRefund); err != nil || once.StartOver(c) != nil {
			c.Status(http.StatusBadGateway)
			return
		}
		c.Status(http.StatusConflict)
	}
}

func TestTheRefundRecipe(t *testing.T) {
	var did string
	step := func(name string, failures ...error) stepFunc {
		return func(context.Context) (_ string, err error) {
			if len(failures) > 0 {
				err, failures = failures[0], failures[1:]
			}
			if err == nil {
				did += name + " "
			}
			return name, err
		}
	}
	notFound := func(context.Context) (string, bool, error) { return "", false, nil }
	r := gin.New()
	r.POST("/", idempotency.New(testkit.Embedded(t).Store.Store, by.Const("ann"), idempotency.WithKey(by.JSON("order")), idempotency.InSteps()),
		checkoutWithRefund(step("charge", once.Retryable(errNotSent), once.Retryable(errDeclined)), step("ship", once.Retryable(errSoldOut), nil, assert.AnError),
			step("refund", assert.AnError), notFound, notFound))
	for _, want := range []int{502, 402, 502, 409, 201, 201} {
		assert.Equal(t, want, post(r, "/", `{"order":1}`))
	}
	assert.Equal(t, "charge refund charge ship ", did)

	did = ""
	for range 2 {
		assert.GreaterOrEqual(t, post(r, "/", `{"order":2}`), 500)
	}
	assert.Equal(t, "charge ", did, "what may have shipped is not refunded")
}
