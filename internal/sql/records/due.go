package records

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
)

// A job's entry is a row of the second table, with the id of its record's row. The two are written in one transaction.
// Putting an entry off and removing it need not wait for the disk: if a crash loses that, the entry is only early or stray.

// CheckJobs implements record.Scheduler.
func (s *Store) CheckJobs() error { return s.noJobs }

// Confirm implements record.Scheduler. Each read has been confirmed already: see replica.go.
func (*Store) Confirm(context.Context, string) error { return nil }

func newDue(name, id string) record.Due { return record.Due{Name: name, ID: id, Version: rand.Int64()} }

func (s *Store) schedule(ctx context.Context, conn querier, due record.Due, wait time.Duration) (bool, error) {
	return changed(ctx, conn, s.q.schedule, rowID(due.ID), []byte(due.Name), []byte(due.ID), wait.Milliseconds(), due.Version)
}

// Schedule implements record.Scheduler.
func (s *Store) Schedule(ctx context.Context, name, id string, wait time.Duration) (record.Due, error) {
	due := newDue(name, id)
	_, err := s.write(ctx, func(ctx context.Context, conn querier) (bool, error) { return s.schedule(ctx, conn, due, wait) })
	return due, err
}

// SwapDue implements record.Scheduler.
func (s *Store) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (_ record.Due, swapped bool, err error) {
	s.used.Store(true)
	due := newDue(next.Job.Name, id)
	if previous == nil && s.batchesJob(next) {
		due.Record, err = s.startInBatch(ctx, due, next, wait)
		swapped = due.Record != nil
	}
	if !swapped && err == nil { // a batch also skips a row that is only locked, or has expired
		swapped, err = call(ctx, s, terms{access: writing, refuseAt: s.refusalTime(), atomic: true}, func(ctx context.Context, conn querier) (bool, error) {
			return s.swapDue(ctx, conn, due, previous, next, wait)
		})
	}
	return due, swapped && err == nil, err
}

func (s *Store) startInBatch(ctx context.Context, due record.Due, r *record.Record, wait time.Duration) (created *record.Record, err error) {
	w := s.rowOf(due.ID, r)
	if !w.isSmall() {
		return nil, nil
	}
	if oldest := s.starts.oldest(); oldest != nil && time.Since(oldest.since) > s.Timeout/8 {
		return nil, s.failure(ctx, outage.ErrOverloaded)
	}
	c := &claim{id: rowID(due.ID), record: r}
	started, _, err := s.writeInBatch(ctx, &s.starts, c,
		c.id, w.kind, []byte(due.ID), w.version, w.ttl, w.value, []byte(due.Name), wait.Milliseconds(), due.Version, []byte(r.Owner))
	if !started {
		return nil, err
	}
	return r.WithVersion(strconv.FormatInt(w.version, 10)), err
}

func (s *Store) swapDue(ctx context.Context, conn querier, due record.Due, previous, next *record.Record, wait time.Duration) (swapped bool, err error) {
	if previous == nil && s.q.latest != "" { // an insert would wait for a step that has marked its job's row
		if found, err := s.read(ctx, conn, due.ID); found.record != nil || err != nil {
			return false, err
		}
	}
	if previous == nil {
		swapped, err = changed(ctx, conn, s.q.insert, s.rowOf(due.ID, next).inserting(due.ID)...)
	}
	if !swapped && err == nil { // a row may also be there because it has expired
		var found stored
		if found, err = s.read(ctx, conn, due.ID); err == nil && found.exists && unchanged(found, previous) {
			swapped, err = s.replace(ctx, conn, due.ID, found.version, next)
		}
	}
	if swapped && err == nil {
		_, err = s.schedule(ctx, conn, due, wait)
	}
	return swapped, err
}

// Take implements record.Scheduler. While nothing is due, it is one statement that writes nothing.
func (s *Store) Take(ctx context.Context, wants []record.Want) (taken []record.Due, err error) {
	s.partsDue.Store(true)
	var args []any
	for _, want := range wants {
		args = append(args, []byte(want.Name), want.Count)
	}
	found, err := call(ctx, s, terms{refuseAt: s.refusalTime(), isHint: true}, func(ctx context.Context, conn querier) (found []record.Due, err error) {
		var due record.Due
		err = each(ctx, conn, s.q.render(selectDue(len(wants))), args, func() { found = append(found, due) }, &due.Name, &due.ID, &due.Orphan)
		return found, err
	})
	if err != nil {
		return nil, err
	}
	for _, want := range wants {
		ofName := slices.DeleteFunc(slices.Clone(found), func(due record.Due) bool { return due.Name != want.Name })
		for some := range slices.Chunk(ofName, sweepBatch) {
			won, err := s.putOffAll(ctx, some, want.Lease)
			if err != nil {
				return taken, err
			}
			taken = append(taken, s.withRecords(ctx, won)...)
		}
	}
	return taken, nil
}

// selectDue takes a name and a count for each of n names. It nests its unions, of which SQLite allows 500 side by side.
func selectDue(n int) string {
	const one = "SELECT job, name, stray FROM {due} WHERE job = ? AND due <= {now} ORDER BY due LIMIT ?"
	union := func(selects []string) string {
		return "SELECT * FROM (" + strings.Join(selects, ") d UNION ALL SELECT * FROM (") + ") d"
	}
	var groups []string
	for group := range slices.Chunk(slices.Repeat([]string{one}, n), 32) {
		groups = append(groups, union(group))
	}
	return union(groups)
}

