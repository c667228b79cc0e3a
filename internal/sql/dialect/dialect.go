// Package dialect is the interface between the SQL store and a database. Packages postgresql, mysql and sqlite
// implement it, and package dialecttest has the suite that each of them passes.
//
// A dialect has SQL and decides nothing: packages records and locks have the protocols. Its calls take sets, and one
// caller is a set of one. It runs its statements through the DB that it is given, and says there whether they write.
// So the store can wait for a connection, time a call out and send it again without knowing the database.
//
// The store has four tables, whose rows are in rows.go and inbox.go. The README of package format describes them.
package dialect

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Database is a family of databases, as a store meets it. A store has one of its own.
type Database interface {
	Conflicts
	// Inspect refuses a server on which records would not be safe. It comes before all but Schema and IsConflict.
	Inspect(ctx context.Context, db *sql.DB, conn *sql.Conn, config Config) (Server, error)
	// Schema returns the statements that create the tables, of which table is that of the records.
	Schema(table string) Schema
	// Migrate runs some of those statements, though other servers may do so at the same time.
	Migrate(ctx context.Context, conn *sql.Conn, statements []string) error
	// Quote makes a table's name, with its schema if it has one, fit for a statement.
	Quote(table string) string
	// Locate refuses a table whose rows would not commit, last, or exclude each other. It returns a
	// quoted name that means this table wherever the work's statements have taken the session.
	Locate(ctx context.Context, db *sql.DB, conn *sql.Conn, table string) (quoted string, err error)
	// Use returns the dialect for the tables, of which quoted is that of the records.
	Use(quoted string) Dialect
}

// Config is what a database needs to know of its store.
type Config struct {
	*report.Reporter
	Timeout time.Duration
}

// Server is the limits of a database and its driver.
type Server struct {
	Connections int  // how many it allows this user
	OneWriter   bool // a write or a transaction makes all others wait
	MaxValue    int  // the size of a record; zero if it has no limit worth knowing
	// SmallestSet is how many steps or jobs must come together for a set to beat a statement for each. It may be zero.
	SmallestSet int
}

// Schema has the statements that create each table.
type Schema struct{ Records, Due, Locks, Inbox []string }

// Dialect is a store's tables in one database.
type Dialect interface {
	Connections
	Checks
	Records
	Listings
	Upkeep
	Jobs
	Inbox
	Outbox
	Witnesses
	Locks
	Transactions
}

// Conflicts tells the errors that are worth another try.
type Conflicts interface {
	// IsConflict reports whether a statement had no effect, and may succeed if it is sent again.
	// It goes by codes, because messages are translated.
	IsConflict(err error) bool
}

// Connections is what the pool needs to know of a database.
type Connections interface {
	Conflicts
	Replicas
	// Run runs statements of the store's own on a connection. Its context has a deadline.
	Run(ctx context.Context, conn *sql.Conn, access Access, op Op) (any, error)
	// Bounded runs fn, which uses a connection with ctx. It returns when ctx ends, though
	// fn may go on. If that then succeeds, Bounded calls late, unless it is nil.
	Bounded(ctx context.Context, fn func() (any, error), late func()) (any, error)
	// Discard comes before a connection is closed for good. It keeps a pool behind database/sql from taking that back.
	Discard(ctx context.Context, driverConn any)
}

// Replicas is what a database knows of its synchronous replicas.
type Replicas interface {
	// AskPrimary returns what tells this server from any that may take its place.
	AskPrimary(ctx context.Context, conn Conn) (id string, hasReplicas bool, err error)
	// AwaitReplicas returns once they have all that the primary had committed. On another server it fails with ErrOtherPrimary.
	AwaitReplicas(ctx context.Context, conn *sql.Conn, primary string) error
}

// ErrOtherPrimary means that a connection has outlasted its server, as it can behind a pooler.
var ErrOtherPrimary = errors.New("another server has taken the primary's place")

// Checks are for a store that opens.
type Checks interface {
	// SchemaVersion returns 0 if the table of records has none.
	SchemaVersion(ctx context.Context, conn Conn) (int, error)
	// CheckRecords tries each kind of write, and leaves only the row that tells the schema's version.
	CheckRecords(ctx context.Context, conn Conn) error
	// CheckLocks fails unless the table of locks has its primary key.
	CheckLocks(ctx context.Context, conn Conn) error
}

// Records reads and writes records. A set is never empty, and may have an id more than once. That of a write is sorted by id.
//
// A write reports for each row whether it has been made. A set of one waits for a row that a transaction has locked.
// A larger set must not make all its callers wait for one, so it may skip rows. Their callers then try alone.
type Records interface {
	// Read returns nil for a record that has no row. It may leave out a part of a large record, or its steps,
	// unless that record is the whole set and is wanted whole.
	Read(db DB, lookups []Lookup) ([]*Snapshot, error)
	// Peek comes before an Insert. It is Read where that would otherwise wait for a record that exists.
	// Any other database saves the round trip, and finds nothing.
	Peek(db DB, lookups []Lookup) ([]*Snapshot, error)
	// ReadUnlocked waits for a transaction that has written the record to end, and then reads all of the record.
	ReadUnlocked(db DB, id []byte) (*Snapshot, error)

	// Insert adds the rows whose ids have none.
	Insert(db DB, rows []Row) (written []bool, err error)
	// Update replaces the rows that meet their conditions.
	Update(db DB, changes []Change) (written []bool, err error)
	// Delete removes the rows that meet their conditions.
	Delete(db DB, changes []Change) (written []bool, err error)
	// Append adds steps to the values of the rows that have their owners, and counts each row's version up.
	Append(db DB, steps []Step) (written []bool, err error)
	// InsertStep is Append for a step that gets a row of its own.
	InsertStep(db DB, step Step) (written bool, err error)
	// Renew takes leases that are sorted by owner, and writes a row for each owner. It then returns
	// the Owners of their records. It locks no record's row.
	Renew(db DB, leases []Lease) (owners map[string]string, err error)
}

