package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/record"
)

// JobType is what once.Define gives the runner.
type JobType struct {
	Work       record.Work        // its options, and its name as Work.Job
	Recurrence *record.Recurrence // nil if it runs once
	Timeout    time.Duration      // zero for the defaults
	// Run runs the job from the top. An empty result is one that could not be kept.
	Run func(ctx context.Context, input string) (result string, err error)
	// Slots has one for each job that workers run at this moment.
	Slots chan struct{}
}

// CheckJobs names what keeps a job of the type from running on the store with w's options, if anything does.
func (s *Store) CheckJobs(job *JobType, w *record.Work) error {
	err := cmp.Or(w.Check(s.Backend), s.Check(), s.Backend.CheckJobs())
	if err == nil && job.Recurrence != nil {
		return s.CheckInbox()
	}
	return err
}

func (s *Store) newJob(ctx context.Context, w *record.Work, input string) record.Job {
	return record.Job{Name: w.Job, Input: input, Trace: s.TraceOf(ctx), Retention: w.Retention}
}

// starting returns the record that a start would store if there were none.
func (s *Store) starting(ctx context.Context, w *record.Work, input string, recurrence *record.Recurrence, delay time.Duration) *record.Record {
	job := s.newJob(ctx, w, input)
	job.Recurrence, job.Wait = recurrence, delay
	if recurrence != nil { // each run has provider keys of its own
		w.Seed = record.NewOwner()
	} else {
		w.MixSeed(s.Namespace)
	}
	return w.Starting(job, time.Now())
}

// StartJob stores a job for the workers, in ctx's transaction if that has one. It reports whether a job that runs
// again gets a run that it would not have had.
func (s *Store) StartJob(ctx context.Context, recurrence *record.Recurrence, w *record.Work, input string, delay time.Duration) (started bool, err error) {
	m := record.Message{Name: w.Job, ID: w.ID, Start: s.starting(ctx, w, input, recurrence, delay)}
	tx, err := s.transactionOf(ctx)
	switch {
	case err != nil:
		return false, err
	case tx.jobs != nil && recurrence == nil:
		_, _, err = s.storeJob(ctx, tx, m.ID, m.Start, 0)
		return true, err
	case tx.outbox != nil:
		return true, s.StartIn(ctx, tx.outbox, m)
	case recurrence.Coalesces():
		if started, err = s.Send(ctx, m, recurrence.Quiet); err == nil && delay > 0 {
			_, _ = s.Deliver(ctx, m.ID) // before the next start replaces the delay; or else a worker does
		}
		return started, err
	case recurrence != nil:
		return s.StartUnique(ctx, m)
	}
	_, err = s.accept(ctx, m.ID, m.Start, 0)
	s.Announce(w.Job)
	return true, err
}

// accept stores a job that runs once, unless it is there. Unless it has ended, it is then due. A caller who
// will run it gives the wait after which a worker is to look.
func (s *Store) accept(ctx context.Context, id string, start *record.Record, wait time.Duration) (record.Due, error) {
	due, found, err := s.storeJob(ctx, transaction{}, id, start, wait)
	if found == nil || err != nil {
		return due, err
	}
	// Whoever stored it may have failed, or died, before it was safe and before its entry was.
	if err = s.Confirm(ctx, id); !found.HasOpenJob() || found.Fingerprint != start.Fingerprint {
		return record.Due{}, err
	}
	if err == nil {
		due, err = s.Schedule(ctx, start.Job.Name, id, cmp.Or(wait, found.LookIn(time.Now())))
	}
	if err != nil {
		return record.Due{}, record.NotEnded(err)
	}
	return due, nil
}

// storeJob returns the record that it has found in place of storing one, if it has. tx may be none.
func (s *Store) storeJob(ctx context.Context, tx transaction, id string, start *record.Record, wait time.Duration) (due record.Due, found *record.Record, err error) {
	in := cmp.Or[record.JobKeeper](tx.jobs, s.Backend)
	for range maxTakeovers {
		next, err := record.OnStart(found, start, 0, time.Now())
		if next == nil {
			return due, found, err
		}
		due, swapped, err := in.SwapDue(ctx, id, found, next, max(wait, next.DueIn()))
		if swapped && err != nil {
			return due, nil, record.NotEnded(err)
		}
		if swapped || err != nil {
			return due, nil, err
		}
		if found, err = record.ReadOrNil(ctx, in, id); err == nil && (found == nil || found.TakesStarts()) {
			found, err = s.afterEarlierStarts(ctx, tx, id, found)
		}
		if errors.Is(err, record.ErrCorrupt) {
			s.ReportUnreadable(id, start.Label, err)
		}
		if err != nil {
			return due, nil, err
		}
	}
	return due, nil, record.ErrInProgress
}

// afterEarlierStarts returns the record once it has the starts that have committed in the application's transactions.
// Inside a transaction those are only looked at.
func (s *Store) afterEarlierStarts(ctx context.Context, tx transaction, id string, found *record.Record) (*record.Record, error) {
	if s.CheckInbox() != nil {
		return found, nil //nolint:nilerr // a store without an inbox has no such starts
	}
	if tx.outbox != nil {
		if ahead, err := inbox.Peek(ctx, tx.outbox, id); err != nil || ahead != nil && ahead.HasOpenJob() {
			return ahead, err
		}
		return found, nil
	}
	mail, err := s.Deliver(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case mail.Unreadable != nil:
		return nil, mail.Unreadable.Start.ReadErr
	}
	return mail.Record, nil
}
