package postgresql

import (
	"math/rand/v2"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// dueStatements are the SQL for sets of entries.
type dueStatements struct{ take, remove string }

func (t *tables) writeDue() {
	const (
		ids = "(SELECT $1::bytea[])::bytea[]"
		// The table is mostly dead rows, and is often analyzed when it has few others. For a list of keys or a join, the planner
		// would then read it all. An order, and a limit that it cannot know, make the index look cheap.
		unlocked = " WHERE ctid = ANY (ARRAY(SELECT ctid FROM {due} WHERE id = ANY (" + ids + ") ORDER BY id LIMIT cardinality(" + ids + ") FOR UPDATE SKIP LOCKED))"
		// A ctid is unique only within a partition, so the key must match too.
		hasKey     = " AND (id IN (SELECT unnest(" + ids + "))) IS TRUE"
		hasVersion = " AND ((id, version) IN (SELECT * FROM unnest(" + ids + ", (SELECT $2::bigint[])))) IS TRUE"
	)
	isDue := " AND (" + common.DueAt("due") + " <= {now} OR version = $2)" // a driver may send it again, after a lost reply
	t.due = dueStatements{
		take:   t.Render("UPDATE {due} SET version = $2, due = {now} + $3" + unlocked + hasKey + isDue + lazily + " RETURNING name, stray"),
		remove: t.Render("DELETE FROM {due}" + unlocked + hasVersion + lazily),
	}
}

// Take implements dialect.Jobs.
func (t *tables) Take(db dialect.DB, dues []record.Due, wait time.Duration) ([]record.Due, error) {
	version := rand.Int64()
	args := []any{t.array(common.Map(dues, common.EntryID)), version, dialect.Millis(wait)}
	taken, err := common.Query(db, dialect.Writes, t.due.take, args, func(due *record.Due) []any { return []any{&due.ID, &due.Orphan} })
	for i := range taken {
		taken[i].Name, taken[i].Version = dues[0].Name, version
	}
	return taken, err
}

// Remove implements dialect.Jobs.
func (t *tables) Remove(db dialect.DB, dues []record.Due) error {
	rows := common.Map(dues, func(due record.Due) []any { return []any{common.EntryID(due), due.Version} })
	_, err := common.Exec(db, t.due.remove, t.encodeArrays(rows)...)
	return err
}
