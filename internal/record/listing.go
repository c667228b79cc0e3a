package record

import (
	"context"
	"errors"
	"time"
)

// Surveyor is a Backend whose records can be looked through at a cost that does not grow with their number.
type Surveyor interface {
	// ListSome returns about n of the ids that List would visit, and perhaps others, from a cursor on. That is
	// empty at the start, and next is at the end. An Indexer goes by its index.
	ListSome(ctx context.Context, from string, n int) (ids []string, next string, err error)
	// ReadSmall is Read for up to ReadTogether records. One that is not there is nil. A large one is left out.
	ReadSmall(ctx context.Context, ids []string) (map[string]*Record, error)
	// Entries returns the first n entries of a name's jobs whose At is at least from, in that order.
	Entries(ctx context.Context, name string, from int64, n int) ([]Scheduled, error)
}

// Indexer is a Backend whose List costs more the more records it has.
type Indexer interface {
	// Indexed quickly returns most of what List would visit, and perhaps other ids.
	Indexed(ctx context.Context) ([]string, error)
	// Unindex takes out an id whose record has turned out to be finished or gone.
	Unindex(ctx context.Context, id string) error
}

// ErrNoIndex is an Indexer's word that it may not use its index.
var ErrNoIndex = errors.New("the store may not use its index of unfinished records")

// Scheduled is a job's entry, as a Surveyor sees it.
type Scheduled struct {
	ID   string
	At   int64         // when it is due, in Unix milliseconds by the store's clock
	Wait time.Duration // until then; negative if it is late
}

// ReadTogether is how many records one call reads.
const ReadTogether = 256
