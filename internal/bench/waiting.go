package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

const waiterVariable = "BENCH_WAITER_REDIS"

// beWaiter reads a number, has that many callers take turns on a key, and prints
// when the first got it.
func beWaiter(url string) {
	b := &bench{Program: redistest.NewProgram()}
	store := b.open(url)
	for callers := 0; ; {
		if _, err := fmt.Scanln(&callers); err != nil {
			return
		}
		var wg sync.WaitGroup
		first := sync.OnceValue(time.Now)
		for range callers {
			wg.Go(func() {
				lease, err := lock.Acquire(context.Background(), store, "k")
				first()
				b.Check(err)
				b.Check(lease.Release())
			})
		}
		wg.Wait()
		fmt.Println(first().UnixNano())
	}
}

func (b *bench) handOff() {
	ctx, server := context.Background(), redistest.Start(b, redistest.Stock)
	store, waiter := b.open(server.URL()), redistest.StartChild(b, waiterVariable+"="+server.URL())
	handOff := func(callers int, meanwhile func()) float64 {
		lease, err := lock.Acquire(ctx, store, "k")
		b.Check(err)
		waiter.Say(strconv.Itoa(callers))
		redistest.Await(b, "the other process waits", func() bool { return len(server.Client.PubSubChannels(ctx, "*:k").Val()) == 1 })
		meanwhile()
		released := time.Now()
		b.Check(lease.Release())
		acquired, err := strconv.ParseInt(waiter.Hear(), 10, 64)
		b.Check(err)
		return milliseconds(time.Unix(0, acquired).Sub(released))
	}
	times := make([]float64, 200)
	for i := range times {
		times[i] = handOff(1, func() { time.Sleep(5 * time.Millisecond) }) // until both processes are idle
	}
	fmt.Printf("hand-off to another process: median %.2f ms, p99 %.2f ms\n", quantile(times, 0.5), quantile(times, 0.99))

	handOff(1000, func() {
		const span = 5 * time.Second
		server.Do("config", "resetstat")
		time.Sleep(span)
		reads, err := strconv.ParseFloat(server.Info("stats", "total_reads_processed"), 64)
		b.Check(err)
		fmt.Printf("while 1,000 callers wait: %.1f round trips a second, from both processes\n", reads/span.Seconds())
	})
}

func (b *bench) manyHeld() {
	const locks, leases = 50_000, 3
	store := b.open(redistest.Start(b, redistest.Stock).URL())
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	heapBefore, goroutinesBefore := heap(), runtime.NumGoroutine()
	held := make([]*lock.Lease, locks)
	var wg sync.WaitGroup
	for caller := range crowd {
		wg.Go(func() {
			for i := caller; i < locks; i += crowd {
				lease, err := lock.TryAcquire(context.Background(), store, "order:"+strconv.Itoa(i))
				b.Check(err)
				held[i] = lease
				lease.Context()
			}
		})
	}
	wg.Wait()
	var goroutines []float64
	for end := time.Now().Add(leases * ttl); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		goroutines = append(goroutines, float64(runtime.NumGoroutine()-goroutinesBefore))
	}
	each, lost := (heap()-heapBefore)/locks, 0
	for _, lease := range held {
		if lease.Release() != nil {
			lost++
		}
	}
	fmt.Printf("%d locks held for %d leases: %d lost, %d bytes of heap each; goroutines in all: median %.0f, most %.0f\n",
		locks, leases, lost, each, quantile(goroutines, 0.5), slices.Max(goroutines))
}
