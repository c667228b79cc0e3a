package records

import (
	"cmp"
	"context"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/wait"
)

// Check implements record.Backend.
func (*Store) Check() error { return nil }

// Queue implements record.Backend. Waiters poll for work that runs in another process.
func (s *Store) Queue(id string) (*wait.Queues, string) { return s.waiters, id }

// Read implements record.Backend.
func (s *Store) Read(ctx context.Context, id string) (*record.Record, error) {
	found, err := s.find(ctx, s.termsOf(ctx), id)
	if err == nil && found.record == nil {
		return nil, record.ErrNotFound
	}
	return found.record, cmp.Or(err, found.damage)
}

// Swap implements record.Backend.
func (s *Store) Swap(ctx context.Context, id string, previous, next *record.Record) (swapped bool, err error) {
	found, err := s.find(ctx, pool.Terms{}, id)
	if err != nil || !unchanged(found, previous) {
		return false, err
	}
	return s.change(ctx, dialect.Change{Row: s.rowOf(id, next), IfVersion: found.version})
}

// change updates a row, or deletes it if the change has no value.
func (s *Store) change(ctx context.Context, change dialect.Change) (written bool, err error) {
	if change.Value == nil {
		return write(ctx, s.deletes, change)
	}
	return write(ctx, s.updates, change)
}
