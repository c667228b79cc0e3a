package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

// How a batch gets its records, and what it learns of those that others have.

// lapseBudget is how long a batch goes on reporting dead owners, a call each. The next caller, or Watch, reports the rest.
const lapseBudget = 250 * time.Millisecond

// claim gives each member an attempt or an answer. It stops asking a store that has failed a whole wave.
func (b *Batch) claim(ctx context.Context) {
	claimWave := func(wave []*member) {
		sideBySide(wave, func(_ int, m *member) { m.note(b.store.claim(ctx, &m.work)) })
	}
	if backend, ok := b.store.Backend.(record.BulkBackend); ok {
		b.bulk = backend.NewBulk()
		claimer := &bulkClaimer{store: b.store, bulk: b.bulk, owner: record.NewOwner()}
		claimWave = func(wave []*member) { claimer.claim(ctx, wave) }
	}
	var failure error
	for wave := range slices.Chunk(b.members, waveSize) {
		if failure != nil {
			for _, m := range wave {
				m.err = failure
			}
			continue
		}
		claimWave(wave)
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

// bulkClaimer is Store.claim for many records at a time.
type bulkClaimer struct {
	store     *Store
	bulk      record.Bulk
	owner     string
	reporting time.Duration // spent on lapses
}

func (c *bulkClaimer) claim(ctx context.Context, open []*member) {
	previous := make([]*record.Record, len(open))
	for takeovers := 0; len(open) > 0; takeovers++ {
		attempts, requests := make([]*Attempt, len(open)), make([]*record.ClaimRequest, len(open))
		for i, m := range open {
			a := c.store.newAttempt(&m.work, previous[i], m.work.OnClaim(previous[i]))
			a.running.Owner = c.owner
			attempts[i], requests[i] = a, &record.ClaimRequest{ID: m.work.ID, Previous: a.previous, Next: a.running}
		}
		sent := time.Now()
		c.bulk.Claim(ctx, requests)

		asked := open
		open, previous = nil, nil
		for i, m := range asked {
			switch r := requests[i]; {
			case r.Claim != nil:
				if m.err = attempts[i].hold(r.Claim, sent); m.err == nil {
					m.attempt = attempts[i]
				}
			case !c.triesAgain(ctx, m, r.Found, r.Err):
			case takeovers >= maxTakeovers:
				m.err = record.ErrInProgress
			default:
				open, previous = append(open, m), append(previous, r.Found)
			}
		}
	}
}

// triesAgain reports whether a member that was refused may take over what it has found. If not, it has its answer.
func (c *bulkClaimer) triesAgain(ctx context.Context, m *member, found *record.Record, err error) bool {
	again := err == nil
	if again && found != nil {
		again, err = m.work.OnFound(found)
	}
	switch {
	case again:
		return true
	case errors.Is(err, record.ErrCorrupt):
		c.store.reportUnreadable(m.work.ID, m.work.Label, err)
	case err == nil && c.reporting < lapseBudget:
		began := time.Now()
		c.store.reportLapse(ctx, &m.work, found)
		c.reporting += time.Since(began)
	}
	m.note(nil, found, err)
	return false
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
	_ = queues.Wait(ctx, key, wait.Terms{Patience: b.terms.Wait, Max: wait.DefaultMax, Shared: true}, func() (busy wait.Busy, _ error) {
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

// readAll is as on BulkBackend.
func (s *Store) readAll(ctx context.Context, members []*member) (all []*record.Record, err error) {
	if backend, ok := s.Backend.(record.BulkBackend); ok {
		return backend.ReadAll(ctx, idsOf(members))
	}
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
