package recordtest

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// These are the suite's cases for jobs. The subject's id is also their name, which keeps the cases apart.

func (s *subject) withJob(r *record.Record) *record.Record {
	next := *r
	next.Mode, next.Job = record.InSteps, &record.Job{Name: s.id, Input: `"\n"`, Retention: retention}
	return &next
}

func (s *subject) waitingJob() *record.Record {
	return s.withJob(ended(running(0), record.Waiting, ""))
}

func (s *subject) schedule(name, id string, wait time.Duration) record.Due {
	s.Helper()
	due, err := s.backend.Schedule(s.Context(), name, id, wait)
	require.NoError(s, err)
	return due
}

func (s *subject) swapDue(previous, next *record.Record, wait time.Duration) (record.Due, bool) {
	s.Helper()
	due, swapped, err := s.backend.SwapDue(s.Context(), s.id, previous, next, wait)
	require.NoError(s, err)
	return due, swapped
}

func (s *subject) take(count int, length time.Duration, names ...string) []record.Due {
	var wants []record.Want
	for _, name := range names {
		wants = append(wants, record.Want{Name: name, Count: count, Lease: length})
	}
	taken, err := s.backend.Take(s.Context(), wants)
	assert.NoError(s, err)
	return taken
}

// takeOnly takes the subject's one due entry, for an hour.
func (s *subject) takeOnly() record.Due {
	s.Helper()
	taken := s.take(9, time.Hour, s.id)
	require.Len(s, taken, 1)
	return taken[0]
}

// backlog returns a zero one if the name has no entries.
func (s *subject) backlog(name string) record.Backlog {
	backlogs, err := s.backend.Backlogs(s.Context())
	assert.NoError(s, err)
	if at := slices.IndexFunc(backlogs, func(b record.Backlog) bool { return b.Name == name }); at >= 0 {
		return backlogs[at]
	}
	return record.Backlog{}
}

// remove returns once the name has no entries.
func (s *subject) remove(name string, dues ...record.Due) {
	s.Helper()
	for _, due := range dues {
		s.backend.Remove(due)
	}
	require.Eventually(s, func() bool { return s.backlog(name).Name == "" }, timeout, time.Millisecond)
}

// tick returns once the back end's clock has moved on.
func (s *subject) tick() {
	clock := "clock " + rand.Text() // an entry that is there already would keep its earlier time
	s.schedule(clock, clock, 0)
	require.Eventually(s, func() bool { return s.backlog(clock).Late > time.Millisecond }, timeout, time.Millisecond)
}

func idsOf(dues []record.Due) (ids []string) {
	for _, due := range dues {
		ids = append(ids, due.ID)
	}
	return ids
}

func replacing(s *subject) {
	first := running(time.Minute)
	first.Mode = record.InSteps
	claim, large := s.claim(nil, first), step("a", 1)
	large.Result = strings.Repeat("x", 5000) // which a back end may keep apart from the record
	require.NoError(s, claim.Save(large))
	require.NoError(s, s.renew(claim))

	next := s.withJob(first)
	next.Steps, next.TTL, next.DoubtRetention = []record.Step{large, step("b", 1)}, time.Minute+3*retention, 3*retention
	claim, err := claim.Replace(next)
	require.NoError(s, err)
	s.same(next, s.read())

	want := *next
	large.Serial++
	want.Steps = []record.Step{large, step("b", 1)}
	require.NoError(s, claim.Save(large))
	require.NoError(s, s.renew(claim))
	s.same(&want, s.read())

	decided := s.withJob(&want)
	decided.Job.Abort = &record.Abort{Fingerprint: first.Fingerprint, Cause: record.KeptFailure{Text: "sold out"}}
	claim, err = claim.Replace(decided)
	require.NoError(s, err)
	s.same(decided, s.refused(nil))

	left := ended(decided, record.Waiting, "")
	require.NoError(s, s.end(claim, left))
	_, err = claim.Replace(next)
	require.ErrorIs(s, err, lease.ErrTaken)
	s.same(left, s.read())
}

func replacingAfterTakeover(s *subject) {
	claim, found := s.lapsed()
	second := running(time.Minute)
	s.claim(found, second)
	_, err := claim.Replace(s.withJob(found))
	require.ErrorIs(s, err, lease.ErrTaken)
	s.same(second, s.read())
}

func takingInOrder(s *subject) {
	assert.Empty(s, s.take(9, time.Hour, s.id))
	s.schedule(s.id, s.id+"later", time.Hour)
	assert.Equal(s, record.Backlog{Name: s.id}, s.backlog(s.id))
	for _, id := range []string{"c", "b", "a", "c"} { // an id has one entry, which keeps its place
		s.schedule(s.id, s.id+id, 0)
		s.tick()
	}
	s.schedule(s.id, s.id+"c", time.Hour)
	backlog := s.backlog(s.id)
	assert.Equal(s, []any{3, s.id + "c"}, []any{backlog.Count, backlog.Oldest})
	assert.Positive(s, backlog.Late)
	assert.Less(s, backlog.Late, timeout)

	assert.ElementsMatch(s, []string{s.id + "c", s.id + "b"}, idsOf(s.take(2, time.Hour, s.id)))
	assert.Equal(s, s.id+"a", s.takeOnly().ID)
	assert.Empty(s, s.take(9, time.Hour, s.id))
	assert.Equal(s, record.Backlog{Name: s.id}, s.backlog(s.id))
}

