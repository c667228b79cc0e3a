package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
)

// contender does one unit of work on a key that nobody has used.
type contender struct {
	name string
	work func(ctx context.Context, key string) error
	// A contender that batches by hand has callers of its own, each doing several units at a time.
	callers, units int
}

type lap struct{ rate, p50, p99 float64 }

var runs int

// race runs the contenders in turn, round after round, and prints their medians.
// A ratio is the median of the ratios within each round.
func (b *bench) race(callers int, reset func(), contenders ...contender) {
	laps := make([][]lap, len(contenders))
	for round := -1; round < b.rounds; round++ { // the first only warms up
		for turn := range contenders {
			i := (turn + round + 1) % len(contenders)
			reset()
			runtime.GC()
			if round < 0 {
				b.run(contenders[i], callers, b.span/4)
				continue
			}
			stop := b.startProfile(contenders[i])
			laps[i] = append(laps[i], b.run(contenders[i], callers, b.span))
			stop()
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%d caller(s)\tper second\tleast..most\tp50 ms\tp99 ms\t%s ÷ this\n", callers, contenders[0].name)
	for i, c := range contenders {
		var rates, p50s, p99s, ratios []float64
		for round, l := range laps[i] {
			rates, p50s, p99s = append(rates, l.rate), append(p50s, l.p50), append(p99s, l.p99)
			ratios = append(ratios, laps[0][round].rate/l.rate)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.0f..%.0f\t%.2f\t%.2f\t%.2f\n", c.name, quantile(rates, 0.5),
			slices.Min(rates), slices.Max(rates), quantile(p50s, 0.5), quantile(p99s, 0.5), quantile(ratios, 0.5))
	}
	b.Check(table.Flush())
}

func (b *bench) run(c contender, callers int, span time.Duration) lap {
	runs++
	if c.callers > 0 {
		callers = c.callers
	}
	var (
		wg   sync.WaitGroup
		over atomic.Bool
	)
	latencies := make([][]float64, callers)
	began := time.Now()
	time.AfterFunc(span, func() { over.Store(true) })
	for caller := range callers {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(context.Background()) // as a request's can be
			defer cancel()
			prefix := fmt.Sprintf("%d-%d-", runs, caller)
			for n := 0; !over.Load(); n++ {
				start := time.Now()
				if err := c.work(ctx, prefix+strconv.Itoa(n)); err != nil {
					b.Fatalf("%s: %v", c.name, err)
				}
				latencies[caller] = append(latencies[caller], milliseconds(time.Since(start)))
			}
		})
	}
	wg.Wait()
	took := time.Since(began)
	all := slices.Concat(latencies...)
	return lap{rate: float64(len(all)*max(c.units, 1)) / took.Seconds(), p50: quantile(all, 0.5), p99: quantile(all, 0.99)}
}

func (b *bench) startProfile(c contender) (stop func()) {
	if b.profile == "" || !strings.HasPrefix(c.name, "ginonce") {
		return func() {}
	}
	file, err := os.Create(b.profile)
	b.Check(err)
	b.Check(pprof.StartCPUProfile(file))
	return func() {
		pprof.StopCPUProfile()
		b.Check(file.Close())
	}
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
