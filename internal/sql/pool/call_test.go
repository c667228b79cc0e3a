package pool_test

import (
	"context"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/testing/dialecttest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

// busy is SQLite's error for a conflict.
type busy struct{ Code int }

func (busy) Error() string { return "busy" }

func TestACallCountsTheWritesThatMayHaveLanded(t *testing.T) {
	p, _ := dialecttest.Open(t, sqltest.NewSQLite(t, "").Connect(t, 3))
	for name, test := range map[string]struct {
		access dialect.Access
		tries  []error
		writes int
		want   error
	}{
		"a read":               {dialect.Reads, []error{assert.AnError}, 0, outage.ErrUnavailable},
		"a write":              {dialect.Writes, []error{nil}, 1, nil},
		"a failure":            {dialect.Writes, []error{assert.AnError}, 1, outage.ErrUnavailable},
		"after two conflicts":  {dialect.WritesAtomically, []error{busy{5}, busy{5}, nil}, 1, nil},
		"sent by a second try": {dialect.Writes, []error{driver.ErrBadConn, nil}, 2, nil},
	} {
		call := p.Admitted(t.Context())
		_, err := call.Run(test.access, func(context.Context, dialect.Conn) (_ any, err error) {
			err, test.tries = test.tries[0], test.tries[1:]
			return nil, err
		})
		require.ErrorIs(t, err, test.want, name)
		assert.Equal(t, []int{test.writes, 0}, []int{call.Writes(), len(test.tries)}, name)
	}
}

func TestNewWorkThatIsRefusedHasWrittenNothing(t *testing.T) {
	p, _ := dialecttest.Open(t, sqltest.NewSQLite(t, "").Connect(t, 3))
	slot, err := p.TakeSlot(t.Context(), time.Time{}, 0)
	require.NoError(t, err)
	defer slot.Release()
	writer, _, err := slot.Connect(t.Context())
	require.NoError(t, err)
	defer writer.GiveBack()

	call := p.Call(t.Context(), pool.Terms{RefuseAt: time.Now()})
	_, err = common.Exec(call, "DELETE FROM ginonce_records")
	require.ErrorIs(t, err, outage.ErrOverloaded)
	assert.Zero(t, call.Writes())
	_, err = common.Query(call, dialect.Reads, "SELECT 1", nil, common.OneColumn[int])
	assert.NoError(t, err, "reads go on beside the one writer")
}

func TestAPgxpoolDoesNotTakeBackAConnectionThatIsDropped(t *testing.T) {
	sqltest.Each(t, "^pgx$", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 3)
		db.SetMaxOpenConns(3)
		p, _ := dialecttest.Open(t, db)
		slot, err := p.TakeSlot(t.Context(), time.Time{}, 0)
		require.NoError(t, err)
		defer slot.Release()
		conn, _, err := slot.Connect(t.Context())
		require.NoError(t, err)
		var process int
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT pg_backend_pid()").Scan(&process))
		conn.Drop()
		conn.GiveBack()
		redistest.Await(t, "its session has ended", func() bool {
			return len(d.Column(t, db, "SELECT pid FROM pg_stat_activity WHERE pid = ?", process)) == 0
		})
	})
}
