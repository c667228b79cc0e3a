package main

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncgoredis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/redis"
)

const ttl = 10 * time.Second

var (
	errRefused       = errors.New("a fresh key was refused")
	compareAndDelete = goredis.NewScript(`if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0`)
)

func (b *bench) locks(server *redistest.Server, callers int) {
	contenders := append([]contender{b.ginonce(server.URL())}, b.peers(server.Addr)...)
	if callers > 1 {
		contenders = append(contenders, b.byHand(b.client(server.Addr), callers))
	}
	b.race(callers, func() {}, contenders...)
}

func (b *bench) locksWithReplica() {
	primary := redistest.Start(b, redistest.Stock)
	redistest.StartReplica(b, primary, primary.Addr, redistest.Stock)
	client := b.client(primary.Addr)
	for _, callers := range []int{crowd, 1} {
		b.race(callers, func() {}, b.ginonce(primary.URL()), plain(client), plainWithWait(client))
	}
}

func (b *bench) locksOnCluster() {
	cluster := redistest.StartCluster(b, false, redistest.Stock)
	for _, callers := range []int{crowd, 1} {
		b.race(callers, func() {}, append([]contender{b.ginonce(cluster.URL())}, b.peers(cluster.Servers[0].Addr, cluster.Servers[1].Addr)...)...)
	}
}

func (b *bench) locksWithDelay() {
	addr := b.delay(redistest.Start(b, redistest.Stock).Addr, time.Millisecond)
	for _, callers := range []int{crowd, 1} {
		b.race(callers, func() {}, append([]contender{b.ginonce("redis://" + addr)}, b.peers(addr)...)...)
	}
}

// client is go-redis at its defaults: for one server, or with several addresses for a Cluster.
func (b *bench) client(addrs ...string) goredis.UniversalClient {
	client := goredis.NewUniversalClient(&goredis.UniversalOptions{Addrs: addrs})
	b.Cleanup(func() { _ = client.Close() })
	return client
}

// loneCallerByClient shows the other ways to open a store, each beside the plain lock on such a client.
func (b *bench) loneCallerByClient() {
	server := redistest.Start(b, redistest.Stock)
	wrapped, err := redis.Wrap(context.Background(), b.client(server.Addr))
	b.Check(err)
	b.Cleanup(func() { _ = wrapped.Close() })
	b.race(1, func() {}, locking("ginonce, a wrapped client", wrapped), plain(b.client(server.Addr)))

	sentinel := redistest.StartSentinel(b)
	primary := b.client(sentinel.Servers[0].Addr)
	b.race(1, func() {}, locking("ginonce, Sentinel", b.open(sentinel.URL())), plain(primary), plainWithWait(primary))
}

func (b *bench) ginonce(url string) contender { return locking("ginonce", b.open(url)) }

func locking(name string, store *redis.Store) contender {
	return contender{name: name, work: func(ctx context.Context, key string) error {
		lease, err := lock.TryAcquire(ctx, store, key)
		if err != nil {
			return err
		}
		return lease.Release()
	}}
}

func (b *bench) peers(addrs ...string) []contender {
	mutexes, locks := redsync.New(redsyncgoredis.NewPool(b.client(addrs...))), redislock.New(b.client(addrs...))
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: addrs}, KeyMajority: 1, NoLoopTracking: true,
		TryNextAfter: time.Minute, // after a try that times out on a busy machine, it would wait for good
	})
	b.Check(err)
	b.Cleanup(locker.Close)
	return []contender{
		plain(b.client(addrs...)),
		{name: "redsync", work: func(ctx context.Context, key string) error {
			mutex := mutexes.NewMutex(key)
			if err := mutex.TryLockContext(ctx); err != nil {
				return err
			}
			return succeeded(mutex.UnlockContext(ctx))
		}},
		{name: "bsm/redislock", work: func(ctx context.Context, key string) error {
			held, err := locks.Obtain(ctx, key, ttl, nil)
			if err != nil {
				return err
			}
			return held.Release(ctx)
		}},
		{name: "rueidislock", work: func(ctx context.Context, key string) error {
			_, release, err := locker.WithContext(ctx, key)
			if err == nil {
				release()
			}
			return err
		}},
	}
}

func plain(client goredis.UniversalClient) contender {
	return contender{name: "plain lock", work: func(ctx context.Context, key string) error {
		token := rand.Text()
		if err := succeeded(client.SetNX(ctx, key, token, ttl).Result()); err != nil {
			return err
		}
		return succeeded(compareAndDelete.Run(ctx, client, []string{key}, token).Bool())
	}}
}

func plainWithWait(client goredis.UniversalClient) contender {
	return contender{name: "plain lock and WAIT", work: func(ctx context.Context, key string) error {
		token, pipe := rand.Text(), client.Pipeline()
		set, wait := pipe.SetNX(ctx, key, token, ttl), pipe.Do(ctx, "wait", 1, 5000)
		_, err := pipe.Exec(ctx)
		if err := succeeded(set.Val() && wait.Val() == int64(1), err); err != nil {
			return err
		}
		return succeeded(compareAndDelete.Run(ctx, client, []string{key}, token).Bool())
	}}
}

// byHand is the plain lock with no callers to serve: two goroutines pipeline the same commands.
func (b *bench) byHand(client goredis.UniversalClient, callers int) contender {
	b.Check(compareAndDelete.Load(context.Background(), client).Err())
	return contender{name: "hand-built pipelines", callers: 2, units: callers / 2, work: func(ctx context.Context, prefix string) error {
		claims, releases := client.Pipeline(), client.Pipeline()
		for i := range callers / 2 {
			key, token := prefix+"-"+strconv.Itoa(i), rand.Text()
			claims.SetNX(ctx, key, token, ttl)
			compareAndDelete.EvalSha(ctx, releases, []string{key}, token)
		}
		_, claimErr := claims.Exec(ctx)
		_, releaseErr := releases.Exec(ctx)
		return errors.Join(claimErr, releaseErr)
	}}
}

func succeeded(ok bool, err error) error {
	if err == nil && !ok {
		return errRefused
	}
	return err
}
