package record

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

// ErrNoIndex is an Indexer's word that it may not use its index.
var ErrNoIndex = errors.New("the store may not use its index of unfinished records")

const (
	// scanRest is how many times as long as a scan took the store rests before the next.
	scanRest = 200
	// scanPatience is how long a listing waits for a scan, before it goes by the index alone.
	scanPatience = 300 * time.Millisecond
)

// Entry is a record without its results, and its id. The record may be Unreadable.
type Entry struct {
	ID string
	*Record
}

// Doubts returns every record that needs a person, oldest first.
func (s *Store) Doubts(ctx context.Context) ([]Entry, error) {
	ids, err := s.listAll(ctx)
	if err != nil {
		return nil, err
	}
	entries, _, err := s.readUnfinished(ctx, ids)
	return slices.DeleteFunc(entries, func(e Entry) bool { return !e.needsPerson() }), err
}

// Unfinished returns the records that are unfinished or unreadable, oldest first, at a cost that does not
// grow with the finished ones. A slow scan in the background finds those that an index lacks; partial
// means that the first has yet to end. With an error it returns what it could read.
//
// Of the jobs it returns those that are not in good hands, running ones too. Jobs that
// only wait for a worker may be millions, so only the first in each name's line is read.
func (s *Store) Unfinished(ctx context.Context) (entries []Entry, partial bool, err error) {
	backlogs, backlogErr := s.Backlogs(ctx)
	entries, partial, err = s.unfinished(ctx, backlogs)
	return entries, partial, cmp.Or(err, backlogErr)
}

// firstsOf returns the id of the first job in each name's line.
func firstsOf(backlogs []Backlog) (ids []string) {
	for _, backlog := range backlogs {
		if backlog.Count > 0 {
			ids = append(ids, backlog.Oldest)
		}
	}
	return ids
}

func (s *Store) unfinished(ctx context.Context, backlogs []Backlog) (entries []Entry, partial bool, err error) {
	firsts := firstsOf(backlogs)
	indexer, indexes := s.Backend.(Indexer)
	if !indexes {
		ids, listErr := s.listAll(ctx)
		entries, _, err = s.readUnfinished(ctx, append(ids, firsts...))
		return entries, false, cmp.Or(listErr, err)
	}
	indexed, indexErr := indexer.Indexed(ctx)
	noIndex := errors.Is(indexErr, ErrNoIndex)
	if noIndex {
		s.Log(report.Once, slog.LevelWarn, "every search for unfinished records scans all keys", "cause", indexErr)
		indexErr = nil
	}
	scanned, partial := s.scanner.ids(ctx, s, noIndex)
	entries, ended, err := s.readUnfinished(ctx, slices.Concat(indexed, scanned, firsts))
	s.scanner.forget(ended)
	if indexErr == nil && err == nil {
		s.scanner.prune(ctx, indexer, indexed, ended)
	}
	return entries, partial, cmp.Or(indexErr, err)
}

func (s *Store) listAll(ctx context.Context) (ids []string, err error) {
	err = s.List(ctx, func(id string) error {
		ids = append(ids, id)
		return nil
	})
	return ids, err
}

// readUnfinished also returns the ids whose record is finished or gone.
func (s *Store) readUnfinished(ctx context.Context, ids []string) (entries []Entry, ended map[string]bool, err error) {
	ended = map[string]bool{}
	err = s.readEach(ctx, ids, func(id string, r *Record) {
		switch {
		case r != nil && r.needsAttention():
			entries = append(entries, Entry{id, summary(r)})
		case r == nil || !r.State.Listed():
			ended[id] = true
		}
	})
	slices.SortFunc(entries, ByAge)
	return entries, ended, err
}

// needsPerson reports whether no retry is likely to end the work.
func (r *Record) needsPerson() bool {
	return r.Unreadable() || r.IsInDoubt() || r.HasOpenJob() && r.Job.Rejected
}

// needsAttention reports whether an operator should hear of the record.
func (r *Record) needsAttention() bool {
	return r.Unreadable() || (r.Unfinished() || r.HasOpenJob()) && !r.InGoodHands()
}

// summary copies r's texts, which may be parts of one string with its results, and would keep those in memory.
func summary(r *Record) *Record {
	steps := r.Steps
	r.Payload, r.UnknownFields, r.Steps, r.Notes = "", "", withoutResults(r.Steps), slices.Clone(r.Notes)
	texts := []*string{&r.Owner, &r.Fingerprint, &r.Version, &r.Host, &r.Failure, &r.Label, &r.Provider.Seed, &r.LastFailure, &r.Decision, &r.Returns.Shape, &r.Returns.Misfit}
	if r.Job != nil {
		job := r.changeJob()
		job.Input, job.Result, job.Trace, job.Earlier = "", "", "", nil
		texts = append(texts, &job.Name, &job.LastFailure)
	}
	if r.Job != nil && r.Job.Abort != nil {
		abort := Abort{Cause: KeptFailure{Text: r.Job.Abort.Cause.Text}, Cancelled: r.Job.Abort.Cancelled}
		r.Job.Abort, texts = &abort, append(texts, &abort.Cause.Text)
	}
	for i := range r.Notes {
		texts = append(texts, &r.Notes[i].Name, &r.Notes[i].Value)
	}
	for i := range r.Steps {
		r.Steps[i].Returns.Misfit = steps[i].Returns.Misfit
		texts = append(texts, &r.Steps[i].Name, &r.Steps[i].Result, &r.Steps[i].Returns.Misfit)
	}
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
	return r
}

// scanner remembers what the slow scans have found.
type scanner struct {
	mu       sync.Mutex
	found    map[string]bool
	running  bool
	complete bool // one has succeeded
	next     time.Time
	stale    map[string]bool // indexed, though finished, at the last listing
}

// ids starts a scan if one is due, and waits a little for it.
func (c *scanner) ids(ctx context.Context, s *Store, always bool) (ids []string, partial bool) {
	c.mu.Lock()
	due := !c.running && (always || time.Until(c.next) <= 0)
	c.running = c.running || due
	c.mu.Unlock()
	if due {
		done := make(chan struct{})
		go c.scan(context.WithoutCancel(ctx), s, done) // it ends with the store
		select {
		case <-done:
		case <-time.After(scanPatience):
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.found)), !c.complete
}

func (c *scanner) scan(ctx context.Context, s *Store, done chan<- struct{}) {
	defer close(done)
	began := time.Now()
	ids, err := s.listAll(ctx)
	if err != nil && !errors.Is(err, outage.ErrClosed) {
		s.Log(report.Rarely, slog.LevelWarn, "a scan for unfinished records failed", "error", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.found == nil {
		c.found = map[string]bool{}
	}
	for _, id := range ids {
		c.found[id] = true
	}
	if err == nil {
		c.complete, c.next = true, time.Now().Add(scanRest*time.Since(began))
	}
	c.running = false
}

func (c *scanner) forget(ended map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.found, func(id string, _ bool) bool { return ended[id] })
}

// prune takes out of the index what was finished in two listings in a row. Most work that is so in one has just ended.
func (c *scanner) prune(ctx context.Context, indexer Indexer, indexed []string, ended map[string]bool) {
	stale := map[string]bool{}
	for _, id := range indexed {
		if ended[id] {
			stale[id] = true
		}
	}
	c.mu.Lock()
	before := c.stale
	c.stale = stale
	c.mu.Unlock()
	for id := range stale {
		if before[id] && indexer.Unindex(ctx, id) != nil {
			return // the next listing goes on
		}
	}
}
