package records

import (
	"cmp"
	"context"
	"slices"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// A bulk's transaction is that of its last claim, and changes the other records just before that one.
// So it commits only if they are all still the bulk's, and the last one shows whether it has committed.

// bulkTx is a record.BulkTx.
type bulkTx struct {
	*Tx
	claims []*claim
	others *bulkSession
}

// Begin implements record.Bulk.
func (b *bulk) Begin(ctx context.Context, of []record.Claim, isolation int) (record.BulkTx, error) {
	claims := make([]*claim, len(of))
	for i, c := range of {
		claims[i] = c.(bulkClaim).claim
	}
	last := slices.MaxFunc(claims, compareIDs)
	last.hasTurn.Store(b.whole.hasTurn.Swap(false))
	defer last.leaveTurn() // unless the transaction has it
	begun, err := b.store.Begin(ctx, last, isolation)
	if err != nil {
		return nil, err
	}
	t := begun.(*Tx)
	others := &bulkSession{session: t.session, tx: t}
	t.session = others
	return bulkTx{t, claims, others}, nil
}

// CommitAll implements record.BulkTx.
func (t bulkTx) CommitAll(records []*record.Record) error {
	endings := make([]bulkEnding, len(records))
	for i, r := range records {
		endings[i] = bulkEnding{claim: t.claims[i], next: r}
	}
	sortEndings(endings)
	last := len(endings) - 1
	for _, e := range endings[:last] {
		t.others.rows = append(t.others.rows, t.store.rowOf(e.claim.name, e.next).replacing(e.claim.id, noVersion))
	}
	return t.Commit(endings[last].next, nil)
}

// bulkSession stores rows once the work has left the transaction.
type bulkSession struct {
	session
	tx   *Tx
	rows [][]any
}

func (b *bulkSession) reclaim(ctx context.Context) (*ownersWrites, error) {
	writes, err := b.session.reclaim(ctx)
	if err != nil {
		return nil, err
	}
	s := b.tx.store
	for _, rows := range s.portions(b.rows) {
		if owned, err := s.changedAll(ctx, b.tx.conn, s.q.bulk.replaceInTx, rows, b.tx.claim.owner); !owned || err != nil {
			return nil, cmp.Or(b.refused(err), err, lease.ErrTaken)
		}
	}
	return writes, nil
}
