// Package locking says what a store must do to keep locks. Package lock has all that is decided about them.
package locking

import (
	"context"
	"reflect"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	// GuardSpace starts the name of each lock that a dedup guard takes.
	GuardSpace = "ginonce:dedup:"
	// CooldownMarker and then the last owner are the value of a key in a cooldown.
	CooldownMarker = "cooldown:"
)

// Backend keeps keys, each with a value that names its owner, until they expire by the store's clock.
// A call ends within the store's timeout, or with its context. Every failure of its own is an outage.ErrUnavailable.
type Backend interface {
	Reporter() *report.Reporter
	Renewals() *alarm.Clock
	// Waiters returns where callers wait for keys. The back end wakes them when a key is freed elsewhere.
	Waiters() *wait.Queues

	// Check returns the application's mistake, if it cannot take a lock from ctx.
	Check(ctx context.Context) error
	// Key returns the key of a lock's name, unless that is reserved. Name is its inverse.
	Key(name string) (string, error)
	Name(key string) string

	// Claim takes a key that is free. Unless the result is Done, whatever it wrote is undone, even
	// if that lands later. A release of this process's that has yet to land does not stand in its way.
	Claim(ctx context.Context, key string, claim Claim) Result
	// ClaimAll makes claims side by side. The caller frees those that succeeded.
	ClaimAll(ctx context.Context, keys []string, claim Claim) []Result
	// Renew keeps owner's keys for ttl from now, and does not block. For each key it calls done,
	// on another goroutine: with nil, lease.ErrTaken or an outage.
	Renew(keys []string, owner string, ttl time.Duration, done func(error))

	// Release frees a key that is owner's, at once or after a cooldown.
	Release(ctx context.Context, key, owner string, cooldown time.Duration) Result
	ReleaseAll(ctx context.Context, keys []string, owner string, cooldown time.Duration) []Result
	// ReleaseLater is Release in the background, until it lands or retryFor has passed.
	ReleaseLater(key, owner string, cooldown, retryFor time.Duration)
	// Undo frees a key in the background, and again for a while, because a copy of its claim may be on its way.
	Undo(key, owner string)

	// Read gives the holder of a key that is taken. It may leave out what follows size bytes of the value, unless that is Whole.
	Read(ctx context.Context, key string, size int) (holder Holder, taken bool, err error)
	// Holds reports whether all the keys are owner's.
	Holds(ctx context.Context, keys []string, owner string) (bool, error)
	// Fence returns a time in microseconds. For the holder of a key it is above all that earlier holders have got.
	Fence(ctx context.Context) (int64, error)
}

// Whole is the size that makes Read return all of a value.
const Whole = 0

// Claim is a wish to have keys for a time.
type Claim struct {
	Owner   string
	TTL     time.Duration
	Redeems string // the owner of a reservation that it may replace, if there is one; its own, to renew that
	Queued  bool   // its caller has waited its turn
}

// Holder is what a taken key has.
type Holder struct {
	Value string
	Left  time.Duration // negative if it does not expire
}

// Result is the end of a change to one key.
type Result struct {
	Done   bool
	Resent bool   // an earlier copy of the change may have run too, or may yet
	Holder Holder // that has refused a claim
	Err    error
}

// Source is a public store. Only a type that embeds a Handle is one.
type Source interface{ locks() Backend }

// Handle lets the library reach a public store's locks, and shows users nothing.
type Handle struct{ backend Backend }

// NewHandle returns what a public store embeds.
func NewHandle(backend Backend) Handle { return Handle{backend} }

func (h Handle) locks() Backend { return h.backend }

// Of returns the locks of a public store, or nil if that is nil.
func Of(source Source) Backend {
	if v := reflect.ValueOf(source); !v.IsValid() || v.IsZero() {
		return nil
	}
	return source.locks()
}
