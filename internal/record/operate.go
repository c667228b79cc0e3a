package record

import (
	"context"
	"errors"
	"strings"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/lease"
)

var (
	// ErrNotFound means that there is no record.
	ErrNotFound = errors.New("there is no such record")
	// ErrSettled means that a record already has its result.
	ErrSettled = errors.New("the record already has a result")
)

// Inspect reads a record.
func Inspect(ctx context.Context, store *engine.Store, id string) (*Record, error) {
	reply, err := fetch(ctx, store, id)
	if err != nil {
		return nil, err
	}
	return decode(reply.Text, reply.TTL())
}

func fetch(ctx context.Context, store *engine.Store, id string) (engine.Reply, error) {
	reply, err := store.Do(ctx, lease.Read(keyOf(store, id), lease.Whole))
	if err == nil && !lease.Found(reply) {
		err = ErrNotFound
	}
	return reply, err
}

// Doubts returns the records in doubt by id. An unreadable one is there as nil.
func Doubts(ctx context.Context, store *engine.Store) (map[string]*Record, error) {
	doubts, space := map[string]*Record{}, keyOf(store, "")
	return doubts, store.Scan(ctx, space, func(keys []string) error {
		calls := make([]engine.Call, len(keys))
		for i, key := range keys {
			calls[i] = lease.Read(key, maxHead)
		}
		for i, start := range store.DoAll(ctx, calls) {
			if start.Err != nil {
				return start.Err
			}
			if !lease.Found(start.Reply) || finished(start.Text) {
				continue
			}
			id := strings.TrimPrefix(keys[i], space)
			switch r, err := Inspect(ctx, store, id); {
			case errors.Is(err, ErrCorrupt):
				doubts[id] = nil
			case err == nil && r.Doubtful():
				r.Payload, r.head, r.Failure = "", "", strings.Clone(r.Failure) // let go of a large answer
				r.Owner, r.Fingerprint, r.Host = "", "", strings.Clone(r.Host)
				doubts[id] = r
			case err != nil && !errors.Is(err, ErrNotFound):
				return err
			}
		}
		return nil
	})
}

// Settle gives a payload to a record that is in doubt, or for which lacking says
// that it ended without one. The record gets a new owner, so that the old one
// cannot overrule the operator.
func Settle(ctx context.Context, store *engine.Store, id string, kind Kind, payload string, lacking func(*Record) bool) error {
	for {
		found, err := Inspect(ctx, store, id)
		if err == nil {
			err = found.expect(kind)
		}
		switch {
		case err != nil:
			return err
		case found.State == Running && !found.Lapsed():
			return ErrInProgress
		case found.State == Done && found.Payload == payload:
			return nil
		case !found.Doubtful() && !lacking(found):
			return ErrSettled
		}
		settled := *found
		settled.Owner, settled.State, settled.Payload = newOwner(), Done, payload
		settled.Failure, settled.Afterlife, settled.Reported = "", 0, false
		// Whoever retries for weeks must find the result as long as they would have found the doubt.
		ttl := max(found.remaining(), DefaultRetention)
		if reply, err := store.Do(ctx, found.swap(keyOf(store, id), settled.encode(), ttl)); err != nil || reply.Wrote() {
			return err
		}
	}
}

// Forget deletes a record, unless it is running or a later release wrote it.
func Forget(ctx context.Context, store *engine.Store, id string) error {
	for {
		current, err := fetch(ctx, store, id)
		if errors.Is(err, ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		found, err := decode(current.Text, current.TTL())
		switch {
		case errors.Is(err, ErrNewer):
			return err
		case err != nil:
			found = &Record{head: current.Text[:min(len(current.Text), maxHead)]}
		case found.State == Running && !found.Lapsed():
			return ErrInProgress
		}
		// After a resend, what is there now may be the record of the next run.
		reply, err := store.Do(ctx, found.swap(keyOf(store, id), "", 0))
		if err != nil || reply.Wrote() || reply.Resent {
			return err
		}
	}
}
