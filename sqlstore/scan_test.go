//go:build go1.27

package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestRowsScanAsInAnyTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL", func(t *testing.T, d sqltest.Database) {
		scanAll := func(ctx context.Context, tx sqlstore.Querier) (results []string) {
			for _, query := range []string{`SELECT 7, ARRAY[1, 2], '{"a": 3}'::jsonb`, `SELECT 7, ARRAY['x'], '{}'::jsonb`, "SELECT NULL, NULL, NULL"} {
				prepared, err := tx.PrepareContext(ctx, query)
				require.NoError(t, err)
				for _, row := range []func() *sql.Row{
					func() *sql.Row { return tx.QueryRowContext(ctx, query) },
					func() *sql.Row { return prepared.QueryRowContext(ctx) },
				} {
					var number int
					var list []int
					var object struct{ A int }
					err := row().Scan(&number, &list, &object)
					results = append(results, fmt.Sprint(number, list, object, err))
				}
			}
			return results
		}
		l := newLedger(t, d, 4)
		bare, err := l.db.Begin()
		require.NoError(t, err)
		want := scanAll(t.Context(), bare)
		require.NoError(t, bare.Rollback())
		if d.Driver == "pgx" {
			require.Equal(t, "7 [1 2] {3} <nil>", want[0])
		}
		require.NoError(t, waysInTx["Do"](l, "k", func(ctx context.Context) {
			assert.Equal(t, want, scanAll(ctx, sqlstore.Tx(ctx)))

			var late sql.Null[int]
			row := sqlstore.Tx(ctx).QueryRowContext(ctx, "SELECT 8")
			require.NoError(t, l.enter(ctx, "k"))
			require.NoError(t, row.Scan(&late))
			assert.Equal(t, 8, late.V)
		}))
	})
}
