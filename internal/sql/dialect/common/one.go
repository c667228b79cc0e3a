package common

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Pieces of statements on one record.
const (
	IntoTable = "INTO {table} (id, part, kind, name, owner, version, saves, expires, value) "
	SetRecord = "SET kind = ?, owner = ?, version = ?, saves = 0, expires = {now} + ?, value = ?"
	ByID      = " WHERE id = ? AND part = 0"
	ByOwner   = ByID + " AND owner = ?"
	RecordRow = "?, 0, ?, ?, ?, ?, 0, {now} + ?, ?"
	StepRow   = "?, ?, 2, ?, NULL, 0, 0, {now} + ?, ?"
)

// OneRecord is the statements for a set of one. They wait for a locked row, and take a large value as it is.
type OneRecord struct {
	Insert string // takes InsertArgs
	// These take UpdateArgs.
	UpdateByOwner, UpdateByVersion string
	Append                         string // takes AppendArgs

	readWhole, readStart, lock     string
	deleteByOwner, deleteByVersion string
	countStep, insertStep          string
}

func (t *Tables) oneRecord() OneRecord {
	read := func(value string) string {
		return "SELECT part, version, saves, expires - {now}, length(value), " + value + " FROM {table}" + ByID + " UNION ALL " +
			"SELECT p.part, 0, 0, p.expires - {now}, 0, p.value FROM {table} r JOIN {table} p ON p.id = r.owner WHERE r.id = ? AND r.part = 0"
	}
	return OneRecord{
		Insert:          t.Render("INSERT " + t.Ignore + IntoTable + "VALUES (" + RecordRow + ")" + t.OrNothing),
		UpdateByOwner:   t.Render("UPDATE {table} " + SetRecord + ByOwner),
		UpdateByVersion: t.Render("UPDATE {table} " + SetRecord + ByID + " AND version = ?"),
		Append:          t.Render("UPDATE {table} SET version = version + 1, value = " + t.Appended + ByOwner),
		readWhole:       t.Render(read("value")),
		readStart:       t.Render(read(startOf("value")) + " AND p.part = -1"),
		lock:            t.Render("UPDATE {table} SET version = version" + ByID),
		deleteByOwner:   t.Render("DELETE FROM {table}" + ByOwner),
		deleteByVersion: t.Render("DELETE FROM {table}" + ByID + " AND version = ?"),
		countStep:       t.Render("UPDATE {table} SET version = version + 1, saves = saves + 1" + ByOwner),
		insertStep:      t.Render("INSERT " + IntoTable + "VALUES (" + StepRow + ")"),
	}
}

// startOf cuts a large value short.
func startOf(value string) string {
	return fmt.Sprintf("CASE WHEN length(%s) > %d THEN substr(%[1]s, 1, %[3]d) ELSE %[1]s END", value, format.Large, format.StartSize)
}

func ownerOrNull(r dialect.Row) any {
	if r.Owner == nil {
		return nil
	}
	return r.Owner
}

// InsertArgs are the arguments of a RecordRow.
func InsertArgs(r dialect.Row) []any {
	return []any{r.ID, int64(r.Kind), []byte(r.Name), ownerOrNull(r), r.Version, dialect.Millis(r.TTL), r.Value}
}

// UpdateArgs are those of SetRecord, and then the id and the condition.
func UpdateArgs(c dialect.Change) []any {
	return []any{int64(c.Kind), ownerOrNull(c.Row), c.Version, dialect.Millis(c.TTL), c.Value, c.ID, conditionOf(c)}
}

func conditionOf(c dialect.Change) any {
	if c.IfOwner != nil {
		return c.IfOwner
	}
	return c.IfVersion
}

// AppendArgs are the value, and then those of ByOwner.
func AppendArgs(s dialect.Step) []any { return []any{s.Value, s.ID, s.Owner} }

