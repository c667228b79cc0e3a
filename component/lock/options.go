package lock

import (
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/wait"
)

// Option configures one acquisition. It keeps no state, so calls may share it.
type Option struct{ apply func(settings) settings }

type settings struct {
	lease, maxHold, wait time.Duration
	maxWaiters           int
	label                string
}

// WithLease sets how long a dead holder keeps the key. The default is 10 seconds,
// and under 50 ms is an error. A live holder renews it.
func WithLease(d time.Duration) Option {
	return Option{func(s settings) settings { s.lease = d; return s }}
}

// WithMaxHold ends a holding after d, as lost. By default there is no limit.
func WithMaxHold(d time.Duration) Option {
	return Option{func(s settings) settings { s.maxHold = d; return s }}
}

// WithWait makes [Acquire] and [AcquireAll] give up with [ErrHeld] after d. By
// default they wait until their context ends.
func WithWait(d time.Duration) Option {
	return Option{func(s settings) settings { s.wait = d; return s }}
}

// WithMaxWaiters sets how many callers of one store may wait for a key; further
// ones get [ErrHeld] at once. The default is 10,000.
func WithMaxWaiters(n int) Option {
	return Option{func(s settings) settings { s.maxWaiters = n; return s }}
}

// WithLabel names the lock's purpose in events and logs. Use a constant, not the key.
func WithLabel(label string) Option {
	return Option{func(s settings) settings { s.label = label; return s }}
}

func configure(opts []Option) (settings, error) {
	s := settings{lease: lease.Default, maxWaiters: wait.DefaultMax}
	for _, opt := range opts {
		s = opt.apply(s)
	}
	if s.wait < 0 {
		return s, fmt.Errorf("lock: WithWait: %v is negative", s.wait)
	}
	if err := lease.CheckTerms(s.lease, s.maxHold, s.maxWaiters); err != nil {
		return s, fmt.Errorf("lock: %w", err)
	}
	return s, nil
}

// firstLease is the time to live that a claim asks for.
func (s settings) firstLease() time.Duration {
	if s.maxHold > 0 {
		return min(s.lease, s.maxHold)
	}
	return s.lease
}
