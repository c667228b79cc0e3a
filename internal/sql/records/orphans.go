package records

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A crash or a takeover leaves parts whose owner no longer has its record. They hold the results of steps, and a
// job's would not expire for 100 years. So each store walks through the parts now and then. Only running
// records have any, so the walk's cost does not grow with the table.
const (
	partsInterval = 20 * time.Second

	// jobsLease is less than the lease's row of a job has left to live, and more than that of other work.
	jobsLease = 50 * 365 * 24 * time.Hour
)

// partRow is a part without its value.
type partRow struct {
	owner, name          string
	number, expires, ttl int64
}

// mayBeShared reports whether the row may be the lease of a whole DoBatch, which names only one of its keys.
func (p partRow) mayBeShared() bool {
	return p.number == leasePart && p.ttl > 0 && p.ttl < jobsLease.Milliseconds()
}

// sweepParts deletes the parts that have no record.
func (s *Store) sweepParts() error {
	for after := (partRow{}); ; {
		page, err := s.partsAfter(after)
		if err == nil {
			err = s.deleteOrphans(slices.DeleteFunc(slices.Clone(page), partRow.mayBeShared))
		}
		if err != nil || len(page) < sweepBatch {
			return err
		}
		after = page[len(page)-1]
	}
}

func (s *Store) partsAfter(after partRow) ([]partRow, error) {
	statement := s.q.render("SELECT id, name, part, expires, expires - {now} FROM {table} WHERE kind = 2 AND expires >= ? AND (expires > ? OR id > ?) " +
		"ORDER BY expires, id LIMIT " + strconv.Itoa(sweepBatch))
	return call(s.life, s, terms{}, func(ctx context.Context, conn querier) (page []partRow, err error) {
		var p partRow
		err = each(ctx, conn, statement, []any{after.expires, after.expires, append([]byte{}, after.owner...)},
			func() { page = append(page, p) }, &p.owner, &p.name, &p.number, &p.expires, &p.ttl)
		return page, err
	})
}

// deleteOrphans deletes rows only as they were seen: a rival may put an owner's record back, and the owner then writes new ones.
func (s *Store) deleteOrphans(parts []partRow) error {
	if len(parts) == 0 {
		return nil
	}
	var ids []any
	for _, p := range parts {
		ids = append(ids, rowID(p.name))
	}
	ids = padded(ids)
	running, err := call(s.life, s, terms{}, func(ctx context.Context, conn querier) (map[string]bool, error) {
		var owner sql.NullString
		running := map[string]bool{}
		return running, each(ctx, conn, s.q.owners(len(ids)), ids, func() { running[owner.String] = true }, &owner)
	})
	if parts = slices.DeleteFunc(parts, func(p partRow) bool { return running[p.owner] }); err != nil || len(parts) == 0 {
		return err
	}
	var owners, rows []any
	for _, p := range padded(parts) {
		owners, rows = append(owners, []byte(p.owner)), append(rows, []byte(p.owner), p.number, p.expires)
	}
	statement := s.q.render(s.q.deleteByKey("{table}") + " WHERE id IN (" + repeat("?", len(owners)) + ") AND (1 = 0" +
		strings.Repeat(" OR id = ? AND part = ? AND expires + 0 = ?", len(owners)) + ")")
	_, err = s.write(s.life, func(ctx context.Context, conn querier) (bool, error) {
		return changed(ctx, conn, statement, slices.Concat(owners, rows)...)
	})
	return err
}
