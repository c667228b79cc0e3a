package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

// How a batch gets its records, and what it learns of those that others have.

// claim gives each member an attempt or an answer. It stops asking a store that has failed a whole wave.
func (b *Batch) claim(ctx context.Context) {
	var failure error
	for wave := range slices.Chunk(b.members, waveSize) {
		if failure != nil {
			for _, m := range wave {
				m.err = failure
			}
			continue
		}
		sideBySide(wave, func(_ int, m *member) { m.note(b.store.claim(ctx, &m.work)) })
		if !slices.ContainsFunc(wave, func(m *member) bool { return !errors.Is(m.err, outage.ErrUnavailable) }) {
			failure = wave[0].err
		}
	}
}

// note takes what Store.claim returns.
func (m *member) note(attempt *Attempt, found *record.Record, err error) {
	m.attempt, m.err = attempt, err
	if attempt == nil && err == nil {
		m.err = found.Doubt()
	}
}

// AwaitOthers waits, for as long as the terms say, until the records that were in progress elsewhere have ended.
// The batch holds nothing by then. A record that is left for the taking keeps its refusal, since the work has run.
func (b *Batch) AwaitOthers(ctx context.Context) {
	held := slices.DeleteFunc(slices.Clone(b.members), func(m *member) bool { return !errors.Is(m.err, record.ErrInProgress) })
	if b.terms.Wait == 0 || len(held) == 0 {
		return
	}
	queues, key := b.store.Queue(held[0].work.ID)
	// However the wait ends, each member has the last that was known of it.
	_ = queues.Wait(ctx, key, wait.Terms{Timeout: b.terms.Wait, Max: wait.DefaultMax, Shared: true}, func() (busy wait.Busy, _ error) {
		found, err := b.store.readAll(ctx, held)
		if err != nil {
			return wait.Busy{Key: key, Left: -1}, nil // the store has said nothing new, so the keys are as busy as they were
		}
		asked := held
		held = nil
		for i, m := range asked {
			if found[i] == nil {
				continue
			}
			switch takeOver, err := m.work.OnFound(found[i]); {
			case errors.Is(err, record.ErrInProgress):
				if held = append(held, m); len(held) == 1 {
					_, key = b.store.Queue(m.work.ID)
					busy = wait.Busy{Key: key, Left: found[i].LeaseLeft()}
				}
			case !takeOver:
				m.note(nil, found[i], err)
			}
		}
		return busy, nil
	})
}

// readAll leaves nil where there is no record, or only a damaged one.
func (s *Store) readAll(ctx context.Context, members []*member) (all []*record.Record, err error) {
	for wave := range slices.Chunk(members, waveSize) {
		found, failures := make([]*record.Record, len(wave)), make([]error, len(wave))
		sideBySide(wave, func(i int, m *member) {
			switch r, err := s.Read(ctx, m.work.ID); {
			case err == nil:
				found[i] = r
			case !errors.Is(err, record.ErrNotFound) && !errors.Is(err, record.ErrCorrupt):
				failures[i] = err
			}
		})
		if err := cmp.Or(failures...); err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}
