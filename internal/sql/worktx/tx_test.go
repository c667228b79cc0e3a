package worktx_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/worktx"
	"github.com/ginonce/ginonce/internal/testing/dialecttest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// The work's own statements need a running attempt, so the tests of package sqlstore try those.
func TestHowATransactionEnds(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, 3)
	p, tables := dialecttest.Open(t, db)
	d.Exec(t, db, "CREATE TABLE entries (k TEXT)")
	taken := dialect.Change{Row: dialect.Row{ID: []byte("id"), Value: []byte("value")}, IfOwner: []byte("nobody")}
	for name, test := range map[string]struct {
		broken, first error
		write         dialect.TxWrite
		want          error
	}{
		"it commits":                {},
		"it was broken":             {broken: assert.AnError, want: assert.AnError},
		"the first write fails":     {first: assert.AnError, want: assert.AnError},
		"its record was taken over": {write: dialect.TxWrite{Changes: []dialect.Change{taken}}, want: lease.ErrTaken},
	} {
		slot, err := p.TakeSlot(t.Context(), time.Now(), 0)
		require.NoError(t, err, "the one slot is free again")
		tx, err := worktx.Begin(t.Context(), slot, tables.Dialect, dialect.TxOptions{})
		require.NoError(t, err)
		require.ErrorIs(t, tx.Break(test.broken), test.broken)
		mayHave, err := tx.CommitWith(p.Timeout, func(tx dialect.DB) error {
			_, err := common.Exec(tx, "INSERT INTO entries VALUES (?)", name)
			return cmp.Or(err, test.first)
		}, test.write)
		require.ErrorIs(t, err, test.want, name)
		assert.Equal(t, test.want == nil, mayHave, name)
	}
	assert.Equal(t, []string{"it commits"}, d.Column(t, db, "SELECT k FROM entries"))
	assert.Zero(t, db.Stats().InUse)
}

func TestAQuerierWithoutATransactionSendsNothing(t *testing.T) {
	_, err := worktx.SQLQuerierOf(t.Context()).ExecContext(t.Context(), "SELECT 1")
	require.ErrorContains(t, err, "no open transaction")
	require.ErrorContains(t, worktx.SQLQuerierOf(t.Context()).QueryRowContext(t.Context(), "SELECT 1").Err(), "no open transaction")
}
