package records

import (
	"cmp"
	"context"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

// Check implements record.Backend.
func (*Store) Check() error { return nil }

// Queue implements record.Backend. Waiters poll for work that runs in another process.
func (s *Store) Queue(id string) (*wait.Queues, string) { return s.queues, id }

func (s *Store) find(ctx context.Context, name string, refuseAt time.Time) (stored, error) {
	return call(ctx, s, terms{refuseAt: refuseAt}, func(ctx context.Context, conn querier) (stored, error) { return s.read(ctx, conn, name) })
}

// Read implements record.Backend.
func (s *Store) Read(ctx context.Context, id string) (*record.Record, error) {
	found, err := s.find(ctx, id, s.refusalTime())
	if err == nil && found.record == nil {
		return nil, record.ErrNotFound
	}
	return found.record, cmp.Or(err, found.damage)
}

// List implements record.Backend.
func (s *Store) List(ctx context.Context, visit func(id string) error) error {
	s.used.Store(true)
	names, err := call(ctx, s, terms{}, func(ctx context.Context, conn querier) (names []string, err error) {
		var name string
		err = each(ctx, conn, s.q.list, nil, func() { names = append(names, name) }, &name)
		return names, err
	})
	for i := 0; i < len(names) && err == nil; i++ {
		err = visit(names[i])
	}
	return err
}

// unchanged reports whether found is still previous. A renewal that comes between this and the write
// is too late to count: its owner has seen by its own clock that the lease is lost.
func unchanged(found stored, previous *record.Record) bool {
	if previous == nil {
		return found.record == nil
	}
	return found.record != nil && found.record.Version == previous.Version && !found.record.InProgress()
}

// Swap implements record.Backend.
func (s *Store) Swap(ctx context.Context, id string, previous, next *record.Record) (swapped bool, err error) {
	found, err := s.find(ctx, id, admitted)
	if err != nil || !unchanged(found, previous) {
		return false, err
	}
	return s.replaceFound(ctx, id, found, next)
}

func (s *Store) replaceFound(ctx context.Context, name string, found stored, next *record.Record) (bool, error) {
	return s.write(ctx, func(ctx context.Context, conn querier) (bool, error) {
		return s.replace(ctx, conn, name, found.version, next)
	})
}

func (s *Store) replace(ctx context.Context, conn querier, name string, version int64, next *record.Record) (bool, error) {
	if next == nil {
		return changed(ctx, conn, s.q.swapAway, rowID(name), version)
	}
	return changed(ctx, conn, s.q.swap, s.rowOf(name, next).updating(rowID(name), version)...)
}
