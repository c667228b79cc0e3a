// Package locks keeps locks in Redis. A lock is a string at its key that holds a UUID and expires.
package locks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

// backend is only a pointer, so making one allocates nothing.
type backend struct{ store *engine.Store }

// New returns the locks of an engine.
func New(store *engine.Store) locking.Backend { return backend{store} }

func (b backend) Reporter() *report.Reporter { return b.store.Reporter }
func (b backend) Renewals() *alarm.Clock     { return b.store.Renewals() }
func (b backend) Waiters() *wait.Queues      { return b.store.Waiters() }
func (backend) Check(context.Context) error  { return nil }
func (b backend) Name(key string) string     { return strings.TrimPrefix(key, b.store.Key("")) }

func (b backend) Key(name string) (string, error) {
	if strings.HasPrefix(name, engine.RecordSpace) || strings.HasPrefix(name, engine.IndexSpace) || name == engine.FenceKey || name == engine.DueKey {
		return "", fmt.Errorf("the keys %s*, %s*, %s and %s are reserved", engine.RecordSpace, engine.IndexSpace, engine.FenceKey, engine.DueKey)
	}
	return b.store.Key(name), nil
}

func (b backend) Claim(ctx context.Context, key string, claim locking.Claim) locking.Result {
	return resultOf(b.store.Claim(ctx, claimCall(key, claim, ops.NeedOf(ctx)), func() engine.Call { return releaseCall(key, claim.Owner, 0) }))
}

func (b backend) ClaimAll(ctx context.Context, keys []string, claim locking.Claim) []locking.Result {
	need := ops.NeedOf(ctx)
	calls := appendCalls(make([]engine.Call, 0, fewCalls), keys, func(key string) engine.Call { return claimCall(key, claim, need) })
	return resultsOf(b.store.ClaimAll(ctx, calls, func(call engine.Call) engine.Call { return releaseCall(call.Key, claim.Owner, 0) }))
}

func (b backend) Renew(keys []string, owner string, ttl time.Duration, done func(error)) {
	for _, key := range keys {
		ops.Renew(b.store, key, owner, ttl, done)
	}
}

func (b backend) Release(ctx context.Context, key, owner string, cooldown time.Duration) locking.Result {
	return resultOf(b.store.Do(ctx, releaseCall(key, owner, cooldown)))
}

func (b backend) ReleaseAll(ctx context.Context, keys []string, owner string, cooldown time.Duration) []locking.Result {
	calls := appendCalls(make([]engine.Call, 0, fewCalls), keys, func(key string) engine.Call { return releaseCall(key, owner, cooldown) })
	return resultsOf(b.store.DoAll(ctx, calls))
}

func (b backend) ReleaseLater(key, owner string, cooldown, retryFor time.Duration) {
	b.store.Postpone(releaseCall(key, owner, cooldown), retryFor)
}

func (b backend) Undo(key, owner string) { b.store.Undo(releaseCall(key, owner, 0)) }

func (b backend) Read(ctx context.Context, key string, size int) (locking.Holder, bool, error) {
	current, err := b.store.Do(ctx, ops.Read(key, size))
	return holderOf(current), err == nil && ops.Found(current), err
}

func (b backend) Holds(ctx context.Context, keys []string, owner string) (bool, error) {
	reads := appendCalls(make([]engine.Call, 0, fewCalls), keys, func(key string) engine.Call {
		read := ops.Read(key, ops.Whole)
		read.Purpose = engine.Ending
		return read
	})
	for _, current := range b.store.DoAll(ctx, reads) {
		if current.Err != nil || current.Text != owner {
			return false, current.Err
		}
	}
	return true, nil
}

func (b backend) Fence(ctx context.Context) (int64, error) {
	drawn, err := b.store.Do(ctx, fenceCall(b.store))
	return drawn.Number, err
}

// fewCalls fit on the stack.
const fewCalls = 16

func appendCalls(calls []engine.Call, keys []string, call func(key string) engine.Call) []engine.Call {
	calls = slices.Grow(calls, len(keys))
	for _, key := range keys {
		calls = append(calls, call(key))
	}
	return calls
}

func holderOf(reply engine.Reply) locking.Holder {
	return locking.Holder{Value: reply.Text, Left: reply.TTL()}
}

func resultOf(reply engine.Reply, err error) locking.Result {
	return locking.Result{Done: reply.Wrote(), Resent: reply.Resent, Holder: holderOf(reply), Err: err}
}

func resultsOf(replies []engine.Result) []locking.Result {
	results := make([]locking.Result, len(replies))
	for i, reply := range replies {
		results[i] = resultOf(reply.Reply, reply.Err)
	}
	return results
}
