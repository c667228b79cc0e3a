package manual_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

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
