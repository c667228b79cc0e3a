// Package locks keeps locks in a table of the application's database.
//
// A lock is a row with an owner and a time at which it expires. A claim inserts the row, a renewal swaps its expiry,
// and a release deletes it. Each of those commits by itself, so a server that pauses holds no row.
//
// Calls of one kind wait in a queue (queue.go), and share their statements (send.go). So locks take a few connections
// at most, however many there are. A write that may have landed unseen is undone through the store's pending writes.
// No message tells of a release in another process, so one goroutine polls for all who wait (watch.go).
package locks

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/worktx"
	"github.com/ginonce/ginonce/internal/wait"
)

// Locks is a locking.Backend.
type Locks struct {
	pool    *pool.Pool
	dialect dialect.Locks
	pending *pending.Queue
	unfit   error // why the database cannot keep locks, if it cannot
	id      int64 // tells this store's rows from other stores'

	claims, swaps, releases, reads, fences *queue

	watcher  watcher
	waiters  *wait.Queues
	renewals alarm.Clock
	used     atomic.Bool // since the last clean-up
}

// New returns a store's locks. Unless unfit is nil, Check returns it.
func New(p *pool.Pool, d dialect.Locks, writes *pending.Queue, unfit error) *Locks {
	l := &Locks{pool: p, dialect: d, pending: writes, unfit: unfit, id: rand.Int64()}
	l.claims, l.swaps, l.releases = l.newQueue(l.sendClaims), l.newQueue(l.sendSwaps), l.newQueue(l.sendReleases)
	l.reads, l.fences = l.newQueue(l.sendReads), l.newQueue(l.sendFences)
	l.watcher = watcher{locks: l, since: map[string]time.Time{}}
	l.waiters = wait.NewQueues(l.watcher.watch)
	return l
}

// Reporter implements locking.Backend.
func (l *Locks) Reporter() *report.Reporter { return l.pool.Reporter }

// Renewals implements locking.Backend.
func (l *Locks) Renewals() *alarm.Clock { return &l.renewals }

// Waiters implements locking.Backend.
func (l *Locks) Waiters() *wait.Queues { return l.waiters }

// Key implements locking.Backend.
func (*Locks) Key(name string) (string, error) { return name, nil }

// Name implements locking.Backend.
func (*Locks) Name(key string) string { return key }

var errLockInTx = errors.New("SQLite has one writer, so a lock inside InTx would wait for its own transaction; " +
	"take it before the transaction, as by putting dedup before idempotency")

// Check implements locking.Backend.
func (l *Locks) Check(ctx context.Context) error {
	if worktx.QuerierOf(ctx).BlocksWritesOf(l.pool) {
		return errLockInTx
	}
	return l.unfit
}

// Claim implements locking.Backend.
func (l *Locks) Claim(ctx context.Context, key string, claim locking.Claim) locking.Result {
	return l.ClaimAll(ctx, []string{key}, claim)[0]
}

// ClaimAll implements locking.Backend.
func (l *Locks) ClaimAll(ctx context.Context, keys []string, claim locking.Claim) []locking.Result {
	mark, deadline := l.pending.Mark(), time.Now().Add(l.pool.Timeout)
	results := l.claim(ctx, keys, claim)
	var again []string
	var places []int
	for i, result := range results {
		if !result.Done && result.Err == nil && l.pending.Unblock(ctx, pendingKey(keys[i]), result.Holder.Value, mark, deadline) {
			again, places = append(again, keys[i]), append(places, i)
		}
	}
	if again != nil {
		for i, result := range l.claim(ctx, again, claim) {
			results[places[i]] = result
		}
	}
	return results
}

func (l *Locks) claim(ctx context.Context, keys []string, claim locking.Claim) []locking.Result {
	r := &request{keys: keys, from: claim.Redeems, to: claim.Owner, ttl: claim.TTL, takesFree: true}
	l.watcher.giveWay(ctx, keys, claim)
	return l.await(ctx, l.claims, r, func(unheard bool) {
		for i, result := range r.results {
			switch {
			case result.Done && !unheard:
			case result.Resent:
				l.Undo(keys[i], claim.Owner)
			case result.Done:
				l.ReleaseLater(keys[i], claim.Owner, 0, claim.TTL)
			}
		}
	})
}

