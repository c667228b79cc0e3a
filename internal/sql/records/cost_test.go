package records_test

import (
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/dialecttest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// These tests count the rows that PostgreSQL reads in the tables of entries and messages.

const (
	costPool = 3
	manyRows = 10_000
	unixNow  = "(date_part('epoch', now()) * 1000)::bigint"
)

var queueTables = []string{"ginonce_records_due", "ginonce_records_inbox"}

func newCostBox(t *testing.T, d sqltest.Database) *box {
	b := newBox(t, d, costPool)
	for _, table := range queueTables {
		d.Exec(t, b.db, "ALTER TABLE "+table+" SET (autovacuum_enabled = false)")
	}
	return b
}

// fill gives each table manyRows more, which are due after wait. Its lock keeps the store from analyzing a table across the
// commit: the server would lose count of the new rows, and only autovacuum would mend that.
func fill(t *testing.T, d sqltest.Database, db *sql.DB, wait time.Duration) {
	due, rows := fmt.Sprint(unixNow, " + ", wait.Milliseconds()), fmt.Sprint(" FROM generate_series(1, ", manyRows, ") i; ")
	d.Exec(t, db, "LOCK ginonce_records_due, ginonce_records_inbox IN SHARE UPDATE EXCLUSIVE MODE; "+
		"INSERT INTO ginonce_records_due SELECT sha256(int4send(i)), 'job', int4send(i), "+due+" - i, 1, 0"+rows+
		"INSERT INTO ginonce_records_inbox SELECT sha256(int4send(i)) || 'w', 'job', int4send(i), "+due+" - i, '', '', 0, 0, ''"+rows+"SELECT pg_stat_force_next_flush()")
}

// rowsRead counts those of the table and of its indexes, so far.
func (b *box) rowsRead() int {
	return b.counted("SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class " +
		"WHERE relnamespace = current_schema::regnamespace AND relname ~ '_(due|inbox)'")
}

// counted asks the server's statistics, once every connection has added to them.
func (b *box) counted(query string) (n int) {
	var conns []*sql.Conn
	for range costPool { // each has counts of its own
		conn, err := b.db.Conn(b.Context())
		require.NoError(b, err)
		_, err = conn.ExecContext(b.Context(), "SELECT pg_stat_force_next_flush()")
		require.NoError(b, err)
		conns = append(conns, conn)
	}
	require.NoError(b, conns[0].QueryRowContext(b.Context(), query).Scan(&n))
	for _, conn := range conns {
		require.NoError(b, conn.Close())
	}
	return n
}

// poll takes what is due, as a worker does.
func (b *box) poll() (entries []record.Due, messages []record.Message) {
	entries, err1 := b.Take(b.Context(), []record.Want{{Name: "job", Count: 9, Lease: time.Hour}})
	messages, err2 := b.TakeMessages(b.Context(), []string{"job"}, 9, time.Hour)
	require.NoError(b, errors.Join(err1, err2))
	return entries, messages
}

// cycles takes jobs through both tables.
func (b *box) cycles(prefix string, n int) {
	for i := range n {
		id := prefix + strconv.Itoa(i)
		require.True(b, b.swapDue(b.Context(), id))
		_, err := b.Post(b.Context(), start(id, "a"), 0)
		require.NoError(b, err)
		entries, _ := b.poll()
		for _, due := range entries {
			b.Remove(due)
		}
		require.NoError(b, b.Discard(b.Context(), b.messages(id)))
	}
}

func TestPlansForEmptyQueuesDoNotOutlastTheirGrowth(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		b := newCostBox(t, d)
		b.cycles("first", 1)
		d.Exec(t, b.db, "ANALYZE ginonce_records_due, ginonce_records_inbox")
		b.cycles("planning", 30)
		fill(t, d, b.db, time.Hour)
		redistest.Await(t, "the planner knows the rows", func() bool {
			_, _, err := b.ListSome(t.Context(), "", 1) // an idle store would leave the tables alone
			require.NoError(t, err)
			return d.Column(t, b.db, "SELECT min(reltuples) >= ? FROM pg_class WHERE oid IN (?::regclass, ?::regclass)", manyRows, queueTables[0], queueTables[1])[0] == "true"
		})
		before := b.rowsRead()
		b.cycles("counted", 20)
		assert.Less(t, b.rowsRead()-before, manyRows/4, "no statement reads the rows that are not due")
	})
}

func TestUnderAnOldSnapshotOnlySweepsPassOverDeadRows(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		b, other := newCostBox(t, d), d.Connect(t, 2)
		backup := d.Begin(t, other, sql.LevelRepeatableRead)
		require.NoError(t, backup.Exec("SELECT 1"))
		fill(t, d, other, -time.Minute)
		d.Exec(t, other, "ANALYZE ginonce_records_due, ginonce_records_inbox")
		d.Exec(t, other, "DELETE FROM ginonce_records_due; DELETE FROM ginonce_records_inbox; SELECT pg_stat_force_next_flush()")

		before, began := b.rowsRead(), time.Now()
		for range 50 {
			b.poll()
		}
		sweeps := 1 + int(time.Since(began)/(400*time.Millisecond))
		assert.Less(t, b.rowsRead()-before, (sweeps+1)*2*manyRows)

		d.Exec(t, other, "INSERT INTO ginonce_records_inbox VALUES (sha256('late') || 'w', 'job', 'late', "+unixNow+" - 60000, '', '', 0, 0, '')")
		redistest.Await(t, "a sweep finds a message that has committed late", func() bool {
			_, messages := b.poll()
			return len(messages) == 1
		})
	})
}

func TestASetOfEntriesIsFoundByItsKeys(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		const set = 200
		b := newCostBox(t, d)
		p, tables := dialecttest.Open(t, b.db)
		dues := make([]record.Due, set)
		for i := range dues {
			dues[i] = record.Due{Name: "job", ID: string(binary.BigEndian.AppendUint32(nil, uint32(i+1)))}
		}
		workOff := func(dues []record.Due) {
			taken, err := tables.Dialect.Take(p.Admitted(t.Context()), dues, time.Hour)
			require.NoError(t, err)
			require.Equal(t, len(dues), len(taken))
			require.NoError(t, tables.Dialect.Remove(p.Admitted(t.Context()), taken))
		}
		analyzeWith := func(live int) {
			fill(t, d, b.db, -time.Minute)
			d.Exec(t, b.db, fmt.Sprint("DELETE FROM ginonce_records_inbox; DELETE FROM ginonce_records_due WHERE name > int4send(", live, ")"))
			d.Exec(t, b.db, "ANALYZE ginonce_records_due")
		}

		for _, live := range []int{set, 8} {
			const scans = "SELECT pg_stat_get_numscans('ginonce_records_due'::regclass)"
			analyzeWith(live)
			before := b.counted(scans)
			workOff(dues[:live])
			assert.Equal(t, before, b.counted(scans), "%d live rows are among many dead ones", live)
		}

		analyzeWith(0)
		fill(t, d, b.db, -time.Minute)
		before := b.rowsRead()
		workOff(dues)
		assert.Less(t, b.rowsRead()-before, manyRows/2, "the planner takes the table for empty")
	})
}
