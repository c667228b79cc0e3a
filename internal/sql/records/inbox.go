package records

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// A message is a row of the table of messages. A job has one row for the starts of Post and one for its wakes, which no
// transaction of the application's ever writes. Each message of a transaction's is a further row (outbox.go).

// A message's token is its sender and a serial number. By those, a late copy of a post cannot replace a later one.
var (
	sender = func() []byte {
		random := make([]byte, dialect.SenderSize)
		_, _ = rand.Read(random) // it never fails
		return random
	}()
	posts atomic.Uint64
)

// CheckInbox implements record.Inbox.
func (s *Store) CheckInbox() error { return s.noInbox }

// termsOf gives a call the terms of new work, unless it delivers messages.
func (s *Store) termsOf(ctx context.Context) pool.Terms {
	if record.InDelivery(ctx) {
		return pool.Terms{}
	}
	return s.pool.NewWork()
}

func (s *Store) messageOf(m record.Message, wait time.Duration) dialect.Message {
	s.used.Store(true)
	row := dialect.Message{Job: m.Name, Name: m.ID, Token: binary.BigEndian.AppendUint64(slices.Clip(sender), posts.Add(1)), Wait: wait, Value: []byte{}}
	if m.Start != nil {
		row.Value = []byte(s.Codec.Encode(m.ID, m.Start))
	}
	return row
}

// Post implements record.Inbox.
func (s *Store) Post(ctx context.Context, m record.Message, wait time.Duration) (first bool, err error) {
	if s.noInbox != nil {
		return false, s.noInbox
	}
	r := s.posts.do(ctx, s.termsOf(ctx), s.messageOf(m, wait))
	return r.value, r.err
}

// postAll takes a set that is sorted by key. Of the messages with one key, it sends the last, to be due as the first would be.
func (s *Store) postAll(db dialect.DB, set []dialect.Message) ([]bool, error) {
	var distinct []dialect.Message
	var firsts []int
	for i, m := range set {
		last := len(distinct) - 1
		switch {
		case i == 0 || m.Name != set[i-1].Name || (len(m.Value) == 0) != (len(set[i-1].Value) == 0):
			distinct, firsts = append(distinct, m), append(firsts, i)
		case bytes.Compare(m.Token, distinct[last].Token) > 0:
			m.Wait = distinct[last].Wait
			distinct[last] = m
		}
	}
	opened, err := s.dialect.Post(db, distinct)
	first := make([]bool, len(set))
	for i := 0; i < len(firsts) && err == nil; i++ {
		first[firsts[i]] = opened[i]
	}
	return first, err
}

// Messages implements record.Inbox.
func (s *Store) Messages(ctx context.Context, id string) ([]record.Message, error) {
	if s.noInbox != nil {
		return nil, nil //nolint:nilerr // a store that cannot keep messages has none
	}
	r := s.messageReads.do(ctx, s.termsOf(ctx), dialect.ID(id))
	return s.decodeMessages(id, r.value), r.err
}

// readMessages takes the ids of records.
func (s *Store) readMessages(db dialect.DB, ids [][]byte) ([][]dialect.StoredMessage, error) {
	rows, err := s.dialect.Messages(db, sorted(ids))
	byID := map[string][]dialect.StoredMessage{}
	for _, row := range rows {
		id := row.Key[:sha256.Size]
		byID[id] = append(byID[id], row)
	}
	found := make([][]dialect.StoredMessage, len(ids))
	for i, id := range ids {
		found[i] = byID[string(id)]
	}
	return found, err
}

// sorted returns each key once.
func sorted(keys [][]byte) [][]byte {
	return slices.CompactFunc(slices.SortedFunc(slices.Values(keys), bytes.Compare), bytes.Equal)
}

// decodeMessages takes the rows of one job. Those of one process keep their order though the clock may not tell them apart.
func (s *Store) decodeMessages(id string, rows []dialect.StoredMessage) (messages []record.Message) {
	var now int64
	for _, row := range rows {
		now = max(now, row.Now, row.Posted)
	}
	byAge := func(a, b dialect.StoredMessage) int {
		return cmp.Or(cmp.Compare(a.Posted, b.Posted), cmp.Compare(a.Token, b.Token))
	}
	for _, row := range slices.SortedFunc(slices.Values(rows), byAge) {
		m := record.Message{
			Name: row.Job, ID: id, Key: row.Key, Version: row.Token,
			Age: time.Duration(now-row.Posted) * time.Microsecond, FirstAge: time.Duration(now-row.Opened) * time.Microsecond,
		}
		if row.Value != "" {
			var err error
			if m.Start, err = s.Codec.Decode(id, row.Value); err != nil {
				m.Start = &record.Record{ReadErr: err}
			}
		}
		messages = append(messages, m)
	}
	return messages
}

// hasOutboxMessage reports whether any of a job's rows is a transaction's.
func hasOutboxMessage(rows []dialect.StoredMessage) bool {
	return slices.ContainsFunc(rows, func(row dialect.StoredMessage) bool { return row.Key[sha256.Size] == dialect.OutboxSlot })
}

func keysOf(messages []record.Message) (keys [][]byte) {
	for _, m := range messages {
		keys = append(keys, []byte(m.Key))
	}
	return sorted(keys)
}

// TakeMessages implements record.Inbox. While nothing is due, it is one statement that writes nothing.
func (s *Store) TakeMessages(ctx context.Context, names []string, n int, lease time.Duration) (taken []record.Message, err error) {
	if s.noInbox != nil || len(names) == 0 {
		return nil, nil //nolint:nilerr // a store that cannot keep messages has none
	}
	spans := make([]dialect.Span, len(names))
	for i, name := range names {
		spans[i] = dialect.Span{Lane: dialect.MessageLane, Job: name, Count: n}
	}
	rows, err := s.poll(ctx, spans)
	if err != nil {
		return nil, err
	}
	var found []record.Message
	for i, name := range names {
		for _, row := range rows[i] {
			found = append(found, record.Message{Name: name, ID: row.Name, Key: row.Key})
		}
	}
	seen := map[string]bool{}
	for some := range slices.Chunk(found, dialect.PageSize) {
		s.used.Store(true)
		won, err := s.dialect.TakeMessages(s.pool.Admitted(ctx), keysOf(some), lease)
		if err != nil {
			return taken, err
		}
		for _, m := range some {
			if won[m.Key] && !seen[m.ID] {
				seen[m.ID], taken = true, append(taken, record.Message{Name: m.Name, ID: m.ID})
			}
		}
	}
	return taken, nil
}

// PostponeMessages implements record.Inbox.
func (s *Store) PostponeMessages(ctx context.Context, messages []record.Message, wait time.Duration) error {
	if len(messages) == 0 {
		return nil
	}
	return s.dialect.PostponeMessages(s.pool.Admitted(ctx), keysOf(messages), wait)
}

// Discard implements record.Inbox.
func (s *Store) Discard(ctx context.Context, messages []record.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return s.discards.do(ctx, pool.Terms{}, messages).err
}

// discardWeight is a message's share of a set's size, so that a statement has about maxSetCalls of them at most.
const discardWeight = maxSetBytes / maxSetCalls

func (s *Store) discardAll(db dialect.DB, set [][]record.Message) ([]struct{}, error) {
	messages := slices.Concat(set...)
	tokens := make([][]byte, len(messages))
	for i, m := range messages {
		tokens[i] = []byte(m.Version)
	}
	return make([]struct{}, len(set)), s.dialect.DiscardMessages(db, keysOf(messages), tokens)
}
