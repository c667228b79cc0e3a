package sqlstore_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// Calls that come together share a statement. What befalls one of them must not harm the others.

func TestCallersWhoLeaveASetLeaveNoClaim(t *testing.T) {
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 4)
		store := sqltest.Open(t, db, sqlstore.WithTimeout(time.Minute))
		var held []*sql.Conn
		for range 4 {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			held = append(held, conn)
		}
		ctx, hangUp := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer hangUp()
		for _, err := range testkit.Crowd(40, func(i int) error {
			_, err := once.Do(ctx, store.Records, fmt.Sprint(i), func(context.Context) (bool, error) { return true, nil })
			return err
		}) {
			require.Error(t, err)
		}
		for _, conn := range held {
			require.NoError(t, conn.Close())
		}
		require.NoError(t, store.Records.(*sqlstore.Store).Close())
		assert.Empty(t, d.Column(t, db, "SELECT name FROM ginonce_records WHERE owner IS NOT NULL"))
	})
}

func TestALockedRowRefusesNoOtherKeyOfItsSet(t *testing.T) {
	sqltest.Each(t, "^MySQL$|^MariaDB$", func(t *testing.T, d sqltest.Database) {
		store, keys := sqltest.Open(t, d.Connect(t, 10)), make([]string, 100)
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		stalled, err := d.Connect(t, 3).Begin()
		require.NoError(t, err)
		id := sha256.Sum256([]byte("50"))
		_, err = stalled.Exec("INSERT INTO ginonce_records VALUES (?, 0, 0, '50', NULL, 1, 0, 1, '')", id[:])
		require.NoError(t, err)
		defer func() { _ = stalled.Rollback() }()

		err = once.DoBatch(t.Context(), store.Records, keys, func(context.Context, []string) error { return nil }, once.RerunOnFailure())
		failed, _ := errors.AsType[*once.BatchError](err)
		require.NotNil(t, failed)
		assert.Len(t, failed.Keys, 1)
		assert.Contains(t, failed.Keys, "50")
	})
}
