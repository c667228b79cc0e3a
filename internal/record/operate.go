package record

import (
	"context"
	"errors"
	"strings"
)

// The operator's calls read a record, decide, and swap it. If it has changed meanwhile, they decide again.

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
			// The texts may be parts of one string with the payload, and would keep it in memory.
			r.Owner, r.Fingerprint, r.Payload, r.Version = "", "", "", ""
			r.Host, r.Failure = strings.Clone(r.Host), strings.Clone(r.Failure)
			doubts[id] = r
		}
		return nil
	})
}

// Settle gives a payload to a record that is in doubt, or whose own was not kept.
func (s *Store) Settle(ctx context.Context, id string, kind Kind, payload string) error {
	for {
		found, err := s.Read(ctx, id)
		if err != nil {
			return err
		}
		settled, err := onSettle(found, kind, payload)
		if settled == nil {
			return err
		}
		if swapped, err := s.Swap(ctx, id, found, settled); swapped || err != nil {
			return err
		}
	}
}

// Forget deletes a record, even a damaged one, unless it is in progress or a later release wrote it.
func (s *Store) Forget(ctx context.Context, id string) error {
	for {
		found, err := s.Read(ctx, id)
		switch {
		case errors.Is(err, ErrNotFound):
			return nil
		case found == nil, errors.Is(err, ErrNewer):
			return err
		case found.InProgress():
			return ErrInProgress
		}
		if swapped, err := s.Swap(ctx, id, found, nil); swapped || err != nil {
			return err
		}
	}
}
