package records

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// The work's transaction ends by changing its record, on condition that this is still the claim's.
// A takeover changes the same row. So of an owner and its successor, at most one commits.
//
// MySQL and SQLite may roll a transaction back by themselves, and then commit each later statement
// on its own. On MySQL, autocommit is off meanwhile, and a savepoint shows at the end whether
// it is still the same transaction. On SQLite, each statement first checks that one is open.

var errRolledBack = errors.New("the database has rolled the transaction back, after a deadlock or an interrupted write")

// Tx is a record.Tx.
type Tx struct {
	store   *Store
	claim   *claim // may be nil
	conn    *sql.Conn
	tx      *sql.Tx
	ctx     context.Context // ending it rolls back, so it is not the work's
	cancel  context.CancelFunc
	timeout *time.Timer // ends ctx; it runs only while the transaction begins or ends
	release func()
	upserts bool // see statements

	mu      sync.Mutex
	broken  error       // why it must not commit
	closers []io.Closer // what the work may have left open
}

// SingleWriter implements record.Transactor.
func (s *Store) SingleWriter() bool { return s.dialect == SQLite }

// Begin implements record.Transactor.
func (s *Store) Begin(caller context.Context, of record.Claim, isolation int) (record.Tx, error) {
	if s.life.Err() != nil {
		return nil, outage.ErrClosed
	}
	t := &Tx{store: s}
	t.claim, _ = of.(*claim)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.timeout = time.AfterFunc(s.Timeout, t.cancel)
	ignoreCaller := context.AfterFunc(caller, t.cancel)

	options := &sql.TxOptions{Isolation: cmp.Or(sql.IsolationLevel(isolation), s.Isolation)}
	t.upserts = s.dialect == PostgreSQL && cmp.Or(options.Isolation, s.serverIsolation) == sql.LevelSerializable
	_, err := bounded(t.ctx, s, func() (*Tx, error) { return t, t.awaitTurnAndBegin(options) }, func(t *Tx) { _ = t.Rollback() })
	if inTime, wanted := t.timeout.Stop(), ignoreCaller(); err == nil && (!inTime || !wanted) {
		t.Rollback()
		err = context.Canceled
	}
	if err != nil {
		t.cancel()
		return nil, s.failure(caller, err)
	}
	if s.dialect == SQLite && t.claim != nil {
		s.openTxs.Store(t.claim.record.Owner, nil)
	}
	return t, nil
}

func (t *Tx) awaitTurnAndBegin(options *sql.TxOptions) (err error) {
	s, limit := t.store, int64(1)
	if s.dialect != SQLite {
		limit = s.transactions()
	}
	if t.release, err = s.admit(t.ctx, limit); err != nil {
		return err
	}
	if err = s.retrying(t.ctx, func() error { return t.begin(options) }); err != nil {
		t.release()
	}
	return err
}

func (t *Tx) begin(options *sql.TxOptions) (err error) {
	if t.conn, err = t.store.connect(t.ctx, t.store.SingleWriter()); err != nil {
		return err
	}
	if t.tx, err = t.conn.BeginTx(t.ctx, options); err == nil {
		err = t.setUp()
	}
	if err != nil {
		t.close(false)
	}
	return err
}

func (t *Tx) setUp() error {
	switch s := t.store; {
	case s.dialect == MySQL:
		return cmp.Or(t.exec("SET autocommit = 0"), t.exec("SAVEPOINT ginonce"))
	case s.dialect != SQLite:
		return nil
	case t.claim == nil:
		return t.exec(s.q.lock, []byte(schemaRowID))
	}
	// A transaction that reads first could not go on to write after another has.
	owned, err := changed(t.ctx, t.tx, t.store.q.lockOwn, t.claim.id, t.claim.owner)
	if err == nil && !owned {
		return lease.ErrTaken
	}
	return err
}

func (t *Tx) exec(statement string, args ...any) error {
	_, err := t.tx.ExecContext(t.ctx, statement, args...)
	return err
}

// Rollback implements record.Tx.
func (t *Tx) Rollback() error {
	_ = t.finish(func(error) error { return sql.ErrTxDone }) // a connection that fails to roll back is dropped
	return nil
}

// finish gives the transaction one timeout to end in. It rolls back unless commit returns nil.
func (t *Tx) finish(commit func(broken error) error) error {
	defer t.cancel() // after which no commit can begin
	t.timeout.Reset(t.store.Timeout)
	_, err := bounded(t.ctx, t.store, func() (struct{}, error) {
		defer t.leave()
		err := commit(t.seal())
		t.close(err == nil)
		return struct{}{}, err
	}, nil)
	if inTime := t.timeout.Stop(); !inTime && err != nil {
		return errTimeout
	}
	return err
}

