package sqlstore_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/ginonce/ginonce/internal/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/gormtx"
)

type entry struct{ K string }

func TestGORM(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		dialector := postgres.New(postgres.Config{Conn: l.db})
		if d.Dialect == sqlstore.MySQL {
			dialector = mysql.New(mysql.Config{Conn: l.db})
		}
		for _, prepare := range []bool{false, true} {
			d.Exec(t, l.db, "DELETE FROM entries")
			db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, PrepareStmt: prepare})
			require.NoError(t, err)
			for key, last := range map[string]gin.HandlerFunc{
				"done": paid, "failed": func(c *gin.Context) { c.Status(http.StatusBadGateway) },
				"its own commit": func(c *gin.Context) { assert.Error(t, gormtx.DB(c, db).Commit().Error); paid(c) },
			} {
				pay(l.route(nil, func(c *gin.Context) {
					tx := gormtx.DB(c, db)
					assert.NoError(t, tx.Create(&entry{key}).Error)
					assert.NoError(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&entry{key}).Error }))
					assert.Error(t, tx.Transaction(func(tx *gorm.DB) error { tx.Create(&entry{key}); return assert.AnError }))
					assert.Error(t, tx.Begin().Error)
					last(c)
				}), fmt.Sprint(key, prepare))
				assert.Equal(t, map[string]int{"done": 2}[key], l.entries(key), key)
			}
			require.ErrorContains(t, gormtx.DB(t.Context(), db).Create(&entry{"outside"}).Error, "InTx")
			require.NoError(t, db.Create(&entry{"outside"}).Error, "the root is unspoilt")
			assert.Equal(t, 1, l.entries("outside"))
		}
	})
}
