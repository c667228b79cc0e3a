package redis

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
)

// Option configures a [Store].
type Option func(*engine.Config) error

// WithTimeout bounds every call to Redis. The default is 3 seconds.
func WithTimeout(d time.Duration) Option {
	return func(c *engine.Config) error {
		if d < time.Millisecond {
			return fmt.Errorf("WithTimeout: %v is under a millisecond", d)
		}
		c.Timeout = d
		return nil
	}
}

// WithPrefix puts prefix before every key, to separate applications on one Redis.
func WithPrefix(prefix string) Option {
	return func(c *engine.Config) error {
		c.Prefix = prefix
		return nil
	}
}

// WithReplicas has exactly n replicas confirm each claim, renewal and result, and
// refuses work while fewer do. Zero asks for none.
//
// By default the replicas that are alive must confirm. Only a fixed n, equal to
// the number that can be promoted, also stops an old primary that lives on.
func WithReplicas(n int) Option {
	return func(c *engine.Config) error {
		if n < 0 {
			return fmt.Errorf("WithReplicas: %d is negative", n)
		}
		c.Replicas = n
		return nil
	}
}

// AllowEviction accepts a server that may evict keys when it is full. An evicted
// lock or record lets work run twice.
func AllowEviction() Option {
	return func(c *engine.Config) error {
		c.AllowEviction = true
		return nil
	}
}

// WithLogger sets where the store and its users log what needs a person. The
// default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *engine.Config) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		c.Logger = logger
		return nil
	}
}

// WithObserver adds a function that hears every [Event]. It is called from many
// goroutines, on the path of requests, and must not block.
func WithObserver(observe func(Event)) Option {
	return func(c *engine.Config) error {
		if observe == nil {
			return errors.New("WithObserver: the function is nil")
		}
		c.Observers = append(c.Observers, func(e engine.Event) {
			observe(Event{Kind: Kind(e.Kind), Outcome: e.Outcome, Label: e.Label, Duration: e.Duration, Waited: e.Waited})
		})
		return nil
	}
}

func configure(opts []Option) (engine.Config, error) {
	config := engine.DefaultConfig()
	for _, opt := range opts {
		if err := opt(&config); err != nil {
			return config, fmt.Errorf("redis: %w", err)
		}
	}
	return config, nil
}
