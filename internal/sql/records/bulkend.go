package records

import (
	"context"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/pending"
	"github.com/ginonce/ginonce/internal/record"
)

// bulkEnding has the arguments of Claim.End.
type bulkEnding struct {
	claim *claim
	next  *record.Record
	over  func(error)
}

func sortEndings(endings []bulkEnding) {
	slices.SortFunc(endings, func(x, y bulkEnding) int { return compareIDs(x.claim, y.claim) })
}

// End implements record.Claim.
func (c bulkClaim) End(next *record.Record, over func(error)) {
	c.bulk.endings = append(c.bulk.endings, bulkEnding{c.claim, next, over})
}

// Close implements record.Bulk. What the database cannot take waits as one write.
func (b *bulk) Close() {
	if b.whole == nil {
		return
	}
	b.whole.leaveTurn()
	if b.endings == nil {
		b.whole.finish(true)
		return
	}
	s, left, taken := b.store, b.portionsOf(b.endings), map[*claim]bool{}
	try := func() error {
		for ; len(left) > 0; left = left[1:] {
			if err := b.end(left[0], taken); err != nil {
				return err
			}
		}
		return nil
	}
	done := func(err error) {
		b.whole.finish(err == nil)
		for _, e := range b.endings {
			if err == nil && taken[e.claim] {
				e.over(lease.ErrTaken)
			} else {
				e.over(err)
			}
		}
	}
	s.pending.Persist(b.whole.record.Owner, func() bool {
		err := try()
		if err == nil {
			done(nil)
		}
		return err == nil
	}, func() pending.Write {
		w := b.pendingWrite(left, b.whole.record.DoubtRetention, try)
		w.Done = done
		return w
	})
}

// portion is the endings of one statement.
type portion struct {
	statement string
	rows      [][]any
	endings   []bulkEnding
}

func (b *bulk) portionsOf(endings []bulkEnding) (portions []portion) {
	s := b.store
	sortEndings(endings)
	removals, replacements := portion{statement: s.q.bulk.remove}, portion{statement: s.q.bulk.replace}
	for _, e := range endings {
		if e.next == nil {
			removals.rows, removals.endings = append(removals.rows, []any{e.claim.id}), append(removals.endings, e)
		} else {
			replacements.rows = append(replacements.rows, s.rowOf(e.claim.name, e.next).replacing(e.claim.id, noVersion))
			replacements.endings = append(replacements.endings, e)
		}
	}
	for _, all := range []portion{removals, replacements} {
		for from, rows := range s.portions(all.rows) {
			portions = append(portions, portion{all.statement, rows, all.endings[from : from+len(rows)]})
		}
	}
	return portions
}

func (b *bulk) writePortion(p portion) (all bool, err error) {
	return b.store.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) {
		return b.store.changedAll(ctx, conn, p.statement, p.rows, b.whole.owner)
	})
}

// end stores a portion, and notes the claims that were taken over.
func (b *bulk) end(p portion, taken map[*claim]bool) error {
	s := b.store
	if all, err := b.writePortion(p); all || err != nil {
		return err
	}
	claims := make([]*claim, len(p.endings))
	for i, e := range p.endings {
		claims[i] = e.claim
	}
	all, err := s.findAll(context.Background(), terms{}, claims)
	for i := 0; i < len(all) && err == nil; i++ {
		c, next, found := claims[i], p.endings[i].next, all[i].record
		switch {
		case found != nil && found.Owner != c.record.Owner:
			taken[c] = true
		case found == nil && next == nil, found != nil && found.State != record.Running: // this try or an earlier one has landed
		default:
			var stored bool
			stored, err = s.write(context.Background(), func(ctx context.Context, conn querier) (bool, error) { return c.end(ctx, conn, next) })
			taken[c] = err == nil && !stored
		}
	}
	return err
}

// undo puts back what was there before claims that may have landed.
func (b *bulk) undo(previous []bulkEnding) {
	portions := b.portionsOf(previous)
	b.store.pending.Undo(b.pendingWrite(portions, pending.UndoPatience, func() (err error) {
		for i := 0; i < len(portions) && err == nil; i++ {
			_, err = b.writePortion(portions[i])
		}
		return err
	}))
}

// pendingWrite is kept under the owner, since it is for no one record. The log names the first.
func (b *bulk) pendingWrite(portions []portion, patience time.Duration, try func() error) pending.Write {
	w := b.whole.pendingWrite(nil, patience, try)
	w.Key = b.whole.record.Owner
	for _, p := range portions {
		for _, row := range p.rows {
			w.Size += sizeOf(row)
		}
	}
	return w
}
