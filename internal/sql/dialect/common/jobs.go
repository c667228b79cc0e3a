package common

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// EntryArgs are a job's id, name and record's name, its wait and its version.
func EntryArgs(e dialect.Entry) []any {
	return []any{dialect.ID(e.ID), []byte(e.Name), []byte(e.ID), e.Wait.Milliseconds(), e.Version}
}

// EntryID is the key of an entry's row.
func EntryID(due record.Due) []byte { return dialect.ID(due.ID) }

// Schedule implements dialect.Jobs.
func (t *Tables) Schedule(db dialect.DB, entry dialect.Entry) error {
	return t.scheduleAll(db, []dialect.Entry{entry})
}

func (t *Tables) scheduleAll(db dialect.DB, entries []dialect.Entry) error {
	statement := t.Render("INSERT INTO {due} VALUES " + Repeat("(?, ?, ?, {now} + ?, ?, 0)", len(entries)) + t.OrReschedule)
	_, err := Exec(db, statement, slices.Concat(Map(entries, EntryArgs)...)...)
	return err
}

// StartWith is dialect.Jobs.Start for a database that needs a statement for each table.
func (t *Tables) StartWith(db dialect.DB, jobs []dialect.Job, insert func(dialect.DB, []dialect.Row) ([]bool, error)) ([]bool, error) {
	started, err := t.unhindered(db, jobs) // outside the transaction, in which a read may lock
	if jobs = Chosen(jobs, started); len(jobs) == 0 {
		return started, err
	}
	written, err := dialect.Run(db, dialect.WritesAtomically, func(ctx context.Context, conn dialect.Conn) ([]bool, error) {
		tx := dialect.On(ctx, conn)
		written, err := insert(tx, Map(jobs, func(j dialect.Job) dialect.Row { return j.Row }))
		if err != nil || !slices.Contains(written, true) {
			return written, err
		}
		return written, t.scheduleAll(tx, Map(Chosen(jobs, written), func(j dialect.Job) dialect.Entry { return j.Entry }))
	})
	for i := 0; i < len(started) && err == nil; i++ {
		if started[i] {
			started[i], written = written[0], written[1:]
		}
	}
	return started, err
}

// Take implements dialect.Jobs.
func (t *Tables) Take(db dialect.DB, entries []record.Due, wait time.Duration) ([]record.Due, error) {
	version := rand.Int64()
	list, ids := among(Map(entries, EntryID))
	postpone := t.Render("UPDATE {due}" + t.ByKey + " SET due = {now} + ?, version = ? WHERE id IN " + list + " AND " + DueAt("due") + " <= {now}")
	taken, err := dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) ([]record.Due, error) {
		n, err := Count(ctx, conn, postpone, slices.Concat([]any{dialect.Millis(wait), version}, ids)...)
		// A mark may have gone since it was read, so it is read again.
		if err != nil || n == len(entries) && !slices.ContainsFunc(entries, func(due record.Due) bool { return due.Orphan }) {
			return slices.Clone(entries), err
		}
		return Query(dialect.On(ctx, conn), dialect.Reads, t.Render("SELECT name, stray FROM {due} WHERE id IN "+list+" AND version = ?"),
			append(slices.Clip(ids), version), func(due *record.Due) []any { return []any{&due.ID, &due.Orphan} })
	})
	for i := range taken {
		taken[i].Name, taken[i].Version = entries[0].Name, version
	}
	return taken, err
}

// Postpone implements dialect.Jobs.
func (t *Tables) Postpone(db dialect.DB, entry dialect.Entry) error {
	orphan := 0
	if entry.Orphan {
		orphan = 1
	}
	_, err := Exec(db, t.Render("UPDATE {due} SET due = {now} + ?, version = ?, stray = ? WHERE id = ? AND version = ?"+t.Lazily),
		entry.Wait.Milliseconds(), rand.Int64(), orphan, EntryID(entry.Due), entry.Version)
	return err
}

// Remove implements dialect.Jobs. It adds the column version to each parameter, which gives that its type.
func (t *Tables) Remove(db dialect.DB, entries []record.Due) error {
	entries = padded(entries)
	ids := Map(entries, EntryID)
	list, args := among(ids)
	for i, due := range entries {
		args = append(args, ids[i], due.Version)
	}
	versions := "CASE id" + strings.Repeat(" WHEN ? THEN ? + 0 * version", len(ids)) + " END"
	_, err := Exec(db, t.Render(t.DeleteByKey("{due}")+" WHERE id IN "+list+" AND version = "+versions), args...)
	return err
}

// ReadLatest implements dialect.Jobs.
func (t *Tables) ReadLatest(db dialect.DB, id []byte) (*dialect.Snapshot, error) {
	rows, err := Query(db, dialect.Reads, t.Render("SELECT version, value FROM {table}"+ByID+t.Latest), []any{id},
		func(s *dialect.Snapshot) []any { return []any{&s.Version, &s.Value} })
	if len(rows) == 0 {
		return nil, err
	}
	rows[0].TTL, rows[0].Whole = time.Hour, true
	return &rows[0], nil
}

// WriteWitness implements dialect.Witnesses. Its row is that of a lease which has expired.
func (t *Tables) WriteWitness(db dialect.DB, id []byte) error {
	_, err := Exec(db, t.Render("INSERT INTO {table} VALUES (?, -1, 2, '', NULL, 0, 0, {now}, '')"), id)
	return err
}

// HasWitness implements dialect.Witnesses.
func (t *Tables) HasWitness(db dialect.DB, id []byte) (bool, error) {
	rows, err := Query(db, dialect.Reads, t.Render("SELECT 1 FROM {table} WHERE id = ? AND part = -1"), []any{id}, OneColumn[int])
	return len(rows) > 0, err
}

// DeleteWitness implements dialect.Witnesses.
func (t *Tables) DeleteWitness(db dialect.DB, id []byte) error {
	_, err := Exec(db, t.Render("DELETE FROM {table} WHERE id = ? AND part = -1"), id)
	return err
}
