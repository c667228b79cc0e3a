package pending

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	timeout = 3 * time.Second
	limit   = 16
)

// store is a queue, and a fake store behind it that remembers what happened. It starts out down.
type store struct {
	*Queue
	log strings.Builder

	mu sync.Mutex
	up bool
	effects
}

type effects struct {
	failures int
	landed   []string           // the writes' names; a repeat's ends with "+"
	done     map[string][]error // by name
	outcomes []string
}

// withStore runs a test on a fake clock.
func withStore(t *testing.T, test func(*testing.T, *store)) {
	synctest.Test(t, func(t *testing.T) {
		s, reporter := &store{effects: effects{done: map[string][]error{}}}, report.New()
		reporter.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
		reporter.Observers = append(reporter.Observers, func(e event.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.outcomes = append(s.outcomes, e.Outcome)
		})
		s.Queue = New(reporter, "test", timeout, limit)
		test(t, s)
	})
}

// pass lets d go by, and what is due by then happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *store) comeUp() {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.up = true
}

func (s *store) seen() effects {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.effects
	e.done = maps.Clone(e.done)
	return e
}

func (s *store) try(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.up {
		s.failures++
		return outage.ErrUnavailable
	}
	s.landed = append(s.landed, name)
	return nil
}

// write returns a write that replaces a value which starts with its name.
func (s *store) write(key, name string) Write {
	return Write{
		Key: key, Replaces: name, RetryFor: time.Hour,
		Send: func(repeat bool, done func(error)) {
			go func() { done(s.try(name + map[bool]string{true: "+"}[repeat])) }()
		},
		Done: func(err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.done[name] = append(s.done[name], err)
		},
	}
}

// answeredLate makes each answer to w take a second.
func answeredLate(w Write) Write {
	send := w.Send
	w.Send = func(repeat bool, done func(error)) {
		send(repeat, func(err error) { time.AfterFunc(time.Second, func() { done(err) }) })
	}
	return w
}

func (s *store) persist(key, name string) {
	s.Persist(key, func() bool { return s.try(name) == nil }, func() Write { return s.write(key, name) })
}

func (s *store) assertGivenUp(t *testing.T, name string, cause error) {
	t.Helper()
	require.Len(t, s.seen().done[name], 1)
	assert.ErrorIs(t, s.seen().done[name][0], cause)
}

func TestAWriteThatLandsAtOnceIsNotQueued(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.comeUp()
		s.persist("k", "a")
		pass(time.Hour)
		assert.Equal(t, []string{"a"}, s.seen().landed)
		assert.Empty(t, s.seen().outcomes)
	})
}

func TestAWriteIsRetriedOnceASecondUntilItLands(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.persist("k", "a")
		pass(time.Minute)
		assert.InDelta(t, 65, s.seen().failures, 5)
		s.comeUp()
		pass(lastRetry)
		assert.Equal(t, map[string][]error{"a": {nil}}, s.seen().done)
		pass(time.Hour)
		assert.Equal(t, []string{"a"}, s.seen().landed)
		assert.Equal(t, []string{report.OutcomeWriteDeferred, report.OutcomeWriteLanded}, s.seen().outcomes)
	})
}

func TestWritesToOneKeyKeepTheirOrder(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.persist("k", "a")
		s.persist("k", "b")
		pass(time.Minute)
		s.comeUp()
		s.persist("other", "x")
		assert.Equal(t, []string{"x"}, s.seen().landed, "another key waits for nothing")

		began := time.Now()
		s.persist("k", "c")
		pass(0)
		assert.Equal(t, []string{"x", "a", "b", "c"}, s.seen().landed)
		assert.Zero(t, time.Since(began), "the earlier ones are hurried")
	})
}

func TestAWriteIsGivenUpWhenItsPatienceEnds(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		first := s.write("k", "a")
		first.Record, first.RetryFor = "order-1", time.Minute
		s.Persist("k", func() bool { return false }, func() Write { return first })
		s.persist("k", "b")
		pass(time.Minute - time.Second)
		assert.Empty(t, s.seen().done)
		pass(2 * time.Second)
		s.assertGivenUp(t, "a", outage.ErrUnavailable)
		assert.Contains(t, s.seen().outcomes, report.OutcomeWriteDropped)
		assert.Contains(t, s.log.String(), "id=order-1")

		s.comeUp()
		pass(lastRetry)
		assert.Equal(t, []string{"b"}, s.seen().landed, "the next takes its turn")
	})
}

func TestAnUndoIsRepeatedForAMinuteAfterItLands(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.Undo(s.write("k", "a"))
		pass(10 * time.Minute)
		s.comeUp()
		pass(repeatTime - lastRepeat)
		early := len(s.seen().landed)
		pass(lastRetry + 2*lastRepeat)
		all := len(s.seen().landed)
		assert.Greater(t, all, early)
		assert.Less(t, all, 25, "the intervals grow")

		pass(time.Hour)
		assert.Equal(t, append([]string{"a"}, slices.Repeat([]string{"a+"}, all-1)...), s.seen().landed)
		assert.Equal(t, map[string][]error{"a": {nil}}, s.seen().done)
	})
}

