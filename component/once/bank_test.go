package once_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/component/once"
)

var errTimeout, errTooMany = errors.New("the bank timed out"), errors.New("429 too many requests")

// mishap is what a bank does with one call in place of answering it.
type mishap int

const (
	losesAnswer  mishap = iota + 1 // it has charged
	losesCall                      // it has not
	turnsAway                      // before it looks at the key
	declinesCard                   // and says so
	losesDecline
)

// bank gives each key its first answer again, for as long as it remembers that key.
type bank struct {
	mishaps []mishap // for its next calls
	lags    bool     // its look-up finds nothing

	remembered map[string]error
	ledger     map[string]error // for its look-up, which outlasts its memory of keys
	keys       []string         // of each call
	charges    int              // that stand
	lookUps    int
	deadline   time.Time // of its latest call
}

func newBank(mishaps ...mishap) *bank {
	return &bank{mishaps: mishaps, remembered: map[string]error{}, ledger: map[string]error{}}
}

func (b *bank) forgetKeys() { clear(b.remembered) }

func (b *bank) distinctKeys() int { return len(slices.Compact(slices.Sorted(slices.Values(b.keys)))) }

func (b *bank) charge(ctx context.Context) (string, error) {
	key, next := once.ProviderKey(ctx), mishap(0)
	b.deadline, _ = ctx.Deadline()
	if b.keys = append(b.keys, key); len(b.mishaps) > 0 {
		next, b.mishaps = b.mishaps[0], b.mishaps[1:]
	}
	switch _, known := b.remembered[key]; {
	case next == losesCall:
		return "", errTimeout
	case next == turnsAway:
		return "", once.Retryable(errTooMany)
	case known:
	case next == declinesCard, next == losesDecline:
		b.remembered[key], b.ledger[key] = errCardDeclined, errCardDeclined
	default:
		b.remembered[key], b.ledger[key], b.charges = nil, nil, b.charges+1
	}
	if next == losesAnswer || next == losesDecline {
		return "", errTimeout
	}
	return "receipt", once.Reject(b.remembered[key])
}

func (b *bank) find(ctx context.Context) (string, bool, error) {
	b.lookUps++
	answer, found := b.ledger[once.ProviderKey(ctx)]
	if b.lags {
		return "", false, nil
	}
	return "receipt", found, once.Reject(answer)
}

func (b *bank) refund(_ context.Context, receipt string) error {
	if receipt != "receipt" {
		return fmt.Errorf("no such receipt: %q", receipt)
	}
	b.charges--
	return nil
}

// step charges with a look-up and an undo.
func (b *bank) step(ctx context.Context, name string, opts ...once.Option) (string, error) {
	return once.StepOrRecover(ctx, name, b.charge, b.find, append(opts, once.Undo(b.refund))...)
}
