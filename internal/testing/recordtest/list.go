package recordtest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// ListSome implements record.Lister. A cursor is the first id of its page.
func (m *Memory) ListSome(_ context.Context, from string, n int) (ids []string, next string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ids = slices.DeleteFunc(slices.Sorted(maps.Keys(m.entries)), func(id string) bool {
		r := m.get(id)
		return id < from || r == nil || !r.State.Listed()
	})
	if len(ids) > n {
		return ids[:n], ids[n], nil
	}
	return ids, "", nil
}

// ReadSmall implements record.Lister. No record is too large for it.
func (m *Memory) ReadSmall(_ context.Context, ids []string) (map[string]*record.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := map[string]*record.Record{}
	for _, id := range ids {
		records[id] = m.get(id)
	}
	return records, nil
}

// Entries implements record.Lister.
func (m *Memory) Entries(_ context.Context, name string, from int64, n int) (entries []record.Scheduled, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.scheduled() {
		if e.Name == name && e.at.UnixMilli() >= from {
			entries = append(entries, record.Scheduled{ID: e.ID, At: e.at.UnixMilli(), Wait: time.Until(e.at)})
		}
	}
	return record.MergeEntries(entries, n), nil
}