// Renew implements locking.Backend.
func (l *Locks) Renew(keys []string, owner string, ttl time.Duration, done func(error)) {
	r := &request{keys: keys, from: owner, to: owner, ttl: ttl}
	l.submit(l.swaps, r, func() {
		for _, result := range r.results {
			if result.Done {
				done(nil)
			} else {
				done(cmp.Or(result.Err, lease.ErrTaken))
			}
		}
	})
}

// Release implements locking.Backend.
func (l *Locks) Release(ctx context.Context, key, owner string, cooldown time.Duration) locking.Result {
	return l.ReleaseAll(ctx, []string{key}, owner, cooldown)[0]
}

// ReleaseAll implements locking.Backend.
func (l *Locks) ReleaseAll(ctx context.Context, keys []string, owner string, cooldown time.Duration) []locking.Result {
	q, r := l.releasing(keys, owner, cooldown)
	return l.await(ctx, q, r, func(bool) {})
}

func (l *Locks) releasing(keys []string, owner string, cooldown time.Duration) (*queue, *request) {
	if cooldown > 0 {
		return l.swaps, &request{keys: keys, from: owner, to: locking.CooldownMarker + owner, ttl: cooldown}
	}
	return l.releases, &request{keys: keys, from: owner}
}

// ReleaseLater implements locking.Backend.
func (l *Locks) ReleaseLater(key, owner string, cooldown, retryFor time.Duration) {
	l.pending.Postpone(l.pendingRelease(key, owner, cooldown, retryFor))
}

// Undo implements locking.Backend.
func (l *Locks) Undo(key, owner string) {
	l.pending.Undo(l.pendingRelease(key, owner, 0, pending.UndoRetryFor))
}

func (l *Locks) pendingRelease(key, owner string, cooldown, retryFor time.Duration) pending.Write {
	return pending.Write{Key: pendingKey(key), Replaces: owner, RetryFor: retryFor, Send: func(_ bool, done func(error)) {
		q, r := l.releasing([]string{key}, owner, cooldown)
		l.submit(q, r, func() { done(r.results[0].Err) })
	}}
}

// pendingKey keeps a lock's writes apart from those of a record with the same name.
func pendingKey(key string) string { return string(dialect.ID(key)) }

func (l *Locks) read(ctx context.Context, keys []string) []locking.Result {
	return l.await(ctx, l.reads, &request{keys: keys}, func(bool) {})
}

// Read implements locking.Backend.
func (l *Locks) Read(ctx context.Context, key string, _ int) (locking.Holder, bool, error) {
	result := l.read(ctx, []string{key})[0]
	return result.Holder, result.Done, result.Err
}

// Holds implements locking.Backend.
func (l *Locks) Holds(ctx context.Context, keys []string, owner string) (bool, error) {
	for _, result := range l.read(ctx, keys) {
		if !result.Done || result.Holder.Value != owner {
			return false, result.Err
		}
	}
	return true, nil
}

// Fence implements locking.Backend.
func (l *Locks) Fence(ctx context.Context) (int64, error) {
	r := &request{keys: []string{"any"}}
	if err := l.await(ctx, l.fences, r, func(bool) {})[0].Err; err != nil {
		return 0, err
	}
	return r.fence, nil
}

// CleanUp deletes the rows of cooldowns that are over, and of holders that have died.
// It does nothing, and reports false, unless locks were used since the last time.
func (l *Locks) CleanUp() (used bool) {
	if !l.used.Swap(false) {
		return false
	}
	db := l.pool.Admitted(l.pool.Life())
	_ = l.dialect.AnalyzeLocks(db) // the next clean-up tries again
	for more := true; more; {
		expired, err := l.dialect.ExpiredLocks(db)
		more = err == nil && l.dialect.PurgeLocks(db, expired) == nil && len(expired) == dialect.LockSetSize
	}
	return true
}
