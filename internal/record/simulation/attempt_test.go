package simulation_test

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// attempt is one call of once.Do in a process of its own, and that process's way to the store.
type attempt struct {
	record.Backend
	*world
	number int
	sloppy bool // its handler ignores errors

	turn         chan struct{}
	paused, dead atomic.Bool
	claim        record.Claim
	owner        string
	inside       string // the step whose function it is in
	unsure       bool   // a commit's fate is unknown, so it must leave the record alone
}

func (w *world) start() {
	a := &attempt{Backend: w.memory, world: w, number: len(w.trace), sloppy: !w.chance(2), turn: make(chan struct{})}
	w.attempts = append(w.attempts, a)
	w.note(a, "starts")
	go func() {
		defer func() { w.attempts = slices.DeleteFunc(w.attempts, func(other *attempt) bool { return other == a }) }()
		if _, err := once.Do(context.Background(), storeOn(a), key, a.checkOut, once.InSteps()); err == nil {
			a.checkSuccess()
		}
	}()
	synctest.Wait()
}

// stop waits for the attempt's next turn.
func (a *attempt) stop(where string) {
	if a.dead.Load() { // it is running its deferred calls, which reach nobody
		return
	}
	<-a.turn
	if a.dead.Load() {
		runtime.Goexit()
	}
	a.note(a, where)
}

func (a *attempt) goOn() {
	a.turn <- struct{}{}
	synctest.Wait()
}

func (a *attempt) crash() {
	a.note(a, "crashes")
	a.dead.Store(true)
	a.goOn()
}

// write may lose the request or the reply, and either may be late.
func (a *attempt) write(what string, apply func() error) error {
	a.stop("before " + what)
	if a.dead.Load() || a.chance(25) {
		return outage.ErrUnavailable
	}
	err := apply()
	a.stop("after " + what)
	if a.chance(25) {
		a.unsure = what == "commit"
		return outage.ErrUnavailable
	}
	return err
}

func (a *attempt) Claim(ctx context.Context, id string, previous, next *record.Record) (_ record.Claim, found *record.Record, err error) {
	a.owner = next.Owner
	err = a.write("claim", func() (err error) {
		a.claim, found, err = a.Backend.Claim(ctx, id, previous, next)
		return err
	})
	if err != nil || a.claim == nil { // a claim that landed unbeknown lapses
		return nil, found, err
	}
	if previous != nil && previous.Lapsed() {
		a.takeovers++
	}
	return a, nil, nil
}

func (a *attempt) Renew(length time.Duration, done func(error)) {
	if a.paused.Load() || a.dead.Load() {
		go done(outage.ErrClosed) // it has lost its lease by the time that it wakes
		return
	}
	a.claim.Renew(length, done)
}

func (a *attempt) Save(step record.Step) error {
	return a.write("save", func() error { return a.claim.Save(step) })
}

func (a *attempt) End(next *record.Record, over func(error)) {
	err := outage.ErrUnavailable
	defer func() { over(err) }()
	if !a.unsure {
		_ = a.write("end", func() error {
			a.claim.End(next, func(endErr error) { err = endErr })
			return nil
		})
	}
}

func (*attempt) SingleWriter() bool { return false }

func (a *attempt) Begin(context.Context, record.Claim, int) (record.Tx, error) {
	return orderTx{a}, nil
}

// orderTx is the transaction of the step "order".
type orderTx struct{ *attempt }

func (orderTx) Rollback() error { return nil }

func (t orderTx) Commit(_ *record.Record, step *record.Step) error {
	return t.write("commit", func() error {
		err := t.claim.Save(*step)
		if err == nil {
			t.happen("order", "")
		}
		return err
	})
}
