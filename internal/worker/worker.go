// Package worker runs the jobs that are due. A worker is only another caller: it takes entries from the store's
// record.Scheduler, and has package runner make an attempt as a retry would. Its courier does the same for the
// messages in the store's record.Inbox.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	// stopGrace is how long running steps may go on once a worker is to stop, and stopTimeout how long they then have to return.
	stopGrace   = 30 * time.Second
	stopTimeout = 5 * time.Second
	// gatherTime lets jobs that are started one after another be taken together.
	gatherTime = 10 * time.Millisecond
	// maxTake is how many jobs of one name one call takes.
	maxTake = 1024
	// retriesFirstEvery is how often a take begins with the retries, which new jobs would otherwise starve.
	retriesFirstEvery = 4
)

// worker is one call of Work.
type worker struct {
	*runner.Store
	types   map[string]*runner.JobType
	names   []string
	courier *courier
	stop    context.Context // no step starts once it has ended
	jobs    context.Context // ends stopGrace later
	running sync.WaitGroup
	leftJob atomic.Bool // for lack of its secret, since the last poll

	mu      sync.Mutex
	busy    map[string]int  // by name, the jobs that it has taken and is not done with
	more    map[string]bool // the names that may have due jobs, so that a free place is worth a look
	takes   map[string]int
	changed chan struct{}
}

// Names implements inbox.Listener.
func (w *worker) Names() []string { return w.names }

// JobIsDue implements inbox.Listener.
func (w *worker) JobIsDue(name string) {
	if w.types[name] != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.more[name] = true
		wait.Signal(w.changed)
	}
}

// Work runs due jobs until ctx ends or the store is closed.
func Work(ctx context.Context, s *runner.Store, types []*runner.JobType) error {
	w := &worker{
		Store: s, types: map[string]*runner.JobType{},
		busy: map[string]int{}, more: map[string]bool{}, takes: map[string]int{}, changed: make(chan struct{}, 1),
	}
	for _, job := range types {
		if w.types[job.Work.Job] != nil {
			return fmt.Errorf("two jobs have the name %q", job.Work.Job)
		}
		if err := s.CheckJobs(job, &job.Work); err != nil {
			return fmt.Errorf("the job %q: %w", job.Work.Job, err)
		}
		w.types[job.Work.Job] = job
	}
	var stop, cancelJobs context.CancelFunc
	w.stop, stop = context.WithCancel(ctx)
	w.jobs, cancelJobs = context.WithCancel(context.Background())
	defer cancelJobs()
	w.names, w.courier = slices.Sorted(maps.Keys(w.types)), newCourier(w)
	stopListening := s.Listen(w)
	if s.CheckInbox() == nil {
		w.running.Go(w.courier.run)
	}
	err := w.dispatch()
	stopListening()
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
	poll := time.NewTicker(runner.PollInterval)
	defer poll.Stop()
	for all := true; w.stop.Err() == nil; {
		switch drained, err := w.take(all); {
		case errors.Is(err, outage.ErrClosed):
			return err
		case drained:
			w.pause(gatherTime)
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

func (w *worker) pause(d time.Duration) {
	select {
	case <-w.stop.Done():
	case <-time.After(d):
	}
}

// nextPoll gets a worker that has left a job out of step with the others, or it might always come first.
func (w *worker) nextPoll() time.Duration {
	if w.leftJob.Swap(false) {
		return runner.PollInterval - rand.N(runner.PollInterval/2)
	}
	return runner.PollInterval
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
		w.running.Add(1)
		go w.serve(due)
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
			w.more[name], w.takes[name] = false, w.takes[name]+1
			wants = append(wants, record.Want{Name: name, Count: min(room, maxTake), Lease: job.Work.Lease, RetriesFirst: w.takes[name]%retriesFirstEvery == 0})
		}
	}
	return wants
}

// serve looks at a due job's record, and runs the job or puts its entry off.
func (w *worker) serve(due record.Due) {
	job := w.types[due.Name]
	hasSlot := false
	release := sync.OnceFunc(func() { // early, if the attempt is given up
		if hasSlot {
			<-job.Slots
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.busy[due.Name]--
		wait.Signal(w.changed)
		w.running.Done()
	})
	defer release()

	due, found := w.look(due)
	if found == nil {
		return
	}
	select { // workers on other stores may have the places
	case job.Slots <- struct{}{}:
		hasSlot = true
	case <-w.stop.Done():
	}
	switch {
	case w.stop.Err() != nil:
		w.postpone(due, 0)
	case !w.Attend(w.jobs, &runner.Assignment{Job: job, Due: due, Found: found, Stop: w.stop, GivenUp: release}):
		w.postpone(due, record.FirstBackOff)
	}
}

// look returns the record if its job is to run now. Otherwise it has seen to the entry.
func (w *worker) look(due record.Due) (record.Due, *record.Record) {
	found, err := due.Record, error(nil)
	if found == nil {
		found, err = w.Read(w.jobs, due.ID)
	}
	if err == nil && found.Replaceable() && found.DueIn() == 0 {
		due, found, err = w.WithLatestInput(w.jobs, due, found, w.types[due.Name].Work.Lease)
	}
	wasOrphan := due.Orphan
	due.Orphan = errors.Is(err, record.ErrNotFound) || err == nil && (!found.HasOpenJob() || found.Job.Name != due.Name)
	switch {
	case due.Orphan && err == nil && found.Recurs() && !w.DeliverAfterAttempt(due.ID): // its attempt may have died before that
		w.postpone(due, record.FirstBackOff)
	case due.Orphan && wasOrphan && !found.MayGainJob():
		w.Remove(due)
	case due.Orphan:
		w.postpone(due, record.OrphanGrace)
	case errors.Is(err, record.ErrCorrupt):
		w.postpone(due, w.reportUnreadable(due.ID, due.Name, err))
	case err != nil:
		w.postpone(due, record.FirstBackOff)
	case found.DueIn() > 0:
		w.postpone(due, w.listIfWorrying(due.ID, found))
	default:
		return due, found
	}
	return due, nil
}

// listIfWorrying returns when the record of a job that is not due needs its next look.
func (w *worker) listIfWorrying(id string, found *record.Record) time.Duration {
	listed := record.OnLook(found, time.Now())
	if listed == nil {
		return found.LookIn(time.Now())
	}
	_, _ = w.Swap(w.jobs, id, found, listed) // the next look shows whether it has landed
	return record.FirstBackOff
}

// reportUnreadable returns when the record is worth another look.
func (w *worker) reportUnreadable(id, name string, err error) time.Duration {
	if !errors.Is(err, record.ErrSecretMissing) {
		w.ReportUnreadable(id, name, err)
		return record.LastBackOff
	}
	w.Log(report.Rarely, slog.LevelError, "a job is left to a server that can open it", "id", id, "job", name, "error", err)
	w.leftJob.Store(true)
	return record.FirstBackOff
}

func (w *worker) postpone(due record.Due, wait time.Duration) {
	_ = w.Postpone(w.jobs, due, wait) // if this fails, it is due again after a lease
}
