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
	at    time.Time
	first bool // it is in the first lane
}

func (m *Memory) putDue(due record.Due, wait time.Duration, first bool) record.Due {
	m.writes++
	due.Version = int64(m.writes)
	m.due[due.ID] = dueEntry{due, time.Now().Add(wait), first}
	return due
}

// scheduled lists the entries, and the messages as if they were entries too.
func (m *Memory) scheduled() []dueEntry {
	entries := slices.Collect(maps.Values(m.due))
	for id, box := range m.inbox {
		for _, stored := range box {
			entries = append(entries, dueEntry{Due: record.Due{Name: stored.Name, ID: id}, at: stored.due})
		}
	}
	return entries
}

// dueNow lists a name's entries that are due, oldest first.
func dueNow(entries []dueEntry, name string) []dueEntry {
	entries = slices.DeleteFunc(entries, func(e dueEntry) bool { return e.Name != name || time.Until(e.at) > 0 })
	slices.SortFunc(entries, func(a, b dueEntry) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.Version, b.Version)) })
	return entries
}

// CheckJobs implements record.Scheduler.
func (*Memory) CheckJobs() error { return nil }

// Confirm implements record.Scheduler.
func (*Memory) Confirm(context.Context, string) error { return nil }

// ReadConfirmed implements record.Scheduler.
func (m *Memory) ReadConfirmed(ctx context.Context, id string) (*record.Record, error) {
	return record.ReadOrNil(ctx, m, id)
}

// Schedule implements record.Scheduler.
func (m *Memory) Schedule(_ context.Context, name, id string, wait time.Duration) (record.Due, error) {
	return m.schedule(name, id, wait, false), nil
}

func (m *Memory) schedule(name, id string, wait time.Duration, first bool) record.Due {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, exists := m.due[id]; exists && time.Until(old.at) <= wait {
		wait, first = time.Until(old.at), old.first
	}
	return m.putDue(record.Due{Name: name, ID: id}, wait, first)
}

// SwapDue implements record.Scheduler.
func (m *Memory) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	if messages, _ := m.Messages(ctx, id); previous == nil && len(messages) > 0 && !record.InDelivery(ctx) {
		return record.Due{}, false, nil
	}
	first := next.HeadStart(wait) > 0
	m.schedule(next.Job.Name, id, wait, first)
	if swapped, err := m.Swap(ctx, id, previous, next); !swapped {
		return record.Due{}, false, err
	}
	return m.schedule(next.Job.Name, id, wait, first), true, nil
}

// Take implements record.Scheduler.
func (m *Memory) Take(_ context.Context, wants []record.Want) (taken []record.Due, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, want := range wants {
		var ahead, behind []dueEntry
		for _, e := range dueNow(slices.Collect(maps.Values(m.due)), want.Name) {
			if e.first != want.RetriesFirst {
				ahead = append(ahead, e)
			} else {
				behind = append(behind, e)
			}
		}
		entries := slices.Concat(ahead, behind)
		for _, e := range entries[:min(len(entries), want.Count)] {
			taken = append(taken, m.putDue(e.Due, want.Lease, false))
		}
	}
	return taken, nil
}

// Postpone implements record.Scheduler.
func (m *Memory) Postpone(_ context.Context, due record.Due, wait time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, ok := m.due[due.ID]; ok && e.Version == due.Version {
		m.putDue(due, wait, false)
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
	for _, e := range m.scheduled() {
		names[e.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		backlog := record.Backlog{Name: name}
		if entries := dueNow(m.scheduled(), name); len(entries) > 0 {
			backlog.Count, backlog.Late, backlog.Oldest = min(len(entries), record.MaxBacklog), time.Since(entries[0].at), entries[0].ID
		}
		backlogs = append(backlogs, backlog)
	}
	return backlogs, nil
}