// StepArgs are those of ByOwner, and then of a StepRow.
func StepArgs(s dialect.Step) []any {
	return []any{s.ID, s.Owner, s.Owner, s.Number, []byte(s.Name), dialect.Millis(s.TTL), s.Value}
}

// WriteOne runs a statement for a set of one.
func WriteOne(db dialect.DB, statement string, args ...any) ([]bool, error) {
	n, err := Exec(db, statement, args...)
	return []bool{n > 0}, err
}

// InsertOne is Insert for a set of one.
func (t *Tables) InsertOne(db dialect.DB, r dialect.Row) ([]bool, error) {
	return WriteOne(db, t.One.Insert, InsertArgs(r)...)
}

// UpdateOne is Update for a set of one.
func (t *Tables) UpdateOne(db dialect.DB, c dialect.Change) ([]bool, error) {
	if c.IfOwner != nil {
		return WriteOne(db, t.One.UpdateByOwner, UpdateArgs(c)...)
	}
	return WriteOne(db, t.One.UpdateByVersion, UpdateArgs(c)...)
}

// DeleteOne is Delete for a set of one.
func (t *Tables) DeleteOne(db dialect.DB, c dialect.Change) ([]bool, error) {
	if c.IfOwner != nil {
		return WriteOne(db, t.One.deleteByOwner, c.ID, c.IfOwner)
	}
	return WriteOne(db, t.One.deleteByVersion, c.ID, c.IfVersion)
}

// AppendOne is Append for a set of one.
func (t *Tables) AppendOne(db dialect.DB, s dialect.Step) ([]bool, error) {
	return WriteOne(db, t.One.Append, AppendArgs(s)...)
}

// InsertStep implements dialect.Records.
func (t *Tables) InsertStep(db dialect.DB, s dialect.Step) (bool, error) {
	return dialect.Run(db, dialect.WritesAtomically, func(ctx context.Context, conn dialect.Conn) (bool, error) {
		args := StepArgs(s)
		n, err := Count(ctx, conn, t.One.countStep, args[:2]...)
		if n > 0 {
			n, err = Count(ctx, conn, t.One.insertStep, args[2:]...)
		}
		return n > 0, err
	})
}

// piece is one row of a record, as it is read.
type piece struct {
	name                string
	number, saves, size int
	version, ttl        int64
	value               string
}

func (p *piece) columns() []any {
	return []any{&p.number, &p.version, &p.saves, &p.ttl, &p.size, &p.value}
}

// ReadOne is Read for a set of one.
func (t *Tables) ReadOne(db dialect.DB, l dialect.Lookup) (*dialect.Snapshot, error) {
	statement := t.One.readStart
	if l.Whole {
		statement = t.One.readWhole
	}
	pieces, err := Query(db, dialect.Reads, statement, []any{l.ID, l.ID}, (*piece).columns)
	return assemble(pieces), err
}

// ReadUnlocked implements dialect.Records.
func (t *Tables) ReadUnlocked(db dialect.DB, id []byte) (*dialect.Snapshot, error) {
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (*dialect.Snapshot, error) {
		if _, err := conn.ExecContext(ctx, t.One.lock, id); err != nil {
			return nil, err
		}
		return t.ReadOne(dialect.On(ctx, conn), dialect.Lookup{ID: id, Whole: true})
	})
}

// assemble returns nil if there are no rows.
func assemble(pieces []piece) *dialect.Snapshot {
	if pieces == nil {
		return nil
	}
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Compare(a.number, b.number) })
	ttl := pieces[0].ttl
	if pieces[0].number == dialect.LeasePart {
		pieces = pieces[1:]
	}
	first := pieces[0]
	return &dialect.Snapshot{
		Version: first.version, TTL: time.Duration(max(ttl, first.ttl)) * time.Millisecond,
		Value: strings.Join(Map(pieces, func(p piece) string { return p.value }), ""),
		Whole: len(first.value) >= first.size && len(pieces)-1 >= first.saves,
	}
}
