package pgxstore

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// pgx's rows and batches read from the connection, and show it. These do neither once the transaction has taken it back.

// openCall is a worktx.Reader.
type openCall struct {
	mu      sync.Mutex // held while it uses the connection
	closed  atomic.Bool
	release func() // frees the connection
	cut     error  // set if the transaction has ended first
}

func (c *openCall) IsOpen() bool { return !c.closed.Load() }

func (c *openCall) End() { c.closeWith(pgx.ErrTxClosed) }

func (c *openCall) close() { c.closeWith(nil) }

func (c *openCall) closeWith(cut error) {
	c.while(func() {
		c.release()
		c.cut = cut
		c.closed.Store(true)
	})
}

// while runs read unless the call is closed.
func (c *openCall) while(read func()) (ran bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return false
	}
	read()
	return true
}

var errClosed = errors.New("pgxstore: the rows or the batch are closed")

// rows are a query's, or those of one in a batch.
type rows struct {
	call   *openCall
	raw    pgx.Rows
	alone  bool // the call ends with them
	fields []pgconn.FieldDescription
	err    error // of a scan
}

func newRows(call *openCall, raw pgx.Rows, alone bool) *rows {
	return &rows{call: call, raw: raw, alone: alone, fields: slices.Clone(raw.FieldDescriptions())}
}

func failedRows(err error) pgx.Rows {
	failed, _ := pgx.FailedBatchResults(&pgx.Batch{}, err).Query()
	return failed
}

func (*rows) Conn() *pgx.Conn                                { return nil }
func (r *rows) TypeMap() *pgtype.Map                         { return r.raw.TypeMap() }
func (r *rows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }

func (r *rows) Close() {
	if r.alone {
		r.call.close()
	} else {
		r.call.while(r.raw.Close)
	}
}

func (r *rows) Err() error {
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	return cmp.Or(r.err, r.raw.Err(), r.call.cut)
}

func (r *rows) CommandTag() pgconn.CommandTag {
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	return r.raw.CommandTag()
}

func (r *rows) Next() (more bool) {
	if r.call.while(func() { more = r.raw.Next() }); !more {
		r.Close()
	}
	return more
}

func (r *rows) Scan(targets ...any) error {
	if len(targets) == 1 {
		if scanner, ok := targets[0].(pgx.RowScanner); ok {
			return r.failWith(scanner.ScanRow(r))
		}
	}
	err := errClosed
	r.call.while(func() { err = r.raw.Scan(targets...) })
	return r.failWith(err)
}

func (r *rows) Values() (values []any, err error) {
	err = errClosed
	r.call.while(func() { values, err = r.raw.Values() })
	return values, r.failWith(err)
}

func (r *rows) RawValues() (values [][]byte) {
	r.call.while(func() { values = r.raw.RawValues() })
	return values
}

// failWith closes the rows after an error, as pgx does.
func (r *rows) failWith(err error) error {
	if err != nil {
		r.err = cmp.Or(r.Err(), err)
		r.Close()
	}
	return err
}

type row struct{ rows pgx.Rows }

func (r row) Scan(targets ...any) error {
	defer r.rows.Close()
	if slices.ContainsFunc(targets, func(target any) bool { _, is := target.(*pgtype.DriverBytes); return is }) {
		return errors.New("pgxstore: DriverBytes would not outlast QueryRow")
	}
	if !r.rows.Next() {
		return cmp.Or(r.rows.Err(), pgx.ErrNoRows)
	}
	_ = r.rows.Scan(targets...) // Err has it
	r.rows.Close()
	return r.rows.Err()
}

type batchResults struct {
	openCall
	raw     pgx.BatchResults
	unread  []*pgx.QueuedQuery
	err     error // of raw's Close
	failure error // of a query or its callback, in Close
}

func (*batchResults) Tx() pgx.Tx { return nil }

// next runs read for the next query's result.
func (b *batchResults) next(read func()) {
	b.unread = b.unread[min(1, len(b.unread)):]
	b.while(read)
}

func (b *batchResults) Exec() (tag pgconn.CommandTag, err error) {
	err = errClosed
	b.next(func() { tag, err = b.raw.Exec() })
	return tag, err
}

func (b *batchResults) Query() (result pgx.Rows, err error) {
	err = errClosed
	b.next(func() {
		if result, err = b.raw.Query(); err == nil {
			result = newRows(&b.openCall, result, false)
		} else {
			result.Close()
		}
	})
	if err != nil {
		return failedRows(err), err
	}
	return result, nil
}

func (b *batchResults) QueryRow() pgx.Row {
	rows, _ := b.Query() // the rows have its error too
	return row{rows}
}

func (b *batchResults) Close() error {
	for len(b.unread) > 0 && b.failure == nil && b.IsOpen() {
		if callback := b.unread[0].Fn; callback != nil {
			b.failure = callback(b)
		} else {
			_, b.failure = b.Exec()
		}
	}
	b.close()
	return cmp.Or(b.failure, b.err, b.cut)
}
