package recordtest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

type message struct {
	record.Message
	serial             int
	first, posted, due time.Time // first is zero after a Discard that came too late
}

func (m *Memory) newMessage(of record.Message, key string, wait time.Duration) *message {
	m.writes++
	of.Version = strconv.Itoa(m.writes)
	of.Key = cmp.Or(key, of.Version)
	now := time.Now()
	return &message{Message: of, serial: m.writes, first: now, posted: now, due: now.Add(wait)}
}

func (m *Memory) putMessage(next *message) {
	if m.inbox[next.ID] == nil {
		m.inbox[next.ID] = map[string]*message{}
	}
	m.inbox[next.ID][next.Key] = next
}

// CheckInbox implements record.Inbox.
func (*Memory) CheckInbox() error { return nil }

// Post implements record.Inbox.
func (m *Memory) Post(_ context.Context, of record.Message, wait time.Duration) (first bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := "start"
	if of.Start == nil {
		key = "wake"
	}
	next, old := m.newMessage(of, key, wait), m.inbox[of.ID][key]
	if old != nil {
		next.first, next.due = cmp.Or(old.first, next.first), old.due
	}
	m.putMessage(next)
	return old == nil || old.first.IsZero(), nil
}

// Commit stores a message as an Outbox does when its transaction commits. The message was posted age ago.
func (m *Memory) Commit(of record.Message, age time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.newMessage(of, "", -age)
	next.first, next.posted = next.due, next.due
	m.putMessage(next)
}

// Messages implements record.Inbox.
func (m *Memory) Messages(_ context.Context, id string) (messages []record.Message, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept, now := 0, time.Now()
	byAge := func(a, b *message) int { return cmp.Or(a.posted.Compare(b.posted), cmp.Compare(a.serial, b.serial)) }
	for _, key := range []string{"start", "wake"} {
		if m.inbox[id][key] != nil {
			kept++
		}
	}
	for _, stored := range slices.SortedFunc(maps.Values(m.inbox[id]), byAge) {
		if stored.Key == stored.Version {
			if kept++; kept > record.MaxMessages {
				continue
			}
		}
		read := stored.Message
		read.Age, read.FirstAge = now.Sub(stored.posted), now.Sub(cmp.Or(stored.first, stored.posted))
		messages = append(messages, read)
	}
	return messages, nil
}

// messagesOf lists a name's messages by when they are due.
func (m *Memory) messagesOf(name string) (messages []*message) {
	for _, box := range m.inbox {
		for _, stored := range box {
			if stored.Name == name {
				messages = append(messages, stored)
			}
		}
	}
	slices.SortFunc(messages, func(a, b *message) int { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.serial, b.serial)) })
	return messages
}

// TakeMessages implements record.Inbox.
func (m *Memory) TakeMessages(_ context.Context, names []string, n int, lease time.Duration) (taken []record.Message, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := map[string]bool{}
	for _, name := range names {
		for i, stored := range m.messagesOf(name) {
			if i == n || time.Until(stored.due) > 0 {
				break
			}
			if stored.due = time.Now().Add(lease); !seen[stored.ID] {
				seen[stored.ID], taken = true, append(taken, record.Message{Name: name, ID: stored.ID})
			}
		}
	}
	return taken, nil
}

// PostponeMessages implements record.Inbox.
func (m *Memory) PostponeMessages(_ context.Context, messages []record.Message, wait time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, read := range messages {
		if stored := m.inbox[read.ID][read.Key]; stored != nil {
			stored.due = time.Now().Add(wait)
		}
	}
	return nil
}

// Discard implements record.Inbox.
func (m *Memory) Discard(_ context.Context, messages []record.Message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, read := range messages {
		switch stored := m.inbox[read.ID][read.Key]; {
		case stored == nil:
		case stored.Version == read.Version:
			delete(m.inbox[read.ID], read.Key)
		default:
			stored.first, stored.due = time.Time{}, time.Now()
		}
	}
	return nil
}
