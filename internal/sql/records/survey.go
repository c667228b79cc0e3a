package records

import (
	"context"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// ListSome implements record.Lister. It goes along the index, so the records that were written longest ago tend to come first.
func (s *Store) ListSome(ctx context.Context, from string, n int) (names []string, next string, err error) {
	s.used.Store(true)
	var after dialect.Position
	_, _ = fmt.Sscanf(from, "%d-%x", &after.Expires, &after.ID) // what is no cursor starts at the beginning
	page, err := s.dialect.ListAfter(s.pool.Admitted(ctx), after, n)
	for _, listed := range page {
		names = append(names, listed.Name)
	}
	if err == nil && len(page) == n {
		next = fmt.Sprintf("%d-%x", page[n-1].Expires, dialect.ID(page[n-1].Name))
	}
	return names, next, err
}

// ReadSmall implements record.Lister.
func (s *Store) ReadSmall(ctx context.Context, names []string) (map[string]*record.Record, error) {
	rows, err := s.dialect.ReadSmall(s.pool.Admitted(ctx), idsOf(names))
	if err != nil {
		return nil, err
	}
	records := map[string]*record.Record{}
	for _, name := range names {
		if row := rows[name]; row == nil || row.Whole {
			records[name] = s.decode(name, row).record
		}
	}
	return records, nil
}

func idsOf(names []string) [][]byte {
	ids := make([][]byte, len(names))
	for i, name := range names {
		ids[i] = dialect.ID(name)
	}
	return ids
}

// Entries implements record.Lister.
func (s *Store) Entries(ctx context.Context, name string, from int64, n int) ([]record.Scheduled, error) {
	entries, err := s.dialect.Entries(s.pool.Admitted(ctx), name, from, n)
	if err != nil || s.noInbox != nil {
		return entries, err
	}
	messages, err := s.dialect.MessageEntries(s.pool.Admitted(ctx), name, from, n)
	return record.MergeEntries(append(entries, messages...), n), err
}
