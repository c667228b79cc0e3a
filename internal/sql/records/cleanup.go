package records

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

const sweepInterval = 2 * time.Second

// cleanUp deletes what is no longer needed, a page at a time. It leaves the database alone
// while nothing else uses the store. After a failure it waits for the next round.
func (s *Store) cleanUp() {
	var partsSwept time.Time
	for s.pool.Sleep(sweepInterval/2 + rand.N(sweepInterval)) {
		if time.Since(partsSwept) >= partsInterval && s.partsDue.Swap(false) {
			if partsSwept = time.Now(); s.sweepParts() != nil {
				s.partsDue.Store(true)
			}
		}
		if usedLocks := s.locks.CleanUp(); !s.used.Swap(false) && !usedLocks {
			continue
		}
		s.partsDue.Store(true)
		_ = s.dialect.Analyze(s.upkeep())
		s.deleteLeftovers()
		for _, kind := range []dialect.Kind{dialect.Ended, dialect.NotEnded} {
			for more := true; more; {
				more = s.sweep(kind) == dialect.PageSize
			}
		}
	}
}

// upkeep is the DB for work in the background.
func (s *Store) upkeep() dialect.DB { return s.pool.Admitted(s.pool.Life()) }

// hints is upkeep for a query that only finds rows to look at.
func (s *Store) hints() dialect.DB { return s.pool.Call(s.pool.Life(), pool.Terms{IsHint: true}) }

// deleteLeftovers deletes the parts of this store's claims that have ended.
func (s *Store) deleteLeftovers() {
	s.mu.Lock()
	owners := s.leftover
	s.leftover = nil
	s.mu.Unlock()
	for page := range slices.Chunk(owners, dialect.PageSize) {
		if s.dialect.DeletePartsOf(s.upkeep(), page) != nil {
			return
		}
	}
}

// sweep deletes one page of expired rows, and returns how many it has dealt with.
func (s *Store) sweep(kind dialect.Kind) (swept int) {
	names, err := s.dialect.Expired(s.hints(), kind)
	if err != nil || names == nil {
		return 0
	}
	if kind == dialect.Ended {
		if s.dialect.DeleteExpired(s.upkeep(), idsOf(names)) != nil {
			return 0
		}
		return len(names)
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
	found, err := s.find(s.pool.Life(), pool.Terms{}, name)
	if err != nil || found.record != nil {
		return false
	}
	_, err = s.change(s.pool.Life(), dialect.Change{Row: s.rowOf(name, nil), IfVersion: found.version})
	return err == nil
}
