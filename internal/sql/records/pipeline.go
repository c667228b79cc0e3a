package records

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

// pgx can send several statements in one round trip, and PostgreSQL skips the rest once one has failed. So a claim
// also begins its transaction, and the ending also commits it: as many round trips as a bare transaction takes.

type statement struct {
	text string
	args []any
}

// pgxConn returns the *pgx.Conn behind a driver's connection, if there is one. This
// package calls its exported methods by name, since a program on another driver must not link pgx.
func pgxConn(driverConn any) (conn reflect.Value, ok bool) {
	adapter := reflect.ValueOf(driverConn)
	if reflect.Indirect(adapter).Type().PkgPath() != "github.com/jackc/pgx/v5/stdlib" {
		return conn, false
	}
	return adapter.MethodByName("Conn").Call(nil)[0], true
}

func isPgx(conn *sql.Conn) (is bool) {
	_ = conn.Raw(func(driverConn any) error {
		_, is = pgxConn(driverConn)
		return nil
	})
	return is
}

// sendTogether returns the number of rows for each statement that is known to have succeeded.
func sendTogether(ctx context.Context, conn *sql.Conn, statements ...statement) (rows []int64, err error) {
	err = conn.Raw(func(driverConn any) (err error) {
		native, _ := pgxConn(driverConn)
		send := native.MethodByName("SendBatch")
		batch := reflect.New(send.Type().In(1).Elem())
		queue := batch.MethodByName("Queue")
		for _, s := range statements {
			queue.CallSlice([]reflect.Value{reflect.ValueOf(s.text), reflect.ValueOf(s.args)})
		}
		results := send.Call([]reflect.Value{reflect.ValueOf(ctx), batch})[0]
		for next := results.MethodByName("Exec"); len(rows) < len(statements) && err == nil; {
			result := next.Call(nil)
			if err, _ = result[1].Interface().(error); err == nil {
				rows = append(rows, result[0].Interface().(interface{ RowsAffected() int64 }).RowsAffected())
			}
		}
		return cmp.Or(err, results.Interface().(io.Closer).Close())
	})
	return rows, err
}

// insertAndBegin is writeAlone for a new record. If it wins, the claim keeps the connection, with a transaction open.
func (c *claim) insertAndBegin(ctx context.Context, on terms, args []any) (won, sent bool, err error) {
	on.keep = func(conn connection) bool {
		if won {
			conn.inTx = true
			c.begun = conn
		}
		return won
	}
	_, err = call(ctx, c.store, on, func(ctx context.Context, conn querier) (bool, error) {
		sent = true
		rows, err := sendTogether(ctx, conn.(*sql.Conn), statement{text: "BEGIN"}, statement{c.store.q.insertLazily, args}, statement{text: "COMMIT AND CHAIN"})
		if won = err == nil && rows[1] > 0; !won {
			_ = execAll(ctx, conn, "ROLLBACK") // if that fails, pgx or its adapter closes the connection
		}
		if unsent := interface{ SafeToRetry() bool }(nil); errors.As(err, &unsent) && unsent.SafeToRetry() {
			err = driver.ErrBadConn
		}
		return won, err
	})
	return won, sent, err
}

// takeBegun returns the connection that insertAndBegin has kept, if any. It is for whoever has the claim's turn.
func (c *claim) takeBegun() (conn connection) {
	if c != nil {
		conn, c.begun = c.begun, connection{}
	}
	return conn
}

// abandonBegun is for a claim that ends before its work starts.
func (c *claim) abandonBegun() {
	conn := c.takeBegun()
	if conn.Conn == nil {
		return
	}
	defer conn.giveBack()
	ctx, cancel := context.WithTimeout(context.Background(), c.store.Timeout)
	defer cancel()
	if execAll(ctx, conn, "ROLLBACK") != nil {
		conn.drop()
	}
}

// endAndCommit may land long after it has failed, but only while the record is still the claim's, which Claim.End
// puts a stop to. A step cannot commit this way: its claim goes on, and must know by then what has happened.
func (t *Tx) endAndCommit(ctx context.Context, writes *ownersWrites, ending *record.Record) error {
	c := t.claim
	rows, err := sendTogether(ctx, t.conn.Conn, statement{writes.endOrFail, t.store.rowOf(c.name, ending).updating(c.id, c.owner)}, statement{text: "COMMIT"})
	if len(rows) == 0 && sqlState(err) == undefinedObject {
		return lease.ErrTaken
	}
	return cmp.Or(t.session.refused(err), err)
}
