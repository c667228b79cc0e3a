// Package lock gives a key one holder at a time, on any number of servers.
//
// Take a key with [TryAcquire] or [Acquire], work under [Lease.Context], and call [Lease.Release]. The lease is renewed
// until then. A holder that pauses can outlast its lease, and only a [Lease.Fence] then stops its writes.
//
// # On Redis
//
// A lock is a string at its key that holds a UUID and expires. So it excludes any program that uses SET key id NX PX,
// and is excluded by it. Such a program's release wakes nobody, so waiters notice it within half a second.
//
// # On SQL
//
// A lock is a row with a lease. Neither its holder nor its waiters keep a connection, so a pool of 4 serves 1,000
// locks.
//
// A release wakes waiters in its own process at once. Other processes look 25 times a second. Once one of them has
// waited 200 ms for a key, the holder's process gives way for 100 ms at its next release.
//
// A lock is no part of an InTx transaction, so a release inside one comes before the commit. SQLite has only one
// writer. There, taking a lock inside InTx fails, and a release inside it times out and lands after the transaction.
// An SQLite transaction that outlasts three quarters of a lease can also cost any lock its lease.
//
// To free a lock by hand, use [ForceRelease], or delete its row and commit at once. Locks share statements, so a
// transaction that stays open on their table can cost other locks their leases.
package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/locking"
)

const maxKeys = 1000

// Store keeps locks. It is a *redis.Store or a *sqlstore.Store.
type Store interface{ source }

type source = locking.Source

// TryAcquire takes key if it is free. Otherwise the error is [ErrHeld],
// redis.ErrUnavailable, which on any store is once.ErrUnavailable too, or ctx's.
// Once it has returned, ctx no longer matters.
func TryAcquire(ctx context.Context, store Store, key string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, []string{key}, opts, false)
}

// Acquire is [TryAcquire] that waits its turn. The callers of one store are served
// in the order of their arrival. If ctx ends first, the error is ctx's.
func Acquire(ctx context.Context, store Store, key string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, []string{key}, opts, true)
}

// TryAcquireAll is [TryAcquire] for up to 1,000 keys: it takes all or none. Of
// callers with the same keys one wins; with keys that only overlap, all may be refused.
func TryAcquireAll(ctx context.Context, store Store, keys []string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, slices.Clone(keys), opts, false)
}

// AcquireAll is [Acquire] for up to 1,000 keys. Callers cannot deadlock, whatever the order of their keys.
//
// A waiter holds no key at first. Once others have overtaken it twice, it reserves its keys in sorted order as they
// come free. It lets them go if the next key stays busy for half a second, and doubles that time on each try. So it
// is served in the end.
func AcquireAll(ctx context.Context, store Store, keys []string, opts ...Option) (*Lease, error) {
	return acquire(ctx, store, slices.Clone(keys), opts, true)
}

// ForceRelease frees key, whoever holds it, and ends a cooldown too. The holder
// learns of it at its next renewal, and may overlap with the next holder until then.
func ForceRelease(ctx context.Context, store Store, key string) error {
	h, err := newHolding(ctx, locking.Of(store), []string{key})
	if err != nil {
		return err
	}
	// Reading the owner first keeps a resent delete away from the next holder.
	current, taken, err := h.store.Read(ctx, h.keys[0], locking.Whole)
	if !taken {
		return err
	}
	defer h.store.Waiters().Wake(h.keys[0])
	return h.store.Release(ctx, h.keys[0], current.Value, 0).Err
}

// request is a wish for keys.
type request struct {
	holding
	settings settings
}

func acquire(ctx context.Context, store Store, keys []string, opts []Option, waits bool) (l *Lease, err error) {
	settings, err := configure(opts)
	if err != nil {
		return nil, err
	}
	h, err := newHolding(ctx, locking.Of(store), keys)
	if err != nil {
		return nil, err
	}
	h.label = settings.label
	began := h.now()
	_, span := h.store.Reporter().Start(ctx, event.KindLock, h.label) // the holder's work is not part of it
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

// newHolding checks names, and turns them into the store's sorted keys in place.
func newHolding(ctx context.Context, store locking.Backend, names []string) (_ holding, err error) {
	if store == nil {
		return holding{}, errors.New("lock: the store is nil")
	}
	if err := store.Check(ctx); err != nil {
		return holding{}, fmt.Errorf("lock: %w", err)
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
		if names[i], err = store.Key(name); err != nil {
			return holding{}, fmt.Errorf("lock: %w", err)
		}
	}
	return holding{store: store, keys: names}, nil
}
