package once_test

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// flaky is a server of its own on a store's records, with the faults that a test gives it.
type flaky struct {
	*testkit.Store
	paused     atomic.Bool  // its renewals do not arrive
	savesFail  atomic.Bool  // with an outage
	overloaded atomic.Bool  // its claims are refused
	refusals   atomic.Int64 // how many were
	apart      atomic.Bool  // its transactions end with ErrCommittedApart
	claimed    func()       // called as a claim succeeds; may be nil
}

func newFlaky(on *testkit.Store) *flaky {
	f := &flaky{}
	f.Store = testkit.On(flakyBackend{runner.Of(on.Records).Backend, f})
	return f
}

type flakyBackend struct {
	record.Backend
	faults *flaky
}

func (b flakyBackend) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	if b.faults.overloaded.Load() {
		b.faults.refusals.Add(1)
		return nil, nil, outage.ErrOverloaded
	}
	claim, found, err := b.Backend.Claim(ctx, id, previous, next)
	if claim == nil {
		return nil, found, err
	}
	if b.faults.claimed != nil {
		b.faults.claimed()
	}
	return flakyClaim{claim, b.faults}, nil, nil
}

func (b flakyBackend) Begin(ctx context.Context, claim record.Claim, isolation int) (record.Tx, error) {
	tx, err := b.Backend.(record.Transactor).Begin(ctx, claim.(flakyClaim).Claim, isolation)
	if err == nil && b.faults.apart.Load() {
		tx = apartTx{tx}
	}
	return tx, err
}

type flakyClaim struct {
	record.Claim
	faults *flaky
}

func (c flakyClaim) Renew(length time.Duration, done func(error)) {
	if c.faults.paused.Load() {
		go done(outage.ErrUnavailable)
		return
	}
	c.Claim.Renew(length, done)
}

func (c flakyClaim) Save(step record.Step) error {
	if c.faults.savesFail.Load() {
		return outage.ErrUnavailable
	}
	return c.Claim.Save(step)
}

type apartTx struct{ record.Tx }

func (t apartTx) Commit(*record.Record, *record.Step) error {
	return errors.Join(outage.ErrUnavailable, t.Rollback())
}

func (t apartTx) Rollback() error { return errors.Join(t.Tx.Rollback(), record.ErrCommittedApart) }
