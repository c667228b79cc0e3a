package simulation_test

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// Waits, wakes and time limits, which every schedule of a job has.

const (
	longWait  = 24 * time.Hour
	timeLimit = 20 * time.Second
	// givenUpAfter is the limit and its grace.
	givenUpAfter = 2 * timeLimit
)

// A job with steps has no limit between them. It would give up an attempt that is stopped in a write, and so holds its mutex.
var withTimeLimit, noTimeLimit = once.WithTimeout(timeLimit), once.WithTimeout(1000 * time.Hour)

// timeline orders events by ticks, since the clock stands still between most.
type timeline struct {
	ticks     int
	attempted int             // the latest claim, or call of the job's function
	woken     int             // the latest call or commit of a wake that has succeeded
	deaths    map[string]bool // the owners whose lease has lapsed
	asideTill time.Time       // the end of the latest wait after deaths
	repeats   []func(*server) // the wakes and decisions that have failed, and that their callers will send again
}

func (t *timeline) tick() int {
	t.ticks++
	return t.ticks
}

// await returns a RetryAfter, which is often so long that only a wake ends it.
func (s *server) await() error {
	s.reached["waits"]++
	if s.chance(2) {
		return once.RetryAfter(s.upTo(time.Minute), nil)
	}
	return once.RetryAfter(longWait, nil)
}

// mayHang may keep the job's code from going on until its attempt is given up, or only until its context has ended.
// It must be the first thing that the code does, so that the record is still the attempt's.
func (s *server) mayHang(ctx context.Context) {
	if !s.mishap(40) {
		return
	}
	hang, pauses, owner := timeLimit+s.upTo(4*timeLimit), s.pauses, s.stored().Owner
	if s.chance(2) {
		hang += givenUpAfter
	}
	end := time.Now().Add(hang)
	s.park(&parked{server: s, where: "after hanging", until: end})
	if s.dead.Load() || time.Now().Before(end) {
		return
	}
	s.require(ctx.Err() != nil, "a context outlasts its time limit")
	if found := s.stored(); hang > givenUpAfter+lease.Default && pauses == s.pauses {
		s.require(found.Owner != owner || !found.InProgress(), "code that hangs keeps its job")
		s.reached["attempts that were given up"]++
	}
}

// countDeaths comes before every call to the store, so no server sees a lapse that it has missed.
func (f *fleet) countDeaths() {
	found := f.stored()
	if found.Lapsed() {
		f.deaths[found.Owner] = true
		if found.HasOpenJob() && found.CurrentJob().Pause == record.SetAside {
			f.asideTill = time.Now().Add(found.DueIn())
		}
	}
	f.require(!found.HasOpenJob() || found.CurrentJob().Deaths <= len(f.deaths), "a death is counted twice")
}

// heard takes what a wake or a decision has returned. One that has failed may have changed the record and not the
// job's entry, so its caller sends it again.
func (f *fleet) heard(err error, again func(*server)) error {
	if record.IsStoreFailure(err) {
		f.repeats = append(f.repeats, again)
	}
	return err
}

func (s *server) repeat() {
	again := s.repeats[0]
	s.repeats = s.repeats[1:]
	s.reached["repeated calls"]++
	again(s)
}

func (s *server) wake() { s.wakeIn(s.chance(3)) }

func (s *server) wakeIn(inTx bool) {
	s.note("wakes")
	called, duringAttempt := s.tick(), s.stored().InProgress()
	wake := func(ctx context.Context) error { return once.Wake(ctx, s.store, s.id) }
	s.spawn(func() {
		switch {
		case inTx && s.transact(wake) == nil:
			s.woken = s.tick()
		case !inTx && s.heard(wake(context.Background()), func(s *server) { s.wakeIn(false) }) == nil:
			s.woken = max(s.woken, called)
		default:
			return
		}
		if s.reached["wakes"]++; duringAttempt {
			s.reached["wakes during an attempt"]++
		}
	})
}

// promptly is how long work may be left alone once the faults have stopped. Each failure of a call can have cost a lease.
func (f *fleet) promptly() time.Duration {
	if f.reliable {
		return 4 * runner.PollInterval
	}
	return 3 * lease.Default
}

// leftAside is the rest of the latest wait after deaths. That stands even if an owner who was taken for dead comes back,
// and returns the job untouched.
func (f *fleet) leftAside() time.Duration { return max(time.Until(f.asideTill), 0) }

// within reports whether a condition comes to hold in that time.
func (f *fleet) within(d time.Duration, holds func() bool) bool {
	for end := time.Now().Add(d); !holds() && time.Now().Before(end); {
		f.pass(d / 8)
	}
	return holds()
}

// checkWakes is for when the faults have stopped. A wake does not help a job that waits for an operator or is set aside.
func (f *fleet) checkWakes() {
	f.require(f.within(f.promptly()+f.leftAside(), func() bool {
		found := f.stored()
		if f.attempted >= f.woken || !found.HasOpenJob() || found.AwaitsOperator() {
			return true
		}
		pause := found.CurrentJob().Pause
		return !found.InProgress() && pause != record.BackingOff && pause != record.Awaiting
	}), "a wake is lost")
}

// playWakes is a short schedule of a job that does little but wait, so that few wakes hide the loss of another.
func playWakes(f *fleet) {
	f.reliable, f.observe = f.chance(3), func() {}
	f.define = func(s *server) *once.Job[string, string] { return once.Define(key, s.awaitBank, noTimeLimit) }
	f.bootAll(f.anyCode)
	for range 20 + f.random.IntN(100) {
		f.move(func(s *server, n int) bool {
			switch {
			case f.calls == 0, n == 6:
				s.order("visa")
			case n < 12:
				s.wake()
			default:
				return false
			}
			return true
		})
	}
	f.stopFaults()
	f.checkWakes()
	f.shutDown()
}

// awaitBank is a job whose bank never decides.
func (s *server) awaitBank(ctx context.Context, _ string) (string, error) {
	s.attempted = s.tick()
	return once.Step(ctx, "paid", func(ctx context.Context) (string, error) {
		if s.mayHang(ctx); !s.stop("after asking the bank") || s.chance(8) {
			return "", errHungUp
		}
		s.reached["waits"]++
		return "", once.RetryAfter(longWait, nil)
	}, once.ReadOnly(), withTimeLimit)
}
