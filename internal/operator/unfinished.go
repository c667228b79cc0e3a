package operator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Entry is a record without its results, and its id. The record may be Unreadable.
type Entry struct {
	ID string
	*record.Record
}

// Doubts returns every record that needs a person, oldest first.
func (s Store) Doubts(ctx context.Context) ([]Entry, error) {
	ids, err := s.ListAll(ctx)
	if err != nil {
		return nil, err
	}
	entries, _, err := s.readUnfinished(ctx, ids)
	return slices.DeleteFunc(entries, func(e Entry) bool { return !e.NeedsPerson() }), err
}

// Unfinished returns the records that are unfinished or unreadable, oldest first, at a cost that does not
// grow with the finished ones. A slow scan in the background finds those that an index lacks; partial
// means that the first has yet to end. With an error it returns what it could read.
//
// Of the jobs it returns those that are not in good hands, running ones too. Jobs that
// only wait for a worker may be millions, so only the first in each name's line is read.
func (s Store) Unfinished(ctx context.Context) (entries []Entry, partial bool, err error) {
	backlogs, backlogErr := s.Backlogs(ctx)
	entries, partial, err = s.unfinished(ctx, backlogs)
	return entries, partial, cmp.Or(err, backlogErr)
}

// firstsOf returns the id of the first job in each name's line.
func firstsOf(backlogs []record.Backlog) (ids []string) {
	for _, backlog := range backlogs {
		if backlog.Count > 0 {
			ids = append(ids, backlog.Oldest)
		}
	}
	return ids
}

func (s Store) unfinished(ctx context.Context, backlogs []record.Backlog) (entries []Entry, partial bool, err error) {
	firsts := firstsOf(backlogs)
	indexer, indexes := s.Backend.(record.Indexer)
	if !indexes {
		ids, listErr := s.ListAll(ctx)
		entries, _, err = s.readUnfinished(ctx, append(ids, firsts...))
		return entries, false, cmp.Or(listErr, err)
	}
	indexed, indexErr := indexer.Indexed(ctx)
	noIndex := errors.Is(indexErr, record.ErrNoIndex)
	if noIndex {
		s.Log(report.Once, slog.LevelWarn, "every search for unfinished records scans all keys", "cause", indexErr)
		indexErr = nil
	}
	scanned, partial := s.Scanner.IDs(ctx, s.Store, noIndex)
	entries, ended, err := s.readUnfinished(ctx, slices.Concat(indexed, scanned, firsts))
	s.Scanner.Forget(ended)
	if indexErr == nil && err == nil {
		s.Scanner.Prune(ctx, indexer, indexed, ended)
	}
	return entries, partial, cmp.Or(indexErr, err)
}

// readUnfinished also returns the ids whose record is finished or gone.
func (s Store) readUnfinished(ctx context.Context, ids []string) (entries []Entry, ended map[string]bool, err error) {
	ended = map[string]bool{}
	err = s.readEach(ctx, ids, func(id string, r *record.Record) {
		switch {
		case r != nil && r.NeedsAttention():
			entries = append(entries, Entry{id, summary(r)})
		case r == nil || !r.State.Listed():
			ended[id] = true
		}
	})
	slices.SortFunc(entries, ByAge)
	return entries, ended, err
}

// summary copies r's texts, which may be parts of one string with its results, and would keep those in memory.
func summary(r *record.Record) *record.Record {
	steps := r.Steps
	r.Result, r.UnknownFields, r.Steps, r.Notes = "", "", record.WithoutResults(r.Steps), slices.Clone(r.Notes)
	texts := []*string{&r.Owner, &r.Fingerprint, &r.Version, &r.Host, &r.Failure, &r.Label, &r.Provider.Seed, &r.LastFailure, &r.Decision, &r.Returns.Shape, &r.Returns.Misfit}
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
		r.Steps[i].Returns.Misfit = steps[i].Returns.Misfit
		texts = append(texts, &r.Steps[i].Name, &r.Steps[i].Result, &r.Steps[i].Returns.Misfit)
	}
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
	return r
}
