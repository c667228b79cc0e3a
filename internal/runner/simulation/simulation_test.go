// Package simulation_test drives the real state machine from a seed, over a back end in memory and a fake clock.
//
//	go test ./internal/runner/simulation -schedules 1000000 -timeout 1h
//
// Every schedule has a provider that misbehaves in all the ways of provider_test.go, and code that panics.
//
// A schedule of steps has rival owners, lost and late replies, pauses, crashes and operators. Handlers ignore errors,
// or refuse or start over before their steps. Old and new code take turns across a deploy that renames, removes, adds
// or reorders steps. Each schedule checks that:
//
//   - no effect happens twice, and no step starts twice unless the application allowed it;
//   - no owner starts a step after it was taken over, and a lapse cancels exactly the steps that another could
//     repeat;
//   - no work goes on as if a step had had no effect, when it has had one;
//   - no work is rejected after an effect, and a retry that starts no step leaves a paused owner its record;
//   - retries finish the work once the faults have stopped and the deploy has the options that it needs.
//
// A schedule of a job has two servers with workers, the same faults and deploys, and shutdowns. Clients call Start,
// Do, or Run in a request whose answer may disagree with the job. Jobs abort, and operators cancel, retry, settle
// and forget them. A job's record and its entry among the due are written apart, as on Redis Cluster, and endings land
// late. Each schedule checks that:
//
//   - once the faults stop, workers and an operator end every accepted job, though no client retries;
//   - an aborted job leaves no effect standing that has an undo, and its undos run last first;
//   - no step or undo starts twice unless the application allowed it;
//   - no job is both done and undone, in the store or in what a caller is told.
//
// It has one job key at a time, and a store that loses nothing. It leaves out Start inside a transaction,
// and how soon a worker takes a job.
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
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

var (
	schedules = flag.Uint64("schedules", 3000, "how many to run")
	firstSeed = flag.Uint64("seed", 0, "of the first schedule")
)

const (
	key         = "checkout"
	moves       = 80
	maxAttempts = 3 // at a time
)

// schedule is what a seed decides, and a trace of it.
type schedule struct {
	t      *testing.T
	random *rand.Rand
	memory *recordtest.Memory
	deploy deploy
	faulty bool
	trace  []string
	bank   *provider
}

func (w *schedule) begin(t *testing.T, seed, stream uint64) {
	w.t, w.random, w.memory, w.faulty = t, rand.New(rand.NewPCG(seed, stream)), recordtest.NewMemory(), true
	w.bank = &provider{schedule: w, answers: map[string]answer{}, called: map[string]bool{}}
}

// world is one schedule of a request in steps. Only one of its goroutines runs at a time: each
// attempt stops before and after every effect and every write, until the seed lets it go on.
type world struct {
	schedule
	operator once.Store
	attempts []*attempt
	books
}

func TestSchedules(t *testing.T) {
	var takeovers, settled, refunds, stops, refusals int
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := &world{books: newBooks()}
			w.begin(t, seed, 0)
			w.operator, w.deploy = storeOn(w.memory), deploys[w.random.IntN(len(deploys))]
			w.play()
			if t.Failed() {
				t.Logf("seed %d, deploy %q: %q", seed, w.deploy.kind, w.trace)
			}
			takeovers, settled, refunds = takeovers+w.takeovers, settled+w.settled, refunds+w.effects["refund"]
			stops, refusals = stops+w.stops, refusals+w.refusals
		})
	}
	t.Logf("%d schedules: %d takeovers, %d decisions of an operator, %d refunds, %d runs stopped at a new step, %d refusals before the steps",
		*schedules, takeovers, settled, refunds, stops, refusals)
	if least := int(*schedules / 100); min(takeovers, settled, refunds, stops, refusals) < least {
		t.Error("the schedules reach too little")
	}
}

func storeOn(backend record.Backend) once.Store {
	reporter := report.New()
	reporter.Logger = slog.New(slog.DiscardHandler)
	return runner.NewHandle(backend, reporter, "")
}

func (w *world) play() {
	for range moves {
		w.move()
	}
	w.faulty = false
	w.finishAll()
	for try := 0; !w.ended; try++ {
		if try == 10 {
			w.t.Error("retries do not finish the work")
			return
		}
		w.wait(lease.Default + time.Second)
		w.operate()
		if w.deploy.removed != "" {
			_ = once.ForgetStep(w.t.Context(), w.operator, key, w.deploy.removed) // the record may lack it
		}
		w.start(w.deploy.cures[try%len(w.deploy.cures)])
		w.finishAll()
	}
}

func (w *world) move() {
	switch n := w.random.IntN(20); {
	case len(w.attempts) == 0 && n < 15, n < 2 && len(w.attempts) < maxAttempts:
		w.start(w.anyCode())
	case n == 2, n == 15:
		w.wait(time.Duration(w.random.Int64N(int64(2 * lease.Default))))
	case n == 16 && len(w.attempts) == 0:
		w.wait(keyMemory)
	case n == 3, len(w.attempts) == 0:
		w.operate()
	case n == 4:
		w.anyAttempt().pause()
		w.wait(lease.Default + time.Second)
		w.start(w.anyCode())
	case n == 5 && w.chance(2):
		w.anyAttempt().crash()
	default:
		if a := w.anyAttempt(); !a.paused.Load() || w.chance(4) {
			a.goOn()
		}
	}
}

func (w *schedule) chance(oneIn int) bool { return w.faulty && w.random.IntN(oneIn) == 0 }

// upTo returns a short time more often than a long one.
func (w *schedule) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit))) >> (3 * w.random.IntN(4))
}

func (w *schedule) anyCode() code { return []code{oldCode, w.deploy.code}[w.random.IntN(2)] }

func (w *world) anyAttempt() *attempt { return w.attempts[w.random.IntN(len(w.attempts))] }

func (w *schedule) wait(d time.Duration) {
	time.Sleep(d) // of the fake clock
	synctest.Wait()
	w.bank.landLateCalls()
}

func (w *world) finishAll() {
	for len(w.attempts) > 0 {
		w.anyAttempt().goOn()
	}
}

func (w *world) note(a *attempt, what string) {
	w.trace = append(w.trace, fmt.Sprint(a.number, " ", what))
}

func (w *schedule) require(holds bool, rule string) {
	if !holds && !slices.Contains(w.trace, "FAILS: "+rule) {
		w.trace = append(w.trace, "FAILS: "+rule)
		w.t.Error(rule)
	}
}

// operate settles a step in doubt truthfully. As the manual asks, it forgets none that a paused server is at.
func (w *world) operate() {
	found, _ := once.Inspect(w.t.Context(), w.operator, key) // without a record there are no steps
	for _, step := range found.Steps {
		var err error
		effect := effectOf(step.Name)
		switch {
		case step.State != once.InDoubt:
			continue
		case w.effects[effect] > 0:
			err = once.SettleStep(w.t.Context(), w.operator, key, step.Name, true)
		case slices.ContainsFunc(w.attempts, func(a *attempt) bool { return a.inside == effect }), w.bank.isOnItsWay(step.ProviderKey):
			continue
		default:
			err, w.mayStart[effect] = once.ForgetStep(w.t.Context(), w.operator, key, step.Name), true
		}
		w.require(err == nil || found.State == once.Running, "an operator cannot settle a step")
		w.trace, w.settled = append(w.trace, "operator "+step.Name), w.settled+1
	}
}
