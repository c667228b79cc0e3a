package record

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/wait"
)

// How long records are kept by default.
const (
	DefaultRetention      = 24 * time.Hour
	DefaultDoubtRetention = 30 * 24 * time.Hour
	// MaxRetention is also how long a job is kept until it ends.
	MaxRetention = 100 * 365 * 24 * time.Hour
)

// Work is a wish to run something once.
type Work struct {
	Identity
	Description
	Terms
	Recovery
	Transaction
	InSteps bool
	// BatchOwner, unless empty, is the Owner of its claims.
	BatchOwner string
	// Reader may be nil.
	Reader ResultReader
}

// Identity is what makes two pieces of work the same.
type Identity struct {
	ID          string // empty for work that has no record
	Kind        Kind
	Job         string // the name, if it is a job
	Fingerprint string
	// LegacyID and LegacyFingerprint are what format 1 derived, if that differs. Its records answer to them.
	LegacyID, LegacyFingerprint string
	// Seed is what the first provider key is derived from, beside the id. MixSeed adds the store's namespace.
	Seed, unmixedSeed string
}

// Description is what an operator sees of work.
type Description struct {
	Label string
	Notes []Note
	Shape string // of its result, or empty
}

// Terms say how long things last, and what a rejection means for a retry.
type Terms struct {
	Lease, Wait               time.Duration
	Retention, DoubtRetention time.Duration
	// ForgetsRejections has rejected work run again, even with the same fingerprint.
	ForgetsRejections bool
	// FixedProviderKey keeps the work's own provider key from ever moving.
	FixedProviderKey bool
}

// Recovery is what the caller may do about work or a step in doubt.
type Recovery struct {
	// Recovers means that it has a look-up, and runs again if that finds nothing. Reruns means that it runs again without one.
	Recovers, Reruns bool
	// RerunWindow, unless nil, is how long after the first call in doubt a rerun may go on.
	RerunWindow *time.Duration
}

// Transaction says whether work or a step runs in one.
type Transaction struct {
	InTx      bool
	Isolation int // of database/sql
}

// ResultReader is shown each record that a claim finds, before anything is decided. Its error refuses the work.
type ResultReader interface{ ReadResult(found *Record) error }

// NewWork returns work that was given no options.
func NewWork(kind Kind) Work {
	return Work{
		Identity: Identity{Kind: kind},
		Terms:    Terms{Lease: lease.Default, Retention: DefaultRetention, DoubtRetention: DefaultDoubtRetention},
	}
}

// Check names the option that makes no sense on a back end, if one does not.
func (w *Work) Check(backend Backend) error {
	if err := w.Transaction.Check(backend); err != nil {
		return err
	}
	if w.InTx && w.InSteps {
		return errors.New("InTx: it cannot stand beside InSteps; give once.InTx to a step instead")
	}
	return cmp.Or(w.Recovery.Check(), w.CheckTerms())
}

// CheckTerms names the first duration that is out of range.
func (t Terms) CheckTerms() error {
	switch {
	case t.Wait < 0:
		return fmt.Errorf("WithWait: %v is negative", t.Wait)
	case t.Retention < time.Millisecond || t.Retention > MaxRetention:
		return fmt.Errorf("WithRetention: %v is not between 1 ms and 100 years", t.Retention)
	case t.DoubtRetention < time.Millisecond || t.DoubtRetention > MaxRetention:
		return fmt.Errorf("WithDoubtRetention: %v is not between 1 ms and 100 years", t.DoubtRetention)
	}
	return lease.CheckTerms(t.Lease, 0, wait.DefaultMax)
}

// Check is as on Work.
func (r Recovery) Check() error {
	if r.RerunWindow != nil && *r.RerunWindow <= 0 {
		return fmt.Errorf("RerunWithin: %v is not positive", *r.RerunWindow)
	}
	return nil
}

// Check is as on Work.
func (t Transaction) Check(backend Backend) error {
	switch _, transactional := backend.(Transactor); {
	case t.InTx && !transactional:
		return errors.New("InTx: the store has no transactions; use sqlstore")
	case t.Isolation != 0 && !t.InTx:
		return errors.New("WithIsolation: it needs InTx")
	}
	return CheckIsolation(t.Isolation)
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
func (d *Description) AddNote(name, value string) {
	const maxNotes, maxText = 16, 200
	if name != "" && value != "" && len(d.Notes) < maxNotes {
		d.Notes = append(d.Notes, Note{clip(name, maxText), clip(value, maxText)})
	}
}

// Mode returns where the work has its effects.
func (w *Work) Mode() Mode {
	switch {
	case w.InTx:
		return InTx
	case w.InSteps:
		return InSteps
	}
	return Plain
}

// Resumes reports whether the work goes on from the record's steps.
func (w *Work) Resumes(r *Record) bool { return w.InSteps && r.Mode == InSteps }

// SettlesDoubt reports whether a retry has any means to.
func (r Recovery) SettlesDoubt() bool { return r.Recovers || r.Reruns }

// RerunDeadline returns when reruns stop for a call that has been in doubt since the given time, or zero for never.
// It fails if they have stopped.
func (r Recovery) RerunDeadline(since, now time.Time) (time.Time, error) {
	if r.RerunWindow == nil {
		return time.Time{}, nil
	}
	deadline := since.Add(*r.RerunWindow)
	if !now.Before(deadline) {
		return deadline, fmt.Errorf("%w: it has been in doubt for over the %v of RerunWithin, and needs an operator", ErrOutcomeUnknown, *r.RerunWindow)
	}
	return deadline, nil
}
