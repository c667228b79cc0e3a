package simulation_test

import (
	"context"
	"errors"

	"github.com/ginonce/ginonce/component/once"
)

// books is what has really happened.
type books struct {
	effects   map[string]int
	keys      map[string]bool // which the provider has seen
	mayStart  map[string]bool // the application has said that a step may start again
	started   map[string]bool
	refused   map[string]bool // a step has returned Retryable
	succeeded bool

	takeovers, settled int
}

func newBooks() books {
	return books{effects: map[string]int{}, keys: map[string]bool{}, mayStart: map[string]bool{}, started: map[string]bool{}, refused: map[string]bool{}}
}

var errRefused, errHungUp = errors.New("refused"), errors.New("hung up")

// checkOut orders in a transaction, charges with a look-up, ships and mails with neither, and refunds with a rerun.
func (a *attempt) checkOut(ctx context.Context) (bool, error) {
	isRefusal := func(err error) bool { return err != nil && err.Error() == errRefused.Error() }
	steps := []func() error{
		func() error { return second(once.Step(ctx, "order", a.step("order", false), once.InTx())) },
		func() error { return second(once.StepOrRecover(ctx, "charge", a.step("charge", true), a.findCharge)) },
		func() error {
			err := second(once.Step(ctx, "ship", a.step("ship", false)))
			if isRefusal(err) {
				err = second(once.Step(ctx, "refund", a.step("refund", true), once.RerunOnFailure()))
			}
			return err
		},
		func() error { return second(once.Step(ctx, "mail", a.step("mail", false))) },
	}
	if a.chance(5) { // another deploy
		steps[0], steps[1] = steps[1], steps[0]
	}
	for _, step := range steps {
		if err := step(); err != nil && !a.sloppy {
			return false, err
		}
	}
	return true, nil
}

func second(_ bool, err error) error { return err }

// step returns a step's function. With deduplicated, its provider acts once for each key.
func (a *attempt) step(name string, deduplicated bool) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		stored, _ := a.memory.Read(ctx, key)
		a.require(stored != nil && stored.Owner == a.owner, "an owner who was taken over starts a step")
		a.require(!a.started[name] || a.mayStart[name] || deduplicated || name == "order", "a step starts twice without the application's word")
		a.started[name], a.mayStart[name], a.inside = true, false, name
		defer func() { a.inside = "" }()

		a.stop("before " + name)
		switch {
		case a.chance(6):
			a.mayStart[name], a.refused[name] = true, true
			return false, once.Retryable(errRefused)
		case a.chance(15):
			return false, errHungUp
		case deduplicated:
			a.happen(name, once.ProviderKey(ctx))
		case name != "order": // that happens when it commits
			a.happen(name, "")
		}
		a.stop("after " + name)
		if a.chance(15) {
			return false, errHungUp
		}
		return true, nil
	}
}

func (a *attempt) findCharge(ctx context.Context) (result, found bool, err error) {
	found = a.keys[once.ProviderKey(ctx)]
	a.stop("after the look-up")
	if a.chance(6) {
		return false, false, errHungUp
	}
	return true, found, nil
}

func (w *world) happen(name, providerKey string) {
	if !w.keys[providerKey] {
		w.effects[name]++
	}
	w.keys[providerKey] = providerKey != ""
	w.require(w.effects[name] <= 1, "an effect happens twice: "+name)
	w.require(w.effects["ship"] == 0 || w.effects["refund"] == 0 || w.effects["charge"] == 0, "a refunded order ships")
}

func (a *attempt) checkSuccess() {
	a.succeeded = true
	for _, name := range []string{"order", "charge", "ship", "mail"} {
		a.require(a.effects[name] > 0 || a.refused[name], "work succeeds, though a step has neither finished nor been refused: "+name)
	}
}
