package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	// maxReconciling is how many calls run at once.
	maxReconciling = 16
	// minReconcileTimeout is the least time after which a call's context ends.
	minReconcileTimeout = time.Minute
	// worryingDelay is how late a name's jobs may be while no worker takes any.
	worryingDelay = time.Minute
	// examples is how many jobs of one name a round logs. One more line counts the rest.
	examples = 3
	// reconcilePrefix starts the id of the record under which a server reconciles another.
	reconcilePrefix = "\x00watch:"
)

// watcher finds unfinished records in rounds. A second goroutine hands them on, so that
// a slow reconcile delays no alert.
type watcher struct {
	Store
	every        time.Duration
	reconcile    func(context.Context, Entry) error
	known        map[string]bool         // the last round's records, since unreadable and running ones cannot be marked as reported
	news         map[string]int          // this round's jobs that had not been reported, by name
	lastBacklogs map[string]backlogState // by the name of their jobs
	busy         sync.Map                // the ids that a call is at
}

// backlogState is a name's due jobs, as the last round saw them.
type backlogState struct {
	record.Backlog
	stalled bool
}

// Watch runs until ctx ends or the store is closed, and then waits for its calls of reconcile, which may be nil.
func (s Store) Watch(ctx context.Context, every time.Duration, reconcile func(context.Context, Entry) error) error {
	w := &watcher{Store: s, every: every, reconcile: reconcile, known: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	found := make(chan []Entry, 1)
	var handing sync.WaitGroup
	defer handing.Wait()
	defer close(found)
	defer cancel()
	if reconcile != nil {
		handing.Go(func() { w.handOn(ctx, found) })
	}
	for rounds := time.Tick(every); ; {
		entries := w.round(ctx)
		select {
		case <-found: // it is outdated
		default:
		}
		found <- entries
		select {
		case <-rounds:
		case <-w.Closed():
			return outage.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *watcher) round(ctx context.Context) []Entry {
	backlogs, backlogErr := w.Backlogs(ctx)
	if backlogErr == nil {
		w.reportBacklogs(backlogs)
	}
	entries, err := listing{Store: w.Store, backlogs: backlogs}.all(ctx)
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return !NeedsAttention(e.Record) })
	summary, known := event.Event{Kind: event.KindWatch, Outcome: "round", Count: len(entries)}, map[string]bool{}
	w.news = map[string]int{}
	for _, e := range entries {
		switch known[e.ID] = true; {
		case e.Unreadable():
			if !w.known[e.ID] && w.isExample(e) {
				w.Log(report.Always, slog.LevelError, "a record is unreadable", "id", e.ID, "error", e.ReadErr)
			}
			continue
		case e.Reported:
		case e.InProgress():
			if !w.known[e.ID] {
				w.logUnfinished(e)
			}
		case err == nil:
			err = w.announce(ctx, e.ID)
		}
		summary.Duration = max(summary.Duration, time.Since(e.Started))
	}
	for _, name := range slices.Sorted(maps.Keys(w.news)) {
		if n := w.news[name]; n > examples {
			w.Log(report.Always, slog.LevelError, "more jobs were left unfinished", "job", name, "count", n-examples)
		}
	}
	if err != nil || backlogErr != nil { // the store has logged its outage, and the list may lack some
		maps.Copy(w.known, known)
		return entries
	}
	w.known = known
	w.Emit(summary)
	return entries
}

// isExample counts a record as news, and reports whether it gets a line. Few jobs of a name do, since they tend to fail for one cause.
func (w *watcher) isExample(e Entry) bool {
	name, isJob := e.jobName()
	if !isJob {
		return true
	}
	w.news[name]++
	return w.news[name] <= examples
}

func (w *watcher) logUnfinished(e Entry) {
	if !w.isExample(e) {
		return
	}
	if e.Job != nil && e.InProgress() {
		w.Log(report.Always, slog.LevelError, "a job is still running", "id", e.ID, "label", e.Label, "host", e.Host, "started", e.Started, "failures", e.Job.Failures, e.NotesAttr())
		return
	}
	cause := e.Cause()
	if cause == "" && e.Job != nil && e.Job.AwaitedTooLong(time.Now()) {
		cause = "it has returned RetryAfter for a week, and has finished no step"
	}
	w.Log(report.Always, slog.LevelError, "work was left unfinished", "id", e.ID, "label", e.Label, "state", BetweenRetries(e.Record).Status(), "host", e.Host, "cause", cause, e.NotesAttr())
}

// reportBacklogs tells of each name's due jobs. No worker has taken any if the oldest is that of the round before.
func (w *watcher) reportBacklogs(backlogs []record.Backlog) {
	current := map[string]backlogState{}
	for _, b := range backlogs {
		before, e := w.lastBacklogs[b.Name], event.Event{Kind: event.KindBacklog, Outcome: report.OutcomeDue, Label: b.Name, Count: b.Count, Duration: b.Late}
		stalled := b.Late >= worryingDelay && b.Oldest == before.Oldest && b.Late >= before.Late
		if stalled {
			e.Outcome = report.OutcomeStalled
		}
		if stalled && !before.stalled {
			w.Log(report.Always, slog.LevelError, "no worker takes the due jobs", "job", b.Name, "due", b.Count, "late", b.Late, "oldest", b.Oldest)
		}
		current[b.Name] = backlogState{b, stalled}
		w.Emit(e)
	}
	for name := range w.lastBacklogs {
		if _, remains := current[name]; !remains { // or a gauge would keep its last value
			w.Emit(event.Event{Kind: event.KindBacklog, Outcome: report.OutcomeDue, Label: name})
		}
	}
	w.lastBacklogs = current
}

// announce logs and counts a record, unless another server is the first to mark it.
func (w *watcher) announce(ctx context.Context, id string) error {
	r, _ := w.Read(ctx, id) // after a failure, the next round tries again
	if r == nil || r.Reported || !r.Unfinished() || r.InGoodHands() {
		return nil
	}
	marked := *r
	marked.Reported = true
	first, err := w.Swap(ctx, id, r, &marked)
	if first || err != nil { // a mark may land without a reply, and a second log line is better than none
		w.logUnfinished(Entry{id, r})
	}
	if !first {
		return err
	}
	if record.IsNewLapse(r) {
		w.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: r.Label})
	}
	w.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeUnfinished, Label: r.Label})
	return nil
}

