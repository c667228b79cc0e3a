package record

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"sync"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	// maxReconciling is how many calls run at once.
	maxReconciling = 16
	// minPatience is the least time after which a call's context ends.
	minPatience = time.Minute
)

// Closable is a Backend that can be closed.
type Closable interface {
	// Closed returns a channel that is closed with it.
	Closed() <-chan struct{}
}

// watcher finds unfinished records in rounds. A second goroutine hands them on, so that
// a slow reconcile delays no alert.
type watcher struct {
	*Store
	every      time.Duration
	reconcile  func(context.Context, Entry) error
	unreadable map[string]bool // which have been logged; they have no room for a mark
	busy       sync.Map        // the ids that a call is at
}

// Watch runs until ctx ends or the store is closed, and then waits for its calls of reconcile, which may be nil.
func (s *Store) Watch(ctx context.Context, every time.Duration, reconcile func(context.Context, Entry) error) error {
	w := &watcher{Store: s, every: every, reconcile: reconcile, unreadable: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	found := make(chan []Entry, 1)
	var handing sync.WaitGroup
	defer handing.Wait()
	defer cancel()
	if reconcile != nil {
		handing.Go(func() { w.handOn(ctx, found) })
	}
	var closed <-chan struct{}
	if closable, ok := s.Backend.(Closable); ok {
		closed = closable.Closed()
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
		case <-closed:
			return outage.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *watcher) round(ctx context.Context) []Entry {
	entries, _, err := w.Unfinished(ctx)
	summary, unreadable := event.Event{Kind: event.KindWatch, Outcome: "round", Count: len(entries)}, map[string]bool{}
	for _, e := range entries {
		switch {
		case e.Unreadable():
			unreadable[e.ID] = true
			if !w.unreadable[e.ID] {
				w.Log(report.Always, slog.LevelError, "a record is unreadable", "id", e.ID)
			}
			continue
		case !e.Reported && err == nil:
			err = w.announce(ctx, e.ID)
		}
		summary.Duration = max(summary.Duration, time.Since(e.Started))
	}
	if err != nil { // the store has logged its outage, and the list may lack some
		maps.Copy(w.unreadable, unreadable)
		return entries
	}
	w.unreadable = unreadable
	w.Emit(summary)
	return entries
}

// announce logs and counts a record, unless another server is the first to mark it.
func (w *watcher) announce(ctx context.Context, id string) error {
	r, _ := w.Read(ctx, id) // after a failure, the next round tries again
	if r == nil || r.Reported || !r.Unfinished() {
		return nil
	}
	marked := *r
	marked.Reported = true
	first, err := w.Swap(ctx, id, r, &marked)
	if first || err != nil { // a mark may land without a reply, and a second line is better than none
		w.Log(report.Always, slog.LevelError, "work was left unfinished", "id", id, "label", r.Label, "state", r.Status(), "host", r.Host, "cause", r.Cause())
	}
	if !first {
		return err
	}
	if isNewLapse(r) {
		w.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: r.Label})
	}
	w.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeUnfinished, Label: r.Label})
	return nil
}

// handOn returns once ctx has ended and every call has returned.
func (w *watcher) handOn(ctx context.Context, found <-chan []Entry) {
	ids := make(chan string)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer close(ids)
	for range maxReconciling {
		callers.Go(func() {
			for id := range ids {
				w.exclusively(ctx, id)
				w.busy.Delete(id)
			}
		})
	}
	for {
		var entries []Entry
		select {
		case entries = <-found:
		case <-ctx.Done():
			return
		}
		for _, e := range entries {
			if ctx.Err() != nil {
				return
			}
			if _, busy := w.busy.LoadOrStore(e.ID, nil); !busy {
				ids <- e.ID
			}
		}
	}
}

// exclusively reconciles under a record of its own, which keeps other servers away. That is
// work in steps without any, so it leaves nothing behind, even if this server dies.
func (w *watcher) exclusively(ctx context.Context, id string) {
	guard := NewWork(KindJob)
	guard.ID, guard.Label, guard.InSteps, guard.DoubtRetention = "\x00watch:"+digest.Hex(id), "reconcile", true, time.Minute
	attempt, _, _ := w.Begin(ctx, &guard)
	if attempt == nil { // another server is at it, or the store has logged its outage
		return
	}
	defer attempt.Abandon()
	ctx, endDeadline := context.WithTimeout(ctx, max(w.every, minPatience))
	defer endDeadline()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	attempt.Bind(ctx, cancel)

	found, _ := w.Read(ctx, id) // the list may be old, and another server may have settled it
	if found == nil || !found.Unfinished() && !found.Unreadable() {
		return
	}
	var err error
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
		if err != nil && !errors.Is(err, ErrChanged) && !errors.Is(ctx.Err(), context.Canceled) {
			w.Log(report.Each, slog.LevelWarn, "reconcile failed", "id", id, "label", found.Label, "error", err)
		}
	}()
	err = w.reconcile(Expecting(ctx, id, found.Revision()), Entry{id, found})
}
