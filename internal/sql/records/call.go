package records

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

// querier is a connection or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// operation may outlive the call that runs it, so it hands back all that it finds.
type operation[T any] = func(ctx context.Context, conn *sql.Conn) (T, error)

// write is call for an operation that changes rows. On SQLite it waits its turn.
func (s *Store) write(ctx context.Context, op operation[bool]) (changed bool, err error) {
	return call(ctx, s, s.dialect == SQLite, op)
}

// call runs op on a connection of the pool within the timeout, again if it meets a conflict.
func call[T any](caller context.Context, s *Store, alone bool, op operation[T]) (T, error) {
	ctx, cancel := context.WithTimeout(caller, s.Timeout)
	defer cancel()
	result, err := bounded(ctx, s, func() (result T, err error) {
		if alone {
			release, err := s.admit(ctx, 1)
			if err != nil {
				return result, err
			}
			defer release()
		}
		err = s.retrying(ctx, func() error {
			conn, err := s.connect(ctx, alone)
			if err == nil {
				defer s.giveBack(conn, alone)
				result, err = op(ctx, conn)
			}
			return err
		})
		return result, err
	}, nil)
	return result, s.failure(caller, err)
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
		if err == nil || !s.dialect.isConflict(err) {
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
	case err == nil:
		return nil
	case errors.Is(caller.Err(), context.Canceled):
		return caller.Err()
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		err = cmp.Or(caller.Err(), errTimeout)
	}
	s.emit(report.OutcomeError)
	s.Log(report.Rarely, slog.LevelError, "a database call failed", "error", err)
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
