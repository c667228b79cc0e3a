package operator

import (
	"context"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// SettleRejected is Settle for a request whose answer says that it was rejected.
func (s Store) SettleRejected(ctx context.Context, id, answer string) error {
	seen := expectationOf(ctx, id) != nil
	return s.change(ctx, id, history.Entry{Event: history.Settled}, func(found *record.Record) (*record.Record, error) {
		return record.OnSettleRejected(found, answer, seen)
	})
}
