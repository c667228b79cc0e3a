package record

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/wait"
)

// Backend keeps records, and decides nothing about them. Package recordtest has the suite
// that each one passes. Every failure of its own is an outage.ErrUnavailable.
//
// Claim and Swap replace previous, a record that the back end has returned, only if it is
// unchanged: it has the same Version, and if it is Running its lease has lapsed.
type Backend interface {
	Scheduler
	Inbox
	Lister
	// Check returns why new records would not be safe, if that is known without asking.
	Check() error
	// Read fails with ErrNotFound or ErrCorrupt. With the latter it returns a record that has only a Version and a ReadErr.
	Read(ctx context.Context, id string) (*Record, error)
	// Claim stores next, a Running record, in place of previous, or of no record if that is nil.
	// If it cannot, it returns the record that is there now, or nil. After an error, whatever
	// it wrote is undone.
	Claim(ctx context.Context, id string, previous, next *Record) (claim Claim, found *Record, err error)
	// Swap stores next in place of previous, or deletes that if next is nil.
	Swap(ctx context.Context, id string, previous, next *Record) (swapped bool, err error)
	// Queue returns where callers wait for a record. The back end may wake them when it
	// changes elsewhere; otherwise they poll.
	Queue(id string) (queues *wait.Queues, key string)
	// Closed returns a channel that is closed with the back end, or nil if that never is.
	Closed() <-chan struct{}
}

// Claim is the ownership of a running record. It lasts until another takes the record,
// however long ago the lease has lapsed.
type Claim interface {
	// Renew sets the lease to length from now. It does not block, and calls done on another
	// goroutine: with nil, an outage, or lease.ErrTaken if the record is no longer the claim's.
	Renew(length time.Duration, done func(error))
	// Save adds a step to the running record, or a later Serial of one, in time that does not grow
	// with the steps before it. It changes the record's Version. It fails with lease.ErrTaken or an outage.
	Save(step Step) error
	// Replace stores next, a Running record of the same Owner, in place of the claim's, and returns the claim
	// that goes with that. A late copy of it changes nothing. It fails with lease.ErrTaken or an outage.
	Replace(next *Record) (Claim, error)
	// End stores next in place of the running record, or deletes that if next is nil. A next
	// of the claim's own Owner is also stored if there is no record any more.
	//
	// The work cannot be undone, so the back end keeps trying, after End has returned if need
	// be. It calls over once: with nil, lease.ErrTaken, or why it gave up.
	End(next *Record, over func(error))
}

// IsStoreFailure reports whether err is an outage or the loss of a lease, after which a write may have landed unseen.
func IsStoreFailure(err error) bool {
	return errors.Is(err, outage.ErrUnavailable) || errors.Is(err, lease.ErrLost)
}

// IsTakeover reports whether err says that the record has another owner.
func IsTakeover(err error) bool { return errors.Is(err, lease.ErrTaken) }

// Transactor is a Backend whose records can commit with the application's data.
type Transactor interface {
	// Begin opens a transaction for a claim, which is nil for work that has no record.
	// It outlasts ctx. The isolation is a level of database/sql.
	Begin(ctx context.Context, claim Claim, isolation int) (Tx, error)
}

// Tx is an open transaction. One of its methods is called, once.
type Tx interface {
	// Commit commits together with the claim's End if there is an ending, or its Save if there is a step.
	// With an error it has not committed, or that is not known; the claim's End is safe either way.
	Commit(ending *Record, step *Step) error
	// Rollback fails only with ErrCommittedApart, which Commit may return too.
	Rollback() error
}

// BatchTransactor is a Transactor that takes batches.
type BatchTransactor interface {
	// ForBatch returns the context for the claims of one batch. They have one Owner, and so one
	// lease. They may share a transaction, so none reserves its own.
	ForBatch(ctx context.Context) context.Context
	// BeginBatch is Begin for the claims of a batch.
	BeginBatch(ctx context.Context, claims []Claim, isolation int) (BatchTx, error)
}

// BatchTx is a Tx that ends with CommitAll or Rollback.
type BatchTx interface {
	Tx
	// CommitAll is Commit with an ending for each claim, in their order. It fails if any has been taken over.
	CommitAll(endings []*Record) error
}

// StepTx is a Tx that must know its step before the step runs. If the step commits by itself, begun commits with it.
type StepTx interface {
	BeginStep(begun Step)
}

// ErrCommittedApart is a Tx's word that some of the work's writes may have lasted without the record.
var ErrCommittedApart = errors.New("some of its writes may have committed apart from its record")

// ErrEndedByWork is what Tx.Commit returns after the work has tried that itself. No retry can mend it.
var ErrEndedByWork = errors.New("the work has called Commit or Rollback, perhaps in a defer, but only the store may end the transaction of InTx")
