package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// books is what has really happened.
type books struct {
	effects  map[string]int
	keys     map[string]bool // which the provider has seen
	mayStart map[string]bool // the application has said that a step may start again
	started  map[string]bool
	refused  map[string]bool // a step has returned Retryable
	ended    bool            // as done or rejected

	takeovers, settled, stops, refusals int
}

func newBooks() books {
	return books{effects: map[string]int{}, keys: map[string]bool{}, mayStart: map[string]bool{}, started: map[string]bool{}, refused: map[string]bool{}}
}

var errRefused, errHungUp = errors.New("refused"), errors.New("hung up")

// Run is the handler. Once an earlier one has come as far as the charge, it may find the stock gone.
func (a *attempt) Run(ctx context.Context, ending *record.Ending) {
	a.handling = true
	switch {
	case a.started["charge"] && a.chance(12):
		ending.Effect = record.Declined
		a.refusals++
	case a.started["charge"] && a.chance(30):
		_ = once.StartOver(ctx) // it fails if there is anything to undo
	case a.checkOut(ctx) == nil:
		ending.Effect = record.Happened
	}
	a.said = ending.Effect
}

// checkOut refunds an order that cannot ship. It goes on without the points, and leaves them to a retry.
func (a *attempt) checkOut(ctx context.Context) (left error) {
	for _, name := range a.code.steps {
		err := a.call(ctx, name)
		if errors.Is(err, errRefused) {
			switch effectOf(name) {
			case "ship":
				err = a.call(ctx, "refund")
			case "points":
				left, err = err, nil
			}
		}
		if err != nil && !a.sloppy {
			return err
		}
	}
	return left
}

// call orders in a transaction, charges with a look-up, refunds with a rerun, and does the rest with neither.
func (a *attempt) call(ctx context.Context, name string) error {
	effect := effectOf(name)
	opts := map[string][]once.Option{"order": {once.InTx()}, "refund": {once.RerunOnFailure()}, "points": {once.Independent()}}[effect]
	opts = append(opts, a.code.options(name)...)
	var lookUp func(context.Context) (bool, bool, error)
	if effect == "charge" {
		lookUp = a.findCharge
	}
	_, err := once.StepOrRecover(ctx, name, a.step(effect, effect == "charge" || effect == "refund"), lookUp, opts...)
	if err != nil && !a.failed && !errors.Is(err, errRefused) {
		a.failed = true
		a.require(a.pausedInCall || !errors.Is(err, lease.ErrLapsed), "a lapse between steps stops an owner")
		if strings.Contains(err.Error(), "once.Formerly") {
			a.stops++
		}
	}
	a.pausedInCall = false
	return err
}

// step returns a step's function. With deduplicated, its provider acts once for each key.
func (a *attempt) step(name string, deduplicated bool) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		a.require(a.owns(), "an owner who was taken over starts a step")
		a.require(!a.started[name] || a.mayStart[name] || deduplicated || name == "order", "a step starts twice without the application's word")
		rerun := deduplicated && a.started[name]
		a.started[name], a.mayStart[name], a.inside = true, false, name
		defer func() { a.inside = "" }()

		a.stop("before " + name)
		if deduplicated {
			a.require(ctx.Err() != nil || a.owns(), "a step that another may be running is not cancelled")
		} else {
			a.require(ctx.Err() == nil || a.taken.Load(), "a lapse cancels a step that nobody could repeat")
		}
		switch {
		case a.chance(6), rerun && a.chance(2):
			a.mayStart[name], a.refused[name] = true, true
			return false, once.Retryable(fmt.Errorf("%w by the provider", errRefused))
		case a.chance(15):
			return false, errHungUp
		case deduplicated:
			a.happen(name, once.ProviderKey(ctx))
		case name != "order": // that happens when it commits
			a.happen(name, "")
		}
		a.stop("after " + name)
		if a.chance(15) || deduplicated && a.chance(4) {
			return false, errHungUp
		}
		return true, nil
	}
}

func (a *attempt) findCharge(ctx context.Context) (result, found bool, err error) {
	found = a.keys[once.ProviderKey(ctx)] && !a.chance(2) // a provider may be slow to show a charge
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
	for _, name := range a.code.steps {
		name = effectOf(name)
		a.require(a.effects[name] > 0 || a.refused[name], "work succeeds, though a step has neither finished nor been refused: "+name)
	}
}
