// Package dialecttest has the suite that each SQL dialect passes. It tries the calls on sets, which package recordtest
// reaches only when its callers happen to come together.
package dialecttest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// Run checks the dialect of an empty database. Its pool needs 4 connections.
func Run(t *testing.T, db *sql.DB) { run(t, db, true) }

// RunSkippingSets is Run for a dialect that may skip every row of a set.
func RunSkippingSets(t *testing.T, db *sql.DB) { run(t, db, false) }

func run(t *testing.T, db *sql.DB, writesSets bool) {
	p, tables := Open(t, db)
	for name, test := range map[string]func(*subject){
		"an insert writes each absent id once":           inserting,
		"a read may cut only what is large or has parts": reading,
		"an update goes by owner or by version":          updating,
		"a delete goes by owner or by version":           deleting,
		"steps are appended for their owners":            appending,
		"a set does not wait for a locked row":           skippingLocked,
		"a renewal extends a lease and tells owners":     renewing,
		"a job starts with its entry":                    starting,
		"a take that is sent again keeps its entries":    takingTwice,
		"a job yields to a transaction's message":        yielding,
		"a set of posts tells which are first":           posting,
		"a late post replaces nothing":                   postingLate,
		"a set reads the first messages of each job":     readingMessages,
		"only unchanged messages are discarded":          discarding,
		"only unchanged parts are deleted":               deletingParts,
		"a transaction changes all its rows or none":     committing,
		"locks go by their owners":                       locking,
	} {
		t.Run(name, func(t *testing.T) {
			test(&subject{T: t, d: tables.Dialect, db: p.Admitted(t.Context()), sql: db, server: tables.Server, writesSets: writesSets})
		})
	}
}

type subject struct {
	*testing.T
	d          dialect.Dialect
	db         dialect.DB
	sql        *sql.DB
	server     dialect.Server
	writesSets bool
}

// running returns the rows of n new records, sorted by id.
func running(n int) (rows []dialect.Row) {
	for range n {
		name := rand.Text() + "\x00\xff\",{"
		rows = append(rows, next(dialect.Row{ID: dialect.ID(name), Name: name}, "first\x00\\"))
	}
	slices.SortFunc(rows, func(a, b dialect.Row) int { return bytes.Compare(a.ID, b.ID) })
	return rows
}

var versions atomic.Int64

// next returns the row as a new owner would write it.
func next(r dialect.Row, value string) dialect.Row {
	r.Owner, r.Version, r.TTL, r.Value = []byte(rand.Text()), 1<<61+versions.Add(100), time.Hour, []byte(value)
	return r
}

func (s *subject) stored(n int) []dialect.Row {
	rows := running(n)
	written, err := s.d.Insert(s.db, rows)
	require.NoError(s, err)
	require.NotContains(s, written, false)
	return rows
}

func (s *subject) read(r dialect.Row) *dialect.Snapshot {
	found, err := s.d.Read(s.db, []dialect.Lookup{{ID: r.ID, Whole: true}})
	require.NoError(s, err)
	return found[0]
}

// values has "" where there is no row.
func (s *subject) values(rows ...dialect.Row) []string {
	return common.Map(rows, func(r dialect.Row) string { return cmp.Or(s.read(r), &dialect.Snapshot{}).Value })
}

// write makes a set's write as the store would. Only of a dialect that skips sets does it try each row again.
func write[T any](s *subject, call func(dialect.DB, []T) ([]bool, error), items ...T) []bool {
	written, err := call(s.db, items)
	require.NoError(s, err)
	for i := range items {
		if !written[i] && !s.writesSets && len(items) > 1 {
			written[i] = write(s, call, items[i])[0]
		}
	}
	return written
}

func byOwner(r dialect.Row, value string) dialect.Change {
	return dialect.Change{Row: next(r, value), IfOwner: r.Owner}
}

func byVersion(r dialect.Row, value string) dialect.Change {
	return dialect.Change{Row: next(r, value), IfVersion: r.Version}
}

func ending(r dialect.Row, value string) dialect.Change {
	c := byOwner(r, value)
	c.Owner, c.Kind = nil, dialect.Ended
	return c
}

func step(r dialect.Row, value string) dialect.Step {
	return dialect.Step{ID: r.ID, Owner: r.Owner, Value: []byte(value), Name: r.Name, TTL: time.Hour}
}

