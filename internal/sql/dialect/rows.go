package dialect

import (
	"crypto/sha256"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// The table of records holds three sorts of row.
//
// A record's row has the SHA-256 of its name as id, and part 0. While it is running it has an
// owner, and the rows with that owner as id are its parts: saved steps that its value has no room for, counted
// from 1, and the renewed lease, as -1. The lease has a row of its own because the work's transaction
// changes the record last, which under REPEATABLE READ fails if a renewal has changed it first.
const (
	SchemaVersion = 1
	LeasePart     = -1
)

// These follow the name of the table of records in those of the others.
const (
	DueSuffix   = "_due" // it has an entry for each job that has not ended, with the id of its record's row
	LocksSuffix = "_locks"
	InboxSuffix = "_inbox"
)

// How many rows some calls take or return.
const (
	PageSize    = 256
	LockSetSize = 128
)

// Kind is the column that the index of records starts with.
type Kind int64

// The kinds of row.
const (
	NotEnded Kind = iota
	Ended
	_       // a part
	_       // the schema's version
	Waiting // a job in good hands, of which there may be millions
)

// ID returns the id of the row of a record, of its job's entry, or of a lock.
func ID(name string) []byte { return new(sha256.Sum256([]byte(name)))[:] }

// Millis rounds up, so that nothing ends early.
func Millis(d time.Duration) int64 { return max(d-1, 0).Milliseconds() + 1 }

// Suffixed adds to a table's name, which may end in a quotation mark.
func Suffixed(table, suffix string) string {
	bare := strings.TrimRight(table, "\"`")
	return bare + suffix + table[len(bare):]
}

// Row is a record as it is written.
type Row struct {
	ID      []byte
	Name    string
	Kind    Kind
	Owner   []byte // nil unless it is running
	Version int64  // random, so it also tells one write from all others
	TTL     time.Duration
	Value   []byte

	// Lazy lets an Insert return before the row is on the disk.
	Lazy bool
	// BeginsTx means that the work's transaction follows. If the row is all of an Insert and is
	// written, the dialect may open the transaction in the same round trip. Its Op then returns Begun.
	BeginsTx bool
}

// Change is a write on a condition: the row must have the owner IfOwner or, if that is nil, the version IfVersion.
// A Delete needs only the ID and the Version of its Row.
type Change struct {
	Row
	IfOwner   []byte
	IfVersion int64
	// SkipLocked has an Update skip a locked row even in a set of one.
	SkipLocked bool
}

// Step is a saved step of the record with an ID, if that has the Owner.
type Step struct {
	ID, Owner, Value []byte

	// These are for a row of its own. Without a Number, it is appended.
	Number int64
	Name   string
	TTL    time.Duration
}

// Lease is the renewal of the record with an ID.
type Lease struct {
	ID, Owner []byte
	Name      string
	TTL       time.Duration
}

// Lookup asks for a record.
type Lookup struct {
	ID    []byte
	Whole bool // otherwise the start of a large one will do
}

// Snapshot is a record's row and its parts, as one statement saw them.
type Snapshot struct {
	Version int64
	TTL     time.Duration // the lease's row may extend it; not positive if the record has expired
	Value   string
	Whole   bool // nothing was cut, and no part is missing
}

// Position is a place in the index of records. Its zero value is the start.
type Position struct {
	Expires int64
	ID      []byte
}

// Listed is a record in the index.
type Listed struct {
	Name    string
	Expires int64
}

// Part is the row of a step or a lease, without its value.
type Part struct {
	Owner, Name     string
	Number, Expires int64
	TTL             time.Duration
}

// Entry is a job's entry, to be due after Wait. Any head start has been taken off that.
type Entry struct {
	record.Due
	Wait time.Duration
}

// Lane is a queue that each name has.
type Lane int

// The two lanes of record.Scheduler, and that of the messages.
const (
	FirstLane Lane = iota
	SecondLane
	MessageLane
)

// Span asks for up to Count rows of a name's lane, which have become due at From or later, in Unix milliseconds.
type Span struct {
	Lane  Lane
	Job   string
	From  int64
	Count int
}

// DueRow is an entry or a message that is due.
type DueRow struct {
	Key, Name string // its row's id, and its record's name
	Orphan    bool
	At        int64 // since when
}

// Job is the two rows of a new job.
type Job struct {
	Row   Row
	Entry Entry
	// Yields means that a message which a transaction has posted keeps the job from being stored.
	Yields bool
}

// Lock is a row of the table of locks. An absent one is the zero value.
type Lock struct {
	Owner  string
	Left   int64 // milliseconds
	Store  int64
	Wanted bool
}

// LockChange is a write to a lock. A call that takes keys needs only the ID.
type LockChange struct {
	ID       []byte
	Key      string
	From, To string // the owner that it replaces, and the one that it stores
	TTL      time.Duration
	Store    int64
}
