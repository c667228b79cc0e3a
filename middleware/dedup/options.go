package dedup

import (
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/wait"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
)

// Option configures a guard.
type Option struct{ apply func(*settings) }

type settings struct {
	guard                          *guard.Guard
	store                          lock.Store
	backend                        locking.Backend // the store's
	key                            keys.Key
	lease, wait, maxHold, cooldown time.Duration
	maxWaiters                     int
	failOpen                       bool
}

// WithCooldown goes on refusing duplicates for d after a [middleware.Done] answer.
func WithCooldown(d time.Duration) Option { return Option{func(s *settings) { s.cooldown = d }} }

// FailOpen runs the handler unguarded when the store is away, instead of answering 503.
// Duplicates then run too.
func FailOpen() Option { return Option{func(s *settings) { s.failOpen = true }} }

// WithMaxHold takes the lock from a handler that runs for longer than d, and
// cancels its context. By default there is no limit.
func WithMaxHold(d time.Duration) Option { return Option{func(s *settings) { s.maxHold = d }} }

// WithMaxWaiters sets how many requests may wait for one key in this process;
// further ones get 409 at once. The default is 10,000.
func WithMaxWaiters(n int) Option { return Option{func(s *settings) { s.maxWaiters = n }} }

// WithLease sets how soon a dead server's lock is free. The default is 10 seconds.
// The lease is renewed while the handler runs.
func WithLease(d time.Duration) Option { return Option{func(s *settings) { s.lease = d }} }

// WithWait has a duplicate wait its turn for up to d, and then run.
func WithWait(d time.Duration) Option { return Option{func(s *settings) { s.wait = d }} }

// WithScope names the keys' namespace, which routes may share. The default is the
// method and the route's path.
func WithScope(name string) Option { return Option{func(s *settings) { s.guard.SetScope(name) }} }

// WithMaxBody sets the size above which a body that the key needs gets 413. The
// default is 10 MiB.
func WithMaxBody(n int64) Option { return Option{func(s *settings) { s.guard.SetMaxBody(n) }} }

// WithVerdict judges answers for [WithCooldown], in place of [middleware.ByStatus].
// It sees up to 1 MiB of the body.
func WithVerdict(fn func(c *gin.Context, status int, body []byte) middleware.Verdict) Option {
	return Option{func(s *settings) { s.guard.SetVerdict(fn) }}
}

// WithErrorHandler writes refusals in the application's own form.
func WithErrorHandler(fn func(*gin.Context, *middleware.Problem)) Option {
	return Option{func(s *settings) { s.guard.SetErrorHandler(fn) }}
}

// WithSkip lets a request through unguarded if fn says so.
func WithSkip(fn func(*gin.Context) bool) Option {
	return Option{func(s *settings) { s.guard.SetSkip(fn) }}
}

func configure(store lock.Store, key by.Key, opts []Option) *settings {
	s := &settings{guard: guard.New(event.KindDedup), store: store, backend: locking.Of(store), lease: lease.Default, maxWaiters: wait.DefaultMax}
	s.guard.Require(s.backend != nil, "the store is nil")
	s.guard.Reporter, s.key = s.backend.Reporter(), s.guard.Key("key", keys.Of(key), true)
	for _, opt := range opts {
		opt.apply(s)
	}
	s.guard.Must(lease.CheckTerms(s.lease, s.maxHold, s.maxWaiters))
	s.guard.Require(s.wait >= 0, "WithWait: the duration is negative")
	s.guard.Require(s.cooldown >= 0, "WithCooldown: the duration is negative")
	s.guard.Lease = s.lease
	if s.cooldown > 0 { // nothing else needs a verdict
		s.guard.MaxResponse = guard.DefaultMaxResponse
	}
	return s
}
