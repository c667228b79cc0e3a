package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// backlogRounds is less than -rounds, since each must start its jobs first.
const backlogRounds = 5

// backlog is jobs that were started while no worker ran.
type backlog struct {
	store   once.Store
	job     *once.Job[int, string]
	started int64
	ran     atomic.Int64
	enough  context.CancelFunc
}

func newBacklog(store once.Store) *backlog {
	l := &backlog{store: store}
	l.job = once.Define("backlog", func(ctx context.Context, _ int) (string, error) {
		result, err := once.Step(ctx, "run", noEffect, once.RerunOnFailure())
		if err == nil && l.ran.Add(1)%few == 0 {
			l.enough()
		}
		return result, err
	})
	return l
}

func (b *bench) backlogs() {
	b.onEachStore(func(name string, open func() once.Store) {
		short, long := newBacklog(open()), newBacklog(b.another(name))
		var ofShort, ofLong, ratios []float64
		var memory uint64
		for range backlogRounds {
			b.fill(short, few)
			b.fill(long, many)
			fromShort, _ := b.workOff(short)
			fromLong, used := b.workOff(long)
			ofShort, ofLong, ratios = append(ofShort, fromShort), append(ofLong, fromLong), append(ratios, fromLong/fromShort)
			memory = max(memory, used)
		}
		fmt.Printf("%s: %.0f jobs a second from a backlog of %d, and %.0f from one of %d (%.2f), in at most %d MB\n",
			name, quantile(ofShort, 0.5), few, quantile(ofLong, 0.5), many, quantile(ratios, 0.5), memory>>20)
	})
}

// servers start a server, and return a function that opens stores on it.
var servers = map[string]func(b *bench) func() once.Store{
	"Redis": func(b *bench) func() once.Store {
		server := redistest.Start(b)
		return func() once.Store { return b.open(server.URL()) }
	},
	"PostgreSQL": func(b *bench) func() once.Store {
		d := sqltest.StartPostgreSQL(b).NewDatabase(b)
		return func() once.Store {
			_, store := b.openSQL(d)
			return store
		}
	},
}

func (b *bench) onEachStore(measure func(name string, open func() once.Store)) {
	for name, start := range servers {
		measure(name, start(b))
		b.Close()
	}
}

// another returns a store on a server of its own.
func (b *bench) another(name string) once.Store { return servers[name](b)() }

// inCrowd shares out the numbers from 1 to n among callers.
func (b *bench) inCrowd(callers, n int, do func(n int)) {
	var all sync.WaitGroup
	var last atomic.Int64
	for range callers {
		all.Go(func() {
			for next := int(last.Add(1)); next <= n; next = int(last.Add(1)) {
				do(next)
			}
		})
	}
	all.Wait()
}

// drains has each side work off the same backlog on PostgreSQL, with several numbers of workers.
func (b *bench) drains() {
	const size = 2 * few
	ctx, d := context.Background(), sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, store := b.openSQL(d)
	var left sync.WaitGroup
	timed := func(work func(ctx context.Context)) float64 {
		left.Add(size)
		ctx, stop := context.WithCancel(ctx)
		go func() { left.Wait(); stop() }()
		began := time.Now()
		work(ctx)
		return size / time.Since(began).Seconds()
	}
	for round, workers := range []int{64, 250, 1000, 5000} {
		job := once.Define("drain", func(context.Context, int) (bool, error) { left.Done(); return true, nil }, once.WithWorkers(workers))
		b.inCrowd(crowd, size, func(n int) { b.Check(job.Start(ctx, store, fmt.Sprint(round, "-", n), n)) })
		stopProfile := b.startProfile(contender{name: "ginonce"})
		ours := timed(func(ctx context.Context) { b.Check(once.Work(ctx, store, job)) })
		stopProfile()

		client := b.riverClient(d, riverWorkers(workers, 5*time.Millisecond, func(riverArgs) { left.Done() }))
		jobs := make([]river.InsertManyParams, size)
		for n := range jobs {
			jobs[n] = river.InsertManyParams{Args: riverArgs{Key: fmt.Sprint(round, "-", n)}, InsertOpts: uniquely}
		}
		_, err := client.InsertMany(ctx, jobs)
		b.Check(err)
		theirs := timed(func(until context.Context) {
			b.Check(client.Start(ctx))
			<-until.Done()
			b.Check(client.Stop(ctx))
		})
		fmt.Printf("%d workers: ginonce %.0f jobs a second, River %.0f (%.2f)\n", workers, ours, theirs, ours/theirs)
	}
}

// fill starts jobs until size of them wait.
func (b *bench) fill(l *backlog, size int64) {
	first, last := l.started, l.ran.Load()+size
	b.inCrowd(crowd, int(last-first), func(n int) { b.Check(l.job.Start(context.Background(), l.store, fmt.Sprint(first+int64(n)), n)) })
	l.started = last
}

// workOff has workers with default options run the next few jobs.
func (b *bench) workOff(l *backlog) (rate float64, memory uint64) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	runtime.GC()
	l.enough = stop
	before, began := l.ran.Load(), time.Now()
	b.Check(once.Work(ctx, l.store, l.job))
	rate = float64(l.ran.Load()-before) / time.Since(began).Seconds()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return rate, stats.NextGC + stats.StackInuse
}
