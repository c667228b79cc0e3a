package records

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	firstRetry = 25 * time.Millisecond
	lastRetry  = time.Second
	// undoTime is how long a claim that may still be on its way is looked for.
	undoTime = time.Minute
	maxUndos = 1000
)

// track counts a write that Close must wait for. It fails once that has begun, or if limit are pending.
func (s *Store) track(limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing || limit > 0 && s.pending >= limit {
		return false
	}
	s.pending++
	s.background.Add(1)
	return true
}

func (s *Store) untrack(dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending--
	if dropped && s.closing {
		s.dropped++
	}
	s.background.Done()
}

// persist runs op now, and in the background if that fails. There is one at most for each running work.
func (s *Store) persist(until time.Time, op operation[bool], done func(bool, error)) {
	if !s.track(0) {
		done(false, outage.ErrClosed)
		return
	}
	result, err := s.write(context.Background(), op)
	if err == nil {
		s.untrack(false)
		done(result, nil)
		return
	}
	s.emit(report.OutcomeWriteDeferred)
	go func() {
		for pause, more := firstRetry, true; err != nil && more; pause = min(2*pause, lastRetry) {
			more = s.sleep(pause) && time.Now().Before(until)
			result, err = s.write(context.Background(), op)
		}
		if err == nil {
			s.emit(report.OutcomeWriteLanded)
		} else {
			s.emit(report.OutcomeWriteDropped)
		}
		done(result, err)
		s.untrack(err != nil)
	}()
}

// undo repeats op for a while after it has first succeeded, because what it undoes may arrive late.
func (s *Store) undo(op operation[bool]) {
	if !s.track(maxUndos) {
		return
	}
	go func() {
		defer s.untrack(false)
		until := time.Now().Add(undoTime)
		for pause, more := firstRetry, true; more; pause = min(2*pause, 5*lastRetry) {
			more = s.sleep(pause) && time.Now().Before(until)
			if _, err := s.write(context.Background(), op); err != nil {
				until = time.Now().Add(undoTime)
			}
		}
	}()
}

// sleep reports false if the store is closed meanwhile.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.life.Done():
		return false
	}
}
