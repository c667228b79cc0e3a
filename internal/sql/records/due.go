package records

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// A job's entry is a row of the second table. It is written in one transaction with the job's record.

// CheckJobs implements record.Scheduler.
func (s *Store) CheckJobs() error { return s.noJobs }

// Confirm implements record.Scheduler. The pool has had each read confirmed already.
func (*Store) Confirm(context.Context, string) error { return nil }

// ReadConfirmed implements record.Scheduler.
func (s *Store) ReadConfirmed(ctx context.Context, id string) (*record.Record, error) {
	return record.ReadOrNil(ctx, s, id)
}

func newEntry(name, id string, wait time.Duration) dialect.Entry {
	return dialect.Entry{Due: record.Due{Name: name, ID: id, Version: rand.Int64()}, Wait: wait}
}

// entryOf is the entry that SwapDue writes.
func entryOf(id string, next *record.Record, wait time.Duration) dialect.Entry {
	return newEntry(next.Job.Name, id, wait-next.HeadStart(wait))
}

// yields reports whether a transaction's message keeps SwapDue from storing a job.
func (s *Store) yields(ctx context.Context, previous *record.Record) bool {
	return previous == nil && s.noInbox == nil && !record.InDelivery(ctx)
}

// Schedule implements record.Scheduler.
func (s *Store) Schedule(ctx context.Context, name, id string, wait time.Duration) (record.Due, error) {
	entry := newEntry(name, id, wait)
	return entry.Due, s.dialect.Schedule(s.pool.Admitted(ctx), entry)
}

// SwapDue implements record.Scheduler.
func (s *Store) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (_ record.Due, swapped bool, err error) {
	s.used.Store(true)
	job, terms := dialect.Job{Row: s.rowOf(id, next), Entry: entryOf(id, next, wait), Yields: s.yields(ctx, previous)}, s.termsOf(ctx)
	due := job.Entry.Due
	if previous == nil {
		if started, err := s.start(ctx, terms, job); err != nil {
			return due, false, err
		} else if started {
			due.Record = next.WithVersion(strconv.FormatInt(job.Row.Version, 10))
			return due, true, nil
		}
	}
	// A new job gets past the read only if its row was locked or has expired, or if it has yielded.
	found, err := s.find(ctx, terms, id)
	if err != nil || !unchanged(found, previous) {
		return due, false, err
	}
	if job.Yields {
		if r := s.messageReads.do(ctx, terms, job.Row.ID); r.err != nil || hasOutboxMessage(r.value) {
			return due, false, r.err
		}
	}
	swapped, err = dialect.Run(s.pool.Call(ctx, terms), dialect.WritesAtomically, func(ctx context.Context, tx dialect.Conn) (bool, error) {
		return s.putJob(dialect.On(ctx, tx), found, job)
	})
	return due, swapped, err
}

// start stores a job that has no row, together with other such jobs.
func (s *Store) start(ctx context.Context, terms pool.Terms, job dialect.Job) (started bool, err error) {
	hint := terms
	hint.IsHint = true // the write has its own condition, and a job that is seen is read again
	if seen := s.peeks.do(ctx, hint, dialect.Lookup{ID: job.Row.ID}); seen.value != nil || seen.err != nil {
		return false, seen.err
	}
	r := s.starts.do(ctx, terms, job)
	return r.value, r.err
}

// putJob writes a job's record in place of what was found, and then its entry. It needs a transaction.
func (s *Store) putJob(tx dialect.DB, found stored, job dialect.Job) (written bool, err error) {
	if found.exists {
		written, err = only(s.dialect.Update(tx, []dialect.Change{{Row: job.Row, IfVersion: found.version}}))
	} else {
		written, err = only(s.dialect.Insert(tx, []dialect.Row{job.Row}))
	}
	if !written {
		return false, err
	}
	return true, s.dialect.Schedule(tx, job.Entry)
}

// only takes the results of a set of one.
func only[T any](values []T, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	return values[0], nil
}

// Take implements record.Scheduler. While nothing is due, it is one statement that writes nothing.
func (s *Store) Take(ctx context.Context, wants []record.Want) (taken []record.Due, err error) {
	s.partsDue.Store(true)
	var spans []dialect.Span
	for _, want := range wants {
		for _, lane := range []dialect.Lane{dialect.FirstLane, dialect.SecondLane} {
			spans = append(spans, dialect.Span{Lane: lane, Job: want.Name, Count: want.Count})
		}
	}
	found, err := s.poll(ctx, spans)
	if err != nil {
		return nil, err
	}
	for i, want := range wants {
		var ofName []record.Due
		ahead, behind := found[2*i], found[2*i+1]
		if want.RetriesFirst {
			ahead, behind = behind, ahead
		}
		rows := slices.Concat(ahead, behind)
		for _, row := range rows[:min(len(rows), want.Count)] {
			ofName = append(ofName, record.Due{Name: want.Name, ID: row.Name, Orphan: row.Orphan})
		}
		for some := range slices.Chunk(ofName, dialect.PageSize) {
			won, err := s.dialect.Take(s.pool.Admitted(ctx), some, want.Lease)
			if err != nil {
				return taken, err
			}
			taken = append(taken, s.withRecords(ctx, won)...)
		}
	}
	return taken, nil
}

// withRecords reads in one statement the records that are small and are not running. Their workers read any others.
func (s *Store) withRecords(ctx context.Context, dues []record.Due) []record.Due {
	if len(dues) < 2 {
		return dues
	}
	lookups := make([]dialect.Lookup, len(dues))
	for i, due := range dues {
		lookups[i].ID = dialect.ID(due.ID)
	}
	rows, err := s.dialect.Read(s.pool.Admitted(ctx), lookups)
	for i := 0; i < len(dues) && err == nil; i++ {
		if isPartial(rows[i]) {
			continue
		}
		if found := s.decode(dues[i].ID, rows[i]); found.damage == nil && found.record != nil && found.record.State != record.Running {
			dues[i].Record = found.record
		}
	}
	return dues
}

// Postpone implements record.Scheduler.
func (s *Store) Postpone(ctx context.Context, due record.Due, wait time.Duration) error {
	return s.dialect.Postpone(s.pool.Admitted(ctx), dialect.Entry{Due: due, Wait: wait})
}

// Remove implements record.Scheduler.
func (s *Store) Remove(due record.Due) {
	s.pending.Expect()
	s.removals.Add(due)
}

func (s *Store) remove(ctx context.Context, set []record.Due) []struct{} {
	_ = s.dialect.Remove(s.pool.Admitted(ctx), set) // a worker removes what is left
	for range set {
		s.pending.Arrived()
	}
	return nil
}

// Backlogs implements record.Scheduler.
func (s *Store) Backlogs(ctx context.Context) ([]record.Backlog, error) {
	if s.noJobs != nil {
		return nil, nil //nolint:nilerr // a store that cannot keep jobs has none
	}
	backlogs, err := s.dialect.Backlogs(s.pool.Admitted(ctx))
	if err != nil || s.noInbox != nil {
		return backlogs, err
	}
	messages, err := s.dialect.MessageBacklogs(s.pool.Admitted(ctx))
	return record.MergeBacklogs(append(backlogs, messages...)), err
}
