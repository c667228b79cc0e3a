package common

import (
	"slices"
	"strconv"

	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// smallSaves is how many rows of steps a small record has.
const smallSaves = 16

// afterPosition goes along the index of records, and takes positionArgs.
const afterPosition = " AND expires >= ? AND (expires > ? OR id > ?) ORDER BY expires, id LIMIT "

func positionArgs(p dialect.Position) []any { return []any{p.Expires, p.Expires, notNull(p.ID)} }

// ListAfter implements dialect.Listings.
func (t *Tables) ListAfter(db dialect.DB, after dialect.Position, n int) ([]dialect.Listed, error) {
	statement := t.Render("SELECT name, expires FROM {table} WHERE kind = 0" + afterPosition + strconv.Itoa(n))
	return Query(db, dialect.Reads, statement, positionArgs(after), func(l *dialect.Listed) []any { return []any{&l.Name, &l.Expires} })
}

// ReadSmall implements dialect.Listings.
func (t *Tables) ReadSmall(db dialect.DB, ids [][]byte) (map[string]*dialect.Snapshot, error) {
	list, args := among(ids)
	statement := t.Render("SELECT name, part, version, saves, expires - {now}, length(value), substr(value, 1, " + strconv.Itoa(format.Large) + ") " +
		"FROM {table} WHERE part = 0 AND id IN " + list +
		" UNION ALL SELECT r.name, p.part, 0, 0, p.expires - {now}, 0, p.value FROM {table} r JOIN {table} p ON p.id = r.owner" +
		" WHERE r.part = 0 AND r.id IN " + list + " AND p.part <= " + strconv.Itoa(smallSaves) + " AND length(p.value) <= " + strconv.Itoa(format.StartSize))
	pieces, err := Query(db, dialect.Reads, statement, slices.Concat(args, args), func(p *piece) []any { return append([]any{&p.name}, p.columns()...) })
	byName := map[string][]piece{}
	for _, p := range pieces {
		byName[p.name] = append(byName[p.name], p)
	}
	snapshots := make(map[string]*dialect.Snapshot, len(byName))
	for name, pieces := range byName {
		snapshots[name] = assemble(pieces)
	}
	return snapshots, err
}
