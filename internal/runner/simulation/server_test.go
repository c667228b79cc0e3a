package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// server is a process with a worker, and its way to the store.
type server struct {
	record.Backend
	*fleet
	number int
	code   code
	store  once.Store
	job    *once.Job[string, string]
	pauses int

	stopWork               context.CancelFunc
	paused, stopping, dead atomic.Bool
}

func (f *fleet) boot(c code) *server {
	f.booted++
	s := &server{Backend: f.memory, fleet: f, number: f.booted, code: c}
	s.store, s.job = storeOn(s), f.define(s)
	var ctx context.Context
	ctx, s.stopWork = context.WithCancel(context.Background())
	s.note(fmt.Sprint("boots ", c))
	f.spawn(func() { f.require(once.Work(ctx, s.store, s.job) == nil, "a worker gives up") })
	return s
}

func (s *server) note(what string) { s.trace = append(s.trace, fmt.Sprint(s.number, " ", what)) }

func (s *server) pause() {
	s.note("pauses")
	s.pauses++
	s.paused.Store(true)
	s.wait([]time.Duration{lease.Default + 2*time.Second, 2 * time.Minute}[s.random.IntN(2)])
}

func (s *server) shutDown() {
	s.note("shuts down")
	s.stopping.Store(true)
	s.stopWork()
	s.wait(0)
}

// crash leaves its goroutines to run out. They reach nobody.
func (s *server) crash() {
	s.note("crashes")
	s.dead.Store(true)
	s.shutDown()
}

// stop waits for a turn, and reports whether the server has lived to see it.
func (s *server) stop(where string) bool {
	if !s.dead.Load() {
		s.park(&parked{server: s, where: where})
	}
	return !s.dead.Load()
}

// send may lose the request or the reply, and either may be late.
func (s *server) send(what string, apply func() error) error {
	if !s.stop("before "+what) || s.mishap(40) {
		return outage.ErrUnavailable
	}
	if slices.Contains(mayLandLate, what) && s.mishap(40) {
		late := &parked{server: s, where: "late " + what, inTransit: true, until: time.Now().Add(s.upTo(2 * record.OrphanGrace))}
		go func() {
			s.park(late)
			_ = s.land(apply)
			s.reached["calls that landed late"]++
		}()
		return outage.ErrUnavailable
	}
	err := s.land(apply)
	if !s.stop("after "+what) || s.mishap(40) {
		return outage.ErrUnavailable
	}
	return err
}

// mayLandLate has the writes that a back end does not fence once their caller has given up.
var mayLandLate = []string{"swap", "schedule", "put off", "post", "put messages off", "discard"}

func (f *fleet) land(apply func() error) error {
	f.countDeaths()
	err := apply()
	if f.observe(); !f.stored().HasOpenJob() { // the wakes so far have nothing left to do
		f.attempted = f.tick()
	}
	return err
}

func ask[T any](s *server, what string, apply func() (T, error)) (reply T, err error) {
	if err = s.send(what, func() (err error) { reply, err = apply(); return err }); err != nil {
		return *new(T), err
	}
	return reply, nil
}

func (s *server) Read(ctx context.Context, id string) (*record.Record, error) {
	return ask(s, "read", func() (*record.Record, error) { return s.memory.Read(ctx, id) })
}

func (s *server) Swap(ctx context.Context, id string, previous, next *record.Record) (bool, error) {
	return ask(s, "swap", func() (bool, error) { return s.memory.Swap(ctx, id, previous, next) })
}

func (s *server) Confirm(context.Context, string) error {
	return s.send("confirm", func() error { return nil })
}

func (s *server) ReadConfirmed(ctx context.Context, id string) (*record.Record, error) {
	return record.ReadOrNil(ctx, s, id)
}

func (s *server) Schedule(ctx context.Context, name, id string, wait time.Duration) (record.Due, error) {
	return ask(s, "schedule", func() (record.Due, error) { return s.memory.Schedule(ctx, name, id, wait) })
}