func (s *subject) insertStep(r dialect.Row, number int64) {
	own := step(r, "+")
	own.Number = number
	written, err := s.d.InsertStep(s.db, own)
	require.Equal(s, []any{true, nil}, []any{written, err})
}

const first = "first\x00\\"

func inserting(s *subject) {
	for _, lazy := range []bool{false, true} {
		rows := running(3)
		rows[0].Lazy, rows[1].Lazy, rows[2].Lazy, rows[2].Owner = lazy, lazy, lazy, nil
		assert.Equal(s, []bool{true}, write(s, s.d.Insert, rows[0]))
		assert.Equal(s, []bool{false}, write(s, s.d.Insert, next(rows[0], "late")))
		assert.Equal(s, []bool{false, true, false, true}, write(s, s.d.Insert, next(rows[0], "late"), rows[1], next(rows[1], "late"), rows[2]))
		assert.Equal(s, []string{first, first, first}, s.values(rows...))
		owners, err := s.d.Owners(s.db, [][]byte{rows[1].ID})
		assert.Equal(s, []any{map[string]string{string(rows[1].ID): string(rows[1].Owner)}, nil}, []any{owners, err})
	}
}

func reading(s *subject) {
	rows, large := s.stored(3), strings.Repeat("x", format.Large+1)
	write(s, s.d.Update, byOwner(rows[1], large))
	s.insertStep(rows[2], 1)
	rows = append(rows, running(1)[0], rows[0])
	found, err := s.d.Read(s.db, common.Map(rows, func(r dialect.Row) dialect.Lookup { return dialect.Lookup{ID: r.ID} }))
	require.NoError(s, err)
	for _, small := range []*dialect.Snapshot{found[0], found[4]} {
		assert.InDelta(s, time.Hour, small.TTL, float64(redistest.Timeout))
		assert.Equal(s, &dialect.Snapshot{Version: rows[0].Version, TTL: small.TTL, Value: first, Whole: true}, small)
	}
	assert.Equal(s, []any{large[:format.StartSize], false}, []any{found[1].Value, found[1].Whole})
	assert.False(s, found[2].Whole)
	assert.Nil(s, found[3])
	assert.Equal(s, []string{large, first + "+"}, s.values(rows[1:3]...))
}

// mixed has changes of which the first two meet their conditions, and one of the last two.
func mixed(rows []dialect.Row) []dialect.Change {
	return []dialect.Change{
		byOwner(rows[0], "a"), byVersion(rows[1], "b"), byOwner(next(rows[2], ""), "c"), byVersion(next(rows[3], ""), "d"),
		byOwner(rows[4], "e"), byVersion(rows[4], "e"),
	}
}

func updating(s *subject) {
	rows := s.stored(5)
	written := write(s, s.d.Update, mixed(rows)...)
	assert.Equal(s, []bool{true, true, false, false, !written[5], !written[4]}, written)
	assert.Equal(s, []string{"a", "b", first, first, "e"}, s.values(rows...))

	assert.Equal(s, []bool{true, true}, write(s, s.d.Update, ending(rows[2], "c"), ending(rows[3], "d")))
	assert.Equal(s, []bool{false, false}, write(s, s.d.Update, byVersion(rows[2], "late"), byOwner(rows[3], "late")))
}

func deleting(s *subject) {
	rows := s.stored(5)
	changes := mixed(rows)
	assert.Equal(s, []bool{true, true, false, false}, write(s, s.d.Delete, changes[:4]...))
	assert.Contains(s, write(s, s.d.Delete, changes[4:]...), false, "only one can be the first")
	assert.Equal(s, []string{"", "", first, first, ""}, s.values(rows...))
}

func appending(s *subject) {
	rows := s.stored(3)
	assert.Equal(s, []bool{true, false, true}, write(s, s.d.Append, step(rows[0], "\x00a"), step(next(rows[1], ""), "b"), step(rows[2], "\xffc")))
	assert.Equal(s, []bool{true}, write(s, s.d.Append, step(rows[0], "d")))
	assert.Equal(s, []string{first + "\x00ad", first, first + "\xffc"}, s.values(rows...))
	assert.Equal(s, rows[0].Version+2, s.read(rows[0]).Version)
}

func skippingLocked(s *subject) {
	if s.server.OneWriter || !s.writesSets {
		return // a transaction holds up every write, or a set writes nothing
	}
	rows := s.stored(2)
	locker, err := s.sql.BeginTx(s.Context(), nil)
	require.NoError(s, err)
	defer func() { _ = locker.Rollback() }()
	_, err = s.d.ReadUnlocked(dialect.On(s.Context(), locker), rows[0].ID)
	require.NoError(s, err)

	takeover, update := byVersion(rows[0], "a"), byOwner(rows[1], "b")
	assert.Equal(s, []bool{false, true}, write(s, s.d.Append, step(rows[0], "a"), step(rows[1], "b")))
	assert.Equal(s, []bool{false, true}, write(s, s.d.Update, takeover, update))
	assert.Equal(s, []bool{false, true}, write(s, s.d.Delete, takeover, byOwner(update.Row, "")))
	takeover.SkipLocked = true
	assert.Equal(s, []bool{false}, write(s, s.d.Update, takeover))
	require.NoError(s, locker.Rollback())
	assert.Equal(s, []bool{true}, write(s, s.d.Update, takeover))
}

func renewing(s *subject) {
	rows := s.stored(2)
	lost := rows[1]
	lost.Owner = rows[0].Owner // as in a batch
	for _, ttl := range []time.Duration{3 * time.Hour, 2 * time.Hour} {
		owners, err := s.d.Renew(s.db, common.Map([]dialect.Row{rows[0], lost}, func(r dialect.Row) dialect.Lease {
			return dialect.Lease{ID: r.ID, Owner: r.Owner, Name: r.Name, TTL: ttl}
		}))
		require.NoError(s, err)
		assert.Equal(s, map[string]string{string(rows[0].ID): string(rows[0].Owner), string(rows[1].ID): string(rows[1].Owner)}, owners)
		found, err := s.d.Read(s.db, []dialect.Lookup{{ID: rows[0].ID}, {ID: rows[1].ID}})
		require.NoError(s, err)
		assert.InDelta(s, ttl, found[0].TTL, float64(redistest.Timeout))
		assert.InDelta(s, time.Hour, found[1].TTL, float64(redistest.Timeout))
	}
}

// resending is a DB whose driver loses the first reply to each Op.
type resending struct{ dialect.DB }

func (db resending) Run(access dialect.Access, op dialect.Op) (any, error) {
	_, _ = db.DB.Run(access, op)
	return db.DB.Run(access, op)
}

func takingTwice(s *subject) {
	name := rand.Text()
	dues := common.Map(running(3), func(r dialect.Row) record.Due { return record.Due{Name: name, ID: r.Name} })
	for i, wait := range []time.Duration{-time.Minute, -time.Minute, time.Hour} {
		require.NoError(s, s.d.Schedule(s.db, dialect.Entry{Due: dues[i], Wait: wait}))
	}
	taken, err := s.d.Take(resending{s.db}, dues, time.Hour)
	require.NoError(s, err)
	assert.ElementsMatch(s, []string{dues[0].ID, dues[1].ID}, common.Map(taken, func(due record.Due) string { return due.ID }))

	taken, err = s.d.Take(s.db, dues, time.Hour)
	require.NoError(s, err)
	assert.Empty(s, taken, "another worker's take gets none")
}

func starting(s *subject) {
	name, rows := rand.Text(), running(3)
	jobs := common.Map(rows, func(r dialect.Row) dialect.Job {
		r.Owner, r.Kind = nil, dialect.Waiting
		return dialect.Job{Row: r, Entry: dialect.Entry{Due: record.Due{Name: name, ID: r.Name, Version: 7}}}
	})
	write(s, s.d.Insert, next(rows[1], "there"))
	assert.Equal(s, []bool{true, false, true}, write(s, s.d.Start, jobs...))
	assert.Equal(s, []string{first, "there", first}, s.values(rows...))
	assert.ElementsMatch(s, []string{rows[0].Name, rows[2].Name}, s.due(dialect.SecondLane, name))
}

// due returns the names of the records whose rows are due in a lane.
func (s *subject) due(lane dialect.Lane, job string) []string {
	found, now, err := s.d.Due(s.db, []dialect.Span{{Lane: lane, Job: job, Count: 9}})
	require.NoError(s, err)
	later, _, err := s.d.Due(s.db, []dialect.Span{{Lane: lane, Job: job, From: now + 1, Count: 9}})
	require.NoError(s, err)
	assert.Empty(s, later[0])
	return common.Map(found[0], func(r dialect.DueRow) string { return r.Name })
}

