package records

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

// hangUpGrace is how long a statement may go on after its caller has left. Cancelling it would cost
// the connection, and leave unknown whether it has landed.
const hangUpGrace = 100 * time.Millisecond

// querier is a connection or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// operation may outlive the call that runs it, so it hands back all that it finds.
type operation[T any] = func(ctx context.Context, conn querier) (T, error)

// terms say how a call gets its connection. Without refuseAt, it is for work that was admitted.
type terms struct {
	access   access
	refuseAt time.Time
	hasTurn  bool // it waits with the admitted work for the store's own calls, though not for the application's
	atomic   bool // its statements need a transaction
	isHint   bool // nothing rests on what it finds, so no replica need confirm that
	// keep may take the connection over after a success. It needs a driver that heeds contexts, and may be nil.
	keep func(connection) bool
}

// refusalTime is when new work that arrives now has waited long enough.
func (s *Store) refusalTime() time.Time { return time.Now().Add(s.Timeout / 4) }

// write is call for a change on behalf of admitted work.
func (s *Store) write(ctx context.Context, op operation[bool]) (changed bool, err error) {
	return call(ctx, s, terms{access: writing}, op)
}

// call runs op on a connection of the pool within the timeout, again if it meets a conflict.
func call[T any](caller context.Context, s *Store, on terms, op operation[T]) (T, error) {
	result, err := callQuietly(caller, s, on, op)
	return result, s.failure(caller, err)
}

// callQuietly is call without the report of a failure.
func callQuietly[T any](caller context.Context, s *Store, on terms, op operation[T]) (result T, err error) {
	if s.life.Err() != nil {
		return result, outage.ErrClosed
	}
	ctx, cancel := s.callContext(caller)
	defer cancel()
	return bounded(ctx, s, func() (result T, err error) {
		err = s.retrying(ctx, func() error {
			conn, err := s.connect(ctx, caller, on)
			if err != nil {
				return err
			}
			defer func() { conn.giveBack() }()
			if err := caller.Err(); err != nil {
				return err
			}
			result, err = runOwn(ctx, s, conn.Conn, on.atomic, op)
			if isStale := s.server.mayBeStale; err != nil && isStale != nil && isStale(err) && timeLeft(ctx) > s.Timeout/2 {
				return driver.ErrBadConn // a table that is really gone is reported in the end
			}
			if err != nil && on.access == renewing && !s.dialect.isConflict(err) { // it may lead to a primary that no longer is one
				conn.drop()
			}
			switch {
			case err != nil, on.isHint:
			case on.keep != nil && on.keep(conn): // the commit of its transaction is confirmed
				conn = connection{}
			default:
				if err = s.confirm(ctx, conn); err != nil {
					result = *new(T)
				}
			}
			return err
		})
		return result, err
	}, nil)
}

// connect takes a connection of the pool. While the synchronous replicas are away, it keeps new work from writing.
func (s *Store) connect(ctx, caller context.Context, on terms) (connection, error) {
	conn, err := s.take(ctx, caller, on)
	if err != nil {
		return conn, err
	}
	conn.primary, err = s.primaryID(ctx, conn)
	if isNew := !on.refuseAt.IsZero(); err == nil && isNew && on.access == writing && s.replication.isAway.Load() {
		err = s.confirm(ctx, conn)
	}
	if err != nil {
		conn.giveBack()
		return connection{}, err
	}
	return conn, nil
}

func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline() // callContext has set it
	return time.Until(deadline)
}

// callContext ends after the timeout, or a moment after the caller's.
func (s *Store) callContext(caller context.Context) (context.Context, context.CancelFunc) {
	if caller.Done() == nil {
		return context.WithTimeout(caller, s.Timeout)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), s.Timeout)
	stop := context.AfterFunc(caller, func() { time.AfterFunc(hangUpGrace, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// runOwn runs statements of the store's own.
func runOwn[T any](ctx context.Context, s *Store, conn *sql.Conn, atomic bool, op operation[T]) (result T, err error) {
	if !atomic && s.server.ownIsolation == sql.LevelDefault {
		return op(ctx, s.own(conn))
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: s.server.ownIsolation})
	if err != nil {
		return result, err
	}
	if result, err = op(ctx, s.own(tx)); err != nil {
		_ = tx.Rollback() // if that fails, the connection has gone and taken the transaction with it
		return result, err
	}
	return result, tx.Commit()
}

// bounded returns when ctx ends, though fn may go on: some drivers wait for a silent server
// whatever their context says. A success that comes too late goes to late, if that is set.
func bounded[T any](ctx context.Context, s *Store, fn func() (T, error), late func(T)) (T, error) {
	if s.heedsContexts { // a second goroutine would only cost time
		result, err := fn()
		if err != nil {
			err = cmp.Or(ctx.Err(), err)
		}
		return result, err
	}
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome)
	go func() {
		result, err := fn()
		select {
		case done <- outcome{result, err}:
		case <-ctx.Done():
			if err == nil && late != nil {
				late(result)
			}
		}
	}()
	select {
	case o := <-done:
		if o.err == nil || ctx.Err() == nil {
			return o.result, o.err
		}
	case <-ctx.Done():
	}
	return *new(T), ctx.Err()
}

func (s *Store) retrying(ctx context.Context, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := try()
		if err == nil || !errors.Is(err, driver.ErrBadConn) && !s.dialect.isConflict(err) {
			return err
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

// errTimeout stands in for a deadline that is the store's own, and not the caller's.
var errTimeout = errors.New("the database gave no connection or no answer in time")

// failure turns a driver's error into an outage, and reports it.
func (s *Store) failure(caller context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, outage.ErrClosed):
		return err
	case errors.Is(caller.Err(), context.Canceled):
		return caller.Err()
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		err = cmp.Or(caller.Err(), errTimeout)
	}
	s.emit(report.OutcomeError)
	s.Log(report.Rarely, slog.LevelError, "a database call failed", "error", err)
	if errors.Is(err, outage.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", outage.ErrUnavailable, err)
}

func (s *Store) emit(outcome string) {
	s.Emit(event.Event{Kind: event.KindStore, Outcome: outcome, Label: report.LabelSQL})
}

// changed runs a statement, and reports whether it has changed a row.
func changed(ctx context.Context, q querier, statement string, args ...any) (bool, error) {
	result, err := q.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// execAll runs statements in turn, until one fails.
func execAll(ctx context.Context, q querier, statements ...string) error {
	for _, statement := range statements {
		if _, err := q.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// each runs a query, and calls visit after it has scanned a row into the targets.
func each(ctx context.Context, q querier, statement string, args []any, visit func(), targets ...any) error {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}
