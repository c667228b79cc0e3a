package records

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	sweepBatch    = 256
	sweepInterval = 2 * time.Second
)

// cleanUp deletes what is no longer needed, in small batches and by primary key, so that it locks no range.
// It leaves the database alone while nothing else uses the store. After a failure it waits for the next round.
func (s *Store) cleanUp() {
	var partsSwept time.Time
	for s.sleep(sweepInterval/2 + rand.N(sweepInterval)) {
		if time.Since(partsSwept) >= partsInterval && s.partsDue.Swap(false) {
			if partsSwept = time.Now(); s.sweepParts() != nil {
				s.partsDue.Store(true)
			}
		}
		if !s.used.Swap(false) {
			continue
		}
		s.partsDue.Store(true)
		s.renewPlans(s.q.table, s.q.outgrown, s.q.analyze)
		s.locks.cleanUp()
		s.deleteLeftovers()
		for _, kind := range []int{kindEnded, kindNotEnded} {
			for more := true; more; {
				more = s.sweep(kind) == sweepBatch
			}
		}
	}
}

// deleteLeftovers deletes the parts of this store's claims that have ended.
func (s *Store) deleteLeftovers() {
	s.mu.Lock()
	owners := s.leftover
	s.leftover = nil
	s.mu.Unlock()
	for batch := range slices.Chunk(owners, sweepBatch) {
		if s.delete(s.q.deleteParts, batch) != nil {
			return
		}
	}
}

// sleep reports false if the store is closed meanwhile.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.life.Done():
		return false
	}
}

// renewPlans analyzes a small table that has grown fourfold. A prepared statement that was planned
// for a few rows would go on reading them all, through a rush, until autovacuum comes by.
func (s *Store) renewPlans(table, ask, analyze string) {
	if ask == "" {
		return
	}
	_, _ = s.write(s.life, func(ctx context.Context, conn querier) (outgrown bool, err error) {
		if err := each(ctx, conn, ask, []any{table}, func() {}, &outgrown); err != nil || !outgrown {
			return false, err
		}
		return changed(ctx, conn, analyze)
	})
}

// padded repeats the first of some arguments until their number is a power of two, so that a driver has few statements to prepare.
func padded[T any](args []T) []T {
	args = slices.Clip(args)
	for len(args)&(len(args)-1) != 0 {
		args = append(args, args[0])
	}
	return args
}

func (s *Store) delete(statement func(n int) string, ids []any) error {
	ids = padded(ids)
	_, err := s.write(s.life, func(ctx context.Context, conn querier) (bool, error) {
		return changed(ctx, conn, statement(len(ids)), ids...)
	})
	return err
}

// sweep deletes one batch of expired rows, and returns how many it has dealt with.
func (s *Store) sweep(kind int) (swept int) {
	type expired struct {
		ids   []any
		names []string
	}
	rows, err := call(s.life, s, terms{isHint: true}, func(ctx context.Context, conn querier) (rows expired, err error) {
		var id, name string
		err = each(ctx, conn, s.q.expired, []any{kind}, func() {
			rows.ids, rows.names = append(rows.ids, []byte(id)), append(rows.names, name)
		}, &id, &name)
		return rows, err
	})
	ids, names := rows.ids, rows.names
	if err != nil || ids == nil {
		return 0
	}
	if kind == kindEnded {
		if s.delete(s.q.deleteExpired, ids) != nil {
			return 0
		}
		return len(ids)
	}
	for _, name := range names {
		if s.sweepOne(name) {
			swept++
		}
	}
	return swept
}

// sweepOne is for a row that a renewed lease may keep past its own expiry.
func (s *Store) sweepOne(name string) (swept bool) {
	found, err := s.find(s.life, name, admitted)
	if err != nil || found.record != nil {
		return false
	}
	_, err = s.replaceFound(s.life, name, found, nil)
	return err == nil
}
