package sqlstore_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestOnSQLiteAConnectionThatIsOlderThanTheTablesWaitsForAWriter(t *testing.T) {
	t.Parallel()
	const size = 2
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, size)
	var older []*sql.Conn
	for range size {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		_, err = conn.ExecContext(t.Context(), "CREATE TABLE IF NOT EXISTS orders (id INTEGER)")
		require.NoError(t, err)
		older = append(older, conn)
	}
	db.SetMaxOpenConns(4 * size)
	db.SetMaxIdleConns(4 * size)
	store := sqltest.Open(t, db, sqltest.Patient).Records
	for _, conn := range older { // the pool gives these out first
		require.NoError(t, conn.Close())
	}

	writer := d.Connect(t, 1)
	d.Exec(t, writer, "BEGIN EXCLUSIVE")
	time.AfterFunc(100*time.Millisecond, func() { _, _ = writer.Exec("ROLLBACK") }) // no event shows that the readers have met it
	_, err := once.Inspect(t.Context(), store, "k")
	require.ErrorIs(t, err, once.ErrNotFound)
}
