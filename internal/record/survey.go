package record

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Surveyor is a Backend whose records can be looked through at a cost that does not grow with their number.
type Surveyor interface {
	// ListSome returns about n of the ids that List would visit, and perhaps others, from a cursor on. That is
	// empty at the start, and next is at the end. An Indexer goes by its index.
	ListSome(ctx context.Context, from string, n int) (ids []string, next string, err error)
	// ReadSmall is Read for up to ReadTogether records. One that is not there is nil. A large one is left out.
	ReadSmall(ctx context.Context, ids []string) (map[string]*Record, error)
	// Entries returns the first n entries of a name's jobs whose At is at least from, in that order.
	Entries(ctx context.Context, name string, from int64, n int) ([]Scheduled, error)
}

const (
	// ReadTogether is how many records one call reads.
	ReadTogether = 256
	// Window is how many records a survey reads at a time.
	Window  = 1000
	readers = 16
)

var errNoSurvey = errors.New("the store cannot be surveyed")

// Survey is a part of what Unfinished returns.
type Survey struct {
	Entries []Entry
	Next    string // where the next part starts; empty after the last
	Partial bool   // a scan for records that the index lacks has yet to end
}

// Survey reads about a Window of the records that may be unfinished. With an error it returns what it could read.
func (s *Store) Survey(ctx context.Context, from string) (part Survey, err error) {
	surveyor, ok := s.Backend.(Surveyor)
	if !ok {
		return part, errNoSurvey
	}
	ids, next, err := surveyor.ListSome(ctx, from, Window)
	indexer, indexes := s.Backend.(Indexer)
	listed := ids
	if part.Next = next; indexes && from == "" && part.Next == "" { // what a long index lacks must wait, or be found by Watch
		noIndex := errors.Is(err, ErrNoIndex)
		if noIndex {
			err = nil
		}
		scanned, partial := s.scanner.ids(ctx, s, noIndex)
		ids, part.Partial = append(ids, scanned[:min(len(scanned), MaxBacklog)]...), partial || len(scanned) > MaxBacklog
	}
	if from == "" && err == nil {
		var backlogs []Backlog
		backlogs, err = s.Backlogs(ctx)
		ids = append(ids, firstsOf(backlogs)...)
	}
	entries, ended, readErr := s.readUnfinished(ctx, ids)
	s.scanner.forget(ended)
	if part.Entries = entries; indexes && err == nil && readErr == nil {
		s.scanner.prune(ctx, indexer, listed, ended)
	}
	return part, cmp.Or(err, readErr)
}

// readEach visits each id once, one at a time, with its record or nil. The record may be Unreadable.
func (s *Store) readEach(ctx context.Context, ids []string, visit func(id string, r *Record)) error {
	left := slices.Compact(slices.Sorted(slices.Values(ids)))
	if surveyor, ok := s.Backend.(Surveyor); ok {
		var large []string
		var failure error
		for some := range slices.Chunk(left, ReadTogether) {
			small, err := surveyor.ReadSmall(ctx, some)
			for _, id := range some {
				if r, read := small[id]; read {
					visit(id, r)
				} else if err == nil {
					large = append(large, id)
				}
			}
			if failure = cmp.Or(failure, err); err != nil && len(small) == 0 { // otherwise only a part of the store is away
				return failure
			}
		}
		return cmp.Or(failure, s.readOneByOne(ctx, large, visit))
	}
	return s.readOneByOne(ctx, left, visit)
}

func (s *Store) readOneByOne(ctx context.Context, ids []string, visit func(id string, r *Record)) error {
	var mu sync.Mutex
	return inParallel(ids, func(id string) error {
		r, err := s.Read(ctx, id)
		if r == nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		visit(id, r)
		return nil
	})
}

func inParallel(ids []string, do func(id string) error) error {
	var group errgroup.Group
	for share := range slices.Chunk(ids, len(ids)/readers+1) {
		group.Go(func() error {
			for _, id := range share {
				if err := do(id); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// FindAll returns those of the records that Find would, oldest first.
func (s *Store) FindAll(ctx context.Context, ids []string) (found []Entry, err error) {
	err = s.readEach(ctx, ids, func(id string, r *Record) {
		if r != nil && !r.Vacant() {
			found = append(found, Entry{id, summary(r)})
		}
	})
	slices.SortFunc(found, ByAge)
	return found, err
}

// ByAge puts the oldest entry first.
func ByAge(a, b Entry) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }

// NoteScope remembers a guard's scope for an operator's search, since a record's id does not give it away.
func (s *Store) NoteScope(scope string) {
	if _, known := s.scopes.Load(scope); !known {
		s.scopes.Store(scope, nil)
	}
}

// Scopes returns those that this process has noted.
func (s *Store) Scopes() (scopes []string) {
	for scope := range s.scopes.Range {
		scopes = append(scopes, scope.(string))
	}
	return scopes
}

// JobID returns the id of a job's record.
func JobID(name, key string) string { return "job:" + name + ":" + key }

// JobKey is the inverse of JobID.
func JobKey(name, id string) string { return strings.TrimPrefix(id, JobID(name, "")) }

// WorkedHere returns the names of the jobs that workers of this process run.
func (s *Store) WorkedHere() (names []string) {
	for w := range s.workers.all.Range {
		names = slices.AppendSeq(names, maps.Keys(w.(*worker).types))
	}
	return names
}
