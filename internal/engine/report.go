package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// Kinds of event. Package redis documents them.
const (
	KindLock        = "lock"
	KindJob         = "job"
	KindDedup       = "dedup"
	KindIdempotency = "idempotency"
	KindRecord      = "record"
	KindStore       = "store"
)

// Outcomes that more than one package has to know.
const (
	OutcomeError         = "error"
	OutcomeWriteDeferred = "write_deferred"
	OutcomeWriteLanded   = "write_landed"
	OutcomeWriteDropped  = "write_dropped"
	OutcomeReleased      = "released"
	OutcomeLost          = "lost"
	OutcomeInDoubt       = "in_doubt"
)

// Event is what observers hear.
type Event struct {
	Kind, Outcome, Label string
	Duration, Waited     time.Duration
}

// Observed reports whether anybody hears events.
func (s *Store) Observed() bool { return len(s.config.Observers) > 0 }

// Emit tells the observers of an event.
func (s *Store) Emit(event Event) {
	for _, observe := range s.config.Observers {
		observe(event)
	}
}

// FailureOutcome names an error that kept a lock or a record from being claimed.
func FailureOutcome(err error) string {
	switch {
	case errors.Is(err, ErrUnavailable):
		return "store_unavailable"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "canceled"
	}
	return OutcomeError
}

// Allowance is how many lines with one message the log takes in a minute.
type Allowance int

const (
	// Once suits what is said at start-up. Its line is not repeated, however long the store lives.
	Once Allowance = 0
	// Rarely suits a condition that lasts.
	Rarely Allowance = 1
	// Each suits lines that name one thing each, short of a flood.
	Each Allowance = 60
)

type logBudget struct {
	mu        sync.Mutex
	byMessage map[string]*logWindow
}

type logWindow struct {
	start               time.Time
	written, suppressed int
}

// Log writes a line within its allowance. The next line after a gap says how many were left out.
func (s *Store) Log(allowance Allowance, level slog.Level, message string, attrs ...any) {
	suppressed, ok := s.logs.spend(message, allowance)
	if !ok {
		return
	}
	if suppressed > 0 {
		attrs = append(attrs, "suppressed", suppressed)
	}
	s.config.Logger.Log(context.Background(), level, "ginonce: "+message, attrs...)
}

func (b *logBudget) spend(message string, allowance Allowance) (suppressed int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byMessage == nil {
		b.byMessage = map[string]*logWindow{}
	}
	window, known := b.byMessage[message]
	if !known {
		window = &logWindow{}
		b.byMessage[message] = window
	}
	if allowance == Once {
		return 0, !known
	}
	if time.Since(window.start) >= time.Minute {
		window.start, window.written = time.Now(), 0
	}
	if window.written >= int(allowance) {
		window.suppressed++
		return 0, false
	}
	window.written++
	suppressed, window.suppressed = window.suppressed, 0
	return suppressed, true
}
