package runner

import (
	"context"
	"errors"

	"github.com/ginonce/ginonce/internal/record"
)

type joinKey struct{}

// joined is a transaction of the application's own.
type joined struct {
	tx     any
	within *Run // the work in which it was joined; may be nil
}

// Join returns a context whose starts and wakes commit with tx, which a record.Joiner must take.
func Join(ctx context.Context, tx any) context.Context {
	return context.WithValue(ctx, joinKey{}, &joined{tx, RunOf(ctx)})
}

// joinedTo returns the application's transaction, unless ctx has none, or has since entered one of InTx.
func joinedTo(ctx context.Context) *joined {
	j, _ := ctx.Value(joinKey{}).(*joined)
	if run := RunOf(ctx); j == nil || run != j.within && run.Tx() != nil {
		return nil
	}
	return j
}

var errOtherStore = errors.New("it is inside a transaction on another store, and could only commit apart from that")

// outboxOf returns ctx's transaction, or nil if it has none.
func (s *Store) outboxOf(ctx context.Context) (record.Outbox, error) {
	if j := joinedTo(ctx); j != nil {
		joiner, ok := s.Backend.(record.Joiner)
		if !ok {
			return nil, errors.New("Join: the store has no transactions, so this could only commit apart from yours; use sqlstore or pgxstore")
		}
		return joiner.Join(j.tx)
	}
	keeper, err := s.keeperOf(ctx)
	if keeper == nil {
		return nil, err
	}
	return keeper.Outbox(), nil
}

// keeperOf returns the transaction of ctx's InTx work, or nil if it has none.
func (s *Store) keeperOf(ctx context.Context) (record.JobTx, error) {
	run := RunOf(ctx)
	if run.Tx() == nil {
		return nil, nil
	}
	keeper, ok := run.Tx().(record.JobTx)
	if !ok || run.attempt.store != s {
		return nil, errOtherStore
	}
	return keeper, nil
}
