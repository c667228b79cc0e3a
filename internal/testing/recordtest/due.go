package recordtest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

type dueEntry struct {
	record.Due
	at time.Time
}

func (m *Memory) putDue(due record.Due, wait time.Duration) record.Due {
	m.writes++
	due.Version = int64(m.writes)
	m.due[due.ID] = dueEntry{due, time.Now().Add(wait)}
	return due
}

// dueNow lists a name's entries that are due, oldest first.
func (m *Memory) dueNow(name string) []dueEntry {
	entries := slices.DeleteFunc(slices.Collect(maps.Values(m.due)), func(e dueEntry) bool { return e.Name != name || time.Until(e.at) > 0 })
	slices.SortFunc(entries, func(a, b dueEntry) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.Version, b.Version)) })
	return entries
}

// CheckJobs implements record.Scheduler.
func (*Memory) CheckJobs() error { return nil }

// Confirm implements record.Scheduler.
func (*Memory) Confirm(context.Context, string) error { return nil }

// Schedule implements record.Scheduler.
func (m *Memory) Schedule(_ context.Context, name, id string, wait time.Duration) (record.Due, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, exists := m.due[id]; exists {
		wait = min(wait, time.Until(old.at))
	}
	return m.putDue(record.Due{Name: name, ID: id}, wait), nil
}

// SwapDue implements record.Scheduler.
func (m *Memory) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	_, _ = m.Schedule(ctx, next.Job.Name, id, wait)
	if swapped, err := m.Swap(ctx, id, previous, next); !swapped {
		return record.Due{}, false, err
	}
	due, err := m.Schedule(ctx, next.Job.Name, id, wait)
	return due, true, err
}

// Take implements record.Scheduler.
func (m *Memory) Take(_ context.Context, wants []record.Want) (taken []record.Due, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, want := range wants {
		entries := m.dueNow(want.Name)
		for _, e := range entries[:min(len(entries), want.Count)] {
			taken = append(taken, m.putDue(e.Due, want.Lease))
		}
	}
	return taken, nil
}

// Postpone implements record.Scheduler.
func (m *Memory) Postpone(_ context.Context, due record.Due, wait time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, ok := m.due[due.ID]; ok && e.Version == due.Version {
		m.putDue(due, wait)
	}
	return nil
}

// Remove implements record.Scheduler.
func (m *Memory) Remove(due record.Due) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.due[due.ID].Version == due.Version {
		delete(m.due, due.ID)
	}
}

// Backlogs implements record.Scheduler.
func (m *Memory) Backlogs(context.Context) (backlogs []record.Backlog, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	names := map[string]bool{}
	for _, e := range m.due {
		names[e.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		backlog := record.Backlog{Name: name}
		if entries := m.dueNow(name); len(entries) > 0 {
			backlog.Count, backlog.Late, backlog.Oldest = min(len(entries), record.MaxBacklog), time.Since(entries[0].at), entries[0].ID
		}
		backlogs = append(backlogs, backlog)
	}
	return backlogs, nil
}
