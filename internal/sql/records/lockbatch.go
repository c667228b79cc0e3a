package records

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/outage"
)

// lockRow is a row of the table of locks. An absent one is the zero value.
type lockRow struct {
	owner  string
	left   int64 // milliseconds
	store  int64
	wanted bool
}

func (r lockRow) isLive() bool { return r.left > 0 }

func (r lockRow) holder() locking.Holder {
	const longest = int64(1<<63-1) / int64(time.Millisecond)
	return locking.Holder{Value: r.owner, Left: time.Duration(min(r.left, longest)) * time.Millisecond}
}

func (l *locks) sendClaims(calls []*lockCall) error {
	s := l.store
	if s.pending.Full() {
		return s.failure(context.Background(), outage.ErrOverloaded)
	}
	// New work waits only briefly, for this line and for the pool together.
	for _, c := range calls {
		if time.Since(c.began) >= s.Timeout/4 {
			c.end(false, locking.Holder{}, s.failure(context.Background(), outage.ErrOverloaded))
		}
	}
	return l.set(calls, !s.server.insertsFirst, func(kind access) terms { return terms{access: kind, refuseAt: s.refusalTime()} })
}

// sendSwaps is for renewals and cooldowns.
func (l *locks) sendSwaps(calls []*lockCall) error {
	return l.set(calls, false, func(access) terms { return terms{access: renewing} })
}

// set stores the calls' values. A statement says only how many rows it has changed.
// If that is not all, a look at the rows decides which calls have ended, and what the others try next.
func (l *locks) set(calls []*lockCall, looksFirst bool, on func(access) terms) (err error) {
	var rows map[string]lockRow // nil until it has looked
	for look := looksFirst; ; look = true {
		if calls = l.stillWanted(calls); calls == nil {
			return nil
		}
		if look {
			if rows, _, err = l.query(on(reading), l.q.look, rowsOf(calls, idOnly)); err != nil {
				break
			}
		}
		inserts, swaps, expired := plan(calls, rows)
		if _, _, err = l.exec(on(writing), l.q.purge, rowsOf(expired, idOnly)); err != nil {
			break
		}
		if err = l.change(on(writing), l.q.insert, inserts, l.inserted); err != nil {
			break
		}
		if err = l.change(on(writing), l.q.swap, swaps, swapped); err != nil {
			break
		}
	}
	for _, c := range calls {
		if !c.ended && c.written {
			c.result.Resent = true
		}
	}
	return err
}

// plan ends the calls that rows decide. Of the others it takes one for each key, and the rest wait to see what became of that.
func plan(calls []*lockCall, rows map[string]lockRow) (inserts, swaps, expired []*lockCall) {
	planned := make(map[string]bool, len(calls))
	for _, c := range calls {
		row, exists := rows[string(c.id)]
		replaces := row.isLive() && row.owner == c.from || rows == nil && !c.takesFree
		switch {
		case row.owner == c.to && (c.to != c.from || c.swapped && row.isLive()):
			c.end(true, locking.Holder{}, nil)
		case !replaces && (row.isLive() || !c.takesFree):
			c.end(false, row.holder(), nil)
		case planned[c.key]:
		case replaces:
			swaps, planned[c.key], c.swapped = append(swaps, c), true, true
		default:
			inserts, planned[c.key] = append(inserts, c), true
			if exists {
				expired = append(expired, c)
			}
		}
	}
	return inserts, swaps, expired
}

// change ends the calls if the statement has changed the rows of them all.
func (l *locks) change(on terms, statement lockStatement, calls []*lockCall, row func(*lockCall) []any) error {
	n, unsure, err := l.exec(on, statement, rowsOf(calls, row))
	for _, c := range calls {
		c.written, c.result.Resent = c.written || err == nil, c.result.Resent || unsure
		if err == nil && n == len(calls) {
			c.end(true, locking.Holder{}, nil)
		}
	}
	return err
}

func (l *locks) sendReleases(calls []*lockCall) error {
	var rows map[string]lockRow
	var unsure bool
	var err error
	isHolder := func(c *lockCall) bool { return rows[string(c.id)].owner == c.from }
	if l.q.releaseReturnsRows {
		rows, unsure, err = l.query(terms{access: writing}, l.q.release, rowsOf(calls, owned))
	} else if rows, _, err = l.query(terms{}, l.q.look, rowsOf(calls, idOnly)); err == nil {
		holders := slices.DeleteFunc(slices.Clone(calls), func(c *lockCall) bool { return !isHolder(c) })
		_, _, err = l.exec(terms{access: writing}, l.q.release, rowsOf(holders, owned))
	}
	if err != nil {
		return err
	}
	for _, c := range calls {
		row := rows[string(c.id)]
		if isHolder(c) {
			l.watcher.released(c.key, row.wanted)
		}
		c.result.Resent = unsure
		c.end(isHolder(c) && row.isLive(), locking.Holder{}, nil)
	}
	return nil
}

