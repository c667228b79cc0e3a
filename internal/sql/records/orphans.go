package records

import (
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// A crash or a takeover leaves parts whose owner no longer has its record. They hold the results of steps, and a
// job's would not expire for 100 years. So each store walks through the parts now and then. Only running
// records have any, so the walk's cost does not grow with the table.
const (
	partsInterval = 20 * time.Second

	// jobsLease is less than the lease's row of a job has left to live, and more than that of other work.
	jobsLease = 50 * 365 * 24 * time.Hour
)

// mayBeShared reports whether a part may be the lease of a whole DoBatch. Such a row names only one of its keys.
func mayBeShared(p dialect.Part) bool {
	return p.Number == dialect.LeasePart && p.TTL > 0 && p.TTL < jobsLease
}

// sweepParts deletes the parts that have no record.
func (s *Store) sweepParts() error {
	for after := (dialect.Position{}); ; {
		page, err := s.dialect.PartsAfter(s.hints(), after)
		if err == nil {
			err = s.deleteOrphans(slices.DeleteFunc(slices.Clone(page), mayBeShared))
		}
		if err != nil || len(page) < dialect.PageSize {
			return err
		}
		last := page[len(page)-1]
		after = dialect.Position{Expires: last.Expires, ID: []byte(last.Owner)}
	}
}

// deleteOrphans deletes rows only as they were seen: a rival may put an owner's record back, and the owner then writes new ones.
func (s *Store) deleteOrphans(parts []dialect.Part) error {
	if len(parts) == 0 {
		return nil
	}
	ids := make([][]byte, len(parts))
	for i, p := range parts {
		ids[i] = dialect.ID(p.Name)
	}
	owners, err := s.dialect.Owners(s.upkeep(), ids)
	if parts = slices.DeleteFunc(parts, func(p dialect.Part) bool { return owners[string(dialect.ID(p.Name))] == p.Owner }); err != nil || len(parts) == 0 {
		return err
	}
	return s.dialect.DeleteParts(s.upkeep(), parts)
}
