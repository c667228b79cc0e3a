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
	t.session, t.bulk = others, claims
	return bulkTx{t, others}, nil
}

// CommitAll implements record.BulkTx.
func (t bulkTx) CommitAll(records []*record.Record) error {
	endings := make([]bulkEnding, len(records))
	for i, r := range records {
		endings[i] = bulkEnding{claim: t.bulk[i], next: r}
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
	return writes, b.tx.replaceAll(ctx, b.rows)
}

// replaceAll fails unless all the rows are still the bulk's.
func (t *Tx) replaceAll(ctx context.Context, all [][]any) error {
	s := t.store
	for _, rows := range s.portions(all) {
		if owned, err := s.changedAll(ctx, t.conn, s.q.bulk.replaceInTx, rows, t.claim.owner); !owned || err != nil {
			return cmp.Or(t.session.refused(err), err, lease.ErrTaken)
		}
	}
	return nil
}
