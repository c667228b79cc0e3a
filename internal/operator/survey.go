package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/internal/record"
)

const (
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
func (s Store) Survey(ctx context.Context, from string) (part Survey, err error) {
	surveyor, ok := s.Backend.(record.Surveyor)
	if !ok {
		return part, errNoSurvey
	}
	ids, next, err := surveyor.ListSome(ctx, from, Window)
	indexer, indexes := s.Backend.(record.Indexer)
	listed := ids
	if part.Next = next; indexes && from == "" && part.Next == "" { // what a long index lacks must wait, or be found by Watch
		noIndex := errors.Is(err, record.ErrNoIndex)
		if noIndex {
			err = nil
		}
		scanned, partial := s.Scanner.IDs(ctx, s.Store, noIndex)
		ids, part.Partial = append(ids, scanned[:min(len(scanned), record.MaxBacklog)]...), partial || len(scanned) > record.MaxBacklog
	}
	if from == "" && err == nil {
		var backlogs []record.Backlog
		backlogs, err = s.Backlogs(ctx)
		ids = append(ids, firstsOf(backlogs)...)
	}
	entries, ended, readErr := s.readUnfinished(ctx, ids)
	s.Scanner.Forget(ended)
	if part.Entries = entries; indexes && err == nil && readErr == nil {
		s.Scanner.Prune(ctx, indexer, listed, ended)
	}
	return part, cmp.Or(err, readErr)
}

// readEach visits each id once, one at a time, with its record or nil. The record may be Unreadable.
func (s Store) readEach(ctx context.Context, ids []string, visit func(id string, r *record.Record)) error {
	left := slices.Compact(slices.Sorted(slices.Values(ids)))
	if surveyor, ok := s.Backend.(record.Surveyor); ok {
		var large []string
		var failure error
		for some := range slices.Chunk(left, record.ReadTogether) {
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

func (s Store) readOneByOne(ctx context.Context, ids []string, visit func(id string, r *record.Record)) error {
	var mu sync.Mutex
	return inParallel(ids, func(id string) error {
		r, err := s.Read(ctx, id)
		if r == nil && !errors.Is(err, record.ErrNotFound) {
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
func (s Store) FindAll(ctx context.Context, ids []string) (found []Entry, err error) {
	err = s.readEach(ctx, ids, func(id string, r *record.Record) {
		if r != nil && !r.Vacant() {
			found = append(found, Entry{id, summary(r)})
		}
	})
	slices.SortFunc(found, ByAge)
	return found, err
}

// ByAge puts the oldest entry first.
func ByAge(a, b Entry) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }
