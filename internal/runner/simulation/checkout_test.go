package simulation_test

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// books is what has really happened.
type books struct {
	effects  map[string]int
	mayStart map[string]bool // the application has said that a step may start again
	started  map[string]bool
	ended    bool // as done or rejected

	takeovers, settled, stops, refusals int
}

func newBooks() books {
	return books{effects: map[string]int{}, mayStart: map[string]bool{}, started: map[string]bool{}}
}

var errBug = errors.New("a bug")

// surviveBug is deferred where a server recovers from the application's panics.
func surviveBug() {
	if panicked := recover(); panicked != nil && panicked != any(errBug) {
		panic(panicked)
	}
}

// Run is the handler. Once an earlier one has come as far as the charge, it may find the stock gone.
func (a *attempt) Run(ctx context.Context, ending *record.Ending) {
	a.handling = true
	switch {
	case a.started["charge"] && a.chance(12):
		ending.Verdict = record.VerdictRejected
		a.refusals++
	case a.started["charge"] && a.chance(30):
		_ = once.StartOver(ctx) // it fails if there is anything to undo
	case a.checkOut(ctx) == nil:
		ending.Verdict = record.VerdictDone
	}
	a.said = ending.Verdict
}

// checkOut refunds an order that cannot ship. It goes on without the points, and leaves them to a retry.
func (a *attempt) checkOut(ctx context.Context) (left error) {
	for _, name := range a.code.steps {
		err := a.call(ctx, name)
		if hadNoEffect(err) {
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
	opts := map[string][]once.Option{"order": {once.InTx()}, "refund": {once.RerunWithin(rerunWindow)}, "points": {once.Independent()}}[effect]
	opts = append(opts, a.code.options(name)...)
	step := a.step(effect, effect == "charge" || effect == "refund")
	var lookUp func(context.Context) (bool, bool, error)
	if effect == "charge" {
		step, lookUp = withLookUp(a.bank, step, func(string) bool { return true }, func(where string) bool { a.stop(where); return true })
	}
	_, err := once.StepOrRecover(ctx, name, step, lookUp, opts...)
	switch {
	case hadNoEffect(err):
		a.without = append(a.without, effect)
	case err != nil && !a.failed:
		a.failed = true
		a.require(a.pausedInCall || !errors.Is(err, lease.ErrLapsed), "a lapse between steps stops an owner")
		if strings.Contains(err.Error(), "once.Formerly") {
			a.stops++
		}
	}
	a.pausedInCall = false
	return err
}

// hadNoEffect is how a handler reads a step's error. It does not ask whether the step is in doubt besides.
func hadNoEffect(err error) bool { return errors.Is(err, errRefused) || errors.Is(err, errBusy) }

// step returns a step's function. With deduplicated, its provider heeds provider keys.
func (a *attempt) step(name string, deduplicated bool) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		a.require(a.owns(), "an owner who was taken over starts a step")
		a.require(!a.started[name] || a.mayStart[name] || deduplicated || name == "order", "a step starts twice without the application's word")
		a.started[name], a.mayStart[name], a.inside = true, false, name
		defer func() { a.inside = "" }()

		c := call{key: once.ProviderKey(ctx), heedsKey: deduplicated, declines: 8, effect: func() { a.happen(name) }}
		switch name {
		case "order": // that happens when it commits
			c.effect = func() {}
		case "ship":
			c.declines = 2
		}
		err := a.bank.send(ctx, c, func(where string) bool {
			if a.stop(where + " " + name); deduplicated {
				a.require(ctx.Err() != nil || a.owns(), "a step that another may be running is not cancelled")
			} else {
				a.require(ctx.Err() == nil || a.taken.Load(), "a lapse cancels a step that nobody could repeat")
			}
			return true
		})
		if a.chance(60) {
			panic(errBug)
		}
		a.mayStart[name] = a.mayStart[name] || hadNoEffect(err)
		return err == nil, err
	}
}

func (w *world) happen(name string) {
	w.effects[name]++
	w.require(w.effects[name] <= 1, "an effect happens twice: "+name)
	w.require(w.effects["ship"] == 0 || w.effects["refund"] == 0 || w.effects["charge"] == 0, "a refunded order ships")
}

func (a *attempt) checkSuccess() {
	for _, name := range a.code.steps {
		name = effectOf(name)
		a.require(a.effects[name] > 0 || slices.Contains(a.without, name), "work succeeds, though a step has neither finished nor been refused: "+name)
	}
	for _, name := range a.without {
		a.require(a.effects[name] == 0 || !a.owns(), "work goes on as if a step had had no effect: "+name)
	}
}