// Commit implements record.Tx.
func (t *Tx) Commit(ending *record.Record, step *record.Step) error {
	s, c := t.store, t.claim
	var sent atomic.Bool
	var value []byte
	var appends bool
	if c != nil && step != nil {
		if t.upserts {
			c.room = 0
		}
		value, appends = c.place(*step)
	}
	err := t.finish(func(broken error) error {
		if broken != nil {
			return broken
		}
		if err := t.storeRecord(ending, value, appends); err != nil {
			return err
		}
		sent.Store(true)
		return t.commit()
	})
	if c != nil && (err == nil || sent.Load() && c.hasCommitted(step)) {
		c.version++
		if step == nil {
			c.discardParts()
		}
		return nil
	}
	if err != nil {
		s.emit(report.OutcomeError)
		s.Log(report.Each, slog.LevelWarn, "a transaction did not commit", "id", c.nameOrNone(), "error", err)
		err = fmt.Errorf("%w: the transaction did not commit: %w", outage.ErrUnavailable, err)
	}
	return err
}

// seal ends the work's part, and returns why it must not commit.
func (t *Tx) seal() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, closer := range t.closers {
		_ = closer.Close() // what went wrong with it also fails the next statement
	}
	err := t.checkOpen()
	t.broken = sql.ErrTxDone
	return err
}

// checkOpen needs the mutex.
func (t *Tx) checkOpen() error {
	if t.broken == nil && t.store.dialect == SQLite && t.exec("BEGIN") == nil {
		t.broken = errRolledBack
	}
	return t.broken
}

func (t *Tx) storeRecord(ending *record.Record, step []byte, appends bool) (err error) {
	s, c, owned := t.store, t.claim, false
	if s.dialect == MySQL {
		if err := t.exec("RELEASE SAVEPOINT ginonce"); err != nil {
			return fmt.Errorf("%w: %w", errRolledBack, err)
		}
	}
	switch {
	case c == nil:
		return nil
	case ending == nil && t.upserts:
		owned, err = changed(t.ctx, t.tx, s.q.saveByUpsert, c.newPart(step)...)
	case ending == nil:
		owned, err = c.save(t.ctx, t.tx, step, appends)
	case t.upserts:
		var version int64
		args := slices.Concat([]any{c.id}, rowOf(ending).updating(c.owner))
		err = each(t.ctx, t.tx, s.q.endByUpsert, args, func() { owned = version >= 0 }, &version)
	default:
		owned, err = changed(t.ctx, t.tx, s.q.end, rowOf(ending).updating(c.id, c.owner)...)
	}
	if err == nil && !owned {
		return lease.ErrTaken
	}
	return err
}

func (t *Tx) commit() error {
	if t.store.dialect == SQLite { // readers may hold its commit up, and a driver would give up at once
		if err := t.store.retrying(t.ctx, func() error { return t.exec("COMMIT") }); err != nil {
			return err
		}
		if err := t.exec("BEGIN"); err != nil {
			return err
		}
	}
	return t.tx.Commit()
}

// close gives the connection back as it was found, or else has the pool drop it.
func (t *Tx) close(committed bool) {
	clean := committed || t.tx == nil || t.tx.Rollback() == nil
	if clean && t.tx != nil && t.store.dialect == MySQL {
		_, err := t.conn.ExecContext(t.ctx, "SET autocommit = 1")
		clean = err == nil
	}
	if !clean {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	t.store.giveBack(t.conn, t.store.SingleWriter())
}

func (t *Tx) leave() {
	if t.claim != nil {
		t.store.openTxs.Delete(t.claim.record.Owner)
	}
	t.release()
}

// hasCommitted finds out about a commit that gave an error. Its transaction has the record's row
// until it has gone one way or the other, so a write to that row waits for the answer.
func (c *claim) hasCommitted(step *record.Step) bool {
	s := c.store
	found, err := call(context.Background(), s, s.dialect == SQLite, func(ctx context.Context, conn *sql.Conn) (stored, error) {
		if _, err := conn.ExecContext(ctx, s.q.lock, c.id); err != nil {
			return stored{}, err
		}
		return s.read(ctx, conn, c.name)
	})
	r := found.record
	c.unsure = err != nil || found.damage != nil
	switch {
	case r == nil || r.Owner != c.record.Owner:
		return false
	case step == nil:
		return r.State == record.Done
	}
	return slices.Contains(r.Steps, *step)
}

func (c *claim) nameOrNone() string {
	if c == nil {
		return ""
	}
	return c.name
}