func takingAgain(s *subject) {
	s.schedule(s.id, s.id, 0)
	require.Len(s, s.take(1, time.Millisecond, s.id), 1)
	s.tick()
	s.remove(s.id, s.takeOnly())
}

func oneTakerWins(s *subject) {
	var want []string
	for i := range 40 {
		want = append(want, s.schedule(s.id, fmt.Sprint(s.id, i), 0).ID)
	}
	shares := make([][]record.Due, 6)
	var takers sync.WaitGroup
	for i := range shares {
		takers.Go(func() { shares[i] = s.take(5+i, time.Hour, s.id) })
	}
	takers.Wait()
	taken := append(slices.Concat(shares...), s.take(99, time.Hour, s.id)...)
	assert.ElementsMatch(s, want, idsOf(taken))
	s.remove(s.id, taken...)
}

func changingEntries(s *subject) {
	old := s.schedule(s.id, s.id, time.Hour)
	current := s.schedule(s.id, s.id, 0)
	require.NoError(s, s.backend.Postpone(s.Context(), old, time.Hour))
	taken := s.takeOnly()
	require.NoError(s, s.backend.Postpone(s.Context(), current, 0))
	assert.Empty(s, s.take(9, time.Hour, s.id), "taking changes an entry")

	require.NoError(s, s.backend.Postpone(s.Context(), taken, 0))
	other := s.schedule(s.id+"other", s.id+"other", 0)
	s.remove(other.Name, old, current, taken, other)
	last := s.takeOnly()
	s.remove(s.id, last)
	require.NoError(s, s.backend.Postpone(s.Context(), last, 0))
	assert.Zero(s, s.backlog(s.id), "a removed entry stays away")
}

func orphanMarks(s *subject) {
	due := s.schedule(s.id, s.id, 0)
	for _, orphan := range []bool{true, false, true} {
		due.Orphan = orphan
		require.NoError(s, s.backend.Postpone(s.Context(), due, 0))
		require.Len(s, s.take(1, time.Millisecond, s.id), 1)
		s.tick()
		due = s.takeOnly()
		assert.Equal(s, orphan, due.Orphan)
	}
	s.schedule(s.id, s.id, 0)
	assert.False(s, s.takeOnly().Orphan)
}

func swappingDue(s *subject) {
	first, second := s.waitingJob(), s.waitingJob()
	found, err := s.backend.ReadConfirmed(s.Context(), s.id)
	require.NoError(s, err)
	assert.Nil(s, found)
	due, swapped := s.swapDue(nil, first, time.Hour)
	require.True(s, swapped)
	found, err = s.backend.ReadConfirmed(s.Context(), s.id)
	require.NoError(s, err)
	s.same(first, found)
	require.NoError(s, s.backend.Confirm(s.Context(), s.id))
	s.same(first, s.read())
	assert.Empty(s, s.take(9, time.Hour, s.id))
	require.NoError(s, s.backend.Postpone(s.Context(), due, 0))
	assert.Equal(s, s.id, s.takeOnly().ID)
	assert.NotContains(s, Listed(s.T, s.backend), s.id, "a waiting job is not listed")

	second.Job.Input = strings.Repeat("x", 300<<10)
	_, swapped = s.swapDue(found, second, 0)
	require.True(s, swapped)
	s.takeOnly()
	for _, outdated := range []*record.Record{nil, found} {
		_, swapped = s.swapDue(outdated, s.waitingJob(), 0)
		assert.False(s, swapped)
	}
	s.same(second, s.read())
	assert.Equal(s, s.id, s.backlog(s.id).Name, "a refused swap leaves an entry")
}

func oneJobWins(s *subject) {
	stored := make(chan *record.Record, 8)
	var starters sync.WaitGroup
	for range cap(stored) {
		starters.Go(func() {
			job := s.waitingJob()
			if _, swapped, err := s.backend.SwapDue(s.Context(), s.id, nil, job, 0); assert.NoError(s, err) && swapped {
				stored <- job
			}
		})
	}
	starters.Wait()
	require.Len(s, stored, 1)
	s.same(<-stored, s.read())
	s.takeOnly()
}

func oddEntries(s *subject) {
	long, ids := strings.Repeat("x", 900), map[string][]string{}
	var names []string
	for i, suffix := range []string{"", "a", "A", "a ", "a0", "a;", "a 1 b", "é", "%s'"} {
		name := s.id + suffix
		names = append(names, name)
		for _, odd := range []string{"", "0", ":", "a", "A", "a ", "\x00", "\n", "\xff", "\xfe", "{a}", "'; --", long + "1", long + "2"} {
			ids[name] = append(ids[name], s.schedule(name, fmt.Sprint(s.id, i)+odd, 0).ID)
		}
	}
	for _, name := range names {
		backlog := s.backlog(name)
		assert.Equal(s, len(ids[name]), backlog.Count, name)
		assert.Contains(s, ids[name], backlog.Oldest)
	}
	first := s.take(99, time.Hour, names[0])
	assert.ElementsMatch(s, ids[names[0]], idsOf(first))
	s.remove(names[0], first...)

	rest := s.take(99, time.Hour, names...)
	for _, name := range names[1:] {
		own := slices.DeleteFunc(slices.Clone(rest), func(due record.Due) bool { return due.Name != name })
		assert.ElementsMatch(s, ids[name], idsOf(own), name)
		s.remove(name, own...)
	}
}
