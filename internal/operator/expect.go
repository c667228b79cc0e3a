package operator

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ginonce/ginonce/internal/record"
)

// ErrRepeated means that the record has the expected decision already.
var ErrRepeated = errors.New("the decision has been stored before")

type expectationKey struct{}

// Expectation is a record as an operator has read it. It keeps a decision from landing on a record
// that has changed since, unless the change was the operator's own.
type Expectation struct {
	id       string
	of       func(*record.Record) string
	reading  atomic.Value
	decision string // may be empty
}

// Expect returns the expectation that of, which is Revision or Progress, still gives reading for the record under id.
// The record keeps decision, which stands for what was decided, so a decision that is sent twice gets ErrRepeated.
func Expect(id string, of func(*record.Record) string, reading, decision string) *Expectation {
	e := &Expectation{id: id, of: of, decision: decision}
	e.reading.Store(reading)
	return e
}

// Attach returns a context with which changes to the record fail unless it passes Check.
func (e *Expectation) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, expectationKey{}, e)
}

// Expecting returns a context with which changes to the record under id fail unless it has the revision.
func Expecting(ctx context.Context, id, revision string) context.Context {
	return Expect(id, (*record.Record).Revision, revision, "").Attach(ctx)
}

// expectationOf returns nil if ctx has none for the record under id.
func expectationOf(ctx context.Context, id string) *Expectation {
	if e, _ := ctx.Value(expectationKey{}).(*Expectation); e != nil && e.id == id {
		return e
	}
	return nil
}

// Check returns ErrRepeated, record.ErrInProgress or record.ErrChanged unless found, which is nil for no record, is as expected.
func (e *Expectation) Check(found *record.Record) error {
	switch {
	case e == nil:
		return nil
	case e.decision != "" && found != nil && found.Decision == e.decision:
		return ErrRepeated
	case e.decision != "" && found != nil && found.InProgress(): // the attempt may leave it as it was
		return record.ErrInProgress
	case found == nil, found.Vacant(), e.of(found) != e.reading.Load():
		return record.ErrChanged
	}
	return nil
}
