// Package lock gives a key one holder at a time, on any number of servers.
//
// In Redis a lock is a string at its key that holds a UUID and expires, so it
// excludes any program that uses SET key id NX PX, and is excluded by it.
package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/redis"
)

const maxKeys = 1000

// TryAcquire takes key if it is free. Otherwise the error is [ErrHeld],
// [redis.ErrUnavailable] or ctx's. Once it has returned, ctx no longer matters.
func TryAcquire(ctx context.Context, store *redis.Store, key string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, []string{key}, opts, false)
}

// Acquire is [TryAcquire] that waits its turn. The callers of one store are served
// in the order of their arrival. If ctx ends first, the error is ctx's.
func Acquire(ctx context.Context, store *redis.Store, key string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, []string{key}, opts, true)
}

// TryAcquireAll is [TryAcquire] for up to 1,000 keys: it takes all or none. Of
// callers with the same keys one wins; with keys that only overlap, all may be refused.
func TryAcquireAll(ctx context.Context, store *redis.Store, keys []string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, slices.Clone(keys), opts, false)
}

// AcquireAll is [Acquire] for up to 1,000 keys. Callers cannot deadlock, whatever the
// order of their keys. One that others keep overtaking reserves its keys as they come
// free, and lets them go again if the next one stays busy.
func AcquireAll(ctx context.Context, store *redis.Store, keys []string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, slices.Clone(keys), opts, true)
}

// ForceRelease frees key, whoever holds it, and ends a cooldown too. The holder
// learns of it at its next renewal, and may overlap with the next holder until then.
func ForceRelease(ctx context.Context, store *redis.Store, key string) error {
	h, err := newHolding(engine.Of(store), []string{key})
	if err != nil {
		return err
	}
	// Reading the owner first keeps a resent delete away from the next holder.
	current, err := h.store.Do(ctx, ops.Read(h.keys[0], ops.Whole))
	if err != nil || !ops.Found(current) {
		return err
	}
	defer h.store.Waiters().Wake(h.keys[0])
	_, err = h.store.Do(ctx, releaseCall(h.keys[0], current.Text, 0))
	return err
}

// request is a wish for keys.
type request struct {
	holding
	settings settings
}

func acquire(ctx context.Context, store *redis.Store, keys []string, opts []Option, waits bool) (l *Lease, err error) {
	settings, err := configure(opts)
	if err != nil {
		return nil, err
	}
	h, err := newHolding(engine.Of(store), keys)
	if err != nil {
		return nil, err
	}
	h.label = settings.label
	began := h.now()
	_, span := h.store.Start(ctx, event.KindLock, h.label) // the holder's work is not part of it
	if r := (request{holding: h, settings: settings}); waits {
		l, err = r.wait(ctx)
	} else {
		l, _, err = r.try(ctx)
	}
	h.reportTry(span, began, err)
	return l, err
}

func (r *request) try(ctx context.Context) (*Lease, obstacle, error) {
	length := r.settings.firstLease()
	if in, err := r.claim(ctx, length, lease.Trusted(length)); err != nil {
		return nil, in, err
	}
	return newLease(ctx, r.holding, r.settings), obstacle{}, nil
}

// newHolding checks names, and turns them into sorted Redis keys in place.
func newHolding(store *engine.Store, names []string) (holding, error) {
	if store == nil {
		return holding{}, errors.New("lock: the store is nil")
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) == 0 || len(names) > maxKeys {
		return holding{}, fmt.Errorf("lock: got %d keys, want 1 to %d", len(names), maxKeys)
	}
	for i, name := range names {
		if name == "" {
			return holding{}, errors.New("lock: the key is empty")
		}
		if strings.HasPrefix(name, engine.RecordSpace) || strings.HasPrefix(name, engine.IndexSpace) || name == engine.FenceKey {
			return holding{}, fmt.Errorf("lock: the keys %s*, %s* and %s are reserved", engine.RecordSpace, engine.IndexSpace, engine.FenceKey)
		}
		names[i] = store.Key(name)
	}
	return holding{store: store, keys: names}, nil
}
