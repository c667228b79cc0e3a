package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// ErrInTransaction refuses work inside another's open transaction.
var ErrInTransaction = errors.New("it is inside a transaction of InTx or Join, and could only commit apart from that")

type runKey struct{}

// Run is the context of a job, a request or a step that is running. Calls that get
// one derived from it find their work through it. Its methods accept a nil Run.
type Run struct {
	context.Context
	attempt *Attempt
	stepKey string // the provider key, if it is a step's
	tx      record.Tx

	step atomic.Pointer[Run] // the step that is running inside it
	over atomic.Bool

	lending sync.RWMutex // held to read a caller's context, which may be reused once the run is over
}

func (r *Run) end() {
	r.lending.Lock()
	defer r.lending.Unlock()
	r.over.Store(true)
}

// IsWorkers reports whether it is part of a worker's attempt, for which no caller waits.
func (r *Run) IsWorkers() bool { return r != nil && r.attempt.stop != nil }

// JobName returns the name of the job that the run is part of, or "".
func (r *Run) JobName() string {
	if r == nil {
		return ""
	}
	return r.attempt.work.Job
}

// Note returns the value of one of the work's notes, or "".
func (r *Run) Note(name string) string {
	if r == nil {
		return ""
	}
	notes := r.attempt.running.Notes
	if !r.attempt.recorded() {
		notes = r.attempt.work.Notes
	}
	return (&record.Record{Notes: notes}).NotesByName()[name]
}

// InJob reports whether ctx belongs to a running job, or to work that one has called.
func InJob(ctx context.Context) bool {
	for run := RunOf(ctx); run != nil && !run.over.Load(); run, _ = run.Context.Value(runKey{}).(*Run) {
		if run.attempt.work.Job != "" {
			return true
		}
	}
	return false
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
		request, _ := requestContext(ctx)
		run, _ = request.Value(runKey{}).(*Run)
	}
	if run != nil {
		if step := run.step.Load(); step != nil {
			return step
		}
	}
	return run
}

// ended returns why ctx has ended, if it has. It reads the clock, because a deadline's timer may be late.
func ended(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// Tx returns the work's open transaction, or nil.
func (r *Run) Tx() record.Tx {
	if r == nil || r.over.Load() {
		return nil
	}
	return r.tx
}

// rolledBack is a transaction that has ended, and what its Rollback returned.
type rolledBack struct{ err error }

func (t rolledBack) Rollback() error { return t.err }

func (t rolledBack) Commit(*record.Record, *record.Step) error {
	return cmp.Or(t.err, fmt.Errorf("%w: the transaction was rolled back", outage.ErrUnavailable))
}

// ProviderKey is empty for work that has no record.
func (r *Run) ProviderKey() string {
	switch {
	case r == nil, !r.attempt.recorded():
		return ""
	case r.stepKey != "":
		return r.stepKey
	}
	return r.attempt.ProviderKey()
}