func TestALongQueueStopsRepeatsThenClaimsThenUndosAndNeverEndings(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		for i := range limit {
			assert.Equal(t, i >= limit/2, s.Full(), i)
			s.Undo(s.write(fmt.Sprint(i), fmt.Sprint(i)))
		}
		s.Undo(s.write("j", "too many"))
		s.assertGivenUp(t, "too many", outage.ErrUnavailable)
		s.persist("k", "an ending")

		s.comeUp()
		pass(time.Second)
		assert.Contains(t, s.seen().landed, "an ending")
		assert.False(t, s.Full())
		for i := range limit {
			assert.Contains(t, s.seen().landed, fmt.Sprint(i))
			assert.Equal(t, i < limit/4, slices.Contains(s.seen().landed, fmt.Sprint(i, "+")), i)
		}
	})
}

func TestALargeWriteShrinksWhenMemoryIsShort(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		var shrunk []string
		postpone := func(name string, size, shrinksTo int) {
			w := s.write(name, name)
			w.Size, w.Shrink = size, func() int {
				shrunk = append(shrunk, name)
				return shrinksTo
			}
			s.Postpone(w)
		}
		postpone("fits", maxBytes, 0)
		postpone("small", smallWrite, 0)
		postpone("shrinks", smallWrite+1, smallWrite)
		postpone("stays large", smallWrite+1, smallWrite+1)
		s.assertGivenUp(t, "stays large", outage.ErrUnavailable)

		s.comeUp()
		pass(lastRetry)
		postpone("fits again", maxBytes, 0)
		pass(0)
		assert.Equal(t, []string{"shrinks", "stays large"}, shrunk)
		assert.ElementsMatch(t, []string{"fits", "small", "shrinks", "fits again"}, s.seen().landed)
	})
}

func TestUnblockHurriesTheWritesThatReplaceAValue(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		unblock := func(value string, sent Mark) bool {
			return s.Unblock(t.Context(), "k", value, sent, time.Now().Add(timeout))
		}
		s.persist("k", "a")
		s.persist("k", "b")
		s.Postpone(s.write("k", "unrelated"))
		pass(time.Minute)
		sent := s.Mark()
		assert.False(t, unblock("b running", sent), "the store is down")

		s.comeUp()
		assert.False(t, unblock("somebody else's", sent))
		assert.Empty(t, s.seen().landed)
		assert.True(t, unblock("b running", sent))
		assert.Equal(t, []string{"a", "b"}, s.seen().landed)

		assert.True(t, unblock("b running", sent), "it landed after the claim was sent")
		assert.False(t, unblock("b running", s.Mark()))
	})
}

func TestUnblockDoesNotGoByATryFromTheOutage(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.Postpone(answeredLate(s.write("k", "a")))
		s.comeUp()
		require.Equal(t, 1, s.seen().failures)
		assert.True(t, s.Unblock(t.Context(), "k", "a", s.Mark(), time.Now().Add(timeout)))
	})
}

func TestUnblockEndsAtItsDeadline(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.Postpone(Write{Key: "k", Replaces: "a", Send: func(bool, func(error)) {}})
		deadline := time.Now().Add(time.Second)
		assert.False(t, s.Unblock(t.Context(), "k", "a", s.Mark(), deadline))
		assert.Zero(t, time.Since(deadline))
	})
}

func TestCloseLandsWhatIsPending(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.persist("k", "a")
		s.persist("k", "b")
		pass(time.Minute)
		s.comeUp()
		require.NoError(t, s.Close())
		assert.Equal(t, []string{"a", "b"}, s.seen().landed)
	})
}

func TestCloseRepeatsAnUndoThatHasLanded(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.comeUp()
		s.Undo(s.write("k", "a"))
		pass(0)
		require.NoError(t, s.Close())
		pass(time.Hour)
		assert.Equal(t, []string{"a", "a+", "a+"}, s.seen().landed) // Close does not tell whether its first try was under way
	})
}

func TestCloseRepeatsAnUndoThatIsUnderWay(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.comeUp()
		s.Undo(answeredLate(s.write("k", "a")))
		pass(0)
		require.NoError(t, s.try("the claim"))
		require.NoError(t, s.Close())
		pass(time.Hour)
		assert.Equal(t, []string{"a", "the claim", "a+"}, s.seen().landed)
	})
}

func TestCloseGivesUpAfterOneTimeout(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.persist("k", "a")
		s.persist("k", "b")
		began := time.Now()
		require.ErrorContains(t, s.Close(), "2 pending write(s)")
		assert.InDelta(t, timeout, time.Since(began), float64(firstRetry))

		s.comeUp()
		s.Postpone(s.write("k", "late"))
		pass(time.Hour)
		s.assertGivenUp(t, "a", outage.ErrClosed)
		s.assertGivenUp(t, "b", outage.ErrClosed)
		s.assertGivenUp(t, "late", outage.ErrUnavailable)
		assert.Empty(t, s.seen().landed)
	})
}

func TestCloseWaitsForAWriteThatIsExpected(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.comeUp()
		s.Expect()
		time.AfterFunc(time.Second, func() {
			s.Postpone(s.write("k", "a"))
			s.Arrived()
		})
		require.NoError(t, s.Close())
		assert.Equal(t, []string{"a"}, s.seen().landed)
	})
}
