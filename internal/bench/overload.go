package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

// An open load goes on arriving however slow the answers are. Its first third only fills the queues.
const openSpan = 9 * time.Second

var quiet = slog.New(slog.DiscardHandler)

// job tells when its work starts.
type job func(ctx context.Context, key string, started func()) error

func inThreeSteps(store once.Store, first func(context.Context, string) error, opts ...once.Option) job {
	return func(ctx context.Context, key string, started func()) error {
		_, err := once.Do(ctx, store, key, func(ctx context.Context) (string, error) {
			started()
			_, _ = once.Step(ctx, "order", func(ctx context.Context) (string, error) { return key, first(ctx, key) }, opts...)
			_, _ = once.Step(ctx, "charge", noEffect)
			return once.Step(ctx, "email", noEffect)
		}, once.InSteps())
		return err
	}
}

// asJob has no workers, so a job that is stored and not run at once counts as refused.
func asJob(store once.Store, first func(context.Context, string) error, opts ...once.Option) job {
	var starts sync.Map
	checkout := once.Define("checkout", func(ctx context.Context, key string) (string, error) {
		started, _ := starts.Load(key)
		started.(func())()
		return threeSteps(ctx, key, first, opts...)
	})
	return func(ctx context.Context, key string, started func()) error {
		starts.Store(key, started)
		defer starts.Delete(key)
		_, err := checkout.Do(ctx, store, key, key)
		return err
	}
}

func (b *bench) overloadOfJobs() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, onSQL := b.openPool(d, 10, sqlstore.WithLogger(quiet))
	b.overload("a job of three steps, PostgreSQL", onSQL, sqlCrowd, asJob(onSQL, inserting(d), once.InTx()))
	onRedis := b.openQuietly(redistest.Start(b).Addr)
	b.overload("a job of three steps, Redis", onRedis, crowd, asJob(onRedis, func(context.Context, string) error { return nil }))
}

func (b *bench) openQuietly(addr string) *redis.Store {
	store, err := redis.Open(context.Background(), "redis://"+addr, redis.WithLogger(quiet))
	b.Check(err)
	b.Cleanup(func() { _ = store.Close() })
	return store
}

func (b *bench) overloadOnPostgreSQL() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, store := b.openPool(d, 10, sqlstore.WithLogger(quiet))
	for _, take := range []time.Duration{0, 20 * time.Millisecond} {
		work := func(ctx context.Context, key string) error {
			time.Sleep(take)
			return inserting(d)(ctx, key)
		}
		b.overload(fmt.Sprint("InTx, work of ", take), store, sqlCrowd, func(ctx context.Context, key string, started func()) error {
			_, err := once.Do(ctx, store, key, func(ctx context.Context) (bool, error) { started(); return true, work(ctx, key) }, once.InTx())
			return err
		})
		b.overload(fmt.Sprint("three steps, work of ", take), store, sqlCrowd, inThreeSteps(store, work, once.InTx()))
	}
}

func (b *bench) overloadOnRedis() {
	store := b.openQuietly(b.delay(redistest.Start(b).Addr, 100*time.Millisecond))
	b.overload("three steps, 100 ms away", store, 1800, inThreeSteps(store, func(context.Context, string) error { return nil }))
}

// overload takes the capacity from callers who wait for their answers, and then offers more than that.
func (b *bench) overload(name string, store once.Store, callers int, run job) {
	var ended atomic.Int64
	time.AfterFunc(openSpan/3, func() { ended.Store(0) })
	stop, capacity := time.Now().Add(openSpan/3*2), make(chan float64, 1)
	time.AfterFunc(time.Until(stop), func() { capacity <- float64(ended.Load()) / (openSpan / 3).Seconds() })
	b.run(contender{work: func(ctx context.Context, key string) error {
		if run(ctx, key, func() {}) == nil {
			ended.Add(1)
		}
		return nil
	}}, callers, time.Until(stop))
	rate := <-capacity

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s: capacity %.0f a second\tended ÷ capacity\trefused\tp99 ms to refuse\tbroke off\tunfinished\tmost MB\n", name, rate)
	for _, times := range []float64{1.5, 3} {
		r := offer(rate*times, run)
		unfinished, err := once.ListInDoubt(context.Background(), store)
		b.Check(err)
		fmt.Fprintf(table, "offered %.1f times that\t%.2f\t%d\t%.0f\t%d\t%d\t%d\n", times, r.rate/rate,
			len(r.refusals), quantile(append(slices.Clip(r.refusals), 0), 0.99), r.brokeOff, len(unfinished), r.memory>>20)
	}
	b.Check(table.Flush())
}

type offered struct {
	rate     float64
	refusals []float64 // how long each took
	brokeOff int
	memory   uint64
}

func offer(rate float64, run job) (r offered) {
	runs++
	var (
		mu      sync.Mutex
		running sync.WaitGroup
		stats   runtime.MemStats
	)
	began, prefix := time.Now(), fmt.Sprint(runs, "-open-")
	for sent, sampled := 0, began; time.Since(began) < openSpan; time.Sleep(time.Millisecond) {
		for ; float64(sent) < rate*time.Since(began).Seconds(); sent++ {
			key, arrived := fmt.Sprint(prefix, sent), time.Now()
			running.Go(func() {
				started := false
				err := run(context.Background(), key, func() { started = true })
				mu.Lock()
				defer mu.Unlock()
				switch at := time.Since(began); {
				case err != nil && started:
					r.brokeOff++
				case err != nil:
					r.refusals = append(r.refusals, milliseconds(time.Since(arrived)))
				case at > openSpan/3 && at <= openSpan:
					r.rate += 1 / (openSpan / 3 * 2).Seconds()
				}
			})
		}
		if time.Since(sampled) > time.Second {
			runtime.ReadMemStats(&stats)
			r.memory, sampled = max(r.memory, stats.HeapInuse+stats.StackInuse), time.Now()
		}
	}
	running.Wait()
	return r
}
