package record

import (
	"context"
	"time"
)

// Scheduler keeps an entry for each job that has not ended, which says when a worker should look at its
// record. The record alone says what is to be done. So an entry may be early, or an orphan, but must never be missing.
//
// An entry and its record need not change together. Whatever makes a job due writes the entry before the record
// and again after it. An entry is postponed or removed only if it is unchanged, and an orphan only after OrphanGrace.
type Scheduler interface {
	// CheckJobs returns why jobs cannot be kept, if that is known without asking.
	CheckJobs() error
	// Schedule writes a job's entry, due after wait unless it is due earlier.
	Schedule(ctx context.Context, name, id string, wait time.Duration) (Due, error)
	// SwapDue is Backend.Swap and Schedule for a record that has a job. Here previous may be nil.
	SwapDue(ctx context.Context, id string, previous, next *Record, wait time.Duration) (due Due, swapped bool, err error)
	// Confirm returns once a record that was read is stored as durably as if this caller had written it.
	Confirm(ctx context.Context, id string) error
	// Take returns entries that are due, oldest first for each name, and puts them off by the name's lease.
	Take(ctx context.Context, wants []Want) ([]Due, error)
	// Postpone makes an unchanged entry due after wait, and sets its mark to due.Orphan.
	Postpone(ctx context.Context, due Due, wait time.Duration) error
	// Remove deletes an unchanged entry. It does not block, and may fail without a word.
	Remove(due Due)
	// Backlogs describes each name that has entries.
	Backlogs(ctx context.Context) ([]Backlog, error)
}

// JobKeeper is a Tx that can store jobs, which then commit with it.
type JobKeeper interface {
	Read(ctx context.Context, id string) (*Record, error)
	SwapDue(ctx context.Context, id string, previous, next *Record, wait time.Duration) (due Due, swapped bool, err error)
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
