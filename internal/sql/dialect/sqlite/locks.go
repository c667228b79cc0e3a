package sqlite

import (
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// A holder inside a transaction could not wait for another write. So each insert of locks raises the fence, and Fence only reads it.

func (t *tables) writeLocks() {
	const orRaise = " ON CONFLICT (id) DO UPDATE SET expires = max(f.expires + 1, excluded.expires)"
	l := &t.Locks
	l.Insert = t.WithRows("INSERT INTO {locks} AS f SELECT column1, column2, column3, {now} + column4, column5, 0 FROM (VALUES ", "(?, ?, ?, ?, ?)",
		") UNION ALL SELECT "+common.FenceRow+" WHERE true"+orRaise+" WHERE f.id = ?", common.FenceID, common.FenceID)
	l.Swap = t.WithRows("UPDATE {locks} SET owner = column3, expires = {now} + column4 FROM (VALUES ", "(?, ?, ?, ?)",
		") WHERE id = column1 AND owner = column2 AND expires + 0 > {now}")
	l.Release = t.WithRows("DELETE FROM {locks} WHERE (id, owner) IN (SELECT * FROM (VALUES ", "(?, ?)", "))")
	l.RaiseFence = t.Render("INSERT INTO {locks} AS f VALUES (" + common.FenceRow + ")" + orRaise)
}

// InsertLocks implements dialect.Locks. It does not count the fence's row.
func (t *tables) InsertLocks(db dialect.DB, changes []dialect.LockChange) (int, error) {
	n, err := t.Tables.InsertLocks(db, changes)
	return max(n-1, 0), err
}

// Fence implements dialect.Locks.
func (t *tables) Fence(db dialect.DB) (int64, error) { return t.ReadFence(db) }
