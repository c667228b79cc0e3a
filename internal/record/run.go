package record

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/ginonce/ginonce/internal/outage"
)

// ErrInTransaction refuses work inside another's open transaction.
var ErrInTransaction = errors.New("it is inside a transaction of InTx, and could only commit apart from that")

// RequestKey is the key for which a Gin context gives its request. The guards set it.
var RequestKey any = new(int)

type runKey struct{}

// Run is the context of a job, a request or a step that is running. Calls that get
// one derived from it find their work through it. Its methods accept a nil Run.
type Run struct {
	context.Context
	attempt *Attempt
	stepKey string // the provider key, if it is a step's
	isStep  bool
	tx      Tx

	step atomic.Pointer[Run] // the step that is running inside it
	over atomic.Bool
}

// Value implements context.Context.
func (r *Run) Value(key any) any {
	if key == (runKey{}) {
		return r
	}
	return r.Context.Value(key)
}

// RunOf returns the innermost work that ctx belongs to, or nil. While a step runs, its work's context means the step.
func RunOf(ctx context.Context) *Run {
	run, _ := ctx.Value(runKey{}).(*Run)
	if run == nil {
		run, _ = requestContext(ctx).Value(runKey{}).(*Run)
	}
	if run != nil {
		if step := run.step.Load(); step != nil {
			return step
		}
	}
	return run
}

// requestContext returns the context of a Gin context's request, and any other as it is.
func requestContext(ctx context.Context) context.Context {
	request, ok := ctx.Value(RequestKey).(interface{ Context() context.Context })
	if ok && !reflect.ValueOf(request).IsZero() {
		return request.Context()
	}
	return ctx
}

// Tx returns the work's open transaction, or nil.
func (r *Run) Tx() Tx {
	if r == nil || r.over.Load() {
		return nil
	}
	return r.tx
}

// RollBack ends the work's transaction early, when its ending can only be a failure.
func (r *Run) RollBack() {
	if tx := r.Tx(); tx != nil && !r.isStep {
		r.over.Store(true)
		r.tx = rolledBack{}
		tx.Rollback()
	}
}

type rolledBack struct{}

func (rolledBack) Rollback() error { return nil }

func (rolledBack) Commit(*Record, *Step) error {
	return fmt.Errorf("%w: the transaction was rolled back", outage.ErrUnavailable)
}

// ProviderKey is empty for work that has no record.
func (r *Run) ProviderKey() string {
	switch {
	case r == nil, r.attempt.claim == nil:
		return ""
	case r.isStep:
		return r.stepKey
	}
	return r.attempt.running.Provider.Key(r.attempt.work.ID)
}

// Within returns a context that ends with the work and with ctx. It does not refer to a Gin
// context that ctx may be, because that goes to another request when its own has ended.
func (r *Run) Within(ctx context.Context) context.Context {
	base := requestContext(ctx)
	if ctx.Done() == base.Done() {
		ctx = base // with ContextWithFallback, the Gin context itself can end
	}
	if RunOf(base) != r {
		base = r
	}
	return endingWith(endingWith(base, r), ctx)
}

// endingWith returns ctx, which also ends when other does. It frees itself when either has ended.
func endingWith(ctx, other context.Context) context.Context {
	if other.Done() == nil || other.Done() == ctx.Done() {
		return ctx
	}
	endDeadline := func() {}
	if deadline, ok := other.Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	end := func() {
		if !errors.Is(other.Err(), context.DeadlineExceeded) { // else its own deadline says so
			cancel(context.Cause(other))
			endDeadline()
		}
	}
	if other.Err() != nil {
		end()
		return ctx
	}
	stop := context.AfterFunc(other, end)
	context.AfterFunc(ctx, func() { stop() })
	return ctx
}
