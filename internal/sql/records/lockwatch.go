package records

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// No message tells of a release in another process. So one goroutine looks at the keys that callers wait for,
// with one statement at a time, however many they are.
//
// A store that releases a key wakes its own waiters first, and so would keep a busy key for good. So a store that
// has waited long marks the row as wanted, and the store that releases such a row gives way for a moment.
const (
	watchInterval = 40 * time.Millisecond
	wantAfter     = 200 * time.Millisecond
	wayTime       = 100 * time.Millisecond // outlasts watchInterval and a claim
)

type lockWatcher struct {
	locks *locks
	ways  sync.Map // of the keys on which it gives way, a channel that is closed when that ends

	mu      sync.Mutex
	since   map[string]time.Time // when each key was first waited for, or last seen as this store's
	running bool
}

// watch is what wait.NewQueues takes.
func (w *lockWatcher) watch(key string) (stop func()) {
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
func (w *lockWatcher) run() {
	var keys []string
	for w.locks.store.sleep(watchInterval) {
		if len(keys) == 0 {
			if keys = w.keys(); keys == nil {
				return
			}
		}
		size := min(len(keys), lockBatch)
		w.look(keys[:size])
		keys = keys[size:]
	}
}

func (w *lockWatcher) keys() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = len(w.since) > 0
	return slices.Collect(maps.Keys(w.since))
}

// look leaves a failure to the waiters, who also ask for themselves.
func (w *lockWatcher) look(keys []string) {
	l := w.locks
	ids := make([][]any, len(keys))
	for i, key := range keys {
		ids[i] = []any{rowID(key)}
	}
	rows, _, err := l.query(terms{refuseAt: l.store.refusalTime()}, l.q.look, ids)
	if err != nil {
		return
	}
	var wanted [][]any
	for _, key := range keys {
		id := rowID(key)
		switch row := rows[string(id)]; {
		case !row.isLive():
			l.queues.Wake(key)
		case w.hasWaitedLong(key, row.store == l.id) && !row.wanted:
			wanted = append(wanted, []any{id})
		}
	}
	_, _, _ = l.exec(terms{access: writing, refuseAt: l.store.refusalTime()}, l.q.want, wanted)
}

func (w *lockWatcher) hasWaitedLong(key string, isOurs bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	since, waits := w.since[key]
	if waits && isOurs {
		w.since[key] = time.Now()
	}
	return waits && !isOurs && time.Since(since) >= wantAfter
}

// promiseWay holds this store's claims on a key back for a moment.
func (w *lockWatcher) promiseWay(key string) {
	over := make(chan struct{})
	w.ways.Store(key, over)
	time.AfterFunc(wayTime, func() {
		w.ways.CompareAndDelete(key, over)
		close(over)
	})
}

func (w *lockWatcher) giveWay(ctx context.Context, keys []string) {
	for _, key := range keys {
		if over, promised := w.ways.Load(key); promised {
			select {
			case <-over.(chan struct{}):
			case <-ctx.Done():
			}
		}
	}
}
