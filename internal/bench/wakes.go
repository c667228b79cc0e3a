package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// wakes times from Wake until the job's function is called. A second store shares nothing with the workers' but the
// server, as in another process.
func (b *bench) wakes() {
	b.onEachStore(func(name string, open func() once.Store) {
		ctx, store, began := context.Background(), open(), make(chan time.Time)
		job := once.Define("payment", func(context.Context, int) (bool, error) {
			began <- time.Now()
			return false, once.RetryAfter(time.Hour, nil)
		})
		b.work(store, job)
		b.Check(job.Start(ctx, store, "k", 1))
		<-began
		for i, waker := range []once.Store{store, open()} {
			times := make([]float64, 3*b.rounds)
			for n := range times {
				redistest.Await(b, "the job waits", func() bool {
					found, _ := once.Inspect(ctx, store, job.RecordID("k"))
					return found.State == once.Waiting
				})
				time.Sleep(rand.N(b.span)) // or every wake would come just after a poll
				woken := time.Now()
				b.Check(once.Wake(ctx, waker, job.RecordID("k")))
				times[n] = milliseconds((<-began).Sub(woken))
			}
			fmt.Printf("%s, woken through %s store: median %.1f ms, most %.1f ms\n", name, []string{"the workers'", "another"}[i], quantile(times, 0.5), quantile(times, 0.999))
		}
	})
}

// amongWaiting has workers drain a few jobs, beside none that wait and beside a million of the same name.
func (b *bench) amongWaiting() {
	b.onEachStore(func(name string, open func() once.Store) {
		alone, among := newBacklog(open()), newBacklog(b.another(name))
		b.inCrowd(crowd, many, func(n int) {
			b.Check(among.job.Start(context.Background(), among.store, fmt.Sprint("later-", n), n, once.WithDelay(24*time.Hour)))
		})
		var ratios []float64
		var memory [2]uint64
		sides := []*backlog{alone, among}
		for round := range b.rounds {
			var rates [2]float64
			for _, i := range []int{round % 2, 1 - round%2} { // a side pays for what the one before it has left to write
				b.fill(sides[i], few)
				rates[i], memory[i] = b.workOff(sides[i])
			}
			ratios = append(ratios, rates[1]/rates[0])
		}
		fmt.Printf("%s: beside %d waiting jobs, workers have %.2f of their rate, in %d MB instead of %d; %d goroutines are left\n",
			name, many, quantile(ratios, 0.5), memory[1]>>20, memory[0]>>20, runtime.NumGoroutine())
	})
}