// putOffAll returns the entries that no other worker has taken first.
func (s *Store) putOffAll(ctx context.Context, dues []record.Due, wait time.Duration) ([]record.Due, error) {
	version, ids := rand.Int64(), make([]any, len(dues))
	for i := range dues {
		dues[i].Version, ids[i] = version, rowID(dues[i].ID)
	}
	ids = padded(ids)
	among := " WHERE id IN (" + repeat("?", len(ids)) + ")"
	return call(ctx, s, terms{access: writing}, func(ctx context.Context, conn querier) ([]record.Due, error) {
		result, err := conn.ExecContext(ctx, s.q.render("UPDATE {due}"+s.q.byKey+" SET due = {now} + ?, version = ?"+among+" AND due + 0 <= {now}"+s.q.lazily),
			slices.Concat([]any{millis(wait), version}, ids)...)
		if err != nil {
			return nil, err
		}
		// A mark may have gone since it was read, so it is read again.
		if n, _ := result.RowsAffected(); int(n) == len(dues) && !slices.ContainsFunc(dues, func(due record.Due) bool { return due.Orphan }) {
			return dues, nil
		}
		var won []record.Due
		due := record.Due{Name: dues[0].Name, Version: version}
		err = each(ctx, conn, s.q.render("SELECT name, stray FROM {due}"+among+" AND version = ?"), append(slices.Clip(ids), version),
			func() { won = append(won, due) }, &due.ID, &due.Orphan)
		return won, err
	})
}

// withRecords reads in one statement the records that are small and have no parts. Their workers read any others.
func (s *Store) withRecords(ctx context.Context, dues []record.Due) []record.Due {
	if len(dues) < 2 {
		return dues
	}
	ids := make([]any, len(dues))
	for i, due := range dues {
		ids[i] = rowID(due.ID)
	}
	ids = padded(ids)
	statement := s.q.render("SELECT name, version, expires - {now}, value FROM {table} WHERE part = 0 AND id IN (" + repeat("?", len(ids)) +
		") AND owner IS NULL AND length(value) <= " + strconv.Itoa(format.Large))
	records, _ := call(ctx, s, terms{}, func(ctx context.Context, conn querier) (map[string]*record.Record, error) {
		var name string
		var ttl int64
		row, records := snapshot{whole: true}, map[string]*record.Record{}
		return records, each(ctx, conn, statement, ids, func() {
			row.ttl = time.Duration(ttl) * time.Millisecond
			if found := s.decode(name, &row); found.damage == nil {
				records[name] = found.record
			}
		}, &name, &row.version, &ttl, &row.value)
	})
	for i := range dues {
		dues[i].Record = records[dues[i].ID]
	}
	return dues
}

// Postpone implements record.Scheduler.
func (s *Store) Postpone(ctx context.Context, due record.Due, wait time.Duration) error {
	stray := 0
	if due.Orphan {
		stray = 1
	}
	_, err := s.write(ctx, func(ctx context.Context, conn querier) (bool, error) {
		return changed(ctx, conn, s.q.render("UPDATE {due} SET due = {now} + ?, version = ?, stray = ? WHERE id = ? AND version = ?"+s.q.lazily),
			wait.Milliseconds(), rand.Int64(), stray, rowID(due.ID), due.Version)
	})
	return err
}

// Remove implements record.Scheduler.
func (s *Store) Remove(due record.Due) {
	if s.removals.add(due) {
		s.pending.Expect()
		go s.removeAll()
	}
}

// removeAll adds the column version to each parameter, which gives that its type.
func (s *Store) removeAll() {
	defer s.pending.Arrived()
	for batch := range s.removals.batches(sweepBatch) {
		var ids, versions []any
		for _, due := range batch {
			ids, versions = append(ids, rowID(due.ID)), append(versions, due.Version)
		}
		ids, versions = padded(ids), padded(versions)
		var pairs []any
		for i := range ids {
			pairs = append(pairs, ids[i], versions[i])
		}
		statement := s.q.render(s.q.deleteByKey("{due}") + " WHERE id IN (" + repeat("?", len(ids)) + ") AND version = CASE id" + strings.Repeat(" WHEN ? THEN ? + 0 * version", len(ids)) + " END" + s.q.lazily)
		_, _ = s.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) { // a worker removes what is left
			return changed(ctx, conn, statement, slices.Concat(ids, pairs)...)
		})
	}
}

// Backlogs implements record.Scheduler. It goes from name to name along the index.
func (s *Store) Backlogs(ctx context.Context) ([]record.Backlog, error) {
	if s.noJobs != nil {
		return nil, nil //nolint:nilerr // a store that cannot keep jobs has none
	}
	first := s.q.render("SELECT job, name, {now} - due FROM {due} WHERE job > ? ORDER BY job, due LIMIT 1")
	count := s.q.render("SELECT count(*) FROM (SELECT 1 FROM {due} WHERE job = ? AND due <= {now} LIMIT " + strconv.Itoa(record.MaxBacklog) + ") d")
	return call(ctx, s, terms{}, func(ctx context.Context, conn querier) (backlogs []record.Backlog, err error) {
		for after := "\x00"; ; after = backlogs[len(backlogs)-1].Name {
			var b record.Backlog
			var late int64
			if err := each(ctx, conn, first, []any{[]byte(after)}, func() {}, &b.Name, &b.Oldest, &late); err != nil || b.Name == "" {
				return backlogs, err
			}
			if err := each(ctx, conn, count, []any{[]byte(b.Name)}, func() {}, &b.Count); err != nil {
				return nil, err
			}
			if b.Late = time.Duration(late) * time.Millisecond; late < 0 {
				b = record.Backlog{Name: b.Name}
			}
			backlogs = append(backlogs, b)
		}
	})
}
