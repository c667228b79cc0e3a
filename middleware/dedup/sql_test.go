package dedup_test

import (
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestAGuardCombinesWithATransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		r, router := sqltest.LocksOn(t, d), gin.New()
		locked, inTx := dedup.New(r.Locks(), by.Const("k")), idempotency.New(r.Records, by.Const("ann"), idempotency.InTx())
		fenced := func(c *gin.Context) {
			_, err := dedup.Lease(c).Fence(dedup.Lease(c).Context())
			assert.NoError(t, err)
			c.String(http.StatusOK, "ok")
		}
		router.POST("/outer", locked, inTx, fenced)
		router.POST("/no-body", locked, inTx, func(c *gin.Context) { c.Status(http.StatusNoContent) })
		router.POST("/silent", locked, inTx, func(*gin.Context) {})
		router.POST("/inner", inTx, locked, fenced)
		site := testkit.Serve(t, router)
		post := func(path string) testkit.Response { return site.Post(path, "{}", "Idempotency-Key", "a") }

		assert.Equal(t, "ok", post("/outer").Body)
		assert.Equal(t, http.StatusNoContent, post("/no-body").Status)
		assert.Equal(t, http.StatusOK, post("/silent").Status)
		assert.Empty(t, r.Log())
		if answer := post("/inner"); d.Dialect == sqlstore.SQLite {
			answer.Refused(t, http.StatusInternalServerError, middleware.Misconfigured)
			assert.Contains(t, r.Log(), "putting dedup before idempotency")
		} else {
			assert.Equal(t, "ok", answer.Body)
		}
		assert.Empty(t, r.Keys())
	})
}

func TestAMissingTableIsNoOutage(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	d.Exec(t, sqltest.LocksOn(t, d).DB, "DROP TABLE ginonce_records_locks")
	store := sqltest.Open(t, d.Connect(t, 4), sqlstore.WithoutMigration())
	serve(t, store, ok, dedup.FailOpen()).pay().Refused(t, http.StatusInternalServerError, middleware.Misconfigured)
	assert.Contains(t, store.Log(), "locks need the table ginonce_records_locks, which sqlstore.Schema creates")
}
