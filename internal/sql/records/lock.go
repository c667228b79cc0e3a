package records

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
	"github.com/ginonce/ginonce/internal/wait"
)

// A lock is a row of a table of its own, with an owner and a time at which it expires. Each statement on that table
// commits by itself, so a server that pauses holds no row. Calls of one kind wait in a line (lockline.go), and share
// their statements (lockbatch.go, locksql.go). So locks take a few connections at most, however many there are.

// locks is a locking.Backend.
type locks struct {
	store *Store
	q     lockStatements
	id    int64 // tells this store's rows from other stores'

	claims, swaps, releases, reads, fences lockLine

	watcher  lockWatcher
	queues   *wait.Queues
	renewals alarm.Clock
	used     atomic.Bool // since the last clean-up
}

func newLocks(s *Store) *locks {
	l := &locks{store: s, q: s.dialect.lockStatements(s.q), id: rand.Int64()}
	l.claims.send, l.swaps.send, l.releases.send, l.reads.send, l.fences.send = l.sendClaims, l.sendSwaps, l.sendReleases, l.sendReads, l.sendFences
	l.watcher = lockWatcher{locks: l, since: map[string]time.Time{}}
	l.queues = wait.NewQueues(l.watcher.watch)
	return l
}

// Locks returns the back end of the store's locks.
func (s *Store) Locks() locking.Backend { return s.locks }

func (l *locks) Reporter() *report.Reporter    { return l.store.Reporter }
func (l *locks) Renewals() *alarm.Clock        { return &l.renewals }
func (l *locks) Waiters() *wait.Queues         { return l.queues }
func (*locks) Key(name string) (string, error) { return name, nil }
func (*locks) Name(key string) string          { return key }

var errLockInTx = errors.New("SQLite has one writer, so a lock inside InTx would wait for its own transaction; " +
	"take it before the transaction, as by putting dedup before idempotency")

func (l *locks) Check(ctx context.Context) error {
	if s := l.store; s.server.singleWriter {
		if tx := QuerierOf(ctx).tx; tx != nil && tx.store.writer == s.writer {
			return errLockInTx
		}
	}
	return l.store.noLocks
}

func (l *locks) Claim(ctx context.Context, key string, claim locking.Claim) locking.Result {
	return l.ClaimAll(ctx, []string{key}, claim)[0]
}

func (l *locks) ClaimAll(ctx context.Context, keys []string, claim locking.Claim) []locking.Result {
	s := l.store
	mark, deadline := s.pending.Mark(), time.Now().Add(s.Timeout)
	results := l.claim(ctx, keys, claim)
	var again []string
	var places []int
	for i, result := range results {
		if !result.Done && result.Err == nil && s.pending.Unblock(ctx, pendingKey(keys[i]), result.Holder.Value, mark, deadline) {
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

func (l *locks) claim(ctx context.Context, keys []string, claim locking.Claim) []locking.Result {
	r := &lockRequest{keys: keys, from: claim.Redeems, to: claim.Owner, ttl: claim.TTL, takesFree: true}
	l.watcher.giveWay(ctx, keys, claim)
	return l.await(ctx, &l.claims, r, func(unheard bool) {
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

func (l *locks) Renew(keys []string, owner string, ttl time.Duration, done func(error)) {
	r := &lockRequest{keys: keys, from: owner, to: owner, ttl: ttl}
	l.submit(&l.swaps, r, func() {
		for _, result := range r.results {
			if result.Done {
				done(nil)
			} else {
				done(cmp.Or(result.Err, lease.ErrTaken))
			}
		}
	})
}

func (l *locks) Release(ctx context.Context, key, owner string, cooldown time.Duration) locking.Result {
	return l.ReleaseAll(ctx, []string{key}, owner, cooldown)[0]
}

func (l *locks) ReleaseAll(ctx context.Context, keys []string, owner string, cooldown time.Duration) []locking.Result {
	line, r := l.releasing(keys, owner, cooldown)
	return l.await(ctx, line, r, func(bool) {})
}

func (l *locks) releasing(keys []string, owner string, cooldown time.Duration) (*lockLine, *lockRequest) {
	if cooldown > 0 {
		return &l.swaps, &lockRequest{keys: keys, from: owner, to: locking.CooldownMarker + owner, ttl: cooldown}
	}
	return &l.releases, &lockRequest{keys: keys, from: owner}
}

func (l *locks) ReleaseLater(key, owner string, cooldown, patience time.Duration) {
	l.store.pending.Postpone(l.pendingRelease(key, owner, cooldown, patience))
}

func (l *locks) Undo(key, owner string) {
	l.store.pending.Undo(l.pendingRelease(key, owner, 0, pending.UndoPatience))
}

func (l *locks) pendingRelease(key, owner string, cooldown, patience time.Duration) pending.Write {
	return pending.Write{Key: pendingKey(key), Replaces: owner, Patience: patience, Send: func(_ bool, done func(error)) {
		line, r := l.releasing([]string{key}, owner, cooldown)
		l.submit(line, r, func() { done(r.results[0].Err) })
	}}
}

// pendingKey keeps a lock's writes apart from those of a record with the same name.
func pendingKey(key string) string { return string(rowID(key)) }

func (l *locks) read(ctx context.Context, keys []string) []locking.Result {
	return l.await(ctx, &l.reads, &lockRequest{keys: keys}, func(bool) {})
}

func (l *locks) Read(ctx context.Context, key string, _ int) (locking.Holder, bool, error) {
	result := l.read(ctx, []string{key})[0]
	return result.Holder, result.Done, result.Err
}

func (l *locks) Holds(ctx context.Context, keys []string, owner string) (bool, error) {
	for _, result := range l.read(ctx, keys) {
		if !result.Done || result.Holder.Value != owner {
			return false, result.Err
		}
	}
	return true, nil
}

func (l *locks) Fence(ctx context.Context) (int64, error) {
	r := &lockRequest{keys: []string{fenceRowID}}
	if err := l.await(ctx, &l.fences, r, func(bool) {})[0].Err; err != nil {
		return 0, err
	}
	return r.fence, nil
}

// cleanUp deletes the rows of cooldowns that are over, and of holders that have died.
func (l *locks) cleanUp() {
	if !l.used.Swap(false) {
		return
	}
	s := l.store
	s.renewPlans(suffixed(s.q.table, locksSuffix), l.q.outgrown, l.q.analyze)
	for more := true; more; {
		expired, err := call(s.life, s, terms{}, func(ctx context.Context, conn querier) (rows [][]any, err error) {
			var id string
			err = each(ctx, conn, l.q.expired, nil, func() { rows = append(rows, []any{[]byte(id)}) }, &id)
			return rows, err
		})
		if err == nil {
			_, _, err = l.exec(terms{access: writing}, l.q.purge, expired)
		}
		more = err == nil && len(expired) == lockBatch
	}
}
