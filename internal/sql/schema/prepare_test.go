package schema_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/schema"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestAMissingTableStopsOnlyWhatNeedsIt(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, 3)
	config := schema.Config{Config: dialect.Config{Reporter: report.New(), Timeout: redistest.Timeout}, Table: "own"}
	_, err := schema.Prepare(t.Context(), db, config)
	require.ErrorContains(t, err, "reading the table own")

	statements, err := schema.Statements(schema.SQLite, "own")
	require.NoError(t, err)
	var usable [][]bool
	for tableAndIndex := range slices.Chunk(statements, 2) {
		d.Exec(t, db, strings.Join(tableAndIndex, ";"))
		tables, err := schema.Prepare(t.Context(), db, config)
		require.NoError(t, err)
		usable = append(usable, []bool{tables.NoJobs == nil, tables.NoLocks == nil, tables.NoInbox == nil})
	}
	assert.Equal(t, [][]bool{{false, false, false}, {true, false, false}, {true, true, false}, {true, true, true}}, usable)
	assert.Zero(t, db.Stats().InUse)
}

func TestOnlyANameIsATablesName(t *testing.T) {
	for name, valid := range map[string]bool{"a": true, "app.a_1": true, "": false, "A": false, "a.b.c": false, `a"; --`: false, strings.Repeat("a", 51): false} {
		assert.Equal(t, valid, schema.CheckTable(name) == nil, name)
	}
}