func deletingParts(s *subject) {
	row := s.stored(1)[0]
	parts := func() []dialect.Part {
		all, err := s.d.PartsAfter(s.db, dialect.Position{})
		require.NoError(s, err)
		return slices.DeleteFunc(all, func(p dialect.Part) bool { return p.Name != row.Name })
	}
	s.insertStep(row, 1)
	s.insertStep(row, 2)
	seen := parts()
	kept := seen[0]
	seen[0].Expires--
	require.NoError(s, s.d.DeleteParts(s.db, seen))
	assert.Equal(s, []int64{kept.Number}, common.Map(parts(), func(p dialect.Part) int64 { return p.Number }))
	require.NoError(s, s.d.DeletePartsOf(s.db, [][]byte{row.Owner}))
	assert.Empty(s, parts())
}

func committing(s *subject) {
	commit := func(level sql.IsolationLevel, changes ...dialect.Change) error {
		conn, err := s.sql.Conn(s.Context())
		require.NoError(s, err)
		defer func() { _ = conn.Close() }()
		session, err := s.d.Begin(s.Context(), conn, dialect.TxOptions{Level: level})
		require.NoError(s, err)
		require.NoError(s, session.Reclaim(s.Context()))
		if err = session.Commit(s.Context(), dialect.TxWrite{Changes: changes}, func() {}); err != nil {
			require.NoError(s, session.Rollback(s.Context()))
		}
		require.NoError(s, session.Reset(s.Context()))
		return err
	}
	for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
		rows := s.stored(3)
		require.ErrorIs(s, commit(level, ending(next(rows[0], ""), "taken")), lease.ErrTaken)
		require.NoError(s, commit(level, ending(rows[0], "a")))
		if !s.writesSets {
			continue
		}
		require.ErrorIs(s, commit(level, ending(rows[1], "b"), ending(next(rows[2], ""), "taken")), lease.ErrTaken)
		require.ErrorIs(s, commit(level, ending(rows[1], "b"), ending(running(1)[0], "gone")), lease.ErrTaken)
		assert.Equal(s, []string{"a", first, first}, s.values(rows...))
		require.NoError(s, commit(level, ending(rows[1], "b"), ending(rows[2], "c")))
		assert.Equal(s, []string{"a", "b", "c"}, s.values(rows...))
	}
}

func locking(s *subject) {
	change := func(key, from, to string) dialect.LockChange {
		return dialect.LockChange{ID: dialect.ID(key), Key: key, From: from, To: to, TTL: time.Hour, Store: 7}
	}
	count := func(call func(dialect.DB, []dialect.LockChange) (int, error), changes ...dialect.LockChange) int {
		n, err := call(s.db, changes)
		require.NoError(s, err)
		return n
	}
	assert.Zero(s, count(s.d.InsertLocks))
	assert.Equal(s, 1, count(s.d.InsertLocks, change("a", "", "ann")))
	before, err := s.d.Fence(s.db)
	require.NoError(s, err)
	assert.Equal(s, 1, count(s.d.InsertLocks, change("a", "", "bob"), change("b", "", "bob")))
	after, err := s.d.Fence(s.db)
	require.NoError(s, err)
	assert.Greater(s, after, before)
	assert.Equal(s, 1, count(s.d.SwapLocks, change("a", "ann", "eve"), change("b", "ann", "eve")))

	both := []dialect.LockChange{change("a", "eve", ""), change("b", "eve", "")}
	require.NoError(s, s.d.WantLocks(s.db, both[:1]))
	require.NoError(s, s.d.PurgeLocks(s.db, both))
	released, err := s.d.ReleaseLocks(s.db, both)
	require.NoError(s, err)
	a := released[string(both[0].ID)]
	assert.Equal(s, dialect.Lock{Owner: "eve", Left: a.Left, Store: 7, Wanted: true}, a)
	left, err := s.d.ReadLocks(s.db, both)
	require.NoError(s, err)
	assert.Equal(s, []string{string(both[1].ID)}, slices.Collect(maps.Keys(left)))
}
