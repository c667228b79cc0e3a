package dialecttest

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// These are the suite's cases for messages.

// message is for the job of a row. It is a wake if value is empty.
func (s *subject) message(r dialect.Row, value string) dialect.Message {
	token := binary.BigEndian.AppendUint64([]byte("sender\x00\xff"), uint64(versions.Add(1)))
	return dialect.Message{Job: s.Name(), Name: r.Name, Token: token, Wait: time.Hour, Value: append([]byte{}, value...)}
}

func (s *subject) post(messages ...dialect.Message) (first []bool) {
	first, err := s.d.Post(s.db, messages)
	require.NoError(s, err)
	return first
}

func (s *subject) postApart(m dialect.Message) {
	_, err := s.d.PostApart(s.db, m)
	require.NoError(s, err)
}

func (s *subject) messages(rows ...dialect.Row) []dialect.StoredMessage {
	found, err := s.d.Messages(s.db, common.Map(rows, func(r dialect.Row) []byte { return r.ID }))
	require.NoError(s, err)
	return found
}

func valuesOf(messages []dialect.StoredMessage) []string {
	return common.Map(messages, func(m dialect.StoredMessage) string { return m.Value })
}

func posting(s *subject) {
	rows := running(2)
	assert.Equal(s, []bool{true, true}, s.post(s.message(rows[0], "a"), s.message(rows[1], "")))
	before := s.messages(rows[0])[0]
	assert.Equal(s, []bool{false, true, true, false}, s.post(s.message(rows[0], first), s.message(rows[0], ""), s.message(rows[1], "b"), s.message(rows[1], "")))
	after := s.messages(rows...)
	assert.Equal(s, []string{first, "", "b", ""}, valuesOf(after))
	assert.Equal(s, before.Posted, after[0].Opened)
	assert.GreaterOrEqual(s, after[0].Posted, before.Posted)
	assert.NotEqual(s, before.Token, after[0].Token)
}

func postingLate(s *subject) {
	row := running(1)[0]
	others, late, next := s.message(row, "other's"), s.message(row, "late"), s.message(row, "next")
	s.post(next)
	assert.Equal(s, []bool{false}, s.post(late))
	found := s.messages(row)[0]
	assert.Equal(s, []string{"next", string(next.Token)}, []string{found.Value, found.Token})
	others.Token[0]--
	s.post(others)
	assert.Equal(s, []string{"other's"}, valuesOf(s.messages(row)))
}

func readingMessages(s *subject) {
	rows := running(5)
	var want []string
	for i, n := range []int{20, record.MaxMessages + 12, 0, record.MaxMessages - 1, 1} {
		var values []string
		for ; n > 0; n-- {
			values = append(values, strconv.Itoa(n))
			s.postApart(s.message(rows[i], strconv.Itoa(n)))
		}
		if values != nil {
			s.post(s.message(rows[i], "post"))
			want = append(append(want, "post"), values[:min(len(values), record.MaxMessages-1)]...)
		}
	}
	assert.Equal(s, want, valuesOf(s.messages(rows...)))
}

func discarding(s *subject) {
	rows := running(3)
	s.post(s.message(rows[0], "a"), s.message(rows[1], "b"), s.message(rows[2], "c"))
	s.postApart(s.message(rows[0], "apart"))
	read := s.messages(rows[:2]...)
	s.post(s.message(rows[1], "replaced"))
	s.postApart(s.message(rows[0], "later"))
	keys := common.Map(read, func(m dialect.StoredMessage) []byte { return []byte(m.Key) })
	require.NoError(s, s.d.DiscardMessages(s.db, keys, common.Map(read, func(m dialect.StoredMessage) []byte { return []byte(m.Token) })))
	assert.Equal(s, []string{"later", "replaced", "c"}, valuesOf(s.messages(rows...)))

	assert.ElementsMatch(s, []string{rows[0].Name, rows[1].Name}, s.due(dialect.MessageLane, s.Name()))
	for _, isDue := range []bool{true, false} {
		taken, err := s.d.TakeMessages(s.db, keys, time.Hour)
		require.NoError(s, err)
		assert.Equal(s, isDue, taken[read[2].Key])
	}
	assert.Equal(s, []bool{true, false}, s.post(s.message(rows[1], "b"), s.message(rows[2], "c")))
}

func yielding(s *subject) {
	rows := running(4)
	jobs := common.Map(rows, func(r dialect.Row) dialect.Job {
		r.Owner, r.Kind = nil, dialect.Waiting
		return dialect.Job{Row: r, Entry: dialect.Entry{Due: record.Due{Name: s.Name(), ID: r.Name}}, Yields: true}
	})
	jobs[1].Yields = false
	s.postApart(s.message(rows[0], "a"))
	s.postApart(s.message(rows[1], "b"))
	s.post(s.message(rows[2], "c"))
	assert.Equal(s, []bool{false, true, true, true}, write(s, s.d.Start, jobs...))
	assert.Equal(s, slices.Insert([]string{first, first, first}, 0, ""), s.values(rows...))
}
