package runner

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
)

// What the runner does for package worker.

// PollInterval is how soon a worker with room learns of a job that another process has made due.
const PollInterval = 500 * time.Millisecond

// Assignment is a due job that a worker has taken.
type Assignment struct {
	Job   *JobType
	Due   record.Due
	Found *record.Record
	Stop  context.Context // no step starts once it has ended
	// GivenUp is called, on another goroutine, if the job's code has not returned at its time limit.
	GivenUp func()
}

// unclaimedFor is how long the entry of an attempt without a claim is put off, since no lease keeps other workers away.
const unclaimedFor = time.Hour

// Attend makes an attempt at the job. It reports false if the record was no longer to be had.
func (s *Store) Attend(ctx context.Context, to *Assignment) (attempted bool) {
	work, found := to.Job.Work, to.Found
	work.ID, work.Kind, work.Fingerprint, work.Wait = to.Due.ID, found.Kind, found.Fingerprint, 0
	if found.Kind == record.KindHTTP { // an operator gives that an answer, not the job's result
		work.Shape = ""
	}
	a, _, _ := s.claimInPlaceOf(ctx, &work, found)
	if a == nil || a.claim == nil && s.Postpone(ctx, to.Due, unclaimedFor) != nil {
		return false
	}
	a.due, a.stop, a.assignment = to.Due, to.Stop, to
	e, began := event.Event{Kind: event.KindJob, Outcome: "failed", Label: work.Label}, time.Now()
	ctx, span := s.Start(s.Linked(ctx, found.Job.Trace), event.KindJob, work.Label)
	defer func() {
		if panicked := recover(); panicked != nil {
			a.logPanic(work.Job, panicked)
		}
		attempted, e.Duration = true, time.Since(began)
		span.End(e)
	}()
	_, err := a.doJob(ctx, to.Job)
	e.Outcome = JobOutcome(err, true)
	return true
}