// SwapDue writes the entry and the record together, or else apart, as on Redis Cluster.
func (s *server) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	if s.writesTogether {
		due, err := ask(s, "swap", func() (record.Due, error) {
			due, _, err := s.memory.SwapDue(ctx, id, previous, next, wait)
			return due, err
		})
		return due, due.ID != "", err
	}
	if _, err := s.Schedule(ctx, key, id, wait); err != nil {
		return record.Due{}, false, err
	}
	if swapped, err := s.Swap(ctx, id, previous, next); !swapped {
		return record.Due{}, false, err
	}
	stored, _ := s.memory.Read(ctx, id)
	due, err := s.Schedule(ctx, key, id, wait)
	if previous == nil && stored != nil && stored.Owner == next.Owner && stored.State == next.State {
		due.Record = stored
	}
	return due, err == nil, err
}

func (s *server) Take(ctx context.Context, wants []record.Want) ([]record.Due, error) {
	return ask(s, "take", func() ([]record.Due, error) { return s.memory.Take(ctx, wants) })
}

func (s *server) Postpone(ctx context.Context, due record.Due, wait time.Duration) error {
	return s.send("put off", func() error { return s.memory.Postpone(ctx, due, wait) })
}

func (s *server) Remove(due record.Due) {
	_ = s.send("remove", func() error { s.memory.Remove(due); return nil })
}

func (s *server) Claim(ctx context.Context, id string, previous, next *record.Record) (_ record.Claim, found *record.Record, err error) {
	claim, err := ask(s, "claim", func() (claim record.Claim, err error) {
		if claim, found, err = s.memory.Claim(ctx, id, previous, next); claim != nil {
			s.attempted = s.tick()
		}
		return claim, err
	})
	switch {
	case err != nil: // a claim that landed unbeknown lapses
		return nil, nil, err
	case claim == nil:
		return nil, found, nil
	case previous != nil && previous.Lapsed():
		s.reached["takeovers"]++
	}
	return &serverClaim{server: s, claim: claim}, nil, nil
}

type serverClaim struct {
	server *server
	claim  record.Claim
	unsure bool // a commit's fate is unknown, so it must leave the record alone
}

func (c *serverClaim) Renew(length time.Duration, done func(error)) {
	switch s := c.server; {
	case s.dead.Load():
		go done(outage.ErrClosed)
	case s.paused.Load():
		go func() {
			s.stop("renewal")
			c.Renew(length, done)
		}()
	default:
		c.claim.Renew(length, done)
	}
}

func (c *serverClaim) Save(step record.Step) error {
	return c.server.send("save "+step.Name, func() error { return c.claim.Save(step) })
}

func (c *serverClaim) Replace(next *record.Record) (record.Claim, error) {
	if s := c.server; next.Job.TimedOut { // it takes no turn: the hung code might wait for the attempt's mutex, which stops the clock
		if s.paused.Load() || s.dead.Load() {
			return c, outage.ErrUnavailable
		}
		_, err := c.claim.Replace(next)
		return c, err
	}
	_, err := ask(c.server, "replace", func() (record.Claim, error) { return c.claim.Replace(next) })
	return c, err
}

// End goes on after it has returned if its first try fails, as a back end's does.
func (c *serverClaim) End(next *record.Record, over func(error)) {
	if c.unsure {
		over(outage.ErrUnavailable)
		return
	}
	s := c.server
	try := func() error {
		return s.send("end", func() (err error) {
			c.claim.End(next, func(endErr error) { err = endErr })
			return err
		})
	}
	isOver := func(err error) bool { return !errors.Is(err, outage.ErrUnavailable) || s.dead.Load() }
	if !s.mishap(8) {
		if err := try(); isOver(err) {
			over(err)
			return
		}
	}
	go func() {
		s.stop("late ending")
		err := try()
		for !isOver(err) {
			err = try()
		}
		s.reached["late endings"]++
		over(err)
	}()
}

func (s *server) Begin(_ context.Context, claim record.Claim, _ int) (record.Tx, error) {
	return &serverTx{serverClaim: claim.(*serverClaim)}, nil
}

// serverTx has its effect when it commits.
type serverTx struct {
	*serverClaim
	effect func()
}

func (*serverTx) Rollback() error { return nil }

func (t *serverTx) Commit(_ *record.Record, step *record.Step) error {
	committed := false
	err := t.server.send("commit "+step.Name, func() error {
		err := t.claim.Save(*step)
		if committed = err == nil; committed {
			t.effect()
		}
		return err
	})
	t.unsure = committed && err != nil
	return err
}
