package record

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// Lister is the part of a Backend that pages through records, at a cost that does not grow with the finished ones.
type Lister interface {
	// ListSome returns about n ids of records whose State is Listed, and perhaps other ids, from a cursor on.
	// The first cursor is empty, and so is next after the last page. With an error it returns what it could read.
	ListSome(ctx context.Context, from string, n int) (ids []string, next string, err error)
	// ReadSmall is Read for up to ReadTogether records. A missing record is nil, and a large one is left out.
	ReadSmall(ctx context.Context, ids []string) (map[string]*Record, error)
	// Entries returns the first n entries of a name's jobs whose At is at least from, ordered by At. It counts
	// a message as an entry, so an id may come twice, or have no record.
	Entries(ctx context.Context, name string, from int64, n int) ([]Scheduled, error)
}

// Indexer is a Backend whose ListSome goes by an index of its own making. The index may lack
// records, such as those of a server that may not write to it, and may keep ids whose records have expired.
type Indexer interface {
	// Scan returns the id of every record whose State is Listed, perhaps twice, at a cost that
	// grows with all that the store holds. With an error it returns what it could read.
	Scan(ctx context.Context) (ids []string, err error)
	// Unindex takes out an id whose record has turned out to be finished or gone.
	Unindex(ctx context.Context, id string) error
}

// ErrNoIndex is what an Indexer's ListSome returns if it may not use its index.
var ErrNoIndex = errors.New("the store may not use its index of unfinished records")

// Scheduled is a job's entry, as a Lister returns it.
type Scheduled struct {
	ID   string
	At   int64         // when it is due, in Unix milliseconds by the store's clock
	Wait time.Duration // until then; negative if it is late
}

// MergeEntries is for a back end that has read n entries of each lane, and n messages. It returns the first n.
func MergeEntries(entries []Scheduled, n int) []Scheduled {
	slices.SortFunc(entries, func(a, b Scheduled) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) })
	return entries[:min(len(entries), n)]
}

// ReadTogether is how many records one call reads.
const ReadTogether = 256
