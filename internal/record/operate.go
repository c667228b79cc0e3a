package record

import (
	"context"
	"errors"
	"strings"
)

// The operator's calls read a record, decide, and swap it. If it has changed meanwhile, they decide again.

// Find reads a record as an operator sees it: a vacant one is not found.
func (s *Store) Find(ctx context.Context, id string) (*Record, error) {
	r, err := s.Read(ctx, id)
	if err == nil && r.Vacant() {
		return nil, ErrNotFound
	}
	return r, err
}

// Doubts returns the records in doubt by id, without their payloads. An unreadable one is there as nil.
func (s *Store) Doubts(ctx context.Context) (map[string]*Record, error) {
	doubts := map[string]*Record{}
	return doubts, s.List(ctx, func(id string) error {
		r, err := s.Read(ctx, id)
		switch {
		case errors.Is(err, ErrCorrupt):
			doubts[id] = nil
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return err
		case r.Doubtful():
			doubts[id] = summary(r)
		}
		return nil
	})
}

// summary copies r's texts, which may be parts of one string with its results, and would keep those in memory.
func summary(r *Record) *Record {
	r.Payload, r.Later, r.Steps = "", "", withoutResults(r.Steps)
	texts := []*string{&r.Owner, &r.Fingerprint, &r.Version, &r.Host, &r.Failure, &r.Label, &r.Provider.Seed}
	for i := range r.Notes {
		texts = append(texts, &r.Notes[i].Name, &r.Notes[i].Value)
	}
	for i := range r.Steps {
		texts = append(texts, &r.Steps[i].Name, &r.Steps[i].Result)
	}
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
	return r
}

// Settle gives a payload to a record that is unfinished, or whose own was not kept.
func (s *Store) Settle(ctx context.Context, id string, kind Kind, payload string) error {
	return s.change(ctx, id, func(found *Record) (*Record, error) { return onSettle(found, kind, payload) })
}

// SettleStep gives a step its result. An empty one lets the step run again.
func (s *Store) SettleStep(ctx context.Context, id, step, result string) error {
	if len(result) > MaxStepResult {
		return errResultTooLarge
	}
	return s.change(ctx, id, func(found *Record) (*Record, error) { return onSettleStep(found, step, result) })
}

// change stores what decide returns, unless that is nil.
func (s *Store) change(ctx context.Context, id string, decide func(found *Record) (*Record, error)) error {
	for {
		found, err := s.Find(ctx, id)
		if err != nil {
			return err
		}
		if found.InProgress() {
			return ErrInProgress
		}
		next, err := decide(found)
		if next == nil {
			return err
		}
		if swapped, err := s.Swap(ctx, id, found, next); swapped || err != nil {
			return err
		}
	}
}

// Forget frees a record, even a damaged one, unless it is in progress or a later release wrote it.
func (s *Store) Forget(ctx context.Context, id string) error {
	for {
		found, err := s.Find(ctx, id)
		var next *Record
		switch {
		case errors.Is(err, ErrNotFound):
			return nil
		case found == nil, errors.Is(err, ErrNewer):
			return err
		case found.InProgress():
			return ErrInProgress
		case err == nil:
			next = onForget(found)
		}
		if swapped, err := s.Swap(ctx, id, found, next); swapped || err != nil {
			return err
		}
	}
}
