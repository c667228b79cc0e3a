package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestTheExcessIsRefusedBeforeItStartsAndWhatWasAdmittedEnds(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite WAL|PostgreSQL|pgx|MySQL)$", func(t *testing.T, d sqltest.Database) {
		l, begun, full := newLedger(t, d, 3), testkit.NewGate(t), testkit.NewGate(t)
		inTx := func(key string, work func()) error {
			_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (bool, error) {
				defer work() // last, since the lease may lapse meanwhile: SQLite renews none while a transaction is open
				return true, l.enter(ctx, key)
			}, once.InTx())
			return err
		}
		inSteps := func(key string, first func()) error {
			_, err := once.Do(t.Context(), l.Records, key, func(ctx context.Context) (bool, error) {
				first()
				return once.Step(ctx, "enter", func(ctx context.Context) (bool, error) { return true, l.enter(ctx, key) }, once.InTx())
			}, once.InSteps(), once.WithLease(time.Hour))
			return err
		}
		never := func() { t.Error("work has started, though there is no room for it") }
		require.NoError(t, inTx("done", func() {}))
		admitted := testkit.Go(func() error { return inSteps("admitted", begun.Pass) })
		begun.Await(t)
		holder := testkit.Go(func() error { return inTx("holder", full.Pass) }) // the pool has room for one transaction
		full.Await(t)
		begun.Open()

		for range 5 { // longer than the store's timeout, all told
			for _, err := range testkit.Crowd(50, func(i int) error { return inTx(fmt.Sprint(i), never) }) {
				require.ErrorIs(t, err, once.ErrUnavailable)
				require.ErrorContains(t, err, "too many calls")
			}
		}
		require.ErrorContains(t, inSteps("0", never), "too many calls")
		require.NoError(t, inTx("done", never), "replays go on")
		require.ErrorIs(t, inTx("holder", never), once.ErrInProgress)

		full.Open()
		require.NoError(t, errors.Join(testkit.Receive(t, holder), testkit.Receive(t, admitted)))
		assert.Len(t, d.Column(t, l.db, "SELECT name FROM ginonce_records WHERE kind < 2"), 3, "what was refused has left nothing")
	})
}

func TestCallersWhoHangUpLeaveNothingInDoubt(t *testing.T) {
	t.Parallel()
	const callers = 1200
	sqltest.Each(t, "^(SQLite WAL|PostgreSQL|pgx)$", func(t *testing.T, d sqltest.Database) {
		store := sqltest.Open(t, d.Connect(t, 20), sqltest.Patient)
		testkit.Crowd(20, func(first int) any {
			for i := first; i < callers; i += 20 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*3*time.Microsecond)
				_, _ = once.Do(ctx, store.Records, fmt.Sprint(i), returns("x"))
				cancel()
			}
			return nil
		})
		for i := range callers {
			_, err := once.Do(t.Context(), store.Records, fmt.Sprint(i), returns("x"), once.WithWait(redistest.Timeout))
			require.NoError(t, err)
		}
	})
}

func TestEveryClaimThatLosesItsReplyIsTakenBack(t *testing.T) {
	t.Parallel()
	const callers = 1100
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 8)
		store := sqltest.Open(t, db, sqltest.Patient)
		// The store cannot tell this error from a lost reply. Its first tries to take each claim back fail too.
		d.Exec(t, db, `CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''lost''; END';
			CREATE TRIGGER lose BEFORE INSERT OR DELETE ON ginonce_records EXECUTE FUNCTION fail()`)
		for i := range callers {
			_, err := once.Do(t.Context(), store.Records, fmt.Sprint(i), returns("x"))
			require.ErrorIs(t, err, once.ErrUnavailable)
		}
		d.Exec(t, db, "DROP TRIGGER lose ON ginonce_records")
		require.NoError(t, store.Records.(*sqlstore.Store).Close())
		var landed int
		for _, outcome := range store.Outcomes("store") {
			if outcome == "write_landed" {
				landed++
			}
		}
		assert.Equal(t, callers, landed)
	})
}

func TestCloseReportsTheWritesThatItGivesUp(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		proxy := redistest.NewProxy(t, d.Server.Addr)
		store := sqltest.Open(t, d.Via(proxy.Addr).Connect(t, 4))
		proxy.LoseReply(jobsClaim(d), proxy.Down)
		_, err := once.Do(t.Context(), store.Records, "k", returns("x"))
		require.ErrorIs(t, err, once.ErrUnavailable)
		require.ErrorContains(t, store.Records.(*sqlstore.Store).Close(), "1 pending write")
		assert.Equal(t, 1, store.Logged("may be left in doubt"))
	})
}
