// Package event has what a store tells its observers.
package event

import "time"

// Event tells an observer how something ended. It never holds a key, so its
// fields can serve as metric labels.
type Event struct {
	Kind Kind
	// Outcome is one of the words listed at the Kind.
	Outcome string
	// Label is a guard's scope, or what WithLabel gave a lock or a job.
	Label string
	// Duration is the whole time taken; for a lock's end, the time it was held.
	Duration time.Duration
	// Waited is the part of Duration spent on getting the key or the refusal.
	Waited time.Duration
}

// Kind says what an [Event] is about.
type Kind string

const (
	// KindLock is a try for a lock (acquired, held, cooling_down, canceled,
	// store_unavailable) or its end (released, lost).
	KindLock Kind = "lock"
	// KindJob is a call of once.Do: ran, failed, replayed, recovered, in_progress,
	// key_reused, outcome_unknown, canceled, store_unavailable or error.
	KindJob Kind = "job"
	// KindDedup is a request through a dedup guard: ran, skipped, unguarded, a
	// refusal's code, or error after a panic in an option's function.
	KindDedup Kind = "dedup"
	// KindIdempotency is a request through an idempotency guard: ran, replayed,
	// recovered, skipped, a refusal's code, or error as for KindDedup.
	KindIdempotency Kind = "idempotency"
	// KindRecord is a record that fell in_doubt, or whose lease was lost.
	KindRecord Kind = "record"
	// KindStore is a call to the store that ended in error, or a write that was put off
	// (write_deferred) and ended later (write_landed, write_dropped).
	KindStore Kind = "store"
)
