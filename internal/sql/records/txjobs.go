package records

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/worktx"
)

// A job that the work starts is written just before the commit, and all such jobs in the order of their ids.
// So transactions that start the same jobs cannot deadlock over them, and an open one holds nobody up.
// Start itself only reads. If a rival stores other input in between, the commit fails, and a retry's Start says why.

// jobsPerTimeout is how many jobs earn a commit one more timeout.
const jobsPerTimeout = 100

// startedJob has the arguments of SwapDue.
type startedJob struct {
	entry          dialect.Entry
	previous, next *record.Record
	found          stored
	// witness is the id of a row that was written at the start, and that a rollback to a savepoint takes back.
	// It is nil if no savepoint can have come before.
	witness []byte
}

// Read implements record.JobKeeper.
func (t *Tx) Read(ctx context.Context, id string) (*record.Record, error) {
	found, err := t.findJob(ctx, id)
	if err == nil && found.record == nil {
		return nil, record.ErrNotFound
	}
	return found.record, cmp.Or(t.failToStart(err), found.damage)
}

// findJob reads outside the transaction, whose snapshot may be old, and whose reads may lock.
func (t *Tx) findJob(ctx context.Context, id string) (stored, error) {
	s := t.store
	return worktx.Interject(ctx, func(ctx context.Context, tx worktx.Interlude) (stored, error) {
		if started, err := t.stands(tx, t.jobs[id]); started || err != nil {
			return stored{record: t.jobs[id].next}, err
		}
		if s.pool.BlocksWritesOf(s.pool) { // nothing changes meanwhile, and the transaction may keep readers out too
			return s.findIn(tx, id)
		}
		return s.find(ctx, pool.Terms{}, id)
	})
}

// findMessages reads where findJob does.
func (t *Tx) findMessages(ctx context.Context, id string) ([]dialect.StoredMessage, error) {
	s := t.store
	return worktx.Interject(ctx, func(ctx context.Context, tx worktx.Interlude) ([]dialect.StoredMessage, error) {
		if s.pool.BlocksWritesOf(s.pool) {
			return s.dialect.Messages(tx, [][]byte{dialect.ID(id)})
		}
		r := s.messageReads.do(ctx, pool.Terms{}, dialect.ID(id))
		return r.value, r.err
	})
}

// SwapDue implements record.JobKeeper.
func (t *Tx) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	job := &startedJob{entry: entryOf(id, next, wait), previous: previous, next: next}
	if t.store.yields(ctx, previous) {
		if rows, err := t.findMessages(ctx, id); err != nil || hasOutboxMessage(rows) {
			return job.entry.Due, false, t.failToStart(err)
		}
	}
	var err error
	if job.found, err = t.findJob(ctx, id); err != nil || !unchanged(job.found, previous) {
		return job.entry.Due, false, t.failToStart(err)
	}
	swapped, err := worktx.Interject(ctx, func(_ context.Context, tx worktx.Interlude) (bool, error) {
		if started, err := t.stands(tx, t.jobs[id]); started || err != nil { // by another goroutine of the work's
			return false, err
		}
		if tx.MayHaveSavepoint {
			job.witness = []byte(rand.Text())
			if err := t.store.dialect.WriteWitness(tx, job.witness); err != nil {
				return false, err
			}
		}
		t.jobs[id] = job
		t.jobCount.Add(1)
		return true, nil
	})
	return job.entry.Due, swapped, t.failToStart(err)
}

// failToStart keeps the work from committing without its job.
func (t *Tx) failToStart(err error) error {
	if err == nil {
		return nil
	}
	_ = t.Break(err) // this call reports its own cause
	return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
}

// stands reports whether the work has started job, which may be nil, and has not rolled that back.
func (t *Tx) stands(tx dialect.DB, job *startedJob) (bool, error) {
	if job == nil || job.witness == nil {
		return job != nil, nil
	}
	return t.store.dialect.HasWitness(tx, job.witness)
}

// commitTimeout is the time for the jobs, the ending and the commit.
func (t *Tx) commitTimeout() time.Duration {
	return t.store.Timeout * time.Duration(1+t.jobCount.Load()/jobsPerTimeout)
}

// writeJobs comes once the work has left the transaction.
func (t *Tx) writeJobs(tx dialect.DB) error {
	for _, id := range slices.Sorted(maps.Keys(t.jobs)) {
		job := t.jobs[id]
		stands, err := t.stands(tx, job)
		if stands && job.witness != nil {
			err = t.store.dialect.DeleteWitness(tx, job.witness)
		}
		if stands && err == nil {
			err = t.store.writeJob(tx, job)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeJob leaves a job as it is if a rival has stored it with the same input.
func (s *Store) writeJob(tx dialect.DB, job *startedJob) error {
	id, found := job.entry.ID, job.found
	for range 2 { // an expired row may be deleted meanwhile
		if written, err := s.putJob(tx, found, dialect.Job{Row: s.rowOf(id, job.next), Entry: job.entry}); written || err != nil {
			return err
		}
		row, err := s.dialect.ReadLatest(tx, dialect.ID(id))
		if err != nil {
			return err
		}
		found = s.decode(id, row)
		if r := found.record; r != nil && r.Job != nil && r.Kind == job.next.Kind && r.Fingerprint == job.next.Fingerprint {
			return nil
		}
		if !unchanged(found, job.previous) {
			break
		}
	}
	return fmt.Errorf("another caller has changed the record %q since the work started its job", id)
}
