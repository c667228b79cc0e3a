package idempotency_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestALockInsideATransactionCoversItsCommit(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL|SQLite)$", func(t *testing.T, d sqltest.Database) {
		records, ids, atRelease := sqltest.OnSQL(t, d).Records, make(chan string, 1), make(chan once.State, 1)
		locks := testkit.Embedded(t, redis.WithObserver(func(e event.Event) {
			if e.Kind == event.KindLock && e.Outcome == "released" {
				found, err := once.Inspect(t.Context(), records, <-ids)
				assert.NoError(t, err)
				atRelease <- found.State
			}
		}))
		for i, body := range []string{"paid", ""} { // without a body, both guards await outer middleware
			site := chain(t, idempotency.New(records, user, idempotency.InTx(), idempotency.WithScope(strconv.Itoa(i))), dedup.New(locks.Locks(), user), func(c *gin.Context) {
				ids <- idempotency.ID(c)
				c.String(http.StatusCreated, body)
			})
			require.Equal(t, http.StatusCreated, site.pay().Status)
			assert.Equal(t, once.Done, testkit.Receive(t, atRelease))
		}
	})
}

func TestALockInsideATransactionCoolsDownOnlyAfterACommit(t *testing.T) {
	t.Parallel()
	records, commits := sqltest.OnSQL(t, sqltest.NewSQLite(t, "")).Records, false
	site := chain(t, idempotency.New(records, user, idempotency.InTx()), dedup.New(testkit.Embedded(t).Locks(), user, dedup.WithCooldown(time.Hour)), func(c *gin.Context) {
		if !commits {
			_, _ = sqlstore.Tx(c).ExecContext(c, "COMMIT") // the store then rolls back
		}
		commits = true
		c.String(http.StatusCreated, "paid")
	})
	require.GreaterOrEqual(t, site.pay().Status, http.StatusInternalServerError)
	require.Equal(t, http.StatusCreated, site.pay().Status)
	site.Post("/pay", payment, "X-User", "ann", "Idempotency-Key", "another").Refused(t, http.StatusConflict, middleware.CoolingDown)
}
