package lock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/locks"
	"github.com/ginonce/ginonce/internal/report"
)

// Lock is the classic form of a lock: on the default Redis store, never renewed, and
// gone at its expiration. Give each would-be holder a Lock of its own.
type Lock struct {
	key        string
	expiration time.Duration

	mu   sync.Mutex
	held *holding
	err  error
}

// NewLock returns a lock on key. It does not talk to Redis.
func NewLock(key string, expiration time.Duration) *Lock {
	return &Lock{key: key, expiration: expiration}
}

// Get takes the lock if it is free. If it says no, [Lock.Err] says why.
func (l *Lock) Get() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var h holding
	if h, l.err = l.prepare(); l.err != nil {
		return false
	}
	began := h.now()
	_, l.err = h.claim(context.Background(), l.expiration, l.expiration)
	h.reportTry(h.store.Reporter().Untraced(), began, l.err) // it has no caller's trace to be in
	if l.err == nil {
		l.held = &h
	}
	return l.err == nil
}

// Err returns why the last Get or IsLocked said no: [ErrHeld], or an outage.
func (l *Lock) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// IsLocked reports whether anybody holds the key. If Redis cannot say, it returns
// false and [Lock.Err] has the cause.
func (l *Lock) IsLocked() bool {
	h, err := l.prepare()
	var taken bool
	if err == nil {
		_, taken, err = h.store.Read(context.Background(), h.keys[0], 1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(l.err, ErrHeld) || err != nil {
		l.err = err
	}
	return taken
}

// Release frees the key if this Lock took it, and otherwise does nothing. It
// returns [ErrLost] if the lock had expired.
func (l *Lock) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.held
	if h == nil {
		return nil
	}
	l.held = nil
	err := h.release(context.Background(), 0, l.expiration)
	if errors.Is(err, ErrLost) {
		h.reportEnd(report.OutcomeLost)
	} else {
		h.reportEnd(report.OutcomeReleased)
	}
	return err
}

func (l *Lock) prepare() (holding, error) {
	if l.expiration <= 0 {
		return holding{}, fmt.Errorf("lock: the expiration %v is not positive", l.expiration)
	}
	store, err := engine.Default()
	if err != nil {
		return holding{}, err
	}
	return newHolding(context.Background(), locks.New(store), []string{l.key})
}
