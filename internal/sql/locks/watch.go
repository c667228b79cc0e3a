package locks

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// No message tells of a release in another process. So one goroutine looks at the keys that callers wait for,
// with one statement at a time, however many they are.
//
// A store that releases a key wakes its own waiters first, and so would keep a busy key for good. So a store that
// has waited long marks the row as wanted, and the store that releases such a row gives way for a moment.
// A caller who only tries gives way to the store's own waiters too, or one that tries in a loop would always be first.
const (
	watchInterval = 40 * time.Millisecond
	wantAfter     = 200 * time.Millisecond
	wayForOthers  = 100 * time.Millisecond // outlasts watchInterval and a claim
	wayForOwn     = 5 * time.Millisecond
)

type watcher struct {
	locks *Locks
	ways  sync.Map // of *way, by key

	mu      sync.Mutex
	since   map[string]time.Time // when each key was first waited for, or last seen as this store's
	running bool
}

// way is a moment in which claims on a key wait.
type way struct {
	forOthers bool // so the store's waiters wait too
	until     time.Time
}

// watch is what wait.NewQueues takes.
func (w *watcher) watch(key string) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since[key] = time.Now(); !w.running {
		w.running = true
		go w.run()
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.since, key)
	}
}

// run ends when nobody waits.
func (w *watcher) run() {
	var keys []string
	for w.locks.pool.Sleep(watchInterval) {
		if len(keys) == 0 {
			if keys = w.keys(); keys == nil {
				return
			}
		}
		size := min(len(keys), dialect.LockSetSize)
		w.look(keys[:size])
		keys = keys[size:]
	}
}

func (w *watcher) keys() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = len(w.since) > 0
	return slices.Collect(maps.Keys(w.since))
}

// look leaves a failure to the waiters, who also ask for themselves.
func (w *watcher) look(keys []string) {
	l := w.locks
	watched := make([]dialect.LockChange, len(keys))
	for i, key := range keys {
		watched[i] = dialect.LockChange{ID: dialect.ID(key), Key: key}
	}
	rows, err := l.dialect.ReadLocks(l.newWork(), watched)
	if err != nil {
		return
	}
	var wanted []dialect.LockChange
	for _, lock := range watched {
		switch row := rows[string(lock.ID)]; {
		case !isLive(row):
			l.waiters.Wake(lock.Key)
		case w.hasWaitedLong(lock.Key, row.Store == l.id) && !row.Wanted:
			wanted = append(wanted, lock)
		}
	}
	_ = l.dialect.WantLocks(l.newWork(), wanted)
}

func (w *watcher) hasWaitedLong(key string, isOurs bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	since, waits := w.since[key]
	if waits && isOurs {
		w.since[key] = time.Now()
	}
	return waits && !isOurs && time.Since(since) >= wantAfter
}

// released holds this store's claims on a key back for a moment, if somebody waits for it.
func (w *watcher) released(key string, wanted bool) {
	length := wayForOthers
	if !wanted {
		if !w.locks.waiters.IsWatched(key) {
			return
		}
		length = wayForOwn
	}
	promised := &way{wanted, time.Now().Add(length)}
	w.ways.Store(key, promised)
	time.AfterFunc(length, func() { w.ways.CompareAndDelete(key, promised) })
}

// giveWay takes only a small part of the claim's lease, which counts from before.
func (w *watcher) giveWay(ctx context.Context, keys []string, claim locking.Claim) {
	var pause time.Duration
	for _, key := range keys {
		if promised, ok := w.ways.Load(key); ok && (promised.(*way).forOthers || !claim.Queued) {
			pause = max(pause, time.Until(promised.(*way).until))
		}
	}
	if pause > 0 {
		select {
		case <-time.After(min(pause, claim.TTL/4)):
		case <-ctx.Done():
		}
	}
}
