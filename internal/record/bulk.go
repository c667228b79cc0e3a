package record

import "context"

// BulkBackend is a Backend on which a call for each record of a batch would cost too much.
// Any other gets those calls side by side. A Transactor must be one.
type BulkBackend interface {
	// NewBulk starts a batch, which must be closed.
	NewBulk() Bulk
	// ReadAll is Read for each id. It leaves nil where there is no record, or only a damaged one.
	ReadAll(ctx context.Context, ids []string) ([]*Record, error)
}

// Bulk is the claims of one batch. They have one Owner, and save no steps.
type Bulk interface {
	// Claim is Backend.Claim for each request. An id is not asked for again once it has a claim or an error.
	Claim(ctx context.Context, requests []*ClaimRequest)
	// Begin is Transactor.Begin for some of its claims, and at least one.
	Begin(ctx context.Context, claims []Claim, isolation int) (BulkTx, error)
	// Close sends the endings. Until then, the End of one of its claims only notes what to store.
	Close()
}

// ClaimRequest has the arguments of Backend.Claim, and then its results.
type ClaimRequest struct {
	ID             string
	Previous, Next *Record

	Claim Claim
	Found *Record
	Err   error
}

// BulkTx is a Tx that ends with CommitAll or Rollback.
type BulkTx interface {
	Tx
	// CommitAll is Commit with an ending for each claim, in their order. It fails if any has been taken over.
	CommitAll(endings []*Record) error
}