// handOn returns once found is closed or ctx has ended, and every call has returned.
func (w *watcher) handOn(ctx context.Context, found <-chan []Entry) {
	var calls errgroup.Group
	calls.SetLimit(maxReconciling)
	defer func() { _ = calls.Wait() }() // none returns an error
	for entries := range found {
		for _, e := range entries {
			if ctx.Err() != nil {
				return
			}
			if _, busy := w.busy.LoadOrStore(e.ID, nil); !busy {
				calls.Go(func() error {
					defer w.busy.Delete(e.ID)
					w.exclusively(ctx, e.ID)
					return nil
				})
			}
		}
	}
}

// exclusively reconciles under a record of its own, which keeps other servers away. The record is
// of work in steps that has no step, so it leaves nothing behind, even if this server dies.
func (w *watcher) exclusively(ctx context.Context, id string) {
	guard := record.NewWork(record.KindFunc)
	guard.ID, guard.Label, guard.InSteps, guard.DoubtRetention = reconcilePrefix+digest.Hex(id), "reconcile", true, time.Minute
	attempt, _, _ := w.Begin(ctx, &guard)
	if attempt == nil { // another server is at it, or the store has logged its outage
		return
	}
	defer attempt.Abandon()
	ctx, endDeadline := context.WithTimeout(ctx, max(w.every, minReconcileTimeout))
	defer endDeadline()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	attempt.Bind(ctx, cancel)

	found, _ := w.Read(ctx, id) // the list may be old, and another server may have settled it
	if found == nil || !found.NeedsAttention() || found.InProgress() {
		return
	}
	var err error
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
		if err != nil && !errors.Is(err, record.ErrChanged) && !errors.Is(ctx.Err(), context.Canceled) {
			w.Log(report.Each, slog.LevelWarn, "reconcile failed", "id", id, "label", found.Label, "error", err)
		}
	}()
	err = record.Usable(w.reconcile(Expecting(ctx, id, found.Revision()), Entry{id, found}))
}
