package wait

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/outage"
)

// store has the one key "k", which is busy at first.
type store struct {
	*Queues
	mu        sync.Mutex
	free      bool
	failure   error
	tries     []int // who has asked
	listeners int
}

// withStore runs a test on a fake clock.
func withStore(t *testing.T, test func(t *testing.T, s *store)) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		s.Queues = NewQueues(func(string) func() {
			s.change(func() { s.listeners++ })
			return func() { s.change(func() { s.listeners-- }) }
		})
		test(t, s)
	})
}

func (s *store) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// join has a caller wait, and returns once the caller is blocked or done.
func (s *store) join(ctx context.Context, who int, terms Terms) <-chan error {
	done := make(chan error, 1)
	go func() {
		done <- s.Wait(ctx, "k", terms, func() (Busy, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.tries = append(s.tries, who); s.free {
				return Busy{}, nil
			}
			return Busy{Key: "k", Left: -1}, s.failure
		})
	}()
	synctest.Wait()
	return done
}

// asked returns who has asked since the last call.
func (s *store) asked() (tries []int) {
	synctest.Wait()
	s.change(func() { tries, s.tries = s.tries, nil })
	return tries
}

func TestOnlyTheFirstAsksAndAllAreServedInOrder(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		for who := range 3 {
			s.join(t.Context(), who, Terms{Max: 3})
		}
		require.ErrorIs(t, <-s.join(t.Context(), 3, Terms{Max: 3}), ErrCrowded)
		time.Sleep(2 * pollInterval)
		assert.Equal(t, []int{0, 0, 0}, s.asked())
		assert.True(t, s.IsWatched("k"))

		s.change(func() { s.free = true })
		s.Wake("k")
		assert.Equal(t, []int{0, 1, 2}, s.asked())
		assert.False(t, s.Any())
		assert.Zero(t, s.listeners)
	})
}

func TestAWakeReachesAllWhoShareAResult(t *testing.T) {
	for shared, want := range map[bool][]int{true: {0, 1}, false: {0}} {
		withStore(t, func(t *testing.T, s *store) {
			s.join(t.Context(), 0, Terms{Max: 2, Shared: shared})
			s.join(t.Context(), 1, Terms{Max: 2, Shared: shared})
			s.asked()
			s.Wake("k")
			assert.ElementsMatch(t, want, s.asked())
		})
	}
}

func TestAWaiterWhoseTimeIsUpAsksOnceItself(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		s.join(t.Context(), 0, Terms{Max: 2})
		require.NoError(t, <-s.join(t.Context(), 1, Terms{Max: 2, Timeout: pollInterval / 2}))
		assert.Equal(t, []int{0, 1}, s.asked())
	})
}

func TestTheNextTakesOverFromOneWhoLeaves(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		ctx, cancel := context.WithCancel(t.Context())
		first := s.join(ctx, 0, Terms{Max: 2})
		s.join(t.Context(), 1, Terms{Max: 2})
		cancel()
		require.ErrorIs(t, <-first, context.Canceled)
		assert.Equal(t, []int{0, 1}, s.asked())
	})
}

func TestAnOutageFailsTheWholeQueueWithOneTry(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		first, second := s.join(t.Context(), 0, Terms{Max: 2}), s.join(t.Context(), 1, Terms{Max: 2})
		s.asked()
		s.change(func() { s.failure = outage.ErrUnavailable })
		require.ErrorIs(t, <-first, outage.ErrUnavailable)
		require.ErrorIs(t, <-second, outage.ErrUnavailable)
		assert.Equal(t, []int{0}, s.asked())
	})
}
