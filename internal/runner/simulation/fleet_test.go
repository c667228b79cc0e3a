package simulation_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

const (
	fleetMoves     = 160
	longestBackOff = 10 * time.Minute
)

// fleet is one schedule of a job. Each goroutine of its servers stops before and after
// every effect and every call to the store, until the seed lets it go on.
type fleet struct {
	schedule
	id          string
	inRequest   bool
	shipIsFinal bool // that step has neither Undo nor NoUndo
	maxCalls    int
	servers     [2]*server
	booted      int
	reached     map[string]int
	ledger

	mu     sync.Mutex // the clock may wake several goroutines at once
	parked []*parked
}

type parked struct {
	server *server
	where  string
	turn   chan struct{}
}

func (f *fleet) play() {
	for i := range f.servers {
		f.servers[i] = f.boot(f.anyCode())
	}
	for range fleetMoves {
		f.move()
	}
	f.faulty = false
	for try := 0; try < 12 && (try == 0 || f.stored().HasOpenJob()); try++ {
		f.mend(f.deploy.cures[try%len(f.deploy.cures)])
	}
	f.checkEnding()
	f.shutDown()
}

func (f *fleet) move() {
	at := f.random.IntN(len(f.servers))
	s := f.servers[at]
	switch n := f.random.IntN(100); {
	case n < 2:
		f.wait(time.Duration(f.random.Int64N(int64(2 * lease.Default))))
	case n < 4:
		s.note("pauses")
		s.paused.Store(true)
		f.wait([]time.Duration{lease.Default + 2*time.Second, 2 * time.Minute}[f.random.IntN(2)])
	case n < 5:
		s.crash()
		f.servers[at] = f.boot(f.anyCode())
	case n < 6:
		s.paused.Store(false)
		s.shutDown()
		f.servers[at] = f.boot(f.anyCode())
	case s.paused.Load() && n < 12:
		s.paused.Store(false)
	case s.paused.Load():
		f.goOn()
	case f.calls == 0, f.calls < f.maxCalls && n < 10:
		s.order([]string{"visa", "amex"}[f.random.IntN(2)])
	case n == 12, f.done && n < 30:
		s.cancel()
	case n == 18:
		s.overrule()
	case n > 12 && n < 18:
		s.operate()
	case !f.goOn():
		f.wait(time.Duration(f.random.Int64N(int64(lease.Default))))
	}
}

// mend leaves the job to workers with the given code, and to an operator. No client comes back.
func (f *fleet) mend(c code) {
	f.shutDown()
	f.wait(2 * record.JobRetention) // an open job outlasts any retention
	for i := range f.servers {
		f.servers[i] = f.boot(c)
	}
	for range 2 {
		f.wait(longestBackOff)
		f.runOut()
	}
	f.servers[0].operate()
	f.runOut()
	if removed := f.deploy.removed; removed != "" && (f.accepted[f.card] || f.inRequest) {
		for _, name := range []string{removed, record.UndoPrefix + removed} {
			_ = once.ForgetStep(f.t.Context(), storeOn(f.memory), f.id, name) // the record may lack it
		}
	}
}

func (f *fleet) checkEnding() {
	for card := range f.accepted {
		f.require(!f.stored().HasOpenJob() || card != f.card, "workers do not finish the job")
		f.require(f.inRequest || f.aborted[card] || f.done && card == f.card, "an accepted job is lost")
	}
	f.require(!f.inRequest || !f.stored().HasOpenJob(), "workers do not finish the job")
	if f.refusals == f.calls {
		f.require(!f.done, "a job is done, though every request was refused")
	}
	if f.done {
		f.reached["done"]++
	}
	if len(f.accepted) > 1 {
		f.reached["second inputs"]++
	}
}

func (f *fleet) shutDown() {
	for _, s := range f.servers {
		s.paused.Store(false)
		s.shutDown()
	}
	f.runOut()
}

func (f *fleet) runOut() {
	for turns := 0; f.goOn(); turns++ {
		if turns == 10_000 {
			f.t.Fatal("the servers never come to rest")
		}
	}
}

func (f *fleet) spawn(run func()) {
	go func() {
		defer surviveBug()
		run()
	}()
	synctest.Wait()
}

// isQuiet reports whether nobody but idle workers could still say something of the job.
func (f *fleet) isQuiet() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !slices.ContainsFunc(f.parked, func(p *parked) bool { return p.where != "before take" })
}

func (f *fleet) park(s *server, where string) {
	p := &parked{s, where, make(chan struct{})}
	f.mu.Lock()
	f.parked = append(f.parked, p)
	f.mu.Unlock()
	<-p.turn
}

// goOn gives one goroutine a turn, if any can use it. A poll is held until something is due, so that idle time costs nothing.
func (f *fleet) goOn() bool {
	next := f.choose()
	if next == nil {
		return false
	}
	next.server.note(next.where)
	close(next.turn)
	synctest.Wait()
	return true
}

func (f *fleet) choose() *parked {
	f.mu.Lock()
	defer f.mu.Unlock()
	backlogs, _ := f.memory.Backlogs(context.Background()) // memory does not fail
	idle := len(backlogs) == 0 || backlogs[0].Count == 0
	ready := slices.DeleteFunc(slices.Clone(f.parked), func(p *parked) bool {
		s := p.server
		return !s.dead.Load() && (s.paused.Load() || idle && p.where == "before take" && !s.stopping.Load())
	})
	if len(ready) == 0 {
		return nil
	}
	slices.SortStableFunc(ready, func(a, b *parked) int {
		return cmp.Or(cmp.Compare(a.server.number, b.server.number), cmp.Compare(a.where, b.where))
	})
	next := ready[f.random.IntN(len(ready))]
	f.parked = slices.DeleteFunc(f.parked, func(p *parked) bool { return p == next })
	return next
}
