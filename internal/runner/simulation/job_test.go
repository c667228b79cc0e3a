package simulation_test

import (
	"context"
	"errors"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

var errGaveUp = errors.New("gave up")

func defineCheckout(s *server) *once.Job[string, string] {
	return once.Define(key, s.checkOut, once.WithWorkers(2), noTimeLimit)
}

// checkOut is the job. While faults last it may wait, panic, ignore an error, pass a rejection on, or abort for a bad reason.
func (s *server) checkOut(ctx context.Context, card string) (string, error) {
	s.attempted = s.tick()
	if _, err := once.Step(ctx, "check", s.check, once.ReadOnly(), withTimeLimit); err != nil {
		return "", err
	}
	for _, name := range s.code.steps {
		switch {
		case s.chance(60):
			return "", once.Abort(errGaveUp)
		case s.chance(100):
			panic(errBug)
		case s.chance(30):
			return "", s.await()
		}
		switch err := s.call(ctx, name, card); {
		case err == nil:
		case errors.Is(err, errRefused) && s.chance(4):
			return "", err
		case errors.Is(err, errRefused), s.chance(5):
			return "", once.Abort(err)
		case errors.Is(err, errBusy), !s.chance(4):
			return "", err
		}
	}
	return card, nil
}

func (s *server) check(ctx context.Context) (bool, error) {
	switch s.mayHang(ctx); {
	case s.chance(10):
		return false, errHungUp
	case s.chance(9):
		return false, s.await()
	}
	return true, nil
}

// call orders in a transaction, charges with a look-up, and does the rest with neither. Each undo is like its step.
func (s *server) call(ctx context.Context, name, card string) error {
	does := effectOf(name)
	undo := func(ctx context.Context, receipt string) error {
		return s.act(ctx, record.UndoPrefix+does, func() { s.takeBack(does, receipt) })
	}
	step := func(ctx context.Context) (string, error) {
		receipt := once.ProviderKey(ctx)
		s.accepted[card] = true
		return receipt, s.act(ctx, does, func() { s.happen(does, effect{card, receipt}) })
	}
	var lookUp func(context.Context) (string, bool, error)
	opts, undoOpts := append(s.code.options(name), withTimeLimit), []once.Option{withTimeLimit}
	if does == s.independent {
		undoOpts = append(undoOpts, once.Independent())
	}
	switch {
	case does == "order":
		opts = append(opts, once.InTx(), once.Undo(undo, append(undoOpts, once.InTx())...))
	case does == "charge":
		opts = append(opts, once.Undo(undo, append(undoOpts, once.RerunWithin(rerunWindow))...))
		step, lookUp = withLookUp(s.bank, step, func(key string) string { return key }, s.stop)
	case does == "points":
		opts = append(opts, once.Undo(undo, undoOpts...))
	case s.mayStand(does):
		opts = append(opts, once.NoUndo())
	}
	_, err := once.StepOrRecover(ctx, name, step, lookUp, opts...)
	return err
}

// act is a call to a provider. Only that of charges and refunds heeds provider keys.
func (s *server) act(ctx context.Context, name string, apply func()) (err error) {
	c := call{key: once.ProviderKey(ctx), heedsKey: strings.HasSuffix(name, "charge"), declines: 10, effect: apply}
	tx, inTx := runner.RunOf(ctx).Tx().(*serverTx)
	s.require(!s.spent[c.key] || c.heedsKey || inTx, "a step starts twice without the application's word: "+name)
	s.require(!s.rejected[c.key] || ctx.Err() != nil || inTx, "a rejected step runs again: "+name)
	s.spent[c.key] = true
	s.inside[c.key]++
	defer func() { s.inside[c.key]-- }()
	if inTx {
		tx.effect, c.effect = apply, func() {}
	}
	s.mayHang(ctx)
	err = s.bank.send(ctx, c, func(where string) bool { return s.stop(where + " " + name) })
	if s.chance(100) {
		panic(errBug)
	}
	s.spent[c.key] = s.spent[c.key] && !hadNoEffect(err)
	return err
}
