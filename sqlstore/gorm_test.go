package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/gormtx"
)

type entry struct{ K string }

func openGORM(t *testing.T, d sqltest.Database, pool *sql.DB, prepare bool) *gorm.DB {
	dialector := postgres.New(postgres.Config{Conn: pool})
	if d.Dialect == sqlstore.MySQL {
		dialector = mysql.New(mysql.Config{Conn: pool})
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, PrepareStmt: prepare})
	require.NoError(t, err)
	return db
}

func TestGORM(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		for _, prepare := range []bool{false, true} {
			d.Exec(t, l.db, "DELETE FROM entries")
			db := openGORM(t, d, l.db, prepare)
			for key, last := range map[string]gin.HandlerFunc{
				"done": paid, "failed": func(c *gin.Context) { c.Status(http.StatusBadGateway) },
				"its own commit": func(c *gin.Context) { assert.Error(t, gormtx.DB(c, db).Commit().Error); paid(c) },
			} {
				got := pay(l.route(nil, func(c *gin.Context) {
					tx := gormtx.DB(c, db)
					assert.NoError(t, tx.Create(&entry{key}).Error)
					assert.NoError(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&entry{key}).Error }))
					assert.Error(t, tx.Transaction(func(tx *gorm.DB) error { tx.Create(&entry{key}); return assert.AnError }))
					assert.Error(t, tx.Begin().Error)
					last(c)
				}), fmt.Sprint(key, prepare))
				assert.Equal(t, map[string]int{"done": 2}[key], l.entries(key), key)
				assert.Equal(t, key == "its own commit", strings.Contains(got.Body, "misconfigured"), key)
			}
			require.ErrorContains(t, gormtx.DB(t.Context(), db).Create(&entry{"outside"}).Error, "InTx")
			require.NoError(t, db.Create(&entry{"outside"}).Error, "the root is unspoilt")
			assert.Equal(t, 1, l.entries("outside"))
		}
	})
}

// sessions has each of GORM's switches by itself, those of later versions too, and its other options.
func sessions() map[string]*gorm.Session {
	all := map[string]*gorm.Session{"Context": {Context: context.Background()}, "CreateBatchSize": {CreateBatchSize: 1}}
	for field := range reflect.TypeFor[gorm.Session]().Fields() {
		if field.Type.Kind() == reflect.Bool && field.Name != "DryRun" {
			all[field.Name] = &gorm.Session{}
			reflect.ValueOf(all[field.Name]).Elem().FieldByIndex(field.Index).SetBool(true)
		}
	}
	return all
}

func TestEachGORMSessionStaysInTheTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		for _, prepare := range []bool{false, true} {
			db := openGORM(t, d, l.db, prepare)
			onPool := db.Session(&gorm.Session{PrepareStmt: true, SkipDefaultTransaction: true})
			require.NoError(t, onPool.Create(&[]entry{{"on the pool"}, {"on the pool"}}).Error)
			for name, session := range sessions() {
				for failure, want := range map[error]int{nil: 2, assert.AnError: 0} {
					key := fmt.Sprint(name, prepare, failure)
					_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (bool, error) {
						tx := gormtx.DB(ctx, gormtx.DB(ctx, db)).Session(session)
						require.NoError(t, tx.Create(&[]entry{{key}, {key}}).Error, name)
						var found []map[string]any
						require.NoError(t, gormtx.DB(ctx, db).Session(session).Table("entries").Where("k = ?", key).Find(&found).Error, name)
						assert.Equal(t, []map[string]any{{"k": key}, {"k": key}}, found, name)
						return true, failure
					}, once.InTx())
					require.ErrorIs(t, err, failure, name)
					assert.Equal(t, want, l.entries(key), name)
				}
			}
			require.NoError(t, onPool.Transaction(func(tx *gorm.DB) error {
				return tx.Table("entries").Where("k = ?", "k").Find(new([]map[string]any)).Error
			}), "what was prepared in the work serves the application's own transactions")
			require.Error(t, gormtx.DB(t.Context(), db).Session(&gorm.Session{PrepareStmt: true}).Create(&[]entry{{"outside"}, {"outside"}}).Error)
			assert.Zero(t, l.entries("outside"))
		}
	})
}

func TestGORMOnAnotherDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l, other := newLedger(t, d, 4), newLedger(t, d.Server.NewDatabase(t), 4)
		_, err := once.Do(t.Context(), l.Records, "k", func(ctx context.Context) (bool, error) {
			return true, gormtx.DB(ctx, openGORM(t, d, other.db, false)).Create(&entry{"k"}).Error
		}, once.InTx())
		require.ErrorContains(t, err, "not on the store's pool")
		assert.Zero(t, l.entries("k")+other.entries("k"))
	})
}
