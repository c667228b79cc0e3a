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

// IsJoined reports whether ctx has a transaction from Join.
func IsJoined(ctx context.Context) bool { return joinedTo(ctx) != nil }

// inTransaction reports whether ctx has one of InTx or Join, in which other work cannot run.
func inTransaction(ctx context.Context) bool { return RunOf(ctx).Tx() != nil || IsJoined(ctx) }

// transaction is where a start or a wake commits. It is zero for none, and only one of InTx can store jobs itself.
type transaction struct {
	outbox record.Outbox
	jobs   record.JobKeeper
}

func (s *Store) transactionOf(ctx context.Context) (transaction, error) {
	if j := joinedTo(ctx); j != nil {
		joiner, ok := s.Backend.(record.Joiner)
		if !ok {
			return transaction{}, errors.New("Join: the store has no transactions, so this could only commit apart from yours; use sqlstore or pgxstore")
		}
		outbox, err := joiner.Join(j.tx)
		return transaction{outbox: outbox}, err
	}
	run := RunOf(ctx)
	if run.Tx() == nil {
		return transaction{}, nil
	}
	tx, ok := run.Tx().(record.JobTx)
	if !ok || run.attempt.store != s {
		return transaction{}, errors.New("it is inside a transaction on another store, and could only commit apart from that")
	}
	return transaction{tx.Outbox(), tx}, nil
}
