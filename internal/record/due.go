package record

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// Scheduler keeps an entry for each job that has not ended, which says when a worker should look at its
// record. The record alone says what is to be done. So an entry may be early, or an orphan, but must never be missing.
//
// An entry and its record need not change together. Whatever makes a job due writes the entry before the record
// and again after it. An entry is postponed or removed only if it is unchanged, and an orphan only after OrphanGrace.
//
// Entries are in two lanes, so that a new job need not wait behind the retries of others. Only SwapDue writes to the
// first lane: see [Record.HeadStart]. Of two writes, the one that makes the entry due earlier decides its lane.
type Scheduler interface {
	// CheckJobs returns why jobs cannot be kept, if that is known without asking.
	CheckJobs() error
	// Schedule writes a job's entry, due after wait unless it is due earlier.
	Schedule(ctx context.Context, name, id string, wait time.Duration) (Due, error)
	// SwapDue is Backend.Swap and Schedule for a record that has a job. Here previous may be nil.
	// Outside a delivery, the messages of an Outbox then keep it from swapping as a record would, since they came first.
	SwapDue(ctx context.Context, id string, previous, next *Record, wait time.Duration) (due Due, swapped bool, err error)
	// Confirm returns once a record that was read is stored as durably as if this caller had written it.
	Confirm(ctx context.Context, id string) error
	// ReadConfirmed is ReadOrNil and Confirm at once, for a caller who may drop a message or a decision for what it finds.
	// Read is not enough for that, since a primary that has been replaced still answers it.
	ReadConfirmed(ctx context.Context, id string) (*Record, error)
	// Take returns, in any order, the entries of each name and lane that have been due longest, and puts them off by the name's lease.
	Take(ctx context.Context, wants []Want) ([]Due, error)
	// Postpone makes an unchanged entry due after wait, and sets its mark to due.Orphan.
	Postpone(ctx context.Context, due Due, wait time.Duration) error
	// Remove deletes an unchanged entry. It does not block, and may fail without a word.
	Remove(due Due)
	// Backlogs describes each name that has entries or messages, and counts both.
	Backlogs(ctx context.Context) ([]Backlog, error)
}

// JobKeeper stores jobs. It is a Backend or a JobTx.
type JobKeeper interface {
	Read(ctx context.Context, id string) (*Record, error)
	SwapDue(ctx context.Context, id string, previous, next *Record, wait time.Duration) (due Due, swapped bool, err error)
}

// JobTx is a Tx in which jobs and messages commit.
type JobTx interface {
	JobKeeper
	Outbox() Outbox
}

// HeadStart is taken off the time that an entry of the first lane stores. So the lanes are two ranges of one index, and
// a release that knows only one lane still takes them all. A time over half of HeadStart ago is in the first lane.
const HeadStart = 1e12 * time.Millisecond

// HeadStart returns what SwapDue takes off the wait of the record's entry. A job goes first until it has failed.
func (r *Record) HeadStart(wait time.Duration) time.Duration {
	if r.Job.Failures > 0 || wait > HeadStart/4 {
		return 0
	}
	return HeadStart
}

// OrphanGrace is longer than the time between an entry's first write and its record's.
const OrphanGrace = time.Minute

// Due is a job's entry, as it was last written or taken.
type Due struct {
	Name, ID string
	Version  int64
	Orphan   bool // a worker has found no open job under ID, and nothing has scheduled one since
	// Record may be nil. It spares a read: Take has read it after it put the entry off, or SwapDue has created it.
	Record *Record
}

// Want is how many jobs of one name a worker has room for.
type Want struct {
	Name  string
	Count int
	Lease time.Duration
	// RetriesFirst has Take begin with the second lane. Either way, the other lane fills the room that is left.
	RetriesFirst bool
}

// MaxBacklog is where counting stops.
const MaxBacklog = 10_000

// Backlog is the due jobs of one name.
type Backlog struct {
	Name   string
	Count  int           // up to MaxBacklog
	Late   time.Duration // how long the oldest has been due
	Oldest string        // its id
}

// MergeBacklogs is for a back end that has one for each lane, and for the messages. It returns one for each name.
func MergeBacklogs(parts []Backlog) (merged []Backlog) {
	slices.SortFunc(parts, func(a, b Backlog) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Late, a.Late), cmp.Compare(b.Count, a.Count))
	})
	for _, part := range parts {
		if last := len(merged) - 1; last >= 0 && merged[last].Name == part.Name {
			merged[last].Count = min(merged[last].Count+part.Count, MaxBacklog)
		} else {
			merged = append(merged, part)
		}
	}
	return merged
}

// ReadOrNil is Read with nil for no record.
func ReadOrNil(ctx context.Context, from JobKeeper, id string) (*Record, error) {
	found, err := from.Read(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return found, err
}
