package simulation_test

import (
	"context"
	"errors"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
)

var errBusy, errGaveUp = errors.New("busy"), errors.New("gave up")

// checkOut is the job. While faults last it may ignore an error, or abort for a bad reason.
func (s *server) checkOut(ctx context.Context, card string) (string, error) {
	for _, name := range s.code.steps {
		if s.chance(60) {
			return "", once.Abort(errGaveUp)
		}
		switch err := s.call(ctx, name, card); {
		case err == nil:
		case errors.Is(err, errRefused):
			return "", once.Abort(err)
		case s.chance(5):
			return "", once.Abort(errGaveUp)
		case errors.Is(err, errBusy), !s.chance(4):
			return "", err
		}
	}
	return card, nil
}

// call orders in a transaction, charges with a look-up, and does the rest with neither. Each undo is like its step.
func (s *server) call(ctx context.Context, name, card string) error {
	does := effectOf(name)
	undo := func(ctx context.Context, receipt string) error {
		return s.act(ctx, record.UndoPrefix+does, func() { s.takeBack(does, receipt) })
	}
	var lookUp func(context.Context) (string, bool, error)
	opts := s.code.options(name)
	switch {
	case does == "order":
		opts = append(opts, once.InTx(), once.Undo(undo, once.InTx()))
	case does == "charge":
		opts, lookUp = append(opts, once.Undo(undo, once.RerunOnFailure())), s.findCharge
	case does == "points":
		opts = append(opts, once.Undo(undo))
	case s.mayStand(does):
		opts = append(opts, once.NoUndo())
	}
	_, err := once.StepOrRecover(ctx, name, func(ctx context.Context) (string, error) {
		receipt := once.ProviderKey(ctx)
		s.accepted[card] = true
		return receipt, s.act(ctx, does, func() { s.happen(does, effect{card, receipt}) })
	}, lookUp, opts...)
	return err
}

// act is a call to a provider. That of charges and refunds gives each key its first answer again.
func (s *server) act(ctx context.Context, name string, apply func()) error {
	providerKey, replays := once.ProviderKey(ctx), strings.HasSuffix(name, "charge")
	tx, inTx := record.RunOf(ctx).Tx().(*serverTx)
	s.require(!s.spent[providerKey] || replays || inTx, "a step starts twice without the application's word: "+name)
	s.spent[providerKey] = true
	s.inside[providerKey]++
	defer func() { s.inside[providerKey]-- }()

	switch {
	case !s.stop("before " + name), s.chance(20):
		return errHungUp
	case s.chance(12):
		s.spent[providerKey] = false
		return once.Retryable(errBusy)
	case replays && s.acted[providerKey]:
	case replays && s.declined[providerKey], !strings.HasPrefix(name, record.UndoPrefix) && s.chance(8):
		s.spent[providerKey], s.declined[providerKey] = false, true
		return once.Retryable(errRefused)
	case inTx:
		tx.effect = apply
	default:
		s.acted[providerKey] = true
		apply()
	}
	if !s.stop("after "+name) || s.chance(15) || replays && s.chance(4) {
		return errHungUp
	}
	return nil
}

func (s *server) findCharge(ctx context.Context) (receipt string, found bool, err error) {
	receipt = once.ProviderKey(ctx)
	found = s.acted[receipt] && !s.chance(2) // a provider may be slow to show a charge
	if !s.stop("after the look-up") || s.chance(8) {
		return "", false, errHungUp
	}
	return receipt, found, nil
}
