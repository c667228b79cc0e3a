package sqlite

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// tables is a dialect.Dialect.
type tables struct {
	*common.Tables
	*database
	insertSet, updateSet string
	postOne, postSet     string
}

func tableB(columns []string) string {
	return "(SELECT " + common.ListColumns(columns, func(i int, column string, isNumber bool) string {
		if isNumber {
			return fmt.Sprint("j.value ->> ", i, " AS ", column)
		}
		return fmt.Sprint("unhex(j.value ->> ", i, ") AS ", column)
	}) + " FROM json_each(?) j) b"
}

func asJSON(rows [][]any) []any { return []any{string(common.AsJSON(rows))} }

// union nests its selects, of which SQLite allows 500 side by side, and none with a limit of its own.
func union(selects []string) string {
	join := func(selects []string) string {
		return "SELECT * FROM (" + strings.Join(selects, ") UNION ALL SELECT * FROM (") + ")"
	}
	return join(common.Map(slices.Collect(slices.Chunk(selects, 32)), join))
}

// Use implements dialect.Database.
func (d *database) Use(table string) dialect.Dialect {
	g := common.StandardGrammar()
	g.Now, g.Appended = "CAST(unixepoch('subsec') * 1000 AS INTEGER)", "unhex(hex(value) || hex(?))" // SQLite joins only text
	g.Micros, g.Union = g.Now+" * 1000", union
	t := &tables{Tables: common.New(g, table), database: d}
	t.Sets = common.RecordSets{Encode: asJSON, Read: t.ReadFrom(tableB(common.Lookups.Columns) + " CROSS JOIN {table} r ON " + common.IsRowOfB)}
	t.insertSet = t.Render("INSERT " + common.InsertFromB + tableB(common.Inserts.Columns) + " WHERE true" + t.OrNothing + " RETURNING version")
	t.updateSet = t.Render("UPDATE {table} AS r" + common.SetFromB("") + " FROM " + tableB(common.Updates.Columns) + " WHERE " + common.IsRowOfB + " AND " + common.MeetsB)
	t.writeLocks()
	t.writeInbox()
	return t
}

// Peek implements dialect.Records. An insert would wait for the one writer, though the record exists.
func (t *tables) Peek(db dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	return t.Read(db, lookups)
}

// Insert implements dialect.Records.
func (t *tables) Insert(db dialect.DB, rows []dialect.Row) ([]bool, error) {
	if len(rows) == 1 {
		return t.InsertOne(db, rows[0])
	}
	return common.Written(db, t.insertSet, asJSON(common.Inserts.Rows(rows)), rows, common.RowVersion)
}

// Update implements dialect.Records.
func (t *tables) Update(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	if len(changes) == 1 {
		return t.UpdateOne(db, changes[0])
	}
	return common.Written(db, t.updateSet+" RETURNING version", asJSON(common.Updates.Rows(changes)), changes, common.ChangeVersion)
}

// Delete implements dialect.Records.
func (t *tables) Delete(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	return inOneCommit(db, changes, t.DeleteOne)
}

// Append implements dialect.Records.
func (t *tables) Append(db dialect.DB, steps []dialect.Step) ([]bool, error) {
	return inOneCommit(db, steps, t.AppendOne)
}

// inOneCommit writes a set row by row. A statement costs no round trip here, so the commit is what the callers share.
func inOneCommit[T any](db dialect.DB, items []T, write func(dialect.DB, T) ([]bool, error)) ([]bool, error) {
	if len(items) == 1 {
		return write(db, items[0])
	}
	return dialect.Run(db, dialect.WritesAtomically, func(ctx context.Context, conn dialect.Conn) (all []bool, _ error) {
		for _, item := range items {
			written, err := write(dialect.On(ctx, conn), item)
			if err != nil {
				return nil, err
			}
			all = append(all, written...)
		}
		return all, nil
	})
}

// Start implements dialect.Jobs.
func (t *tables) Start(db dialect.DB, jobs []dialect.Job) ([]bool, error) {
	return t.StartWith(db, jobs, t.Insert)
}
