package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

// What callers do with a job, besides starting it: Do, Run in a request, Wake and Result.

// DoJob stores a job, and runs it here unless it has ended, another is at it, or its wait is not a caller's to end.
func (s *Store) DoJob(ctx context.Context, w *record.Work, job *JobType, input string) (result string, ran bool, err error) {
	if inTransaction(ctx) {
		return "", false, ErrInTransaction
	}
	due, err := s.accept(ctx, w.ID, s.starting(ctx, w, input, nil, 0), w.Lease)
	if err != nil {
		return "", false, err
	}
	var attempt *Attempt
	var found *record.Record
	if due.Record != nil {
		attempt, _, err = s.claimInPlaceOf(ctx, w, due.Record)
	}
	if attempt == nil && err == nil {
		attempt, found, err = s.claimOrWait(ctx, w)
	}
	switch {
	case errors.Is(err, record.ErrAborted), errors.Is(err, record.ErrMismatch), errors.Is(err, record.ErrCorrupt), errors.Is(err, record.ErrNotFound):
		return "", false, err
	case err != nil:
		return "", false, record.NotEnded(err)
	case attempt == nil:
		result, err = found.Job.Outcome()
		return result, false, err
	}
	attempt.due = due
	result, err = attempt.doJobOrCrash(ctx, job)
	return result, true, err
}

// RunJob runs a job as the whole of ctx's request, on its record. It fails with Unrecorded if the request has none.
func RunJob(ctx context.Context, job *JobType, input string) (result string, err error) {
	run := RunOf(ctx)
	if run == nil || !run.attempt.work.InSteps || run.attempt.work.Kind != record.KindHTTP {
		return "", errors.New("once: Run is outside a request that has the option InSteps; use Do or Start")
	}
	a := run.attempt
	if !a.recorded() {
		return "", Unrecorded{Handle{a.store}}
	}
	ctx = run.Within(ctx)
	adopted, invalid := a.store.newJob(ctx, a.work, input), a.store.CheckJobs(job, &job.Work)
	adopted.Name = job.Work.Job
	return a.runJob(ctx, job, a.tell(ctx, func() machine.Next { return a.machine.Adopt(adopted, invalid) }))
}

// Unrecorded says that a request has no record, and which store it would be on.
type Unrecorded struct{ Store Source }

func (Unrecorded) Error() string { return "the request has no record" }

// WakeJob sees to it that an attempt at the job begins after this call, or after ctx's transaction has committed.
func (s *Store) WakeJob(ctx context.Context, id string) error {
	tx, err := s.transactionOf(ctx)
	if err == nil {
		err = s.CheckInbox()
	}
	if err != nil {
		return err
	}
	if tx.outbox != nil {
		return wakeInTransaction(ctx, tx, id)
	}
	return s.DeliverWake(ctx, id)
}

func wakeInTransaction(ctx context.Context, tx transaction, id string) error {
	found, err := inbox.Peek(ctx, tx.outbox, id)
	if found == nil && err == nil && tx.jobs != nil { // it may have been started in this transaction
		found, err = record.ReadOrNil(ctx, tx.jobs, id)
	}
	switch {
	case err != nil:
		return err
	case found == nil:
		return record.ErrNotFound
	case !found.HasOpenJob() && (found.Job == nil || !found.TakesStarts()): // or else a run could begin before the commit
		return found.CheckHadJob()
	}
	return tx.outbox.Post(ctx, record.Message{Name: found.Job.Name, ID: id})
}

// JobResult returns how w's job has ended. It waits up to w.Wait for that.
func (s *Store) JobResult(ctx context.Context, w *record.Work) (result string, err error) {
	result, err = s.readResult(ctx, w)
	if w.Wait == 0 || err != record.ErrInProgress { //nolint:errorlint // an abort's cause may match it
		return result, err
	}
	queues, key := s.Queue(w.ID)
	waitErr := queues.Wait(ctx, key, wait.Terms{Timeout: w.Wait, Max: wait.DefaultMax, Shared: true}, func() (wait.Busy, error) {
		switch result, err = s.readResult(ctx, w); {
		case err == record.ErrInProgress: //nolint:errorlint // as above
			return wait.Busy{Key: key, Left: -1}, nil
		case errors.Is(err, outage.ErrOverloaded) && !errors.Is(err, record.ErrAborted):
			err = record.ErrInProgress
			return wait.Busy{Key: key, Left: wait.OverloadPause}, nil
		}
		return wait.Busy{}, nil
	})
	if waitErr != nil && !errors.Is(waitErr, wait.ErrCrowded) {
		return "", waitErr
	}
	return result, err
}

func (s *Store) readResult(ctx context.Context, w *record.Work) (string, error) {
	found, err := s.View(ctx, w.ID)
	switch {
	case err != nil:
		return "", err
	case found.Vacant():
		return "", record.ErrNotFound
	case found.Job == nil || found.Job.Name != w.Job:
		return "", fmt.Errorf("%w: it belongs to other work than the job %q", record.ErrCorrupt, w.Job)
	case !found.Job.Ended:
		return "", record.ErrInProgress
	}
	return found.Job.Outcome()
}
