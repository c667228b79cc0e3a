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
)

// A job that the work starts is written just before the commit, and all such jobs in the order of their ids.
// So transactions that start the same jobs cannot deadlock over them, and an open one holds nobody up.
// Start itself only reads. If a rival stores other input in between, the commit fails, and a retry's Start says why.

// jobsPerTimeout is how many jobs earn a commit one more timeout.
const jobsPerTimeout = 100

// startedJob has the arguments of SwapDue.
type startedJob struct {
	due            record.Due
	previous, next *record.Record
	wait           time.Duration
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
	return use(ctx, QuerierOf(ctx), "", func(ctx context.Context) (stored, error) {
		if started, err := t.stands(ctx, t.jobs[id]); started || err != nil {
			return stored{record: t.jobs[id].next}, err
		}
		if s.server.singleWriter { // this transaction is the writer, and may keep readers out
			return s.read(ctx, t.conn, id)
		}
		return s.find(ctx, id, admitted)
	})
}

// SwapDue implements record.JobKeeper.
func (t *Tx) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	s, job := t.store, &startedJob{due: newDue(next.Job.Name, id), previous: previous, next: next, wait: wait}
	var err error
	if job.found, err = t.findJob(ctx, id); err != nil || !unchanged(job.found, previous) {
		return job.due, false, t.failToStart(err)
	}
	swapped, err := use(ctx, QuerierOf(ctx), "", func(ctx context.Context) (bool, error) {
		if started, err := t.stands(ctx, t.jobs[id]); started || err != nil { // by another goroutine of the work's
			return false, err
		}
		if t.mayHaveSavepoint {
			job.witness = []byte(rand.Text())
			if _, err := s.own(t.conn).ExecContext(ctx, s.q.renew(1), job.witness, []byte(id), millis(s.Timeout)); err != nil {
				return false, err
			}
		}
		t.jobs[id] = job
		return true, nil
	})
	return job.due, swapped, t.failToStart(err)
}

// failToStart keeps the work from committing without its job.
func (t *Tx) failToStart(err error) error {
	if err == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.broken = cmp.Or(t.broken, err)
	return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
}

// stands reports whether the work has started job, which may be nil, and has not rolled that back.
func (t *Tx) stands(ctx context.Context, job *startedJob) (stands bool, err error) {
	if job == nil || job.witness == nil {
		return job != nil, nil
	}
	s := t.store
	err = each(ctx, s.own(t.conn), s.q.render("SELECT 1 FROM {table} WHERE id = ? AND part = -1"), []any{job.witness}, func() { stands = true }, new(int))
	return stands, err
}

// commitTimeout is the time for the jobs, the ending and the commit.
func (t *Tx) commitTimeout() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.store.Timeout * time.Duration(1+len(t.jobs)/jobsPerTimeout)
}

// writeJobs comes once the work has left the transaction.
func (t *Tx) writeJobs(ctx context.Context) error {
	s, conn := t.store, t.store.own(t.conn)
	for _, id := range slices.Sorted(maps.Keys(t.jobs)) {
		job := t.jobs[id]
		stands, err := t.stands(ctx, job)
		if stands && job.witness != nil {
			_, err = conn.ExecContext(ctx, s.q.render("DELETE FROM {table} WHERE id = ? AND part = -1"), job.witness)
		}
		if stands && err == nil {
			err = s.writeJob(ctx, conn, job)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeJob leaves a job as it is if a rival has stored it with the same input.
func (s *Store) writeJob(ctx context.Context, conn querier, job *startedJob) (err error) {
	id, found := job.due.ID, job.found
	for range 2 { // an expired row may be deleted meanwhile
		var written bool
		if found.exists {
			written, err = s.replace(ctx, conn, id, found.version, job.next)
		} else {
			written, err = changed(ctx, conn, s.q.insert, s.rowOf(id, job.next).inserting(id)...)
		}
		if err != nil {
			return err
		}
		if written {
			_, err = s.schedule(ctx, conn, job.due, job.wait)
			return err
		}
		if found, err = s.readLatest(ctx, conn, id); err != nil {
			return err
		}
		if r := found.record; r != nil && r.Job != nil && r.Kind == job.next.Kind && r.Fingerprint == job.next.Fingerprint {
			return nil
		}
		if !unchanged(found, job.previous) {
			break
		}
	}
	return fmt.Errorf("another caller has changed the record %q since the work started its job", id)
}

// readLatest sees the row that has just kept a transaction from writing, though the snapshot may lack it. It leaves out the row's parts.
func (s *Store) readLatest(ctx context.Context, conn querier, id string) (found stored, err error) {
	row := snapshot{ttl: time.Hour, whole: true}
	err = each(ctx, conn, s.q.render("SELECT version, value FROM {table}"+byID+s.q.latest), []any{rowID(id)},
		func() { found = s.decode(id, &row) }, &row.version, &row.value)
	return found, err
}
