package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/wait"
)

// How long records are kept by default.
const (
	DefaultRetention      = 24 * time.Hour
	DefaultDoubtRetention = 30 * 24 * time.Hour
	MaxRetention          = 100 * 365 * 24 * time.Hour
)

// Work is a wish to run something once, and the terms on which to do so.
type Work struct {
	ID          string // empty for work that has no record
	Fingerprint string
	// LegacyID and LegacyFingerprint are what format 1 derived, if that differs. Its records answer to them.
	LegacyID, LegacyFingerprint string
	// Seed is what the first provider key is derived from, beside the id. Begin mixes the store's namespace in.
	Seed, unmixedSeed string

	Label string
	Notes []Note
	Kind  Kind
	Shape string // of its result, or empty
	// Reader may be nil.
	Reader ResultReader

	Lease, Wait               time.Duration
	Retention, DoubtRetention time.Duration

	InTx, InSteps bool
	Isolation     int // of database/sql
	// Recovers and Reruns each let the caller take over a record in doubt. The first has a look-up come before a new run.
	Recovers, Reruns bool
	// RerunWindow, unless nil, is how long after the first call in doubt a rerun may start.
	RerunWindow *time.Duration
	// ForgetsRejections has rejected work run again, even with the same fingerprint.
	ForgetsRejections bool
	// FixedProviderKey keeps the work's own provider key from ever moving.
	FixedProviderKey bool

	Step StepOptions

	Job     string          // the name, if it is a job of once.Define
	Workers int             // of such a job
	Stop    context.Context // a worker's; no step starts once it has ended
}

// ResultReader is shown each record that Begin finds, before anything is decided. Its error refuses the work.
type ResultReader interface{ ReadResult(found *Record) error }

// StepOptions are the terms that only a step has.
type StepOptions struct {
	// Formerly is the name under which it is stored, unless that is nil.
	Formerly *string
	// Added means that it is no earlier step under another name.
	Added bool
	// Independent means that nothing rests on its failure, which is therefore not kept.
	Independent bool
	Undo        *Undo // may be nil
	NoUndo      bool
	// ReadOnly means that it has no effect.
	ReadOnly bool
}

func (o StepOptions) UndoKind() UndoKind {
	switch {
	case o.Undo != nil:
		return HasUndo
	case o.NoUndo, o.ReadOnly:
		return MayStand
	}
	return Stands
}

// StoredName returns the name by which records know a step.
func (w *Work) StoredName() string {
	if w.Step.Formerly != nil {
		return *w.Step.Formerly
	}
	return w.ID
}

// NewWork returns work that was given no options.
func NewWork(kind Kind) Work {
	return Work{Kind: kind, Lease: lease.Default, Retention: DefaultRetention, DoubtRetention: DefaultDoubtRetention}
}

// Check names the option that makes no sense on a store, if one does not.
func (w *Work) Check(backend Backend) error {
	_, transactional := backend.(Transactor)
	switch {
	case w.InTx && !transactional:
		return errors.New("InTx: the store has no transactions; use sqlstore")
	case w.InTx && w.InSteps:
		return errors.New("InTx: it cannot stand beside InSteps; give once.InTx to a step instead")
	case w.Isolation != 0 && !w.InTx:
		return errors.New("WithIsolation: it needs InTx")
	case w.RerunWindow != nil && *w.RerunWindow <= 0:
		return fmt.Errorf("RerunWithin: %v is not positive", *w.RerunWindow)
	case w.Wait < 0:
		return fmt.Errorf("WithWait: %v is negative", w.Wait)
	case w.Retention < time.Millisecond || w.Retention > MaxRetention:
		return fmt.Errorf("WithRetention: %v is not between 1 ms and 100 years", w.Retention)
	case w.DoubtRetention < time.Millisecond || w.DoubtRetention > MaxRetention:
		return fmt.Errorf("WithDoubtRetention: %v is not between 1 ms and 100 years", w.DoubtRetention)
	}
	return cmp.Or(CheckIsolation(w.Isolation), lease.CheckTerms(w.Lease, 0, wait.DefaultMax))
}

// CheckIsolation refuses a level of database/sql that none of the databases has.
func CheckIsolation(level int) error {
	const readUncommitted, readCommitted, repeatableRead, serializable = 1, 2, 4, 6
	if !slices.Contains([]int{0, readUncommitted, readCommitted, repeatableRead, serializable}, level) {
		return errors.New("WithIsolation: want LevelReadUncommitted, LevelReadCommitted, LevelRepeatableRead or LevelSerializable")
	}
	return nil
}

// AddNote keeps a record small, whatever it is given.
func (w *Work) AddNote(name, value string) {
	const maxNotes, maxText = 16, 200
	if name != "" && value != "" && len(w.Notes) < maxNotes {
		w.Notes = append(w.Notes, Note{clip(name, maxText), clip(value, maxText)})
	}
}

func (w *Work) Mode() Mode {
	switch {
	case w.InTx:
		return InTx
	case w.InSteps:
		return InSteps
	}
	return Plain
}

func (w *Work) SettlesDoubt() bool { return w.Recovers || w.Reruns }

// UntilRerunsStop returns the context for a rerun of a call that has been in doubt since the given time.
func (w *Work) UntilRerunsStop(ctx context.Context, since time.Time) (context.Context, context.CancelFunc) {
	if w.RerunWindow == nil {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, since.Add(*w.RerunWindow))
}

// MayRerun returns why a call that has been in doubt since the given time must not be made again, if it must not.
func (w *Work) MayRerun(since time.Time) error {
	if w.RerunWindow == nil || time.Since(since) < *w.RerunWindow {
		return nil
	}
	return fmt.Errorf("%w: it has been in doubt for over the %v of RerunWithin, and needs an operator", ErrOutcomeUnknown, *w.RerunWindow)
}

func (w *Work) Resumes(r *Record) bool { return w.InSteps && r.Mode == InSteps }

// Ending is how an attempt ended.
type Ending struct {
	Verdict Verdict
	Result  string
	Failure string // why, unless it VerdictDone
	// Certain means that what was VerdictRejected is the first attempt, so that the doubt about that is over.
	Certain bool
	// Err is what a step's caller is to get: its failure, or why its result cannot be read.
	Err error
}

// EndsDoubt reports whether the ending is evidence of how an earlier attempt ended.
func (e Ending) EndsDoubt() bool {
	return e.Verdict == VerdictDone || e.Verdict == VerdictRejected && e.Certain
}

// Verdict is what is known of an attempt's effect.
type Verdict int

// The first four are in the order of middleware.Verdict.
const (
	VerdictInDoubt    Verdict = iota // it may or may not have happened
	VerdictDone                      // it did
	VerdictRejected                  // it did not, and the same work would fail again
	VerdictNotStarted                // it did not, and the work may run again
	NoVerdict                        // nothing ran, and nothing was learnt of an earlier attempt
)

// Undo takes a step's effect back.
type Undo struct {
	Work    Work         // its options
	Type    reflect.Type // of the result that it takes
	Invalid error
	// Run performs it as a step of that name, with the result of the step that it undoes.
	Run func(ctx context.Context, name, result string) error
}
