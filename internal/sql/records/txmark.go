package records

import (
	"cmp"
	"context"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// mark is a dialect.Mark. It shows doubt in a form that every release reads: the record is that of plain work, or its step has begun.
type mark struct{ tx *Tx }

// BeginStep implements record.StepTx.
func (t *Tx) BeginStep(begun record.Step) { t.step = &begun }

func (m mark) Write() dialect.TxWrite {
	t, cause := m.tx, record.ErrCommittedApart.Error()
	if t.step != nil && len(t.claims) > 0 {
		step := *t.step
		step.Serial, step.Result = step.Serial+1, cause
		return dialect.TxWrite{Step: new(t.claims[0].appended(step))}
	}
	marked := make([]*record.Record, len(t.claims))
	for i, c := range t.claims {
		r := *c.record
		r.Mode, r.Failure = record.Plain, cmp.Or(r.Failure, cause)
		marked[i] = &r
	}
	return t.changeAll(marked)
}

func (m mark) MayHaveCommitted(ctx context.Context) bool {
	if len(m.tx.claims) == 0 {
		return true
	}
	found, err := m.tx.claims[0].readOnceUnlocked(ctx)
	return err != nil || found.version != m.tx.versionAtBegin
}
