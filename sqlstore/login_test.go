package sqlstore_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

func TestWorkThatSetsSomethingCommitsAfterThePoolHasMovedToAnotherLogin(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^pgx$", func(t *testing.T, d sqltest.Database) {
		for afterConnect, logins := range map[string]string{"": "IN ROLE @", "SET ROLE @": "NOINHERIT IN ROLE @", "SET SESSION AUTHORIZATION @": "SUPERUSER"} {
			app := "a" + strings.ToLower(rand.Text())
			named := strings.NewReplacer("@", app).Replace
			d.Exec(t, d.Connect(t, 1), named("CREATE ROLE @; CREATE SCHEMA AUTHORIZATION @;"+
				"CREATE USER @1 "+logins+"; CREATE USER @2 "+logins+"; ALTER DEFAULT PRIVILEGES FOR ROLE @1 GRANT ALL ON TABLES TO @"))
			config, err := pgxpool.ParseConfig(d.DSN + "&search_path=" + app)
			require.NoError(t, err)
			var login atomic.Value
			login.Store(app + "1")
			config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error { c.User = login.Load().(string); return nil }
			config.AfterConnect = func(ctx context.Context, c *pgx.Conn) error { _, err := c.Exec(ctx, named(afterConnect)); return err }
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			store, err := pgxstore.Open(t.Context(), pool)
			require.NoError(t, err)
			t.Cleanup(func() { _ = store.Close() })

			login.Store(app + "2")
			pool.Reset()
			const who = "SELECT session_user || ' as ' || current_user"
			var before string
			_, err = once.Do(t.Context(), store, "k", succeeding(func(ctx context.Context) {
				assert.NoError(t, pgxstore.Tx(ctx).QueryRow(ctx, who).Scan(&before))
				assert.NoError(t, d.InTx(ctx, "SET LOCAL statement_timeout = '1min'"))
			}), once.InTx())
			require.NoError(t, err, afterConnect)
			for _, conn := range pool.AcquireAllIdle(t.Context()) {
				var after string
				assert.NoError(t, conn.QueryRow(t.Context(), who).Scan(&after))
				assert.Equal(t, before, after)
				conn.Release()
			}
		}
	})
}
