package recordtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	retention = time.Hour
	timeout   = 30 * time.Second
)

// Run checks that a back end keeps the contract of record.Backend, with all that it embeds, and of record.Claim.
func Run(t *testing.T, backend record.Backend) {
	require.NoError(t, backend.Check())
	require.NoError(t, backend.CheckJobs())
	for name, test := range map[string]func(*subject){
		"a claim is stored, and refuses the next":         claimIsStored,
		"one of many claims wins":                         oneClaimWins,
		"a cancelled claim leaves nothing":                cancelledClaim,
		"a lapsed lease can be renewed":                   renewal,
		"a lapsed record is taken over once":              takeover,
		"a renewal stops a takeover":                      renewalStopsTakeover,
		"an ending is stored":                             ending,
		"steps are saved":                                 savingSteps,
		"many steps of many records are saved at once":    savingManySteps,
		"a saved step stops a takeover":                   saveStopsTakeover,
		"an ending deletes or puts back":                  endingWithoutResult,
		"a result is stored though its record has gone":   resultWithoutRecord,
		"a swap needs the record that was read":           swapping,
		"a record expires":                                expiry,
		"the unfinished are listed":                       listing,
		"small records are read together":                 readingTogether,
		"entries are listed by their time":                listingEntries,
		"ids and results are bytes":                       oddBytes,
		"a waiter finds the record once it has an ending": waiting,
		"a claim replaces its record":                     replacing,
		"a claim that was taken over replaces nothing":    replacingAfterTakeover,
		"due entries are taken oldest first":              takingInOrder,
		"a taken entry is due again after its lease":      takingAgain,
		"each entry goes to one of many takers":           oneTakerWins,
		"only an unchanged entry is put off or removed":   changingEntries,
		"an orphan mark lasts until the next schedule":    orphanMarks,
		"a job is stored with its entry":                  swappingDue,
		"one of many jobs is stored":                      oneJobWins,
		"names and ids of entries are bytes":              oddEntries,
		"a new job is taken before retries":               takingLanes,
		"a later message takes the earlier one's place":   posting,
		"a message that was replaced is not discarded":    discarding,
		"due messages are taken once, and can be put off": takingMessages,
		"one of many messages is the first":               oneMessageIsFirst,
	} {
		t.Run(name, func(t *testing.T) { test(&subject{T: t, backend: backend, id: rand.Text()}) })
	}
}

// subject is one id in the back end under test.
type subject struct {
	*testing.T
	backend record.Backend
	id      string
}

func running(leaseLength time.Duration) *record.Record {
	return &record.Record{
		Owner: record.Fingerprint(lease.NewOwner()), State: record.Running, Kind: record.KindHTTP,
		Fingerprint: record.Fingerprint([16]byte{1}), Started: time.UnixMilli(1_700_000_000_123), Attempts: 2, Host: "pay-1",
		Failure: "first\nfailure", TTL: leaseLength + retention, DoubtRetention: retention,
		Label: "POST /pay", Notes: []record.Note{{Name: "order", Value: "A\x00"}}, Provider: record.Provider{Seed: "seed", KeyIndex: 2, Doubted: true},
	}
}

func ended(r *record.Record, state record.State, result string) *record.Record {
	next := *r
	next.State, next.Result, next.TTL, next.DoubtRetention = state, result, 2*retention, 0
	return &next
}

func (s *subject) claim(previous, next *record.Record) record.Claim {
	s.Helper()
	claim, _, err := s.backend.Claim(s.Context(), s.id, previous, next)
	require.NoError(s, err)
	require.NotNil(s, claim)
	return claim
}

func (s *subject) refused(previous *record.Record) (found *record.Record) {
	s.Helper()
	claim, found, err := s.backend.Claim(s.Context(), s.id, previous, running(time.Minute))
	require.NoError(s, err)
	require.Nil(s, claim)
	return found
}

// read returns nil if there is no record.
func (s *subject) read() *record.Record {
	s.Helper()
	r, err := s.backend.Read(s.Context(), s.id)
	if !errors.Is(err, record.ErrNotFound) {
		require.NoError(s, err)
	}
	return r
}

func (s *subject) swap(previous, next *record.Record) bool {
	s.Helper()
	swapped, err := s.backend.Swap(s.Context(), s.id, previous, next)
	require.NoError(s, err)
	return swapped
}

