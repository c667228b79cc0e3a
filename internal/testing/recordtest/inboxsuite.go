package recordtest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
)

// These are the suite's cases for messages, and for the two lanes of entries.

func (s *subject) start(input string) record.Message {
	start := s.waitingJob()
	start.Job.Input = input
	return record.Message{Name: s.id, ID: s.id + "\x00\xff", Start: start}
}

func (s *subject) wake() record.Message { return record.Message{Name: s.id, ID: s.id + "\x00\xff"} }

func (s *subject) post(m record.Message, wait time.Duration) (first bool) {
	first, err := s.backend.Post(s.Context(), m, wait)
	assert.NoError(s, err)
	return first
}

func (s *subject) messages() []record.Message {
	s.Helper()
	messages, err := s.backend.Messages(s.Context(), s.wake().ID)
	require.NoError(s, err)
	return messages
}

func (s *subject) takeMessages(lease time.Duration) []record.Message {
	s.Helper()
	taken, err := s.backend.TakeMessages(s.Context(), []string{s.id + " other", s.id}, 9, lease)
	require.NoError(s, err)
	return taken
}

func posting(s *subject) {
	assert.Empty(s, s.messages())
	assert.True(s, s.post(s.start(`"a"`), time.Hour))
	s.tick()
	assert.True(s, s.post(s.wake(), time.Hour))
	assert.False(s, s.post(s.wake(), time.Hour))
	s.tick()
	assert.False(s, s.post(s.start(`"b"`), 0))

	messages := s.messages()
	require.Len(s, messages, 2)
	wake, start := messages[0], messages[1]
	assert.Nil(s, wake.Start)
	assert.Equal(s, []string{s.id, s.wake().ID, `"b"`}, []string{start.Name, start.ID, start.Start.Job.Input})
	assert.Equal(s, s.waitingJob().Notes, start.Start.Notes)
	assert.Less(s, start.Age, wake.Age)
	assert.Greater(s, start.FirstAge, wake.FirstAge)
	assert.Less(s, start.FirstAge, timeout)
	assert.Empty(s, s.takeMessages(time.Hour), "it is due when the first one was")
	assert.Equal(s, record.Backlog{Name: s.id}, s.backlog(s.id))

	require.NoError(s, s.backend.Discard(s.Context(), messages))
	assert.Empty(s, s.messages())
	assert.Zero(s, s.backlog(s.id))
	require.NoError(s, s.backend.Discard(s.Context(), messages))
}

func discarding(s *subject) {
	s.post(s.start(`"a"`), time.Hour)
	read := s.messages()
	s.tick()
	s.post(s.start(`"a"`), time.Hour)
	require.NoError(s, s.backend.Discard(s.Context(), read))

	left := s.messages()
	require.Len(s, left, 1)
	assert.NotEqual(s, read[0].Version, left[0].Version)
	assert.Equal(s, left[0].Age, left[0].FirstAge)
	assert.Len(s, s.takeMessages(time.Hour), 1)
	assert.True(s, s.post(s.start(`"b"`), time.Hour))
	assert.False(s, s.post(s.start(`"c"`), time.Hour))
	require.NoError(s, s.backend.Discard(s.Context(), s.messages()))
	assert.Empty(s, s.messages())
}

func takingMessages(s *subject) {
	s.post(s.start(`"a"`), 0)
	s.post(s.wake(), 0)
	read := s.messages()
	backlog := s.backlog(s.id)
	assert.Equal(s, []any{2, s.wake().ID}, []any{backlog.Count, backlog.Oldest})
	entries, err := s.backend.Entries(s.Context(), s.id, 0, 9)
	require.NoError(s, err)
	require.Len(s, entries, 2)
	assert.Equal(s, s.wake().ID, entries[0].ID)
	assert.Empty(s, s.take(9, time.Hour, s.id), "a message is no entry")

	assert.Equal(s, []record.Message{s.wake()}, s.takeMessages(time.Millisecond))
	s.tick()
	assert.Len(s, s.takeMessages(time.Hour), 1)
	assert.Empty(s, s.takeMessages(time.Hour))

	require.NoError(s, s.backend.PostponeMessages(s.Context(), read[:1], 0))
	assert.Len(s, s.takeMessages(time.Hour), 1)
	require.NoError(s, s.backend.Discard(s.Context(), read), "neither call has changed a version")
	assert.Empty(s, s.messages())
}

func oneMessageIsFirst(s *subject) {
	var firsts atomic.Int64
	var posters sync.WaitGroup
	for i := range 32 {
		posters.Go(func() {
			if s.post(s.start(fmt.Sprint(i)), 0) {
				firsts.Add(1)
			}
		})
	}
	posters.Wait()
	assert.EqualValues(s, 1, firsts.Load())
	assert.Len(s, s.messages(), 1)
}

func takingLanes(s *subject) {
	store := func(id string, failures int, wait time.Duration) {
		next := s.waitingJob()
		next.Job.Failures = failures
		_, swapped, err := s.backend.SwapDue(s.Context(), s.id+id, nil, next, wait)
		require.NoError(s, err)
		require.True(s, swapped)
		s.tick()
	}
	take := func(count int, retriesFirst bool) []string {
		taken, err := s.backend.Take(s.Context(), []record.Want{{Name: s.id, Count: count, Lease: time.Hour, RetriesFirst: retriesFirst}})
		require.NoError(s, err)
		return idsOf(taken)
	}
	store("retry 1", 1, 0)
	store("retry 2", 1, 0)
	store("new 1", 0, 0)
	store("new 2", 0, 0)
	store("delayed", 0, time.Minute)
	store("cancelled", 0, time.Minute)
	s.schedule(s.id, s.id+"new 1", 0) // a repeat leaves it in its lane
	s.schedule(s.id, s.id+"cancelled", 0)

	backlog := s.backlog(s.id)
	assert.Equal(s, []any{5, s.id + "retry 1"}, []any{backlog.Count, backlog.Oldest})
	assert.Less(s, backlog.Late, timeout)
	entries, err := s.backend.Entries(s.Context(), s.id, 0, 9)
	require.NoError(s, err)
	require.Len(s, entries, 6)
	assert.Equal(s, []string{s.id + "new 1", s.id + "delayed"}, []string{entries[2].ID, entries[5].ID})
	assert.InDelta(s, time.Minute, entries[5].Wait, float64(timeout))

	assert.Equal(s, []string{s.id + "new 1"}, take(1, false))
	assert.Equal(s, []string{s.id + "retry 1"}, take(1, true))
	assert.ElementsMatch(s, []string{s.id + "new 2", s.id + "retry 2", s.id + "cancelled"}, take(9, false))
}
