// Package event has what a store tells its observers.
package event

import (
	"context"
	"time"
)

// Event tells an observer how something ended. It never holds a key, so its
// fields can serve as metric labels.
type Event struct {
	Kind Kind
	// Outcome is one of the words listed at the Kind.
	Outcome string
	// Label is a guard's scope, a job's name, or what WithLabel gave. For KindStore it is redis or sql.
	Label string
	// Duration is the whole time taken; for a lock's end, the time it was held.
	Duration time.Duration
	// Waited is the part of Duration spent on getting the key or the refusal.
	Waited time.Duration
	// Count is how many records are unfinished, for KindWatch, or how many jobs are due, for KindBacklog.
	Count int
}

// Tracer follows a request, job, step or try for a lock. Package tracing has one for OpenTelemetry.
type Tracer interface {
	// Start returns the context for the work, and a function that hears its event once.
	// The name is a step's, or else the label.
	Start(ctx context.Context, kind Kind, name string) (context.Context, func(Event))
}

// Kind says what an [Event] is about.
type Kind string

const (
	// KindLock is a try for a lock (acquired, held, cooling_down, canceled,
	// store_unavailable) or its end (released, lost).
	KindLock Kind = "lock"
	// KindJob is a call of once.Do, DoBatch or a job's Do, or a worker's attempt: ran, failed, aborted, waiting,
	// replayed, recovered, in_progress, key_reused, outcome_unknown, canceled, store_unavailable or error.
	// It is also the Start of a job with Unique, Latest or Debounce: started or duplicate.
	KindJob Kind = "job"
	// KindDedup is a request through a dedup guard: ran, skipped, unguarded, a
	// refusal's code, or error after a panic in an option's function.
	KindDedup Kind = "dedup"
	// KindIdempotency is a request through an idempotency guard: ran, replayed,
	// recovered, skipped, a refusal's code, or error as for KindDedup.
	KindIdempotency Kind = "idempotency"
	// KindStep is a call of once.Step, under its work's label: ran, failed, waiting, replayed, recovered,
	// outcome_unknown, canceled, store_unavailable or error.
	KindStep Kind = "step"
	// KindWatch is a round of once.Watch, with the outcome round. Its Duration is the age of the oldest unfinished record.
	KindWatch Kind = "watch"
	// KindBacklog is the jobs of one name in a round of once.Watch: due, or stalled if they are a minute late and no
	// worker takes any. Its Label is the name, its Count stops at 10,000, and its Duration is how late the oldest is.
	KindBacklog Kind = "backlog"
	// KindRecord is a record that fell in_doubt, whose lease was lost, or that once.Watch found unfinished.
	KindRecord Kind = "record"
	// KindStore is a call to the store that ended in error, or a write that was put off
	// (write_deferred) and ended later (write_landed, write_dropped).
	KindStore Kind = "store"
)
