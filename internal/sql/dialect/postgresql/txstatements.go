package postgresql

import (
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// txStatements change records in the work's transaction, if they still have their owners.
type txStatements struct {
	update       string
	updateOrFail string // is update for a pipeline, and fails where that would change nothing
	updateSet    string
	appendStep   string
	insertStep   string
}

// writeTxStatements comes first, since it adds to the shared statements.
func (t *tables) writeTxStatements() {
	const (
		andCount = ") SELECT 1 FROM counted WHERE version >= 0"
		orFail   = ") SELECT current_setting('another attempt has taken the record over') WHERE NOT EXISTS (SELECT FROM counted WHERE version >= 0)"
	)
	durably, untilTimeout := t.durably(), t.untilTimeout()

	// An UPDATE reads the index, and unrelated SERIALIZABLE work would then conflict. An upsert does not.
	// It gives the version -1 if the record was gone, and the transaction then rolls back.
	upsert := func(id, set, owner string) string {
		return "WITH counted AS (INSERT INTO {table} AS r VALUES (" + id + ", 0, 0, '', NULL, -1, 0, 0, '') ON CONFLICT (id, part) DO UPDATE " +
			set + " WHERE r.owner = " + owner + untilTimeout + " RETURNING version"
	}
	// It is an upsert too. A row that was gone comes back with saves of -1, and is not counted.
	updateSet := t.Render("WITH ended AS (INSERT INTO {table} AS r SELECT b.id, 0, b.kind, '', b.holder, b.version, -1, {now} + b.ttl, b.value FROM " +
		tableB(common.Updates.Columns, untilTimeout) + " ON CONFLICT (id, part) DO UPDATE SET kind = excluded.kind, owner = NULL, version = excluded.version, " +
		"saves = 0, expires = excluded.expires, value = excluded.value WHERE r.owner = excluded.owner RETURNING saves) SELECT FROM ended WHERE saves = 0")

	t.inTx = txStatements{
		update:       t.One.UpdateByOwner + untilTimeout,
		updateOrFail: "WITH counted AS (" + t.One.UpdateByOwner + " RETURNING version" + orFail,
		updateSet:    updateSet,
		appendStep:   t.One.Append + untilTimeout + durably,
		insertStep:   t.insertStepText(untilTimeout),
	}
	t.inSerializableTx = txStatements{
		update:       t.Render(upsert("$6", common.SetRecord, "$7") + andCount),
		updateOrFail: t.Render(upsert("$6", common.SetRecord, "$7") + orFail),
		updateSet:    updateSet,
		appendStep:   t.Render(upsert("$2", "SET version = r.version + 1, value = r.value || $1", "$3"+durably) + andCount),
		insertStep:   t.Render(upsert("?", "SET version = r.version + 1, saves = r.saves + 1", "?"+durably) + andInsertStep),
	}
}

func (t *tables) txWriter(s *txStatements) common.TxWriter {
	w := t.TxWriter(s.updateSet)
	w.UpdateOne = func(db dialect.DB, c dialect.Change) ([]bool, error) {
		return common.WriteOne(db, s.update, common.UpdateArgs(c)...)
	}
	w.AppendOne = func(db dialect.DB, step dialect.Step) ([]bool, error) {
		return common.WriteOne(db, s.appendStep, common.AppendArgs(step)...)
	}
	w.InsertStep = func(db dialect.DB, step dialect.Step) (bool, error) {
		n, err := common.Exec(db, s.insertStep, common.StepArgs(step)...)
		return n > 0, err
	}
	return w
}
