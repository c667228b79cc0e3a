package common_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

func TestATransactionsChangesAreSplitByNumberAndBySize(t *testing.T) {
	var sizes []int
	missing := 0
	w := common.TxWriter{MaxBytes: 10, UpdateAll: func(_ dialect.DB, changes []dialect.Change) (int, error) {
		sizes = append(sizes, len(changes))
		return len(changes) - missing, nil
	}}
	changes := make([]dialect.Change, 1005)
	for i, size := range []int{6, 5, 50} {
		changes[i].Value = make([]byte, size)
	}
	require.NoError(t, w.Write(t.Context(), nil, dialect.TxWrite{Changes: changes}))
	assert.Equal(t, []int{1, 1, 1, 1000, 2}, sizes)

	missing = 1
	assert.ErrorIs(t, w.Write(t.Context(), nil, dialect.TxWrite{Changes: changes[3:]}), lease.ErrTaken)
}

func TestRenderLeavesAQuestionMarkInATablesName(t *testing.T) {
	g := common.StandardGrammar()
	g.Now, g.Parameter = "now()", func(n int) string { return fmt.Sprint("$", n) }
	assert.Equal(t, `"why?"."t_due": $1, now() + $2`, common.New(g, `"why?"."t"`).Render("{due}: ?, {now} + ?"))
}