func (s *subject) await(call func(done func(error))) error {
	s.Helper()
	result := make(chan error, 1)
	call(func(err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-time.After(timeout):
		return errors.New("the back end never called back")
	}
}

func (s *subject) renew(c record.Claim) error {
	return s.await(func(done func(error)) { c.Renew(time.Minute, done) })
}

func (s *subject) end(c record.Claim, next *record.Record) error {
	return s.await(func(over func(error)) { c.End(next, over) })
}

// lapsed claims with the shortest lease, and returns once the lease has lapsed.
func (s *subject) lapsed() (record.Claim, *record.Record) {
	claim := s.claim(nil, running(time.Millisecond))
	require.Eventually(s, func() bool { return s.read().Lapsed() }, timeout, time.Millisecond)
	return claim, s.read()
}

// same compares all that is stored, and the times to live loosely.
func (s *subject) same(want, got *record.Record) {
	s.Helper()
	require.NotNil(s, got)
	assert.InDelta(s, want.TTL, got.TTL, float64(timeout))
	assert.NotEmpty(s, got.Version)
	stored := *got
	stored.TTL, stored.Version = want.TTL, want.Version
	assert.Equal(s, *want, stored)
}

func claimIsStored(s *subject) {
	require.Nil(s, s.read())
	first := running(time.Minute)
	s.claim(nil, first)
	s.same(first, s.read())
	s.same(first, s.refused(nil))
	assert.True(s, s.read().InProgress())
	assert.False(s, s.swap(s.read(), nil), "a record in progress is nobody else's")
}

func oneClaimWins(s *subject) {
	race := func(previous *record.Record) {
		var winners atomic.Int32
		var rivals sync.WaitGroup
		for range 30 {
			rivals.Go(func() {
				claim, found, err := s.backend.Claim(s.Context(), s.id, previous, running(time.Minute))
				if assert.NoError(s, err) && assert.True(s, (claim == nil) != (found == nil)) && claim != nil {
					winners.Add(1)
				}
			})
		}
		rivals.Wait()
		assert.EqualValues(s, 1, winners.Load())
	}
	race(nil)
	s.id = rand.Text()
	_, lapsed := s.lapsed()
	race(lapsed)
}

func cancelledClaim(s *subject) {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	claim, _, err := s.backend.Claim(ctx, s.id, nil, running(time.Minute))
	require.ErrorIs(s, err, context.Canceled)
	assert.Nil(s, claim)
	assert.Nil(s, s.read())
}

func renewal(s *subject) {
	claim, _ := s.lapsed()
	require.NoError(s, s.renew(claim))
	assert.InDelta(s, time.Minute, s.read().LeaseLeft(), float64(timeout))
}

func takeover(s *subject) {
	first, lapsed := s.lapsed()
	second := running(time.Minute)
	s.claim(lapsed, second)
	s.same(second, s.refused(lapsed))

	require.ErrorIs(s, s.renew(first), lease.ErrTaken)
	require.ErrorIs(s, s.end(first, ended(lapsed, record.Done, "late")), lease.ErrTaken)
	s.same(second, s.read())
}

func renewalStopsTakeover(s *subject) {
	claim, lapsed := s.lapsed()
	require.NoError(s, s.renew(claim))
	assert.True(s, s.refused(lapsed).InProgress())
	assert.False(s, s.swap(lapsed, nil))
}

func ending(s *subject) {
	for _, state := range []record.State{record.Done, record.Rejected, record.InDoubt, record.Interrupted, record.Free} {
		s.id = rand.Text()
		first := running(time.Minute)
		claim, next := s.claim(nil, first), ended(first, state, "answer")
		require.NoError(s, s.end(claim, next))
		s.same(next, s.read())
		s.same(next, s.refused(nil))
		require.ErrorIs(s, s.renew(claim), lease.ErrTaken, "a late renewal must not change the retention")
		require.ErrorIs(s, claim.Save(step("late", 1)), lease.ErrTaken)
	}
}

func step(name string, serial int) record.Step {
	return record.Step{Name: name, Serial: serial, State: record.StepDone, Result: fmt.Sprint("\x00", serial), KeyIndex: 1}
}

func savingSteps(s *subject) {
	first := running(time.Minute)
	first.Mode, first.Steps = record.InSteps, []record.Step{step("a", 2), step("b", 1)}
	claim, want := s.claim(nil, first), *first
	for _, saved := range []record.Step{step("b", 2), step("c", 1), step("c", 2), step("c", 1)} {
		require.NoError(s, claim.Save(saved))
	}
	want.Steps = []record.Step{step("a", 2), step("b", 2), step("c", 2)}
	s.same(&want, s.read())
	s.same(&want, s.refused(nil))
}

// A back end may keep later or larger steps in another way than the first, and concurrent ones in yet another.
func savingManySteps(s *subject) {
	var savers sync.WaitGroup
	claims := map[string]record.Claim{}
	for i := range 12 { // first, since a slow store would refuse new work beside the saves
		one, first := subject{T: s.T, backend: s.backend, id: fmt.Sprint(s.id, "\x00,\"{", i)}, running(time.Minute)
		first.Mode = record.InSteps
		claims[one.id] = one.claim(nil, first)
	}
	for id, claim := range claims {
		savers.Go(func() {
			var want []record.Step
			for n := range 8 {
				saved := step(fmt.Sprint(n), 1)
				saved.Result = fmt.Sprint(id, "\x00\xff\\", strings.Repeat("x", n%4*200))
				want = append(want, saved)
				assert.NoError(s, claim.Save(saved))
			}
			if found, err := s.backend.Read(s.Context(), id); assert.NoError(s, err) {
				assert.Equal(s, want, found.Steps)
			}
			assert.NoError(s, s.end(claim, nil))
			assert.ErrorIs(s, claim.Save(step("late", 1)), lease.ErrTaken)
		})
	}
	savers.Wait()
}

func saveStopsTakeover(s *subject) {
	claim, stale := s.lapsed()
	require.NoError(s, claim.Save(step("a", 1)))
	lapsed := s.refused(stale)
	assert.False(s, s.swap(stale, nil))

	reported := *lapsed
	reported.Reported = true
	require.True(s, s.swap(lapsed, &reported))
	require.NoError(s, claim.Save(step("b", 1)))
	assert.Equal(s, []record.Step{step("a", 1), step("b", 1)}, s.read().Steps)

	second := running(time.Minute)
	s.claim(s.read(), second)
	require.ErrorIs(s, claim.Save(step("c", 1)), lease.ErrTaken)
	s.same(second, s.read())
}

func endingWithoutResult(s *subject) {
	require.NoError(s, s.end(s.claim(nil, running(time.Minute)), nil))
	require.Nil(s, s.read())

	first, lapsed := s.lapsed()
	require.NoError(s, s.end(s.claim(lapsed, running(time.Minute)), lapsed))
	s.same(lapsed, s.read())
	assert.True(s, s.read().Lapsed())
	assert.NoError(s, s.end(first, ended(lapsed, record.Done, "late")), "the record is its first owner's again")
}

func resultWithoutRecord(s *subject) {
	claim, lapsed := s.lapsed()
	require.True(s, s.swap(lapsed, nil))
	assert.Nil(s, s.refused(lapsed))
	require.ErrorIs(s, s.renew(claim), lease.ErrTaken)
	result := ended(lapsed, record.Done, "late")
	require.NoError(s, s.end(claim, result))
	s.same(result, s.read())
}

func swapping(s *subject) {
	_, lapsed := s.lapsed()
	reported := *lapsed
	reported.Reported = true
	require.True(s, s.swap(lapsed, &reported))
	assert.False(s, s.swap(lapsed, &reported), "only one of two equal swaps is the first")
	assert.False(s, s.swap(lapsed, nil))
	s.same(&reported, s.read())
	require.True(s, s.swap(s.read(), nil))
	assert.False(s, s.swap(lapsed, &reported))
	assert.Nil(s, s.read())
}

func expiry(s *subject) {
	first := running(time.Minute)
	brief := ended(first, record.Done, "answer")
	brief.TTL = time.Millisecond
	require.NoError(s, s.end(s.claim(nil, first), brief))
	require.Eventually(s, func() bool { return s.read() == nil }, timeout, time.Millisecond)
	s.claim(nil, running(time.Minute))
}

func listing(s *subject) {
	prefix, want := s.id, map[string]bool{}
	for i := range 120 {
		s.id = fmt.Sprint(prefix, i)
		first := running(time.Minute)
		claim, state := s.claim(nil, first), []record.State{record.Running, record.InDoubt, record.Interrupted, record.Done, record.Rejected, record.Free}[i%6]
		if state != record.Running {
			require.NoError(s, s.end(claim, ended(first, state, "answer")))
		}
		if i%6 < 3 {
			want[s.id] = true
		}
	}
	assert.Equal(s, want, withPrefix(Listed(s.T, s.backend), prefix))
	if indexer, indexes := s.backend.(record.Indexer); indexes {
		scanned, err := indexer.Scan(s.Context())
		require.NoError(s, err)
		assert.Equal(s, want, withPrefix(scanned, prefix))
	}
}

func oddBytes(s *subject) {
	prefix, long := s.id, strings.Repeat("x", 900)
	for _, odd := range []string{"a", "A", "a ", "a\x00", "a\xff", "a\xfe", "{a}", "*", "'; --", long + "1", long + "2"} {
		s.id = prefix + odd
		first := running(time.Minute)
		result := ended(first, record.Done, "\n\x00"+strings.Repeat(odd, 200))
		require.NoError(s, s.end(s.claim(nil, first), result))
		s.same(result, s.read())
	}
}

func waiting(s *subject) {
	first := running(time.Minute)
	claim := s.claim(nil, first)
	queues, key := s.backend.Queue(s.id)
	var found *record.Record
	require.NoError(s, queues.Wait(s.Context(), key, wait.Terms{Timeout: timeout, Max: 1}, func() (wait.Busy, error) {
		found = s.read()
		if !found.InProgress() {
			return wait.Busy{}, nil
		}
		return wait.Busy{Key: key, Left: found.LeaseLeft()}, s.end(claim, ended(first, record.Done, "answer"))
	}))
	assert.Equal(s, "answer", found.Result)
}
