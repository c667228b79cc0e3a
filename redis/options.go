package redis

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/locks"
	"github.com/ginonce/ginonce/internal/redis/records"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/seal"
)

// Option configures a [Store].
type Option struct{ apply func(*config) error }

type config struct {
	engine.Config
	codec format.Codec
}

// WithTimeout bounds every call to Redis. The default is 3 seconds.
func WithTimeout(d time.Duration) Option {
	return Option{func(c *config) error {
		if d < time.Millisecond {
			return fmt.Errorf("WithTimeout: %v is under a millisecond", d)
		}
		c.Timeout = d
		return nil
	}}
}

// WithPrefix puts prefix before every key, to separate applications on one Redis. Their provider keys differ too.
func WithPrefix(prefix string) Option {
	return Option{func(c *config) error {
		c.Prefix = prefix
		return nil
	}}
}

// WithSecret encrypts records under current: answers, inputs, results and the texts of failures. Keys, labels and
// notes stay readable. The older secrets only open. Each must be random, and have 32 bytes or more.
//
// A server that lacks a record's secret refuses its work, and leaves it as it is. So to rotate, first give
// every server the new secret as an older one, and then make it the current one.
//
// A record from before the first secret is sealed when its work next goes on. Workers leave a job that they cannot
// open to other servers. Without a secret, only a retry can tell that a whole record was moved from another key.
func WithSecret(current []byte, older ...[]byte) Option {
	secrets, err := seal.NewSecrets(current, older)
	return Option{func(c *config) error {
		c.codec.Secrets = secrets
		return err
	}}
}

// WithReplicas has at least n replicas confirm each claim, renewal and result, and
// refuses work while fewer do. Replicas of priority 0 are not among the n. Zero asks
// for no confirmation at all, so a failover may lose writes.
//
// By default the replicas that are alive must confirm, and a primary may go on alone.
func WithReplicas(n int) Option {
	return Option{func(c *config) error {
		if n < 0 {
			return fmt.Errorf("WithReplicas: %d is negative", n)
		}
		c.Replicas = n
		return nil
	}}
}

// WithSentinels tells [Wrap] the options that its failover client was made with, so
// that the store can ask a majority of the Sentinels who the primary is. The store then
// connects to that primary by itself, with the client's settings but not its hooks.
func WithSentinels(options *goredis.FailoverOptions) Option {
	return Option{func(c *config) error {
		if err := engine.CheckSentinels(options); err != nil {
			return fmt.Errorf("WithSentinels: %w", err)
		}
		c.Sentinels = new(*options)
		return nil
	}}
}

// AllowDataLoss accepts records on a server without an append-only file. When that server restarts it forgets them,
// and a retry runs the work again. With a replica, records are lost only if both stop, or if the primary restarts
// without a failover.
//
// Without this option such a server serves only locks and dedup: idempotency.New panics, and once.Do fails.
func AllowDataLoss() Option {
	return Option{func(c *config) error {
		c.AllowDataLoss = true
		return nil
	}}
}

// AllowEviction accepts a server that may evict keys when it is full. An evicted
// lock or record lets work run twice. It implies [AllowDataLoss].
func AllowEviction() Option {
	return Option{func(c *config) error {
		c.AllowEviction, c.AllowDataLoss = true, true
		return nil
	}}
}

// WithLogger sets where the store and its users log what needs a person. The
// default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return Option{func(c *config) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		c.Reporter.Logger = logger
		return nil
	}}
}

// WithObserver adds a function that hears every [event.Event]. It is called from many
// goroutines, on the path of requests, and must not block.
func WithObserver(observe func(event.Event)) Option {
	return Option{func(c *config) error {
		if observe == nil {
			return errors.New("WithObserver: the function is nil")
		}
		c.Reporter.Observers = append(c.Reporter.Observers, observe)
		return nil
	}}
}

// WithTracer has a tracer follow the store's requests, jobs, steps and locks. See package tracing.
func WithTracer(tracer event.Tracer) Option {
	return Option{func(c *config) error {
		if tracer == nil {
			return errors.New("WithTracer: the tracer is nil")
		}
		c.Reporter.Tracer = tracer
		return nil
	}}
}

// open starts an engine with the given options, and makes it a Store.
func open(opts []Option, start func(engine.Config) (*engine.Store, error)) (*Store, error) {
	c := config{Config: engine.DefaultConfig()}
	for _, opt := range opts {
		if err := opt.apply(&c); err != nil {
			return nil, fmt.Errorf("redis: %w", err)
		}
	}
	e, err := start(c.Config)
	if err != nil {
		return nil, err
	}
	return &Store{e, runner.NewHandle(records.New(e, c.codec), e.Reporter, c.Prefix), locking.NewHandle(locks.New(e))}, nil
}
