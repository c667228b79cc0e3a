package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// attempt is one request in a process of its own.
type attempt struct {
	*world
	number int
	code   code
	sloppy bool // its handler ignores errors

	turn                chan struct{}
	paused, dead, taken atomic.Bool
	renewal             atomic.Pointer[func()] // which its pause holds up
	claim               record.Claim
	owner               string
	previous            *record.Record // what it took over
	handling            bool           // its handler has begun
	said                record.Verdict // by its handler
	inside              string         // the step whose function it is in
	without             []string       // the steps that have told it of no effect
	pausedInCall        bool           // since its handler last called a step
	failed              bool           // a step has stopped its run
	wrote               bool           // it has tried to start or store a step
	unsure              bool           // a commit's fate is unknown, so it must leave the record alone
}

// link is an attempt's way to the store.
type link struct {
	record.Backend
	*attempt
}

func (w *world) start(c code) {
	a := &attempt{world: w, number: len(w.trace), code: c, sloppy: !w.chance(2), turn: make(chan struct{})}
	w.attempts = append(w.attempts, a)
	w.note(a, fmt.Sprint("starts ", c))
	go func() {
		defer func() { w.attempts = slices.DeleteFunc(w.attempts, func(other *attempt) bool { return other == a }) }()
		defer surviveBug()
		work := record.NewWork(record.KindHTTP)
		work.ID, work.InSteps = key, true
		begun, found, _ := runner.Of(storeOn(link{w.memory, a})).Begin(context.Background(), &work)
		w.ended = w.ended || found != nil && found.State.Ended()
		if begun != nil && a.serve(begun) == nil && a.said == record.VerdictDone {
			a.checkSuccess()
		}
	}()
	synctest.Wait()
}

// serve does what a guard does with an attempt.
func (a *attempt) serve(begun *runner.Attempt) (err error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	begun.Bind(ctx, cancel)
	defer begun.Abandon()
	if ctx, err = begun.Start(); err != nil {
		return err
	}
	var ending record.Ending
	defer func() { err = begun.Finish(ending) }()
	a.Run(ctx, &ending)
	return nil
}

func (a *attempt) owns() bool {
	stored, _ := a.memory.Read(context.Background(), key) // its only error is that there is none
	return stored != nil && stored.Owner == a.owner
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

func (a *attempt) pause() {
	a.note(a, "pauses")
	a.pausedInCall = true
	a.paused.Store(true)
}

// goOn gives the attempt a turn. After a pause, its late renewal comes before or after that.
func (a *attempt) goOn() {
	a.paused.Store(false)
	if a.chance(2) {
		a.renewLate()
	}
	a.turn <- struct{}{}
	synctest.Wait()
	a.renewLate()
}

func (a *attempt) renewLate() {
	if renew := a.renewal.Swap(nil); renew != nil {
		(*renew)()
		synctest.Wait()
	}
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

func (l link) Claim(ctx context.Context, id string, previous, next *record.Record) (_ record.Claim, found *record.Record, err error) {
	a := l.attempt
	a.require(a.handling || previous == nil || !slices.ContainsFunc(previous.Steps, previous.NeedsOperator),
		"a retry takes a record that waits for an operator or a late result")
	a.owner, a.previous = next.Owner, previous
	err = a.write("claim", func() (err error) {
		a.claim, found, err = l.Backend.Claim(ctx, id, previous, next)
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
	switch {
	case a.dead.Load():
		go done(outage.ErrClosed)
	case a.paused.Load():
		a.renewal.Store(new(func() { a.Renew(length, done) }))
	default:
		a.claim.Renew(length, func(err error) {
			a.taken.Store(errors.Is(err, lease.ErrTaken))
			done(err)
		})
	}
}

func (a *attempt) Save(step record.Step) error {
	a.wrote = true
	return a.write("save", func() error { return a.claim.Save(step) })
}

func (a *attempt) Replace(next *record.Record) (record.Claim, error) {
	a.wrote = true
	return a, a.write("replace", func() error {
		_, err := a.claim.Replace(next)
		return err
	})
}

func (a *attempt) End(next *record.Record, over func(error)) {
	err := outage.ErrUnavailable
	defer func() { over(err) }()
	if a.unsure {
		return
	}
	if p := a.previous; p != nil && p.Lapsed() && p.Unfinished() && !a.wrote && next != nil && !next.State.Ended() {
		a.require(next.Owner == p.Owner, "a retry that started no step ousts a paused owner")
	}
	_ = a.write("end", func() error {
		a.claim.End(next, func(endErr error) { err = endErr })
		a.require(err != nil || next == nil || next.State != record.Rejected || len(a.effects) == 0, "work is rejected after an effect")
		return nil
	})
}

func (l link) Begin(context.Context, record.Claim, int) (record.Tx, error) {
	l.wrote = true
	return orderTx{l.attempt}, nil
}

// orderTx is the transaction of the step "order".
type orderTx struct{ *attempt }

func (orderTx) Rollback() error { return nil }

func (t orderTx) Commit(_ *record.Record, step *record.Step) error {
	return t.write("commit", func() error {
		err := t.claim.Save(*step)
		if err == nil {
			t.happen("order")
		}
		return err
	})
}
