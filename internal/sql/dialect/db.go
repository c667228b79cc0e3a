package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"time"
)

// Conn is a connection or a transaction.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Access is what an Op does with its connection.
type Access int

// The kinds of access.
const (
	Reads  Access = iota
	Writes        // each statement may commit by itself
	WritesAtomically
)

// Op is some statements on one connection. It may run again after a conflict,
// and may outlive the call that runs it, so it hands back all that it finds.
type Op func(ctx context.Context, conn Conn) (any, error)

// DB gives an Op its connection and its context.
type DB interface {
	Run(access Access, op Op) (any, error)
}

// Run is DB.Run with a type. After an error its result is the zero value.
func Run[T any](db DB, access Access, op func(ctx context.Context, conn Conn) (T, error)) (T, error) {
	result, err := db.Run(access, func(ctx context.Context, conn Conn) (any, error) { return op(ctx, conn) })
	if err != nil {
		return *new(T), err
	}
	return result.(T), nil
}

// On returns a DB that runs everything on conn, such as the transaction of a larger Op.
func On(ctx context.Context, conn Conn) DB { return on{ctx, conn} }

type on struct {
	ctx  context.Context
	conn Conn
}

func (o on) Run(_ Access, op Op) (any, error) { return op(o.ctx, o.conn) }

// Begun is the result of an Op. If it is true, the Op has left the work's transaction open on its connection. See Row.BeginsTx.
type Begun bool

// ErrLocked is an Op's word to its own dialect that it has met a lock, and has written nothing. A DB does not report it as a failure.
var ErrLocked = errors.New("a row is locked")

// ErrReadOnly refuses a server.
var ErrReadOnly = errors.New("the database is read-only; connect to its primary")

// Retry calls try until it neither meets a conflict nor finds its connection broken before it has sent anything.
func Retry(ctx context.Context, conflicts Conflicts, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := try()
		if err == nil || !errors.Is(err, driver.ErrBadConn) && !conflicts.IsConflict(err) {
			return err
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

// Pipeline is a driver that can send several statements in one round trip. Package pgxstore has one.
type Pipeline interface {
	// SendTogether returns the number of rows for each statement that is known to have succeeded.
	SendTogether(ctx context.Context, driverConn any, statements []Statement) (rows []int64, err error)
}

// Statement is a text and its arguments.
type Statement struct {
	Text string
	Args []any
}
