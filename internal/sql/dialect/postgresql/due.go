package postgresql

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// dueStatements are the SQL for sets of entries. Their table is mostly dead rows. For a list of parameters, whose
// length it knows, the planner would read them all.
type dueStatements struct{ take, remove string }

var entries = common.B[record.Due]{
	Columns: []string{"id", "version"},
	Row:     func(due record.Due) []any { return []any{dialect.ID(due.ID), due.Version} },
}

func (t *tables) writeDue() {
	b := unnestB(entries.Columns) + " WHERE t.id = b.id AND "
	t.due = dueStatements{
		take: t.Render("UPDATE {due} t SET due = {now} + ?, version = ? FROM " + b + common.DueAt("t.due") + " <= {now}" + lazily +
			" RETURNING t.name, t.stray"),
		remove: t.Render("DELETE FROM {due} t USING " + b + "t.version = b.version" + lazily),
	}
}

// inLockOrder returns the arrays of a set. They are sorted as those of Start are, so that no two statements deadlock.
func (t *tables) inLockOrder(dues []record.Due) []any {
	rows := entries.Rows(dues)
	slices.SortFunc(rows, func(a, b []any) int { return bytes.Compare(a[0].([]byte), b[0].([]byte)) })
	return t.encodeArrays(rows)
}

// Take implements dialect.Jobs.
func (t *tables) Take(db dialect.DB, dues []record.Due, wait time.Duration) ([]record.Due, error) {
	version := rand.Int64()
	args := append([]any{dialect.Millis(wait), version}, t.inLockOrder(dues)...)
	taken, err := common.Query(db, dialect.Writes, t.due.take, args, func(due *record.Due) []any { return []any{&due.ID, &due.Orphan} })
	for i := range taken {
		taken[i].Name, taken[i].Version = dues[0].Name, version
	}
	return taken, err
}

// Remove implements dialect.Jobs.
func (t *tables) Remove(db dialect.DB, dues []record.Due) error {
	_, err := common.Exec(db, t.due.remove, t.inLockOrder(dues)...)
	return err
}
