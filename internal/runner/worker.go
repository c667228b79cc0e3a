package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	// PollInterval is how soon a worker with room learns of a job that another process has made due.
	PollInterval = 500 * time.Millisecond
	// stopGrace is how long running steps may go on once a worker is to stop, and stopTimeout how long they then have to return.
	stopGrace   = 30 * time.Second
	stopTimeout = 5 * time.Second
	// gatherTime lets jobs that are started one after another be taken together.
	gatherTime = 10 * time.Millisecond
	// maxTake is how many jobs of one name one call takes.
	maxTake = 1024
)

// worker is one call of Work. It is only another caller: it begins and finishes attempts as a retry does.
type worker struct {
	*Store
	types   map[string]*JobType
	stop    context.Context // no step starts once it has ended
	jobs    context.Context // ends stopGrace later
	running sync.WaitGroup
	leftJob atomic.Bool // for lack of its secret, since the last poll

	mu      sync.Mutex
	busy    map[string]int  // by name, the jobs that it has taken and is not done with
	more    map[string]bool // the names that may have due jobs, so that a free place is worth a look
	changed chan struct{}
}

// workers are those of one store in this process.
type workers struct{ all sync.Map }

// wake spares a job that was started here the wait for a poll.
func (ws *workers) wake(name string) {
	ws.all.Range(func(key, _ any) bool {
		if w, _ := key.(*worker); w.types[name] != nil {
			w.mu.Lock()
			w.more[name] = true
			w.mu.Unlock()
			wait.Signal(w.changed)
		}
		return true
	})
}

// WakeWorkers tells this process's workers that a job of the name is due.
func (s *Store) WakeWorkers(name string) { s.workers.wake(name) }

// Work runs due jobs until ctx ends or the store is closed.
func (s *Store) Work(ctx context.Context, types []*JobType) error {
	w := &worker{Store: s, types: map[string]*JobType{}, busy: map[string]int{}, more: map[string]bool{}, changed: make(chan struct{}, 1)}
	for _, job := range types {
		if w.types[job.Work.Job] != nil {
			return fmt.Errorf("two jobs have the name %q", job.Work.Job)
		}
		if err := s.CheckJobs(&job.Work); err != nil {
			return fmt.Errorf("the job %q: %w", job.Work.Job, err)
		}
		w.types[job.Work.Job] = job
	}
	var stop, cancelJobs context.CancelFunc
	w.stop, stop = context.WithCancel(ctx)
	w.jobs, cancelJobs = context.WithCancel(context.Background())
	defer cancelJobs()
	s.workers.all.Store(w, nil)
	err := w.dispatch()
	s.workers.all.Delete(w)
	stop()

	idle := make(chan struct{})
	go func() {
		w.running.Wait()
		close(idle)
	}()
	for _, timeout := range []time.Duration{stopGrace, stopTimeout} {
		select {
		case <-idle:
		case <-time.After(timeout):
		}
		cancelJobs()
	}
	return err
}

// dispatch takes as many jobs as there are free places: at each poll, and in between for names that have more.
func (w *worker) dispatch() error {
	poll := time.NewTicker(PollInterval)
	defer poll.Stop()
	for all := true; w.stop.Err() == nil; {
		switch drained, err := w.take(all); {
		case errors.Is(err, outage.ErrClosed):
			return err
		case drained:
			select {
			case <-w.stop.Done():
			case <-time.After(gatherTime):
			}
		}
		select {
		case <-w.stop.Done():
		case <-poll.C:
			all = true
			poll.Reset(w.nextPoll())
		case <-w.changed:
			all = false
		}
	}
	return nil
}

// nextPoll gets a worker that has left a job out of step with the others, or it might always come first.
func (w *worker) nextPoll() time.Duration {
	if w.leftJob.Swap(false) {
		return PollInterval - rand.N(PollInterval/2)
	}
	return PollInterval
}

