package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/sqltest/testdata/sqlc/mysql"
	"github.com/ginonce/ginonce/internal/testing/sqltest/testdata/sqlc/postgresql"
	"github.com/ginonce/ginonce/internal/testing/sqltest/testdata/sqlc/sqlite"
	"github.com/ginonce/ginonce/sqlstore"
)

// generated is what sqlc has made for each dialect.
type generated interface {
	AddFriend(ctx context.Context, k string) error
	RecordSpend(ctx context.Context, k string) error
	InsertBlock(ctx context.Context, k string) error
	CountAtCommit(ctx context.Context, k string) (int64, error)
}

func generatedFor(ctx context.Context, d sqlstore.Dialect, prepared bool) (generated, error) {
	switch tx := sqlstore.Tx(ctx); {
	case d == sqlstore.PostgreSQL && prepared:
		return postgresql.Prepare(ctx, tx)
	case d == sqlstore.PostgreSQL:
		return postgresql.New(tx), nil
	case d == sqlstore.MySQL && prepared:
		return mysql.Prepare(ctx, tx)
	case d == sqlstore.MySQL:
		return mysql.New(tx), nil
	case prepared:
		return sqlite.Prepare(ctx, tx)
	default:
		return sqlite.New(tx), nil
	}
}

func TestSqlc(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL|M)", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		for _, prepared := range []bool{false, true} {
			for failure, want := range map[error]int{nil: 3, sql.ErrNoRows: 0} {
				key := fmt.Sprint(prepared, failure)
				_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (int64, error) {
					q, err := generatedFor(ctx, d.Dialect, prepared)
					require.NoError(t, err)
					require.NoError(t, errors.Join(q.AddFriend(ctx, key), q.RecordSpend(ctx, key), q.InsertBlock(ctx, key)))
					n, err := q.CountAtCommit(ctx, key)
					assert.Equal(t, []any{int64(3), nil}, []any{n, err})
					return n, failure
				}, once.InTx())
				require.ErrorIs(t, err, failure)
				assert.Equal(t, want, l.entries(key))
			}
		}
	})
}
