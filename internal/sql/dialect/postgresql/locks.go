package postgresql

import (
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// writeLocks passes arrays, so that a statement is planned once.
func (t *tables) writeLocks() {
	ofArrays := func(template string) common.LockStatement {
		text := t.Render(template)
		return func(rows [][]any) (string, []any) { return text, t.encodeArrays(rows) }
	}
	unnest := func(columns ...string) string { return " " + unnestB(columns) }
	// A release that a crash loses only keeps the key until its lease ends. The next claim takes it to the disk.
	lazily, durably := lazily, t.durably()
	if t.serializable { // each statement then has a transaction round it, whose COMMIT may get lost
		lazily, durably = lazily+t.untilTimeout(), durably+t.untilTimeout()
	}
	// The test of length has the planner expect one key, and so look each up by its id. While the table is tiny it
	// may take rows in another order all the same, so one statement soon gives up where two could deadlock.
	ofKeys := func(settings string) string {
		return " WHERE t.id = b.id AND length(b.id) = 32 AND (SELECT true" + briefly + settings + ")"
	}

	l := &t.Locks
	l.Read = ofArrays("SELECT r.* FROM" + unnest("id") + ", LATERAL (SELECT " + common.LockColumns + " FROM {locks} WHERE id = b.id LIMIT 1) r")
	l.Insert = ofArrays("INSERT INTO {locks} SELECT id, name, owner, {now} + ttl, store, 0 FROM" +
		unnest("id", "name", "owner", "ttl", "store") + " WHERE (SELECT true" + durably + ") ON CONFLICT (id) DO NOTHING")
	l.Swap = ofArrays("UPDATE {locks} t SET owner = b.successor, expires = {now} + b.ttl FROM" + unnest("id", "owner", "successor", "ttl") +
		ofKeys(durably) + " AND t.owner = b.owner AND expires + 0 > {now}")
	l.Release = ofArrays("DELETE FROM {locks} t USING" + unnest("id", "owner") + ofKeys(lazily) +
		" AND t.owner = b.owner RETURNING t.id, t.owner, expires - {now}, store, wanted")
	l.Purge = ofArrays("DELETE FROM {locks} t USING" + unnest("id") + ofKeys(lazily) + " AND expires + 0 <= {now}")
	l.Want = ofArrays("UPDATE {locks} t SET wanted = 1 FROM" + unnest("id") + ofKeys(lazily))
	l.RaiseFence = t.Render("INSERT INTO {locks} AS f VALUES (" + common.FenceRow + ")" +
		" ON CONFLICT (id) DO UPDATE SET expires = greatest(f.expires + 1, excluded.expires) WHERE true" + durably)
}

// PeekLocks implements dialect.Locks. No transaction holds the row of a lock for long.
func (*tables) PeekLocks(dialect.DB, []dialect.LockChange) (map[string]dialect.Lock, error) {
	return nil, nil
}

// ReleaseLocks implements dialect.Locks.
func (t *tables) ReleaseLocks(db dialect.DB, changes []dialect.LockChange) (map[string]dialect.Lock, error) {
	return t.Locks.Release.Query(db, dialect.Writes, changes, common.LockOwner)
}

// AnalyzeLocks implements dialect.Locks. The table has few rows, but in a rush many pages of dead ones.
func (t *tables) AnalyzeLocks(db dialect.DB) error {
	return analyzeIf(db, dialect.Suffixed(t.Table, dialect.LocksSuffix), hasMorePages)
}
