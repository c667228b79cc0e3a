// Package simulation_test drives the real state machine from a seed, over a back end in memory and a fake clock.
//
//	go test ./internal/record/simulation -schedules 1000000 -timeout 1h
//	go test ./internal/record/simulation -mutate
package simulation_test

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/recordtest"
	"github.com/ginonce/ginonce/internal/report"
)

var (
	schedules = flag.Uint64("schedules", 3000, "how many to run")
	firstSeed = flag.Uint64("seed", 0, "of the first schedule")
)

const (
	key         = "checkout"
	moves       = 60
	maxAttempts = 3 // at a time
)

// world is one schedule. Only one of its goroutines runs at a time: each attempt stops
// before and after every effect and every write, until the seed lets it go on.
type world struct {
	t        *testing.T
	random   *rand.Rand
	memory   *recordtest.Memory
	operator once.Store
	attempts []*attempt
	faulty   bool
	trace    []string
	books
}

func TestSchedules(t *testing.T) {
	var takeovers, settled, refunds int
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), memory: recordtest.NewMemory(), faulty: true, books: newBooks()}
			w.operator = storeOn(w.memory)
			w.play()
			if t.Failed() {
				t.Logf("seed %d: %q", seed, w.trace)
			}
			takeovers, settled, refunds = takeovers+w.takeovers, settled+w.settled, refunds+w.effects["refund"]
		})
	}
	t.Logf("%d schedules: %d takeovers, %d decisions of an operator, %d refunds", *schedules, takeovers, settled, refunds)
	if least := int(*schedules / 50); min(takeovers, settled, refunds) < least {
		t.Error("the schedules reach too little")
	}
}

func storeOn(backend record.Backend) once.Store {
	reporter := report.New()
	reporter.Logger = slog.New(slog.DiscardHandler)
	return record.NewHandle(backend, reporter)
}

func (w *world) play() {
	for range moves {
		w.move()
	}
	w.faulty = false
	w.finishAll()
	for try := 0; !w.succeeded; try++ {
		if try == 6 {
			w.t.Error("retries do not finish the work")
			return
		}
		w.wait(lease.Default + time.Second)
		w.operate()
		w.start()
		w.finishAll()
	}
}

func (w *world) move() {
	switch n := w.random.IntN(20); {
	case len(w.attempts) == 0 && n < 15, n < 2 && len(w.attempts) < maxAttempts:
		w.start()
	case n == 2, n == 15:
		w.wait(time.Duration(w.random.Int64N(int64(2 * lease.Default))))
	case n == 3, len(w.attempts) == 0:
		w.operate()
	case n == 4:
		a := w.anyAttempt()
		w.note(a, "pauses")
		a.paused.Store(true)
		w.wait(lease.Default + time.Second)
		w.start()
	case n == 5 && w.chance(2):
		w.anyAttempt().crash()
	default:
		if a := w.anyAttempt(); !a.paused.Load() || w.chance(4) {
			a.paused.Store(false)
			a.goOn()
		}
	}
}

func (w *world) chance(oneIn int) bool { return w.faulty && w.random.IntN(oneIn) == 0 }

func (w *world) anyAttempt() *attempt { return w.attempts[w.random.IntN(len(w.attempts))] }

func (w *world) wait(d time.Duration) {
	time.Sleep(d) // of the fake clock
	synctest.Wait()
}

func (w *world) finishAll() {
	for len(w.attempts) > 0 {
		w.anyAttempt().goOn()
	}
}

func (w *world) note(a *attempt, what string) {
	w.trace = append(w.trace, fmt.Sprint(a.number, " ", what))
}

func (w *world) require(holds bool, rule string) {
	if !holds {
		w.t.Error(rule)
	}
}

// operate settles a step in doubt truthfully. As the manual asks, it forgets none that a paused server is at.
func (w *world) operate() {
	found, _ := once.Inspect(w.t.Context(), w.operator, key) // without a record there are no steps
	for _, step := range found.Steps {
		var err error
		switch {
		case step.State != once.InDoubt:
			continue
		case w.effects[step.Name] > 0:
			err = once.SettleStep(w.t.Context(), w.operator, key, step.Name, true)
		case slices.ContainsFunc(w.attempts, func(a *attempt) bool { return a.inside == step.Name }):
			continue
		default:
			err, w.mayStart[step.Name] = once.ForgetStep(w.t.Context(), w.operator, key, step.Name), true
		}
		w.require(err == nil || found.State == once.Running, "an operator cannot settle a step")
		w.trace, w.settled = append(w.trace, "operator "+step.Name), w.settled+1
	}
}
