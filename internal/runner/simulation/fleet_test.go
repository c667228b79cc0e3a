package simulation_test

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
	id      string
	define  func(*server) *once.Job[string, string]
	observe func() // follows every call to the store

	reliable       bool // its store and its servers never fail
	writesTogether bool // the store changes a record and its entry at once
	inRequest      bool
	shipIsFinal    bool   // that step has neither Undo nor NoUndo
	independent    string // the step whose undo is, if any
	maxCalls       int

	servers [2]*server
	booted  int
	reached map[string]int
	ledger
	timeline

	mu     sync.Mutex // the clock may wake several goroutines at once
	parked []*parked
}

type parked struct {
	server    *server
	where     string
	until     time.Time // it gets no turn before, unless its server is to stop
	inTransit bool      // it is a call that has left its server
	turn      chan struct{}
}

// mishap is chance for a failure of the store or of a server.
func (f *fleet) mishap(oneIn int) bool { return !f.reliable && f.chance(oneIn) }

func (f *fleet) play() {
	f.bootAll(f.anyCode)
	for range fleetMoves {
		f.move(f.callCheckout)
	}
	f.stopFaults()
	f.checkWakes()
	for try := 0; try < 12 && (try == 0 || f.stored().HasOpenJob()); try++ {
		f.mend(f.deploy.cures[try%len(f.deploy.cures)])
	}
	f.checkEnding()
	f.shutDown()
}

func (f *fleet) bootAll(with func() code) {
	for i := range f.servers {
		f.servers[i] = f.boot(with())
	}
}

// move has a server fail, a caller call, or a goroutine go on. call gets a number from 6 to 99, and reports whether it has used that.
func (f *fleet) move(call func(s *server, n int) bool) {
	at := f.random.IntN(len(f.servers))
	s := f.servers[at]
	switch n := f.random.IntN(100); {
	case f.reliable && n < 6:
		f.wait(f.upTo(lease.Default / 4))
	case n < 2:
		f.wait(time.Duration(f.random.Int64N(int64(2 * lease.Default))))
	case n < 4:
		s.pause()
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
	case len(f.repeats) > 0 && f.chance(4):
		s.repeat()
	case call(s, n):
	case !f.goOn():
		f.wait(time.Duration(f.random.Int64N(int64(lease.Default))))
	}
}

func (f *fleet) callCheckout(s *server, n int) bool {
	switch {
	case f.calls == 0, f.calls < f.maxCalls && n < 10:
		s.order([]string{"visa", "amex"}[f.random.IntN(2)])
	case n == 12, f.done && n < 30:
		s.cancel()
	case n == 18:
		s.overrule()
	case n == 19, n == 20:
		s.wake()
	case n > 12 && n < 18:
		s.operate()
	default:
		return false
	}
	return true
}

// stopFaults returns once every call has landed, and no code hangs.
func (f *fleet) stopFaults() {
	f.faulty = false
	for _, s := range f.servers {
		s.paused.Store(false)
	}
	f.runOut()
	for f.anyParked(func(p *parked) bool { return time.Until(p.until) > 0 }) {
		f.pass(lease.Default)
	}
	for len(f.repeats) > 0 {
		f.servers[0].repeat()
		f.runOut()
	}
}

// pass lets the time pass, and then has everybody do what they can.
func (f *fleet) pass(d time.Duration) {
	f.wait(d)
	f.runOut()
}

// mend leaves the job to workers with the given code, and to an operator. No client comes back.
func (f *fleet) mend(c code) {
	f.shutDown()
	f.wait(2 * record.JobRetention) // an open job outlasts any retention
	f.bootAll(func() code { return c })
	for range 2 {
		f.pass(longestBackOff)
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
	return !f.anyParked(func(p *parked) bool { return !p.polls() })
}

func (f *fleet) anyParked(is func(*parked) bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.parked, is)
}

func (p *parked) polls() bool { return strings.HasPrefix(p.where, "before take") }

func (p *parked) isReady(idle bool) bool {
	switch s := p.server; {
	case p.inTransit:
		return time.Until(p.until) <= 0
	case s.dead.Load():
		return true
	case s.paused.Load():
		return false
	default:
		return s.stopping.Load() || time.Until(p.until) <= 0 && (!idle || !p.polls())
	}
}

func (f *fleet) park(p *parked) {
	p.turn = make(chan struct{})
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
	ready := slices.DeleteFunc(slices.Clone(f.parked), func(p *parked) bool { return !p.isReady(idle) })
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
