package common

import (
	"bytes"
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// maxLockName is how much of a key is stored for people to read. Its row goes by a digest of all of it.
const maxLockName = 255

// FenceID is the id of the row whose column expires has the last fence. As milliseconds, that never comes.
var FenceID = []byte("fence")

// Pieces of statements on locks.
const (
	LockColumns = "id, owner, expires - {now}, store, wanted"
	FenceRow    = "?, '', '', {now} * 1000, 0, 0"
)

// LockStatement acts on any number of locks. Each has a row of values, which starts with its id.
type LockStatement func(rows [][]any) (text string, args []any)

// LockStatements are the SQL of the table of locks. Those on keys say expires + 0, lest the planner take that column's index.
type LockStatements struct {
	Read    LockStatement // of an id; it gives LockColumns
	Insert  LockStatement // of an id, a name, an owner, a time to live and a store, unless there is a row
	Swap    LockStatement // of an id, its owner, the next and a time to live, unless the row has expired
	Release LockStatement // of an id and its owner
	Purge   LockStatement // of an id, if the row has expired
	Want    LockStatement // of an id

	RaiseFence string // of FenceID
	readFence  string
}

func (t *Tables) lockStatements() LockStatements {
	return LockStatements{
		Read:      t.Listing("SELECT " + LockColumns + " FROM {locks} WHERE id IN ({0})"),
		Purge:     t.Listing("DELETE FROM {locks} WHERE id IN ({0}) AND expires + 0 <= {now}"),
		Want:      t.Listing("UPDATE {locks} SET wanted = 1 WHERE id IN ({0})"),
		readFence: t.Render("SELECT expires FROM {locks} WHERE id = ?"),
	}
}

var valuePlace = regexp.MustCompile(`\{\d\}`)

// Listing makes a statement of a template in which {0} is the list of ids, and a higher number that value of the id at hand.
func (t *Tables) Listing(template string) LockStatement {
	template = t.Render(template)
	return func(rows [][]any) (text string, args []any) {
		text = valuePlace.ReplaceAllStringFunc(template, func(place string) string {
			column := place[1] - '0'
			for _, row := range rows {
				if args = append(args, row[0]); column > 0 {
					args = append(args, row[column])
				}
			}
			if column == 0 {
				return Repeat("?", len(rows))
			}
			return "CASE id" + strings.Repeat(" WHEN ? THEN ?", len(rows)) + " END"
		})
		return text, args
	}
}

// WithRows makes a statement that has values for each row, between two texts. Further arguments are the second text's.
func (t *Tables) WithRows(before, values, after string, further ...any) LockStatement {
	before, values, after = t.Render(before), t.Render(values), t.Render(after)
	return func(rows [][]any) (string, []any) {
		return before + Repeat(values, len(rows)) + after, append(slices.Concat(rows...), further...)
	}
}

func lockID(c dialect.LockChange) []any { return []any{c.ID} }

// LockOwner is the row of values for LockStatements.Release.
func LockOwner(c dialect.LockChange) []any { return []any{c.ID, []byte(c.From)} }

// of sorts the locks by id, so that two statements cannot deadlock.
func (s LockStatement) of(changes []dialect.LockChange, row func(dialect.LockChange) []any) (text string, args []any) {
	rows := Map(changes, row)
	slices.SortFunc(rows, func(a, b []any) int { return bytes.Compare(a[0].([]byte), b[0].([]byte)) })
	return s(rows)
}

func (s LockStatement) exec(db dialect.DB, changes []dialect.LockChange, row func(dialect.LockChange) []any) (int, error) {
	if len(changes) == 0 {
		return 0, nil
	}
	text, args := s.of(changes, row)
	return Exec(db, text, args...)
}

// Query runs a statement that gives LockColumns.
func (s LockStatement) Query(db dialect.DB, access dialect.Access, changes []dialect.LockChange, row func(dialect.LockChange) []any) (map[string]dialect.Lock, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	text, args := s.of(changes, row)
	return dialect.Run(db, access, func(ctx context.Context, conn dialect.Conn) (map[string]dialect.Lock, error) {
		var id string
		var l dialect.Lock
		found := make(map[string]dialect.Lock, len(changes))
		return found, Each(ctx, conn, text, args, func() { found[id] = l }, &id, &l.Owner, &l.Left, &l.Store, &l.Wanted)
	})
}

// ReadLocks implements dialect.Locks.
func (t *Tables) ReadLocks(db dialect.DB, keys []dialect.LockChange) (map[string]dialect.Lock, error) {
	return t.Locks.Read.Query(db, dialect.Reads, keys, lockID)
}

// PeekLocks implements dialect.Locks.
func (t *Tables) PeekLocks(db dialect.DB, keys []dialect.LockChange) (map[string]dialect.Lock, error) {
	return t.ReadLocks(db, keys)
}

// InsertLocks implements dialect.Locks.
func (t *Tables) InsertLocks(db dialect.DB, changes []dialect.LockChange) (int, error) {
	return t.Locks.Insert.exec(db, changes, func(c dialect.LockChange) []any {
		return []any{c.ID, []byte(c.Key[:min(len(c.Key), maxLockName)]), []byte(c.To), dialect.Millis(c.TTL), c.Store}
	})
}

// SwapLocks implements dialect.Locks.
func (t *Tables) SwapLocks(db dialect.DB, changes []dialect.LockChange) (int, error) {
	return t.Locks.Swap.exec(db, changes, func(c dialect.LockChange) []any {
		return []any{c.ID, []byte(c.From), []byte(c.To), dialect.Millis(c.TTL)}
	})
}

// ReleaseLocks implements dialect.Locks, for a database whose DELETE returns no rows.
func (t *Tables) ReleaseLocks(db dialect.DB, changes []dialect.LockChange) (map[string]dialect.Lock, error) {
	found, err := t.ReadLocks(db, changes)
	if err != nil {
		return nil, err
	}
	held := slices.DeleteFunc(slices.Clone(changes), func(c dialect.LockChange) bool { return found[string(c.ID)].Owner != c.From })
	_, err = t.Locks.Release.exec(db, held, LockOwner)
	return found, err
}

// WantLocks implements dialect.Locks.
func (t *Tables) WantLocks(db dialect.DB, keys []dialect.LockChange) error {
	_, err := t.Locks.Want.exec(db, keys, lockID)
	return err
}

// ExpiredLocks implements dialect.Locks.
func (t *Tables) ExpiredLocks(db dialect.DB) ([]dialect.LockChange, error) {
	statement := t.Render("SELECT id FROM {locks} WHERE expires <= {now} ORDER BY expires LIMIT " + strconv.Itoa(dialect.LockSetSize))
	return Query(db, dialect.Reads, statement, nil, func(c *dialect.LockChange) []any { return []any{&c.ID} })
}

// PurgeLocks implements dialect.Locks.
func (t *Tables) PurgeLocks(db dialect.DB, keys []dialect.LockChange) error {
	_, err := t.Locks.Purge.exec(db, keys, lockID)
	return err
}

// Fence implements dialect.Locks.
func (t *Tables) Fence(db dialect.DB) (int64, error) {
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (int64, error) {
		if _, err := conn.ExecContext(ctx, t.Locks.RaiseFence, FenceID); err != nil {
			return 0, err
		}
		return t.ReadFence(dialect.On(ctx, conn))
	})
}

// ReadFence returns the last fence, or 0.
func (t *Tables) ReadFence(db dialect.DB) (int64, error) {
	fences, err := Query(db, dialect.Reads, t.Locks.readFence, []any{FenceID}, OneColumn[int64])
	return cmp.Or(fences...), err
}

// AnalyzeLocks implements dialect.Locks, as Analyze does.
func (*Tables) AnalyzeLocks(dialect.DB) error { return nil }