func (l *locks) sendReads(calls []*lockCall) error {
	rows, _, err := l.query(terms{}, l.q.look, rowsOf(calls, idOnly))
	for i := 0; i < len(calls) && err == nil; i++ {
		row := rows[string(calls[i].id)]
		calls[i].end(row.isLive(), row.holder(), nil)
	}
	return err
}

// sendFences gives all its calls one number. Of two that ask at once for the same key, at most one still holds it.
func (l *locks) sendFences(calls []*lockCall) error {
	on := terms{access: writing}
	if l.q.insertRaisesFence {
		on.access = reading
	}
	fence, err := call(context.Background(), l.store, on, func(ctx context.Context, conn querier) (fence int64, err error) {
		if !l.q.insertRaisesFence {
			_, err = conn.ExecContext(ctx, l.q.raiseFence, []byte(fenceRowID))
		}
		if err == nil {
			err = each(ctx, conn, l.q.readFence, []any{[]byte(fenceRowID)}, func() {}, &fence)
		}
		if err == nil && fence == 0 {
			err = errors.New("the row with the last fence was deleted while the lock was held")
		}
		return fence, err
	})
	for i := 0; i < len(calls) && err == nil; i++ {
		calls[i].fence = fence
		calls[i].end(true, locking.Holder{}, nil)
	}
	return err
}

// These make a call's row for the statements in lockStatements.

func idOnly(c *lockCall) []any  { return []any{c.id} }
func owned(c *lockCall) []any   { return []any{c.id, []byte(c.from)} }
func swapped(c *lockCall) []any { return []any{c.id, []byte(c.from), []byte(c.to), millis(c.ttl)} }

func (l *locks) inserted(c *lockCall) []any {
	return []any{c.id, []byte(c.key[:min(len(c.key), maxLockName)]), []byte(c.to), millis(c.ttl), l.id}
}

func rowsOf(calls []*lockCall, row func(*lockCall) []any) [][]any {
	rows := make([][]any, len(calls))
	for i, c := range calls {
		rows[i] = row(c)
	}
	return rows
}

// exec returns how many of the rows a statement has changed.
func (l *locks) exec(on terms, statement lockStatement, rows [][]any) (n int, unsure bool, err error) {
	return sendRows(l.store, on, statement, rows, func(ctx context.Context, conn querier, text string, args []any) (int, error) {
		result, err := conn.ExecContext(ctx, text, args...)
		if err != nil {
			return 0, err
		}
		n, err := result.RowsAffected()
		return int(n) - statement.otherRows, err
	})
}

// query returns the rows that a statement has found, by their id.
func (l *locks) query(on terms, statement lockStatement, rows [][]any) (found map[string]lockRow, unsure bool, err error) {
	return sendRows(l.store, on, statement, rows, func(ctx context.Context, conn querier, text string, args []any) (map[string]lockRow, error) {
		var id string
		var row lockRow
		found := make(map[string]lockRow, len(rows))
		return found, each(ctx, conn, text, args, func() { found[id] = row }, &id, &row.owner, &row.left, &row.store, &row.wanted)
	})
}

// sendRows is unsure if a copy of the statement has gone out and got no answer, so that it may have run or may yet.
func sendRows[T any](s *Store, on terms, statement lockStatement, rows [][]any,
	send func(ctx context.Context, conn querier, text string, args []any) (T, error),
) (result T, unsure bool, err error) {
	if len(rows) == 0 {
		return result, false, nil
	}
	slices.SortFunc(rows, func(a, b []any) int { return bytes.Compare(a[0].([]byte), b[0].([]byte)) }) // so that two cannot deadlock
	text, args := statement.of(rows)
	var copies atomic.Int32
	op := func(ctx context.Context, conn querier) (result T, err error) {
		copies.Add(1)
		if err := ctx.Err(); err != nil { // the call has ended, perhaps before it could see the count
			return result, err
		}
		if result, err = send(ctx, conn, text, args); s.dialect.isConflict(err) || sqlState(err) == lockNotAvailable {
			copies.Add(-1)
		}
		return result, err
	}
	for began := time.Now(); ; {
		if result, err = callQuietly(context.Background(), s, on, op); sqlState(err) != lockNotAvailable || time.Since(began) >= s.Timeout {
			return result, copies.Load() > 1 || copies.Load() > 0 && err != nil, s.failure(context.Background(), err)
		}
	}
}
