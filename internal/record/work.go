package record

import (
	"context"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/wait"
)

// How long records are kept by default.
const (
	DefaultRetention      = 24 * time.Hour
	DefaultDoubtRetention = 30 * 24 * time.Hour
	maxRetention          = 100 * 365 * 24 * time.Hour
)

// Work is a wish to run something once, and the terms on which to do so.
type Work struct {
	ID          string
	Fingerprint string
	Label       string
	Kind        Kind

	Lease, Wait               time.Duration
	Retention, DoubtRetention time.Duration

	// Recovers and Reruns each let the caller take over a record in doubt. The first asks Performer.LookUp before a new run.
	Recovers, Reruns bool
	// ForgetsRejections has rejected work run again, even with the same fingerprint.
	ForgetsRejections bool
}

// NewWork returns work that was given no options.
func NewWork(kind Kind) Work {
	return Work{Kind: kind, Lease: lease.Default, Retention: DefaultRetention, DoubtRetention: DefaultDoubtRetention}
}

// Check names the option that makes no sense, if one does not.
func (w *Work) Check() error {
	switch {
	case w.Wait < 0:
		return fmt.Errorf("WithWait: %v is negative", w.Wait)
	case w.Retention < time.Millisecond || w.Retention > maxRetention:
		return fmt.Errorf("WithRetention: %v is not between 1 ms and 100 years", w.Retention)
	case w.DoubtRetention < time.Millisecond || w.DoubtRetention > maxRetention:
		return fmt.Errorf("WithDoubtRetention: %v is not between 1 ms and 100 years", w.DoubtRetention)
	}
	return lease.CheckTerms(w.Lease, 0, wait.DefaultMax)
}

func (w *Work) takesOver() bool { return w.Recovers || w.Reruns }

// Performer is the application's side of the work: a job, or a request's handlers.
type Performer interface {
	// Begin hears that the work is its to do, and returns the context for that.
	Begin(caller context.Context) (context.Context, context.CancelCauseFunc)
	// LookUp finds out whether an earlier attempt had its effect, and if so gives its payload.
	LookUp(ctx context.Context) (payload string, found bool, err error)
	// Run does the work. What it has put in ending counts even if it panics.
	Run(ctx context.Context, ending *Ending)
}

// Ending is how an attempt ended.
type Ending struct {
	Effect  Effect
	Payload string
	Failure string // why, if the effect is Unknown
}

// Effect is what is known of an attempt's effect.
type Effect int

// The first four are in the order of middleware.Verdict.
const (
	Unknown    Effect = iota // it may or may not have happened
	Happened                 // it did
	Declined                 // it did not, and the same work would fail again
	NotStarted               // it did not, and the work may run again
	Untried                  // nothing ran, and nothing was learnt of an earlier attempt
)
