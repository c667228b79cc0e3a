package locks

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

func isLive(row dialect.Lock) bool { return row.Left > 0 }

func holderOf(row dialect.Lock) locking.Holder {
	const longest = int64(1<<63-1) / int64(time.Millisecond)
	return locking.Holder{Value: row.Owner, Left: time.Duration(min(row.Left, longest)) * time.Millisecond}
}

func changesOf(calls []*call) []dialect.LockChange {
	changes := make([]dialect.LockChange, len(calls))
	for i, c := range calls {
		changes[i] = c.change
	}
	return changes
}

// isUnsure reports whether a copy of a statement has gone out and got no answer, so that it may have run or may yet.
func isUnsure(db *pool.Call, err error) bool { return db.Writes() > 1 || db.Writes() > 0 && err != nil }

func (l *Locks) newWork() *pool.Call  { return l.pool.Call(context.Background(), l.pool.NewWork()) }
func (l *Locks) admitted() *pool.Call { return l.pool.Admitted(context.Background()) }
func (l *Locks) renewal() *pool.Call {
	return l.pool.Call(context.Background(), pool.Terms{IsRenewal: true})
}

func (l *Locks) sendClaims(calls []*call) error {
	if l.pending.Full() {
		return l.pool.Failure(context.Background(), outage.ErrOverloaded)
	}
	// New work waits only briefly, for this queue and for the pool together.
	for _, c := range calls {
		if time.Since(c.began) >= l.pool.Timeout/4 {
			c.end(false, locking.Holder{}, l.pool.Failure(context.Background(), outage.ErrOverloaded))
		}
	}
	rows, err := l.dialect.PeekLocks(l.newWork(), changesOf(l.stillWanted(calls)))
	if err != nil {
		return err
	}
	return l.store(calls, rows, l.newWork)
}

// sendSwaps is for renewals and cooldowns.
func (l *Locks) sendSwaps(calls []*call) error { return l.store(calls, nil, l.renewal) }

// store writes the calls' values, given the rows if they have been read. A statement says only how many rows it has
// changed. If that is not all, a read of the rows decides which calls have ended, and what the others try next.
func (l *Locks) store(calls []*call, rows map[string]dialect.Lock, db func() *pool.Call) (err error) {
	for calls = l.stillWanted(calls); calls != nil && err == nil; calls = l.stillWanted(calls) {
		if err = l.write(calls, rows, db); err == nil {
			rows, err = l.dialect.ReadLocks(db(), changesOf(l.stillWanted(calls)))
		}
	}
	for _, c := range calls {
		c.result.Resent = c.result.Resent || c.written
	}
	return err
}

func (l *Locks) write(calls []*call, rows map[string]dialect.Lock, db func() *pool.Call) error {
	inserts, swaps, expired := plan(calls, rows)
	if err := l.dialect.PurgeLocks(db(), changesOf(expired)); err != nil {
		return err
	}
	if err := change(db(), l.dialect.InsertLocks, inserts); err != nil {
		return err
	}
	return change(db(), l.dialect.SwapLocks, swaps)
}

// plan ends the calls that rows decide, which is nil if they have not been read.
// Of the others it takes one for each key, and the rest wait to see what became of that.
func plan(calls []*call, rows map[string]dialect.Lock) (inserts, swaps, expired []*call) {
	planned := make(map[string]bool, len(calls))
	for _, c := range calls {
		row, exists := rows[string(c.change.ID)]
		replaces := isLive(row) && row.Owner == c.from || rows == nil && !c.takesFree
		switch key := c.change.Key; {
		case row.Owner == c.to && (c.to != c.from || c.swapped && isLive(row)):
			c.end(true, locking.Holder{}, nil)
		case !replaces && (isLive(row) || !c.takesFree):
			c.end(false, holderOf(row), nil)
		case planned[key]:
		case replaces:
			swaps, planned[key], c.swapped = append(swaps, c), true, true
		default:
			inserts, planned[key] = append(inserts, c), true
			if exists {
				expired = append(expired, c)
			}
		}
	}
	return inserts, swaps, expired
}

// change ends the calls if the write has changed the rows of them all.
func change(db *pool.Call, write func(dialect.DB, []dialect.LockChange) (int, error), calls []*call) error {
	n, err := write(db, changesOf(calls))
	for _, c := range calls {
		c.written, c.result.Resent = c.written || err == nil, c.result.Resent || isUnsure(db, err)
		if err == nil && n == len(calls) {
			c.end(true, locking.Holder{}, nil)
		}
	}
	return err
}

func (l *Locks) sendReleases(calls []*call) error {
	db := l.admitted()
	rows, err := l.dialect.ReleaseLocks(db, changesOf(calls))
	if err != nil {
		return err
	}
	for _, c := range calls {
		row := rows[string(c.change.ID)]
		if row.Owner == c.from {
			l.watcher.released(c.change.Key, row.Wanted)
		}
		c.result.Resent = isUnsure(db, nil)
		c.end(row.Owner == c.from && isLive(row), locking.Holder{}, nil)
	}
	return nil
}

func (l *Locks) sendReads(calls []*call) error {
	rows, err := l.dialect.ReadLocks(l.admitted(), changesOf(calls))
	for i := 0; i < len(calls) && err == nil; i++ {
		row := rows[string(calls[i].change.ID)]
		calls[i].end(isLive(row), holderOf(row), nil)
	}
	return err
}

// sendFences gives all its calls one number. Of two that ask at once for the same key, at most one still holds it.
func (l *Locks) sendFences(calls []*call) error {
	fence, err := l.dialect.Fence(l.admitted())
	if err == nil && fence == 0 {
		err = l.pool.Failure(context.Background(), errors.New("the row with the last fence was deleted while the lock was held"))
	}
	for i := 0; i < len(calls) && err == nil; i++ {
		calls[i].fence = fence
		calls[i].end(true, locking.Holder{}, nil)
	}
	return err
}
