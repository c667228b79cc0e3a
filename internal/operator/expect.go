package operator

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ginonce/ginonce/internal/record"
)

// An operator decides on a record as it was read. These keep the decision from landing on one that has changed since.

// ErrRepeated is a Deciding call's word that the record has that very decision already.
var ErrRepeated = errors.New("the decision has been stored before")

type expectationKey struct{}

// expectation is a record as somebody has read it. It follows that one's own changes.
type expectation struct {
	id       string
	of       func(*record.Record) string
	reading  atomic.Value
	decision string // empty unless it is of Deciding
}

// Expecting returns a context with which changes to the record under id fail unless it has that revision.
func Expecting(ctx context.Context, id, revision string) context.Context {
	return Deciding(ctx, id, (*record.Record).Revision, revision, "")
}

// Deciding is Expecting for one decision that may be sent twice. The record keeps decision, which stands for
// what was decided, so a repeat gets ErrRepeated. reading is what of, Revision or Progress, has returned.
func Deciding(ctx context.Context, id string, of func(*record.Record) string, reading, decision string) context.Context {
	e := &expectation{id: id, of: of, decision: decision}
	e.reading.Store(reading)
	return context.WithValue(ctx, expectationKey{}, e)
}

// expectationOf returns nil if ctx has none of that record.
func expectationOf(ctx context.Context, id string) *expectation {
	if e, _ := ctx.Value(expectationKey{}).(*expectation); e != nil && e.id == id {
		return e
	}
	return nil
}

// check takes nil for no record.
func (e *expectation) check(found *record.Record) error {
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
