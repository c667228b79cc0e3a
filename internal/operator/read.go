package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/internal/record"
)

// readers is how many calls for single records run at once.
const readers = 16

// Entry is a record without its results, and its id. The record may be Unreadable.
type Entry struct {
	ID string
	*record.Record
}

// jobName takes the name of an unreadable job from its id.
func (e Entry) jobName() (name string, isJob bool) {
	if e.Job != nil {
		return e.Job.Name, true
	}
	if parts := strings.SplitN(e.ID, ":", 3); e.Unreadable() && len(parts) == 3 && record.IsJobID(e.ID) {
		return parts[1], true
	}
	return "", false
}

// readEach visits each id once, one at a time, with its record or nil. The record may be Unreadable.
func (s Store) readEach(ctx context.Context, ids []string, visit func(id string, r *record.Record)) error {
	var large []string
	var failure error
	for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), record.ReadTogether) {
		small, err := s.ReadSmall(ctx, some)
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
	add := func(id string, r *record.Record) {
		if r != nil && !r.Absent() {
			found = append(found, Entry{id, summary(r)})
		}
	}
	var jobs []string
	err = s.readEach(ctx, ids, func(id string, r *record.Record) {
		if mayHaveStarts(id, r) {
			jobs = append(jobs, id)
		} else {
			add(id, r)
		}
	})
	err = cmp.Or(err, s.viewEach(ctx, jobs, add))
	slices.SortFunc(found, ByAge)
	return found, err
}

// ByAge puts the oldest entry first.
func ByAge(a, b Entry) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }

// summary copies r's texts, which may be parts of one string with its results, and would keep those in memory.
func summary(r *record.Record) *record.Record {
	steps := r.Steps
	r.Result, r.UnknownFields, r.Steps, r.Notes = "", "", record.WithoutResults(r.Steps), slices.Clone(r.Notes)
	texts := []*string{&r.Owner, &r.Fingerprint, &r.Version, &r.Host, &r.Failure, &r.Label, &r.Provider.Seed, &r.LastFailure, &r.Decision, &r.Returns.Shape, &r.Returns.DecodeError}
	r.Taken, r.History = nil, slices.Clone(r.History)
	for i := range r.History {
		texts = append(texts, &r.History[i].Step, &r.History[i].Text, &r.History[i].By)
	}
	if r.Job != nil {
		job := r.ChangeJob()
		job.Input, job.Result, job.Trace, job.Earlier = "", "", "", nil
		texts = append(texts, &job.Name, &job.LastFailure)
	}
	if r.Job != nil && r.Job.Abort != nil {
		abort := record.Abort{Cause: record.KeptFailure{Text: r.Job.Abort.Cause.Text}, Cancelled: r.Job.Abort.Cancelled}
		r.Job.Abort, texts = &abort, append(texts, &abort.Cause.Text)
	}
	for i := range r.Notes {
		texts = append(texts, &r.Notes[i].Name, &r.Notes[i].Value)
	}
	for i := range r.Steps {
		r.Steps[i].Returns.DecodeError, r.Steps[i].Host = steps[i].Returns.DecodeError, steps[i].Host
		texts = append(texts, &r.Steps[i].Name, &r.Steps[i].Result, &r.Steps[i].Host, &r.Steps[i].Returns.DecodeError)
	}
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
	return r
}
