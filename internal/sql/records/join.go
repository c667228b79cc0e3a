package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"weak"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// PgxTx is a transaction of the application's on pgx, as package pgxstore gives it to Join.
type PgxTx struct {
	dialect.Conn
	// Handle is the pgx.Tx, or nil if the application gave none.
	Handle any
}

var (
	errNilTx    = errors.New("the transaction given to Join is nil")
	errWantsPgx = errors.New("the store was opened with pgxstore.Open, so it joins a pgx.Tx, with pgxstore.Join")
	errWantsSQL = errors.New("the store was opened with sqlstore.Open, so it joins an *sql.Tx, with sqlstore.Join")
)

// Join implements record.Joiner. It takes an *sql.Tx, or a *PgxTx.
func (s *Store) Join(tx any) (record.Outbox, error) {
	conn, _ := tx.(dialect.Conn)
	_, isSQL := tx.(*sql.Tx)
	onPgx, isPgx := tx.(*PgxTx)
	handle := reflect.ValueOf(tx)
	if isPgx && (onPgx.Handle == nil || reflect.ValueOf(onPgx.Handle).Kind() == reflect.Pointer) { // a wrapper that is no pointer has no identity
		handle = reflect.ValueOf(onPgx.Handle)
	}
	switch {
	case !handle.IsValid() || handle.IsZero():
		return nil, errNilTx
	case s.pool.IsLent() && !isPgx:
		return nil, errWantsPgx
	case !s.pool.IsLent() && !isSQL:
		return nil, errWantsSQL
	case s.pool.Life().Err() != nil:
		return nil, outage.ErrClosed
	}
	within := func(ctx context.Context, do func(dialect.DB) error) error {
		err := do(dialect.On(ctx, s.dialect.Joined(conn)))
		switch {
		case errors.Is(err, sql.ErrTxDone):
			return fmt.Errorf("the transaction given to Join has ended: %w", err)
		case err != nil && ctx.Err() == nil && !errors.Is(err, outage.ErrUnavailable):
			return fmt.Errorf("%w: in the transaction given to Join: %w", outage.ErrUnavailable, err)
		}
		return err
	}
	return outbox{s, within, func() *ownKeys { return s.ownKeysOf((*byte)(handle.UnsafePointer())) }}, nil
}

// ownKeysOf takes the address of a transaction, which the application may join anew for each call.
// Nobody tells the store when that ends, so its keys last until it is garbage.
func (s *Store) ownKeysOf(tx *byte) *ownKeys {
	handle := weak.Make(tx)
	keys, known := s.joined.LoadOrStore(handle, &ownKeys{})
	if !known {
		runtime.AddCleanup(tx, s.joined.Delete, any(handle))
	}
	return keys.(*ownKeys)
}
