package records

import (
	"cmp"
	"context"
	"slices"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// MySQL cannot be told to refuse a commit. So before a statement that might commit, the transaction marks its own
// record as in doubt, and the transaction's ending removes the mark. Any earlier commit then also commits the doubt,
// in a form that every release reads: the record is that of plain work, or its step has begun.
//
// The mark locks the record's row, so that nobody takes the record over until the transaction has ended.

// marker is what a session needs of its Tx.
type marker interface {
	// mark fails with lease.ErrTaken if the record is no longer the claim's.
	mark(ctx context.Context) error
	// unmark comes before the ending.
	unmark(ctx context.Context) error
	// markMayHaveCommitted waits for the transaction to end, and asks on another connection.
	markMayHaveCommitted(ctx context.Context) bool
}

// BeginStep implements record.StepTx.
func (t *Tx) BeginStep(begun record.Step) { t.step = &begun }

func (t *Tx) mark(ctx context.Context) error {
	s, c := t.store, t.claim
	var owned bool
	var err error
	switch {
	case c == nil:
		return nil
	case t.step != nil:
		owned, err = changed(ctx, s.own(t.conn), s.q.inTx.appendSave, t.markedStep(), c.id, c.owner)
	case t.bulk != nil:
		var rows [][]any
		for _, c := range slices.SortedFunc(slices.Values(t.bulk), compareIDs) {
			rows = append(rows, c.markedRow().replacing(c.id, noVersion))
		}
		return t.replaceAll(ctx, rows)
	default:
		owned, err = changed(ctx, s.own(t.conn), s.q.inTx.end, c.markedRow().updating(c.id, c.owner)...)
	}
	if !owned {
		return cmp.Or(err, lease.ErrTaken)
	}
	return err
}

func (c *claim) markedRow() row {
	r := *c.record
	r.Mode, r.Failure = record.Plain, cmp.Or(r.Failure, record.ErrCommittedApart.Error())
	return c.store.rowOf(c.name, &r)
}

func (t *Tx) markedStep() []byte {
	step := *t.step
	step.Serial, step.Result = step.Serial+1, record.ErrCommittedApart.Error()
	return []byte(t.store.Codec.EncodeStep(t.claim.name, step))
}

// unmark cuts a step's mark off again. The ending of any other work overwrites its mark.
func (t *Tx) unmark(ctx context.Context) error {
	s, c := t.store, t.claim
	if c == nil || t.step == nil {
		return nil
	}
	statement := s.q.render("UPDATE {table} SET version = version - 1, value = substr(value, 1, length(value) - ?)" + byOwner)
	_, err := s.own(t.conn).ExecContext(ctx, statement, len(t.markedStep()), c.id, c.owner)
	return err
}

func (t *Tx) markMayHaveCommitted(ctx context.Context) bool {
	if t.claim == nil {
		return true
	}
	found, err := t.claim.readOnceUnlocked(ctx)
	return err != nil || found.version != t.versionAtBegin
}