// Listings find the records that are not finished.
type Listings interface {
	// ListAfter returns up to n of them that follow a position, by their expiry and then their id.
	ListAfter(db DB, after Position, n int) ([]Listed, error)
	// ReadSmall returns, by name, the rows that exist. A record that is large or has many steps is not whole.
	ReadSmall(db DB, ids [][]byte) (map[string]*Snapshot, error)
}

// Upkeep deletes what is no longer needed, by primary key, so that it locks no range. A list is at most PageSize long.
type Upkeep interface {
	// Analyze renews the plans of statements on records, entries and messages, if they were made for a much smaller table.
	Analyze(db DB) error
	// Expired returns records of a kind whose own rows have expired.
	Expired(db DB, kind Kind) (names []string, err error)
	// DeleteExpired deletes those of the records that have expired, and are not running.
	DeleteExpired(db DB, ids [][]byte) error
	// PartsAfter returns the parts that follow a position, by their expiry and then their owner.
	PartsAfter(db DB, after Position) ([]Part, error)
	// Owners returns, by id, the owners of those records that are running. It takes a longer list too.
	Owners(db DB, ids [][]byte) (map[string]string, error)
	// DeleteParts deletes those of the parts that are unchanged.
	DeleteParts(db DB, parts []Part) error
	// DeletePartsOf deletes all the parts of some owners.
	DeletePartsOf(db DB, owners [][]byte) error
}

// Jobs keeps the entries of record.Scheduler. Calls that have its methods' names do the same.
// Postponing an entry and removing it need not wait for the disk: if a crash loses that, the entry is only early, or an orphan.
type Jobs interface {
	// Start is Insert for jobs, and writes the entry of each in the same transaction. It may skip even a set of one.
	// It leaves out a job that yields.
	Start(db DB, jobs []Job) (written []bool, err error)
	// ReadLatest sees the row that has just kept a transaction from writing, though the
	// transaction's snapshot may lack it. It leaves out the row's parts and its expiry.
	ReadLatest(db DB, id []byte) (*Snapshot, error)
	Schedule(db DB, entry Entry) error
	// Due returns the rows of each span, the longest due first, and the database's time. It writes nothing.
	Due(db DB, spans []Span) (rows [][]DueRow, now int64, err error)
	// Take postpones up to PageSize entries of one name by wait, and returns those that no other worker has taken first.
	// It may skip one that is locked, as Remove may.
	Take(db DB, entries []record.Due, wait time.Duration) ([]record.Due, error)
	Postpone(db DB, entry Entry) error
	Remove(db DB, entries []record.Due) error
	Backlogs(db DB) ([]record.Backlog, error)
	Entries(db DB, name string, from int64, n int) ([]record.Scheduled, error)
}

// Witnesses are rows by which a transaction finds out whether it has been rolled back to a savepoint. None is ever committed.
type Witnesses interface {
	WriteWitness(db DB, id []byte) error
	HasWitness(db DB, id []byte) (bool, error)
	DeleteWitness(db DB, id []byte) error
}

// Locks reads and writes the table of locks. Sets are in any order, have up to LockSetSize keys, and may be empty.
// Maps go by the rows' ids. Each statement commits by itself, so a server that pauses holds no row.
type Locks interface {
	ReadLocks(db DB, keys []LockChange) (map[string]Lock, error)
	// PeekLocks is to InsertLocks what Records.Peek is to Insert.
	PeekLocks(db DB, keys []LockChange) (map[string]Lock, error)
	// InsertLocks adds the locks whose ids have no row, and counts them.
	InsertLocks(db DB, changes []LockChange) (int, error)
	// SwapLocks changes the locks that have the owner From and have not expired, and counts them.
	SwapLocks(db DB, changes []LockChange) (int, error)
	// ReleaseLocks deletes the locks that have the owner From. It returns their rows, and perhaps those of the others.
	ReleaseLocks(db DB, changes []LockChange) (map[string]Lock, error)
	// WantLocks marks locks as wanted.
	WantLocks(db DB, keys []LockChange) error
	// ExpiredLocks returns some of the locks that have expired.
	ExpiredLocks(db DB) ([]LockChange, error)
	// PurgeLocks deletes those of the locks that have expired.
	PurgeLocks(db DB, keys []LockChange) error
	// Fence returns a number higher than any that it returned before the caller's lock was inserted, or 0 if its row is gone.
	Fence(db DB) (int64, error)
	// AnalyzeLocks is as Upkeep.Analyze.
	AnalyzeLocks(db DB) error
}
