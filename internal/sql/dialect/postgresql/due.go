package postgresql

import (
	"math/rand/v2"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// dueStatements are the SQL for sets of entries. Their table is mostly dead rows, and is often analyzed when it has no others.
// The planner would then read it all for a list of parameters, whose length it knows, and for a join.
type dueStatements struct{ take, remove string }

var entries = common.B[record.Due]{
	Columns: []string{"id", "version"},
	Row:     func(due record.Due) []any { return []any{common.EntryID(due), due.Version} },
}

func (t *tables) writeDue() {
	byKeys := " WHERE id = ANY (" + arrayFor(false) + "::bytea[]) AND "
	isDue := "(" + common.DueAt("due") + " <= {now} OR version = $2)" // a driver may send it again, after a lost reply
	t.due = dueStatements{
		take:   t.Render("UPDATE {due} SET due = {now} + ?, version = ?" + byKeys + isDue + lazily + " RETURNING name, stray"),
		remove: t.Render("DELETE FROM {due}" + byKeys + "((id, version) IN (SELECT * FROM unnest((SELECT $1::bytea[]), " + arrayFor(true) + "))) IS TRUE" + lazily),
	}
}

// Take implements dialect.Jobs.
func (t *tables) Take(db dialect.DB, dues []record.Due, wait time.Duration) ([]record.Due, error) {
	version := rand.Int64()
	args := []any{dialect.Millis(wait), version, t.array(common.Map(dues, common.EntryID))}
	taken, err := common.Query(db, dialect.Writes, t.due.take, args, func(due *record.Due) []any { return []any{&due.ID, &due.Orphan} })
	for i := range taken {
		taken[i].Name, taken[i].Version = dues[0].Name, version
	}
	return taken, err
}

// Remove implements dialect.Jobs.
func (t *tables) Remove(db dialect.DB, dues []record.Due) error {
	_, err := common.Exec(db, t.due.remove, t.encodeArrays(entries.Rows(dues))...)
	return err
}