// take reports whether it has taken some, and all that were due.
func (w *worker) take(all bool) (drained bool, err error) {
	wants := w.wants(all)
	if wants == nil {
		return false, nil
	}
	// It does not end with the worker, which would leave entries put off for nobody. The store logs its outages.
	dues, err := w.Take(w.jobs, wants)
	w.mu.Lock()
	defer w.mu.Unlock()
	taken, drained := map[string]int{}, len(dues) > 0
	for _, due := range dues {
		taken[due.Name]++
		w.running.Go(func() { w.serve(due) })
	}
	for _, want := range wants {
		w.busy[want.Name] += taken[want.Name]
		if taken[want.Name] == want.Count {
			w.more[want.Name], drained = true, false
			wait.Signal(w.changed)
		}
	}
	return drained, err
}

func (w *worker) wants(all bool) (wants []record.Want) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, job := range w.types {
		if room := cap(job.Slots) - w.busy[name]; room > 0 && (all || w.more[name]) {
			wants, w.more[name] = append(wants, record.Want{Name: name, Count: min(room, maxTake), Lease: job.Work.Lease}), false
		}
	}
	return wants
}

// serve looks at a due job's record, and runs the job or puts its entry off.
func (w *worker) serve(due record.Due) {
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.busy[due.Name]--
		wait.Signal(w.changed)
	}()
	found, err := due.Record, error(nil)
	if found == nil {
		found, err = w.Read(w.jobs, due.ID)
	}
	wasOrphan, delay := due.Orphan, record.FirstBackOff
	due.Orphan = errors.Is(err, record.ErrNotFound) || err == nil && (!found.HasOpenJob() || found.Job.Name != due.Name)
	switch {
	case due.Orphan && wasOrphan && !found.MayGainJob():
		w.Remove(due)
		return
	case due.Orphan:
		delay = record.OrphanGrace
	case errors.Is(err, record.ErrSecretMissing):
		w.Log(report.Rarely, slog.LevelError, "a job is left to a server that can open it", "id", due.ID, "job", due.Name, "error", err)
		w.leftJob.Store(true)
	case errors.Is(err, record.ErrCorrupt):
		w.reportUnreadable(due.ID, due.Name, err)
		delay = record.LastBackOff
	case err != nil:
	case found.DueIn() > 0:
		delay = found.DueIn()
	case w.attempt(due, found):
		return
	case w.stop.Err() != nil:
		delay = 0
	}
	_ = w.Postpone(w.jobs, due, delay) // if this fails, it is due again after a lease
}

// attempt reports false if it could not claim the job.
func (w *worker) attempt(due record.Due, found *record.Record) (claimed bool) {
	job := w.types[due.Name]
	select { // workers on other stores may have the places
	case job.Slots <- struct{}{}:
		defer func() { <-job.Slots }()
	case <-w.stop.Done():
	}
	if w.stop.Err() != nil {
		return false
	}
	work := job.Work
	work.ID, work.Kind, work.Fingerprint, work.Wait = due.ID, found.Kind, found.Fingerprint, 0
	if found.Kind == record.KindHTTP { // an operator gives that an answer, not the job's result
		work.Shape = ""
	}
	attempt, _, _ := w.claimInPlaceOf(w.jobs, &work, found)
	if attempt == nil {
		return false
	}
	attempt.due, attempt.stop = due, w.stop
	e, began := event.Event{Kind: event.KindJob, Outcome: "failed", Label: work.Label}, time.Now()
	ctx, span := w.Start(w.Linked(w.jobs, found.Job.Trace), event.KindJob, work.Label)
	defer func() {
		if panicked := recover(); panicked != nil {
			w.logPanic(due.ID, due.Name, panicked)
		}
		claimed, e.Duration = true, time.Since(began)
		span.End(e)
	}()
	_, err := attempt.doJob(ctx, job)
	e.Outcome = JobOutcome(err, true)
	return true
}

func (s *Store) logPanic(id, name string, panicked any) {
	s.Log(report.Each, slog.LevelError, "a job panicked", "id", id, "job", name, "panic", panicked, "stack", string(debug.Stack()))
}
