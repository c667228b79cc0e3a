package records

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
)

// ListSome implements record.Surveyor. It goes along the index, so the records that were written longest ago tend to come first.
func (s *Store) ListSome(ctx context.Context, from string, n int) (names []string, next string, err error) {
	var expires int64
	id := []byte{}
	_, _ = fmt.Sscanf(from, "%d-%x", &expires, &id) // what is no cursor starts at the beginning
	statement := s.q.render("SELECT name, expires FROM {table} WHERE kind = 0 AND expires >= ? AND (expires > ? OR id > ?) ORDER BY expires, id LIMIT " + strconv.Itoa(n))
	var last int64
	names, err = call(ctx, s, terms{}, func(ctx context.Context, conn querier) (names []string, err error) {
		var name string
		err = each(ctx, conn, statement, []any{expires, expires, id}, func() { names = append(names, name) }, &name, &last)
		return names, err
	})
	if err == nil && len(names) == n {
		next = fmt.Sprintf("%d-%x", last, rowID(names[n-1]))
	}
	return names, next, err
}

// ReadSmall implements record.Surveyor.
func (s *Store) ReadSmall(ctx context.Context, names []string) (map[string]*record.Record, error) {
	ids := make([]any, len(names))
	for i, name := range names {
		ids[i] = rowID(name)
	}
	ids = padded(ids)
	among, small := " IN ("+repeat("?", len(ids))+")", strconv.Itoa(format.Large)
	statement := s.q.render("SELECT name, part, version, saves, expires - {now}, length(value), substr(value, 1, " + small + ") FROM {table} WHERE part = 0 AND id" + among +
		" UNION ALL SELECT r.name, p.part, 0, 0, p.expires - {now}, 0, p.value FROM {table} r JOIN {table} p ON p.id = r.owner" +
		" WHERE r.part = 0 AND r.id" + among + " AND p.part <= " + strconv.Itoa(smallSaves) + " AND length(p.value) <= " + strconv.Itoa(format.StartSize))
	rows, err := call(ctx, s, terms{}, func(ctx context.Context, conn querier) (map[string][]part, error) {
		var name string
		var p part
		rows := map[string][]part{}
		return rows, each(ctx, conn, statement, append(ids, ids...), func() { rows[name] = append(rows[name], p) },
			&name, &p.number, &p.version, &p.saves, &p.ttl, &p.size, &p.value)
	})
	if err != nil {
		return nil, err
	}
	records := map[string]*record.Record{}
	for _, name := range names {
		if row := assemble(rows[name]); row == nil || row.whole {
			records[name] = s.decode(name, row).record
		}
	}
	return records, nil
}

// smallSaves is how many rows of steps a small record has.
const smallSaves = 16

// Entries implements record.Surveyor.
func (s *Store) Entries(ctx context.Context, name string, from int64, n int) ([]record.Scheduled, error) {
	statement := s.q.render("SELECT name, due, due - {now} FROM {due} WHERE job = ? AND due >= ? ORDER BY due LIMIT " + strconv.Itoa(n))
	return call(ctx, s, terms{}, func(ctx context.Context, conn querier) (entries []record.Scheduled, err error) {
		var e record.Scheduled
		var wait int64
		err = each(ctx, conn, statement, []any{[]byte(name), from}, func() {
			e.Wait = time.Duration(wait) * time.Millisecond
			entries = append(entries, e)
		}, &e.ID, &e.At, &wait)
		return entries, err
	})
}
