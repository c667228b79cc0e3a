package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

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
	started atomic.Int64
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
	for name, open := range map[string]func() once.Store{
		"Redis": func() once.Store { return b.open(redistest.Start(b).URL()) },
		"PostgreSQL": func() once.Store {
			_, store := b.openSQL(sqltest.StartPostgreSQL(b).NewDatabase(b))
			return store
		},
	} {
		short, long := newBacklog(open()), newBacklog(open())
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
		b.Close()
	}
}

// fill starts jobs until size of them wait.
func (b *bench) fill(l *backlog, size int64) {
	var callers sync.WaitGroup
	last := l.ran.Load() + size
	for range crowd {
		callers.Go(func() {
			for n := l.started.Add(1); n <= last; n = l.started.Add(1) {
				b.Check(l.job.Start(context.Background(), l.store, fmt.Sprint(n), int(n)))
			}
		})
	}
	callers.Wait()
	l.started.Store(last)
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
